//! A rank that sums round a ring of reliable byte streams.
//!
//! The ring plays the switch. Slot s starts at rank s mod n; each next rank merges its chunk in,
//! and the last has the result, which travels on until all have it. So each link carries 2(n-1)/n
//! of the tensor. A frame is a big-endian 32-bit length and a packet without its padding.

use std::collections::VecDeque;

use super::schedule::{Chunk, Schedule};
use super::{Dialect, Tensors, Traffic};
use crate::control::Grant;
use crate::number;
use crate::wire::{CHECKS_DIFFER, HEADER_BYTES, Header, Kind, LANE_BYTES, Packet, packet_bytes};
use crate::{Rank, SlotIndex};

/// Lanes in a ring's chunk. A stream has no MTU, and large chunks cost less each.
pub const RING_LANES: usize = 4096;
/// Slots in a ring's pool: 4 MiB in flight, spread over all links.
pub const RING_SLOTS: usize = 256;

const PREFIX: usize = size_of::<u32>();
/// A rank starts no chunk of its own while this much waits to be written, so that what it only
/// passes on is not held up.
const BACKLOG_BYTES: usize = 128 * 1024;

/// The previous rank sent something that is not this protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame is not valid")]
pub struct RingError;

/// The state machine of one rank of a job on a ring.
pub struct RingWorker {
    /// The rank's calls.
    pub schedule: Schedule,
    /// What it has sent and received.
    pub traffic: Traffic,
    rank: usize,
    world: usize,
    lanes: usize,
    /// Partial sums that came before this rank had its own chunk for them.
    early: Vec<Option<(Header, Vec<u8>)>>,
    /// Slots that start here and have their chunk.
    to_start: VecDeque<SlotIndex>,
    /// `out[written..filled]` waits to be written. The buffer never shrinks, so it is zeroed once.
    out: Vec<u8>,
    written: usize,
    filled: usize,
    total_written: u64,
    /// How many calls count as finished once so many bytes are written.
    marks: VecDeque<(u64, u64)>,
    flushed_calls: u64,
}

impl RingWorker {
    /// A worker with no calls.
    pub fn new(grant: &Grant, rank: Rank, world: usize) -> Self {
        Self::speaking(Dialect::Released, grant, rank, world)
    }

    /// `dialect` must have no compact packets.
    pub(crate) fn speaking(dialect: Dialect, grant: &Grant, rank: Rank, world: usize) -> Self {
        Self {
            schedule: Schedule::new(grant, rank, world, dialect),
            traffic: Traffic::default(),
            rank: rank.0.into(),
            world,
            lanes: grant.lanes,
            early: vec![None; grant.slots],
            to_start: VecDeque::new(),
            out: Vec::new(),
            written: 0,
            filled: 0,
            total_written: 0,
            marks: VecDeque::new(),
            flushed_calls: 0,
        }
    }

    /// Bytes in the longest frame.
    pub fn frame_bytes(&self) -> usize {
        PREFIX + packet_bytes(self.lanes)
    }

    /// Calls that are finished here and owe the next rank nothing, so that this rank may exit.
    pub fn finished(&self) -> u64 {
        self.flushed_calls
    }

    /// This rank's place in the slot's journey: 0 starts it, and `world - 1` completes the sum.
    fn place(&self, slot: SlotIndex) -> usize {
        (self.rank + self.world - usize::from(slot.0) % self.world) % self.world
    }

    /// The bytes to write to the next rank.
    pub fn poll_bytes(&mut self, tensors: &mut dyn Tensors) -> &[u8] {
        loop {
            self.take_chunks(tensors);
            if self.filled - self.written >= BACKLOG_BYTES {
                break;
            }
            let Some(slot) = self.to_start.pop_front() else { break };
            self.pass_on(slot, None, tensors);
        }
        self.mark();
        &self.out[self.written..self.filled]
    }

    /// The bytes from [`RingWorker::poll_bytes`] that are not yet written.
    pub(crate) fn unwritten(&self) -> &[u8] {
        &self.out[self.written..self.filled]
    }

    /// That many of the bytes from [`RingWorker::poll_bytes`] were written.
    pub fn handle_written(&mut self, bytes: usize) {
        self.written += bytes;
        self.total_written += bytes as u64;
        if self.written >= self.filled - self.written {
            self.out.copy_within(self.written..self.filled, 0);
            (self.written, self.filled) = (0, self.filled - self.written);
        }
        self.mark();
    }

    fn mark(&mut self) {
        let finished = self.schedule.progress().finished;
        if finished > self.marks.back().map_or(self.flushed_calls, |&(_, calls)| calls) {
            self.marks
                .push_back((self.total_written + (self.filled - self.written) as u64, finished));
        }
        while let Some(&(bytes, calls)) = self.marks.front()
            && bytes <= self.total_written
        {
            self.flushed_calls = calls;
            self.marks.pop_front();
        }
    }

    fn take_chunks(&mut self, tensors: &mut dyn Tensors) {
        while let Some(slot) = self.schedule.take() {
            if self.place(slot) == 0 {
                self.to_start.push_back(slot);
            } else if let Some((header, lanes)) = self.early[usize::from(slot.0)].take() {
                self.pass_on(slot, Some((header, &lanes)), tensors);
            }
        }
    }

    /// Takes the whole frames at the start of `bytes` from the previous rank, and returns their
    /// length.
    pub fn handle_bytes(
        &mut self,
        bytes: &[u8],
        tensors: &mut dyn Tensors,
    ) -> Result<usize, RingError> {
        let mut rest = bytes;
        while let Some((prefix, after)) = rest.split_first_chunk::<PREFIX>() {
            let length = u32::from_be_bytes(*prefix) as usize;
            if length > packet_bytes(self.lanes) || !length.is_multiple_of(LANE_BYTES) {
                return Err(RingError);
            }
            let Some((packet, after)) = after.split_at_checked(length) else { break };
            self.handle_packet(packet, tensors)?;
            rest = after;
        }
        Ok(bytes.len() - rest.len())
    }

    fn handle_packet(&mut self, packet: &[u8], tensors: &mut dyn Tensors) -> Result<(), RingError> {
        let (header, lanes) = Header::parse(packet).map_err(|_| RingError)?;
        self.traffic.packets_received += 1;
        self.take_chunks(tensors);
        match (header.kind, self.schedule.awaits(&header)) {
            (Kind::Result, true) => {
                if self.place(header.slot) + 2 != self.world {
                    let at = self.reserve(lanes.len());
                    self.out[at..at + packet.len()].copy_from_slice(packet);
                    self.commit(packet.len());
                }
                self.schedule.complete(&Packet::new(header, lanes), tensors);
            }
            (Kind::Add | Kind::Max, true) => {
                self.pass_on(header.slot, Some((header, lanes)), tensors)
            }
            (Kind::Add | Kind::Max, false) => {
                let early = self.early.get_mut(usize::from(header.slot.0)).ok_or(RingError)?;
                *early = Some((header, lanes.to_vec()));
            }
            _ => return Err(RingError),
        }
        Ok(())
    }

    /// Merges this rank's chunk with the partial sum so far, straight into the outgoing bytes.
    fn pass_on(
        &mut self,
        slot: SlotIndex,
        partial: Option<(Header, &[u8])>,
        tensors: &mut dyn Tensors,
    ) {
        let Some(Chunk { mut header, bytes, .. }) = self.schedule.chunk(slot) else { return };
        let is_last = self.place(slot) + 1 == self.world;
        let at = self.reserve(bytes);
        let (head, lanes) = self.out[at..at + HEADER_BYTES + bytes].split_at_mut(HEADER_BYTES);
        self.schedule.encode(slot, tensors, lanes);
        match (partial, header.kind.combine()) {
            (Some((theirs, sum)), Some(combine))
                if theirs.check == header.check && sum.len() == bytes =>
            {
                number::combine(combine, lanes, sum);
            }
            (Some(_), _) => header.check = CHECKS_DIFFER,
            (None, _) => {}
        }
        if is_last {
            header.kind = Kind::Result;
            self.schedule.complete(&Packet::new(header, lanes), tensors);
        }
        head.copy_from_slice(&header.to_bytes());
        if self.world > 1 {
            self.commit(HEADER_BYTES + bytes);
        }
    }

    /// Makes room for a frame with so many bytes of lanes, and returns where its packet goes.
    fn reserve(&mut self, lane_bytes: usize) -> usize {
        let end = self.filled + PREFIX + HEADER_BYTES + lane_bytes;
        if self.out.len() < end {
            self.out.resize(end, 0);
        }
        self.filled + PREFIX
    }

    fn commit(&mut self, packet_bytes: usize) {
        self.out[self.filled..][..PREFIX].copy_from_slice(&(packet_bytes as u32).to_be_bytes());
        self.filled += PREFIX + packet_bytes;
        self.traffic.packets_sent += 1;
        self.traffic.bytes_sent += (PREFIX + packet_bytes) as u64;
    }
}
