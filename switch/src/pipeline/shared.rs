//! The pipeline of a running switch, whose threads share it.
//!
//! A rank's batch may hold any slots, so no thread can own a slot. A thread owns senders instead,
//! and locks a *stripe* of neighbouring slots for as long as a sender's packets stay in it.

use std::net::SocketAddrV4;
use std::sync::{Mutex, MutexGuard, RwLock};

use switchsum_protocol::JobId;
use switchsum_protocol::job::JobEntry;
use switchsum_protocol::limits::MAX_JOBS;
use switchsum_protocol::slot::TAG_BITS;
use switchsum_protocol::wire::{HEADER_BYTES, Packet};

use super::job_table::Job;
use super::slots::Slots;
use super::{InstallError, Link, Output, Peer, index_check, parse};
use crate::threads::{lock, read, write};
use crate::{Counters, DropReason};

/// Enough that locking costs little, and few enough that a thread spins, not sleeps, for a stripe.
const STRIPE_SLOTS: usize = 16;

/// Aligned so that two threads' locks do not share a pair of cache lines.
#[repr(align(128))]
struct Stripe {
    slots: Slots<TAG_BITS>,
    registers: Box<[u8]>,
}

struct Row {
    job: Job,
    stripes: Box<[Mutex<Stripe>]>,
}

/// The job table, and each job's slots in stripes.
pub struct SharedPipeline {
    memory: usize,
    rows: RwLock<Box<[Option<Box<Row>>]>>,
}

impl SharedPipeline {
    /// Each job's registers are allocated when it is installed, and must lie within `memory`.
    pub fn new(memory: usize) -> Self {
        Self { memory, rows: RwLock::new((0..MAX_JOBS).map(|_| None).collect()) }
    }

    /// As [`Pipeline::install_pinned`](crate::Pipeline::install_pinned).
    pub fn install(
        &self,
        entry: &JobEntry,
        locate: impl Fn(SocketAddrV4) -> Option<Link>,
    ) -> Result<(), InstallError> {
        let job = Job::new(entry, self.memory, locate)?;
        let stripe = |first: usize| {
            let count = STRIPE_SLOTS.min(job.slots - first);
            let registers = vec![0; 2 * count * job.chunk_bytes].into();
            Mutex::new(Stripe { slots: Slots::new(count, entry.first_round), registers })
        };
        let stripes = (0..job.slots).step_by(STRIPE_SLOTS).map(stripe).collect();
        write(&self.rows)[usize::from(entry.job.0)] = Some(Box::new(Row { job, stripes }));
        Ok(())
    }

    /// Empties a job's row, and frees its registers.
    pub fn remove(&self, job: JobId) {
        if let Some(row) = write(&self.rows).get_mut(usize::from(job.0)) {
            *row = None;
        }
    }

    /// The size of each packet in a batch of unknown make-up, going by the first one's header.
    pub(crate) fn packet_bytes(&self, batch: &[u8]) -> Option<usize> {
        let (Packet { header, .. }, is_compact) = parse::apply(batch).ok()?;
        // A chunk cannot start with the job's header by chance, as that holds the epoch.
        let is_its_own = |it: (Packet<'_>, bool)| {
            (it.0.header.job, it.0.header.epoch) == (header.job, header.epoch)
        };
        let is_bare = !header.kind.has_chunk()
            || (is_compact && parse::apply(&batch[HEADER_BYTES..]).is_ok_and(is_its_own));
        let rows = read(&self.rows);
        let chunk = if is_bare { 0 } else { row(&rows, header.job).ok()?.job.chunk_bytes };
        Some(HEADER_BYTES + chunk).filter(|&size| batch.len().is_multiple_of(size))
    }

    /// Runs one sender's packets through the stages. `send` is called under the slot's lock, so
    /// the calls of all threads come in the order in which a job's slots were filled.
    #[inline]
    pub(crate) fn receive<'a>(
        &self,
        from: Peer,
        packets: impl Iterator<Item = &'a [u8]>,
        counters: &mut Counters,
        mut send: impl FnMut(Output<'_>),
    ) {
        let rows = read(&self.rows);
        let mut held: Option<(&Mutex<Stripe>, MutexGuard<'_, Stripe>)> = None;
        for packet in packets {
            let outcome = parse::apply(packet).and_then(|(packet, is_compact)| {
                let Row { job, stripes } = row(&rows, packet.header.job)?;
                job.admit(&packet, is_compact, from)?;
                let slot = index_check::apply(job, &packet.header)?;
                let stripe = &stripes[slot / STRIPE_SLOTS];
                // One lock at a time, so threads cannot deadlock.
                held.take_if(|(it, _)| !std::ptr::eq(*it, stripe));
                let Stripe { slots, registers } =
                    &mut *held.get_or_insert_with(|| (stripe, lock(stripe))).1;
                slots.update(job, (slot % STRIPE_SLOTS, registers), &packet, |output| {
                    counters
                        .add_sent(output.packet.header.kind, output.chosen.count_ones() as usize);
                    send(output);
                })
            });
            counters.record(outcome);
        }
    }
}

#[inline]
fn row(rows: &[Option<Box<Row>>], job: JobId) -> Result<&Row, DropReason> {
    rows.get(usize::from(job.0)).and_then(Option::as_deref).ok_or(DropReason::UnknownJob)
}
