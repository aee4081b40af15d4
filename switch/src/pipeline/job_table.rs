//! Stage `job_table`: finds the packet's job, and checks that the packet is the sender's own.

use std::net::SocketAddrV4;

use switchsum_protocol::job::JobEntry;
use switchsum_protocol::limits::{MAX_JOBS, MAX_LANES, MAX_SENDERS, MAX_SLOTS, MIN_LANES};
use switchsum_protocol::wire::{Encoding, Kind, LANE_BYTES, Packet};
use switchsum_protocol::{Epoch, JobId, Sender};

use super::slots::Slots;
use crate::DropReason;

/// Where a host is attached. A switch without ports has the default for all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Link {
    /// The port, counted from 0.
    pub port: u16,
    /// The host's Ethernet address, or its router's.
    pub mac: [u8; 6],
}

/// A sender or a parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    /// Its UDP address.
    pub address: SocketAddrV4,
    /// Where it is attached.
    pub link: Link,
}

impl From<SocketAddrV4> for Peer {
    /// The peer at `address`, on a switch without ports.
    fn from(address: SocketAddrV4) -> Self {
        Self { address, link: Link::default() }
    }
}

/// Why a job could not be installed. A controller that keeps to the capacity causes none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    /// A count is zero or past the protocol's limit.
    #[error("the job's {0} is outside the protocol's limits")]
    Limit(&'static str),
    /// The slots do not fit.
    #[error("the job's slots end past the switch's {0} bytes of memory")]
    Memory(usize),
    /// The slots are in use.
    #[error("the job's slots overlap those of job {0}")]
    Overlap(JobId),
    /// A peer is on no known port.
    #[error("the switch does not know which port {0} is on")]
    Unlocated(SocketAddrV4),
}

/// What the later stages need to know of a job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Job {
    epoch: Epoch,
    pub base: usize,
    pub slots: usize,
    pub chunk_bytes: usize,
    pub full: u64,
    pub senders: Vec<Peer>,
    /// The parent, and who this switch is to it.
    pub parent: Option<(Peer, Sender)>,
}

impl Job {
    /// The row for `entry` on a switch with `memory` bytes of lane registers.
    pub fn new(
        entry: &JobEntry,
        memory: usize,
        locate: impl Fn(SocketAddrV4) -> Option<Link>,
    ) -> Result<Self, InstallError> {
        for (name, count, limit) in [
            ("row", usize::from(entry.job.0) + 1, MAX_JOBS),
            ("pool", entry.slots, MAX_SLOTS),
            ("chunk size", entry.lanes, MAX_LANES),
            ("number of senders", entry.senders.len(), MAX_SENDERS),
        ] {
            if !(1..=limit).contains(&count) {
                return Err(InstallError::Limit(name));
            }
        }
        let peer = |address| {
            let link = locate(address).ok_or(InstallError::Unlocated(address))?;
            Ok(Peer { address, link })
        };
        let job = Self {
            epoch: entry.epoch,
            base: entry.base,
            slots: entry.slots,
            chunk_bytes: entry.lanes * LANE_BYTES,
            full: entry.full_mask(),
            senders: entry.senders.iter().copied().map(peer).collect::<Result<_, _>>()?,
            parent: entry.parent.map(|up| Ok((peer(up.address)?, up.sender))).transpose()?,
        };
        if job.end() > memory {
            return Err(InstallError::Memory(memory));
        }
        Ok(job)
    }

    fn end(&self) -> usize {
        self.base.saturating_add(2 * self.slots * self.chunk_bytes)
    }

    /// Checks that a packet for this row is the job's, well formed, and its sender's own.
    #[inline]
    pub fn admit(
        &self,
        packet: &Packet<'_>,
        is_compact: bool,
        from: Peer,
    ) -> Result<(), DropReason> {
        let Packet { header, chunk, .. } = packet;
        if self.epoch != header.epoch {
            return Err(DropReason::UnknownJob);
        }
        let is_answer = matches!(header.kind, Kind::Result | Kind::Counted | Kind::Missing);
        if !(is_answer && self.parent.is_some_and(|(parent, _)| parent == from)) {
            let sender = self.senders.get(usize::from(header.sender.0));
            if *sender.ok_or(DropReason::UnknownJob)? != from {
                return Err(DropReason::WrongSource);
            }
            if is_answer {
                return Err(DropReason::UnexpectedKind);
            }
        }
        let is_bare = !header.kind.has_chunk() || (is_compact && chunk.is_empty());
        if chunk.len() != if is_bare { 0 } else { self.chunk_bytes } {
            return Err(DropReason::BadLength);
        }
        let is_served = match packet.encoding {
            // A leaf would have to send up more than a chunk.
            Encoding::Floats(..) => {
                self.parent.is_none() && self.chunk_bytes >= MIN_LANES * LANE_BYTES
            }
            Encoding::Elements => false,
            _ => true,
        };
        if !is_served || (packet.declines && header.kind.combine().is_none()) {
            return Err(DropReason::UnexpectedKind);
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct JobTable<const BITS: u32> {
    rows: Vec<Option<(Job, Slots<BITS>)>>,
}

impl<const BITS: u32> JobTable<BITS> {
    pub fn install(
        &mut self,
        entry: &JobEntry,
        memory: usize,
        locate: impl Fn(SocketAddrV4) -> Option<Link>,
    ) -> Result<(), InstallError> {
        let (row, job) = (usize::from(entry.job.0), Job::new(entry, memory, locate)?);
        for (index, other) in self.rows.iter().enumerate().filter(|&(index, _)| index != row) {
            if other.as_ref().is_some_and(|(o, _)| o.base < job.end() && job.base < o.end()) {
                return Err(InstallError::Overlap(JobId(index as u16)));
            }
        }
        if self.rows.len() <= row {
            self.rows.resize(row + 1, None);
        }
        self.rows[row] = Some((job, Slots::new(entry.slots, entry.first_round)));
        Ok(())
    }

    pub fn remove(&mut self, job: JobId) {
        if let Some(row) = self.rows.get_mut(usize::from(job.0)) {
            *row = None;
        }
    }

    #[inline]
    pub fn apply(
        &mut self,
        packet: &Packet<'_>,
        is_compact: bool,
        from: Peer,
    ) -> Result<(&Job, &mut Slots<BITS>), DropReason> {
        let row = self.rows.get_mut(usize::from(packet.header.job.0)).and_then(Option::as_mut);
        let (job, slots) = row.ok_or(DropReason::UnknownJob)?;
        job.admit(packet, is_compact, from)?;
        Ok((job, slots))
    }
}
