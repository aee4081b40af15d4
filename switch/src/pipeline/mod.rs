//! The stages that a packet passes, one a file, under the names that the P4 programs use.
//!
//! [`Pipeline`] is all of them but `forward`: it takes UDP payloads, does no I/O and allocates
//! nothing for a packet, but for a slot's first floats. [`shared`] runs the same stages on many threads.

mod bitmap;
pub(crate) mod forward;
mod index_check;
mod job_table;
mod lanes;
pub(crate) mod parse;
mod reply;
mod round_tag;
pub(crate) mod shared;
mod slots;

use std::net::SocketAddrV4;

use switchsum_protocol::JobId;
use switchsum_protocol::job::{Capacity, JobEntry};
use switchsum_protocol::limits::{MAX_LANES, MAX_SENDERS, MAX_SLOTS, MIN_LANES};
use switchsum_protocol::slot::TAG_BITS;
use switchsum_protocol::wire::{COMPACT_VERSION, Kind};

use self::job_table::JobTable;
pub use self::job_table::{InstallError, Link, Peer};
pub use self::reply::{Destination, Output, Reply};
use crate::DropReason;

/// The job table and the registers of one switch.
///
/// It holds no counters, so two pipelines are equal when they will behave alike, which is what a
/// model check needs. `BITS` is the width of the round tag.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pipeline<const BITS: u32 = TAG_BITS> {
    jobs: JobTable<BITS>,
    registers: Box<[u8]>,
}

impl Pipeline {
    /// A switch with `memory` bytes of lane registers and no jobs.
    pub fn new(memory: usize) -> Self {
        Self::with_tag_width(memory)
    }
}

impl<const BITS: u32> Pipeline<BITS> {
    /// [`Pipeline::new`] for any width of tag.
    pub fn with_tag_width(memory: usize) -> Self {
        Self { jobs: JobTable::default(), registers: vec![0; memory].into() }
    }

    /// What a controller may grant on this switch.
    pub fn capacity(&self) -> Capacity {
        capacity(self.registers.len())
    }

    /// Resets a job's slots and fills its row, replacing the row's last tenant.
    pub fn install(&mut self, entry: &JobEntry) -> Result<(), InstallError> {
        self.install_pinned(entry, |_| Some(Link::default()))
    }

    /// [`Pipeline::install`] on a switch with ports. `locate` says where each sender and the
    /// parent are now; for the job's life they are heard only from there, and answered there.
    pub fn install_pinned(
        &mut self,
        entry: &JobEntry,
        locate: impl Fn(SocketAddrV4) -> Option<Link>,
    ) -> Result<(), InstallError> {
        self.jobs.install(entry, self.registers.len(), locate)?;
        // A copy can be merged into before its first round, so it must not hold another job's sums.
        self.registers[entry.base..][..entry.bytes()].fill(0);
        Ok(())
    }

    /// Empties a job's row.
    pub fn remove(&mut self, job: JobId) {
        self.jobs.remove(job);
    }

    /// Runs one UDP payload through the stages, and hands `send` what it causes: at most two
    /// replies. Returns the packet's kind, or why it was dropped. Like a P4 switch, it takes a compact
    /// packet for malformed.
    pub fn receive(
        &mut self,
        from: SocketAddrV4,
        packet: &[u8],
        send: impl FnMut(Reply<'_>),
    ) -> Result<Kind, DropReason> {
        self.receive_pinned(from.into(), packet, send)
    }

    /// [`Pipeline::receive`] on a switch with ports.
    #[inline]
    pub fn receive_pinned(
        &mut self,
        from: Peer,
        packet: &[u8],
        mut send: impl FnMut(Reply<'_>),
    ) -> Result<Kind, DropReason> {
        if packet.first() == Some(&COMPACT_VERSION) {
            return Err(DropReason::Malformed);
        }
        self.receive_compact(from, packet, |output| send(output.reply()))
    }

    /// [`Pipeline::receive_pinned`] for packets of either version.
    #[inline]
    pub fn receive_compact(
        &mut self,
        from: Peer,
        packet: &[u8],
        send: impl FnMut(Output<'_>),
    ) -> Result<Kind, DropReason> {
        let (packet, is_compact) = parse::apply(packet)?;
        let (job, slots) = self.jobs.apply(&packet, is_compact, from)?;
        let slot = index_check::apply(job, &packet.header)?;
        slots.update(job, (slot, &mut self.registers[job.base..]), &packet, send)
    }
}

/// What a controller may grant on a switch with `memory` bytes of lane registers.
pub(crate) fn capacity(memory: usize) -> Capacity {
    Capacity {
        memory,
        min_lanes: MIN_LANES,
        max_lanes: MAX_LANES,
        max_slots: MAX_SLOTS,
        max_senders: MAX_SENDERS,
    }
}
