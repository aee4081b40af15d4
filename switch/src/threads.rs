//! The threads that move packets. The first is the controller's own; the others only read sockets.

use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::event::Event;
use mio::{Events, Poll, Registry, Waker};

use crate::engine::WAKER;
use crate::error::cannot;
use crate::waiter::Waiter;
use crate::{Counters, Error};

// A panic on any thread ends the switch, so these need not look for poison.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(PoisonError::into_inner)
}

/// What one thread does.
pub(crate) trait Reader: Send + 'static {
    /// Notes any event; those of other sockets are to be ignored.
    fn ready(&mut self, event: &Event);

    /// Moves a bounded number of packets, and says whether more are waiting.
    fn pass(&mut self, now: Duration) -> bool;

    fn counters(&self) -> &Counters;
}

/// How to reach one thread's event loop.
pub(crate) struct EventLoop {
    pub registry: Arc<Registry>,
    pub waker: Arc<Waker>,
}

/// The event loops of threads that have yet to start.
pub(crate) struct EventLoops {
    pub all: Vec<EventLoop>,
    /// Those after the first.
    polls: Vec<Poll>,
    start: Instant,
}

impl EventLoops {
    pub fn new(
        first: &Poll,
        waker: &Arc<Waker>,
        threads: usize,
        start: Instant,
    ) -> Result<Self, Error> {
        let build = || {
            let of = |poll: &Poll, waker| {
                poll.registry().try_clone().map(|it| EventLoop { registry: Arc::new(it), waker })
            };
            let (mut all, mut polls) = (vec![of(first, waker.clone())?], Vec::new());
            for _ in 1..threads {
                let poll = Poll::new()?;
                all.push(of(&poll, Arc::new(Waker::new(poll.registry(), WAKER)?))?);
                polls.push(poll);
            }
            Ok(Self { all, polls, start })
        };
        build().map_err(cannot("start the event loop"))
    }

    /// Gives each loop the reader that `reader` makes of its number.
    pub fn start<R: Reader>(self, reader: impl Fn(usize) -> R) -> Result<Threads<R>, Error> {
        let wakers = self.all.into_iter().map(|it| it.waker).collect();
        let end = Arc::new(End { has_come: false.into(), wakers });
        let mut threads = Threads { first: reader(0), others: Vec::new(), end };
        for (number, poll) in (1..).zip(self.polls) {
            let (reader, counters) = (reader(number), Arc::<Mutex<Counters>>::default());
            let (end, published) = (EndOnDrop(threads.end.clone()), counters.clone());
            let thread = std::thread::Builder::new()
                .name(format!("switch-{number}"))
                .spawn(move || serve(reader, poll, self.start, &published, &end.0));
            threads.others.push((thread.map_err(cannot("start a thread"))?, counters));
        }
        Ok(threads)
    }
}

/// When one thread ends, all do.
struct End {
    has_come: AtomicBool,
    wakers: Vec<Arc<Waker>>,
}

struct EndOnDrop(Arc<End>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.has_come.store(true, SeqCst);
        self.0.wakers.iter().for_each(|waker| drop(waker.wake()));
    }
}

fn serve(
    mut reader: impl Reader,
    mut poll: Poll,
    start: Instant,
    counters: &Mutex<Counters>,
    end: &End,
) {
    let (mut waiter, mut events) = (Waiter::new(), Events::with_capacity(512));
    while !end.has_come.load(SeqCst) {
        let is_unfinished = reader.pass(start.elapsed());
        lock(counters).clone_from(reader.counters());
        match waiter.wait(&mut poll, &mut events, is_unfinished.then_some(Duration::ZERO)) {
            Ok(()) => events.iter().for_each(|event| reader.ready(event)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Interrupted, "{error}"),
        }
    }
}

/// The running threads, as the first sees them.
pub(crate) struct Threads<R> {
    pub first: R,
    others: Vec<(JoinHandle<()>, Arc<Mutex<Counters>>)>,
    end: Arc<End>,
}

impl<R: Reader> Threads<R> {
    /// The first thread's pass.
    pub fn pass(&mut self, now: Duration) -> bool {
        assert!(!self.end.has_come.load(SeqCst), "one of the switch's threads has panicked");
        self.first.pass(now)
    }

    /// The sum over all threads, each as of its last pass.
    pub fn counters(&self) -> Counters {
        let mut sum = self.first.counters().clone();
        self.others.iter().for_each(|(_, counters)| sum.add(&lock(counters)));
        sum
    }
}

impl<R> Drop for Threads<R> {
    fn drop(&mut self) {
        drop(EndOnDrop(self.end.clone()));
        self.others.drain(..).for_each(|(thread, _)| drop(thread.join()));
    }
}
