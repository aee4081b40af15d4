//! From a sender's packets to batches of results, on any number of threads, with no sockets.
//!
//! A rank takes a result that others overtake for lost. So all threads put their results in one
//! outbox, and whoever empties it passes the exits in turn, taking the next before it leaves the
//! last. No flush overtakes another, yet one may be at work at each exit.
//!
//! It is public for benchmarks, and no part of this crate's stable interface.

use std::sync::{Arc, Mutex, MutexGuard};

pub use crate::outbox::Batch;
use crate::outbox::{MAX_BATCH_PACKETS, Outbox};
pub use crate::pipeline::shared::SharedPipeline;
use crate::threads::lock;
use crate::{Counters, DropReason, Peer};

/// The way out to some of the peers. Each peer has one.
pub trait Exit {
    /// Sends each batch to those of its peers that are this exit's.
    fn send_batches(&mut self, batches: &[Batch], counters: &mut Counters);
}

/// What the threads share.
pub struct Shared<E> {
    pub pipeline: SharedPipeline,
    outbox: Padded<Outbox>,
    exits: Vec<Padded<E>>,
}

/// A lock with cache lines of its own.
#[repr(align(128))]
struct Padded<T>(Mutex<T>);

impl<E> Shared<E> {
    /// There must be an exit, and is best one for each thread.
    pub fn new(memory: usize, exits: Vec<E>) -> Arc<Self> {
        let exits = exits.into_iter().map(|exit| Padded(exit.into())).collect();
        let outbox = Padded(Mutex::default());
        Arc::new(Self { pipeline: SharedPipeline::new(memory), outbox, exits })
    }

    /// Exits take turns: with two, the first has the numbers 0, 2, 4 and so on.
    pub(crate) fn exit(&self, number: usize) -> MutexGuard<'_, E> {
        lock(&self.exits[number % self.exits.len()].0)
    }
}

/// One thread's part.
pub struct Summer<E> {
    pub shared: Arc<Shared<E>>,
    pub counters: Counters,
    /// Changes places with the shared outbox at each flush.
    spare: Outbox,
    has_pushed: bool,
}

impl<E: Exit> Summer<E> {
    pub fn new(shared: Arc<Shared<E>>) -> Self {
        Self { shared, counters: Counters::default(), spare: Outbox::default(), has_pushed: false }
    }

    /// Sums packets of `packet_bytes` each. A sender's packets must all come to one thread.
    #[inline]
    pub fn receive(&mut self, from: Peer, payload: &[u8], packet_bytes: usize) {
        if payload.is_empty() {
            return self.counters.add_drops(DropReason::Malformed, 1);
        }
        // In runs, which bounds what the outbox takes once it is full.
        for run in payload.chunks(packet_bytes * MAX_BATCH_PACKETS) {
            let (Shared { pipeline, outbox, .. }, mut is_full) = (&*self.shared, false);
            pipeline.receive(from, run.chunks(packet_bytes), &mut self.counters, |output| {
                let mut outbox = lock(&outbox.0);
                outbox.push(output);
                (self.has_pushed, is_full) = (true, outbox.is_full());
            });
            if is_full {
                self.flush();
            }
        }
    }

    /// Sends the results so far.
    pub fn flush(&mut self) {
        if !std::mem::take(&mut self.has_pushed) {
            return;
        }
        let mut exit = self.shared.exit(0);
        std::mem::swap(&mut *lock(&self.shared.outbox.0), &mut self.spare);
        for next in &self.shared.exits[1..] {
            exit.send_batches(self.spare.batches(), &mut self.counters);
            exit = lock(&next.0);
        }
        exit.send_batches(self.spare.batches(), &mut self.counters);
        self.spare.clear();
    }
}
