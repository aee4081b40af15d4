//! Stage `job_table`: finds the packet's job, and checks that the packet is the sender's own.

use std::net::SocketAddrV4;

use switchsum_protocol::job::JobEntry;
use switchsum_protocol::limits::{MAX_JOBS, MAX_LANES, MAX_SENDERS, MAX_SLOTS, MIN_LANES};
use switchsum_protocol::slot::SlotCopy;
use switchsum_protocol::wire::{Encoding, Kind, LANE_BYTES, Packet};
use switchsum_protocol::{Epoch, JobId, Sender};

use super::lanes::{Content, WideSums};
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
    fn end(&self) -> usize {
        self.base.saturating_add(2 * self.slots * self.chunk_bytes)
    }
}

/// A job's state beside its lanes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slots<const BITS: u32> {
    pub copies: Vec<(SlotCopy<BITS>, Content)>,
    pub wide: WideSums,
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
        let row = usize::from(entry.job.0);
        for (name, count, limit) in [
            ("row", row + 1, MAX_JOBS),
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
        let job = Job {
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
        for (index, other) in self.rows.iter().enumerate().filter(|&(index, _)| index != row) {
            if other.as_ref().is_some_and(|(o, _)| o.base < job.end() && job.base < o.end()) {
                return Err(InstallError::Overlap(JobId(index as u16)));
            }
        }
        // The lanes need no reset: a round's first chunk overwrites them.
        let mut pair = [entry.first_round, entry.first_round.plus(1)];
        pair.sort_by_key(|round| round.copy());
        let copy = |round| (SlotCopy::with_tag_width(round), Content::CLEARED);
        let copies = pair.map(|round| vec![copy(round); entry.slots]).concat();
        if self.rows.len() <= row {
            self.rows.resize(row + 1, None);
        }
        self.rows[row] = Some((job, Slots { copies, wide: WideSums::default() }));
        Ok(())
    }

    pub fn remove(&mut self, job: JobId) {
        if let Some(row) = self.rows.get_mut(usize::from(job.0)) {
            *row = None;
        }
    }

    pub fn chunk_bytes(&self, job: JobId) -> Option<usize> {
        self.rows.get(usize::from(job.0))?.as_ref().map(|(job, _)| job.chunk_bytes)
    }

    #[inline]
    pub fn apply(
        &mut self,
        packet: &Packet<'_>,
        is_compact: bool,
        from: Peer,
    ) -> Result<(&Job, &mut Slots<BITS>), DropReason> {
        let Packet { header, chunk, .. } = packet;
        let row = self.rows.get_mut(usize::from(header.job.0)).and_then(Option::as_mut);
        let (job, slots) =
            row.filter(|(job, _)| job.epoch == header.epoch).ok_or(DropReason::UnknownJob)?;
        let is_answer = matches!(header.kind, Kind::Result | Kind::Counted | Kind::Missing);
        if !(is_answer && job.parent.is_some_and(|(parent, _)| parent == from)) {
            let sender = job.senders.get(usize::from(header.sender.0));
            if *sender.ok_or(DropReason::UnknownJob)? != from {
                return Err(DropReason::WrongSource);
            }
            if is_answer {
                return Err(DropReason::UnexpectedKind);
            }
        }
        let is_bare = !header.kind.has_chunk() || (is_compact && chunk.is_empty());
        if chunk.len() != if is_bare { 0 } else { job.chunk_bytes } {
            return Err(DropReason::BadLength);
        }
        let is_served = match packet.encoding {
            // A leaf would have to send up more than a chunk.
            Encoding::Floats(..) => {
                job.parent.is_none() && job.chunk_bytes >= MIN_LANES * LANE_BYTES
            }
            Encoding::Elements => false,
            _ => true,
        };
        if !is_served || (packet.declines && header.kind.combine().is_none()) {
            return Err(DropReason::UnexpectedKind);
        }
        Ok((job, slots))
    }
}
