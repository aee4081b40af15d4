//! The ranks of one host, as one sender.
//!
//! Every rank keeps its own [`Schedule`]. The others give their chunks to the first, the *leader*,
//! which merges them with its own as a leaf switch would, sends one chunk on, and passes the result
//! back. A rank that is alone is its own leader, and nothing is copied.

use std::collections::VecDeque;

use super::Tensors;
use super::batches::{Batches, Frames, packets};
use super::layout::Role;
use super::partial::Partial;
use super::schedule::{Chunk, Schedule};
use crate::SlotIndex;
use crate::limits::MAX_SLOTS;
use crate::mesh::{Channel, Hop, Mesh};
use crate::number;
use crate::wire::{Combine, Encoding, Header, Kind, Packet};

/// A chunk of zeros goes as a header alone once so many have come in a row. Packets of two sizes
/// cannot share a batch, so sparing scattered ones would cost more than it saves.
const ZERO_RUN: usize = 32;

pub struct Host {
    rank: usize,
    /// The leader is the first.
    members: Vec<usize>,
    /// Whether whoever sums the hosts' chunks takes compact packets.
    is_compact: bool,
    /// By slot, on a leader that is not alone.
    partials: Vec<Partial>,
    /// By stream: the slots that have every member's chunk.
    full: Vec<VecDeque<SlotIndex>>,
    batches: Batches,
    scratch: Vec<u8>,
    /// Chunks of zeros in a row.
    zeros: usize,
}

impl Host {
    pub fn new(
        schedule: &Schedule,
        members: Vec<usize>,
        channel: Channel,
        is_compact: bool,
    ) -> Self {
        let rank = schedule.shape().rank.0.into();
        Self {
            rank,
            members,
            is_compact,
            partials: Vec::new(),
            full: Vec::new(),
            batches: Batches::new(Channel { hop: Hop::Host, ..channel }),
            scratch: Vec::new(),
            zeros: 0,
        }
    }

    pub fn channel(&self) -> Channel {
        self.batches.channel
    }

    /// Whether this rank's chunks or results pass through `rank`, or the other way round.
    pub fn needs(&self, rank: usize) -> bool {
        if self.is_leader() { self.members.contains(&rank) } else { rank == self.members[0] }
    }

    pub fn is_leader(&self) -> bool {
        self.members[0] == self.rank
    }

    fn is_alone(&self) -> bool {
        self.members.len() == 1
    }

    /// Whether the leader has passed on all the results that it has had.
    pub fn is_written(&self) -> bool {
        !self.is_leader() || self.batches.is_written()
    }

    /// Whether the rank that has `role` in a chunk is on this host, if it has such an owner.
    fn is_home_of(&self, chunk: &Chunk, role: Role) -> Option<bool> {
        chunk.rank_as(role).map(|rank| self.members.contains(&rank))
    }

    /// [`Host::next_in`] any stream, with no window.
    pub fn next(
        &mut self,
        schedule: &mut Schedule,
        tensors: &mut dyn Tensors,
    ) -> Option<SlotIndex> {
        (0..schedule.streams().data.len())
            .find_map(|it| self.next_in(it, usize::MAX, schedule, tensors))
    }

    /// On the leader: the next slot of a stream whose chunk can be sent.
    pub fn next_in(
        &mut self,
        stream: usize,
        window: usize,
        schedule: &mut Schedule,
        tensors: &mut dyn Tensors,
    ) -> Option<SlotIndex> {
        if self.is_alone() {
            return schedule.take_from(stream, window);
        }
        self.full.resize_with(schedule.streams().data.len(), VecDeque::new);
        while self.full[stream].is_empty()
            && let Some(chunk) =
                schedule.take_from(stream, window).and_then(|slot| schedule.chunk(slot))
        {
            let mut lanes = std::mem::take(&mut self.scratch);
            lanes.resize(chunk.bytes, 0);
            let has_lanes = self.encode_own(schedule, &chunk, tensors, &mut lanes);
            let own = Packet { encoding: chunk.encoding, ..Packet::new(chunk.header, &lanes) };
            let own = if has_lanes { own } else { Packet { chunk: &[], ..own } };
            match self.is_leader() {
                true => self.merge(schedule, &own),
                false => self.batches.push(self.members[0], &own),
            }
            self.scratch = lanes;
        }
        self.full[stream].pop_front()
    }

    /// Writes this rank's own chunk, if it brings one. Says whether it does.
    fn encode_own(
        &self,
        schedule: &mut Schedule,
        chunk: &Chunk,
        tensors: &mut dyn Tensors,
        lanes: &mut [u8],
    ) -> bool {
        if chunk.rank_as(Role::Source).is_some_and(|it| it != self.rank) {
            return false;
        }
        schedule.encode(chunk.header.slot, tensors, lanes);
        !lanes.is_empty()
    }

    fn merge(&mut self, schedule: &Schedule, packet: &Packet<'_>) {
        // A member may hear of a new stream before its leader does.
        let (slot, index) = (packet.header.slot, usize::from(packet.header.slot.0));
        if (self.partials.len()..MAX_SLOTS).contains(&index) {
            self.partials.resize_with(index + 1, Partial::default);
        }
        let Some(partial) = self.partials.get_mut(index) else { return };
        if partial.add(packet, self.members.len())
            && let Some(full) = self.full.get_mut(schedule.streams().stream_of(slot))
        {
            full.push_back(slot);
        }
    }

    /// Writes the chunk of the whole host, as [`Host::encode_own`] does.
    fn encode(
        &self,
        schedule: &mut Schedule,
        chunk: &Chunk,
        tensors: &mut dyn Tensors,
        lanes: &mut [u8],
    ) -> bool {
        match self.partials.get(usize::from(chunk.header.slot.0)).map(Partial::lanes) {
            None => self.encode_own(schedule, chunk, tensors, lanes),
            Some(sum) if sum.len() == lanes.len() && !sum.is_empty() => {
                lanes.copy_from_slice(sum);
                true
            }
            Some(_) => false,
        }
    }

    /// Whether the host has no use for a chunk's result.
    fn declines(&self, chunk: &Chunk) -> bool {
        self.is_compact
            && (self.is_home_of(chunk, Role::Source) == Some(true)
                || self.is_home_of(chunk, Role::Sink) == Some(false))
    }

    /// [`Host::contribute`] for a reducer that widens floats, in a `buffer` of a whole chunk.
    pub fn contribute_narrow<'a>(
        &mut self,
        schedule: &mut Schedule,
        chunk: &Chunk,
        tensors: &mut dyn Tensors,
        buffer: &'a mut [u8],
    ) -> Packet<'a> {
        match schedule.encode_floats(chunk.header.slot, tensors, buffer) {
            Some(encoding) => Packet {
                header: chunk.header,
                encoding,
                declines: self.declines(chunk),
                chunk: buffer,
            },
            None => self.contribute(schedule, chunk, tensors, buffer),
        }
    }

    /// The host's contribution to `chunk`, in `buffer`. It has all of that, with zeros after
    /// [`Chunk::bytes`], or nothing. A sink's host keeps its part back, and adds it to the result.
    pub fn contribute<'a>(
        &mut self,
        schedule: &mut Schedule,
        chunk: &Chunk,
        tensors: &mut dyn Tensors,
        buffer: &'a mut [u8],
    ) -> Packet<'a> {
        let (lanes, padding) = buffer.split_at_mut(chunk.bytes);
        let withholds = self.is_compact && self.is_home_of(chunk, Role::Sink) == Some(true);
        let mut has_lanes = !withholds && self.encode(schedule, chunk, tensors, lanes);
        if has_lanes && self.is_compact && chunk.header.kind == Kind::Add {
            self.zeros = if is_zero(lanes) { self.zeros + 1 } else { 0 };
            has_lanes = self.zeros <= ZERO_RUN;
        }
        let length = if has_lanes || !self.is_compact { lanes.len() + padding.len() } else { 0 };
        let written = if has_lanes { chunk.bytes } else { 0 };
        buffer[written..length].fill(0);
        let partial = self.partials.get(usize::from(chunk.header.slot.0));
        let header =
            Header { check: partial.map_or(chunk.header.check, Partial::check), ..chunk.header };
        Packet {
            header,
            encoding: chunk.encoding,
            declines: self.declines(chunk),
            chunk: &buffer[..length],
        }
    }

    /// On the leader: takes a result for which [`Schedule::awaits`] holds, for all the host's ranks.
    pub fn complete(
        &mut self,
        schedule: &mut Schedule,
        result: Packet<'_>,
        tensors: &mut dyn Tensors,
    ) {
        if self.is_alone() && schedule.owner(result.header.slot).is_none() {
            return schedule.complete(&result, tensors);
        }
        let Some(chunk) = schedule.chunk(result.header.slot) else { return };
        let mut own = std::mem::take(&mut self.scratch);
        let mut result = result;
        let is_home = chunk.owner.is_some_and(|it| self.members.contains(&it.rank));
        let is_finished = result.encoding == Encoding::Elements && !result.chunk.is_empty();
        if self.is_compact && is_home && !is_finished {
            own.resize(chunk.bytes, 0);
            if self.encode(schedule, &chunk, tensors, &mut own) {
                let others = result.chunk.get(..chunk.bytes).filter(|_| !self.declines(&chunk));
                let how = chunk.header.kind.combine().unwrap_or(Combine::Add);
                others.inspect(|others| number::merge(chunk.encoding, how, &mut own, others));
                (result.encoding, result.chunk) = (chunk.encoding, &own);
            }
        }
        for &member in &self.members[1..] {
            let is_wanted = chunk.rank_as(Role::Sink).is_none_or(|it| it == member);
            let bytes = if is_wanted { chunk.bytes.min(result.chunk.len()) } else { 0 };
            self.batches.push(member, &Packet { chunk: &result.chunk[..bytes], ..result });
        }
        if let Some(partial) = self.partials.get_mut(usize::from(chunk.header.slot.0)) {
            partial.clear();
        }
        schedule.complete(&result, tensors);
        self.scratch = own;
    }

    /// Takes what the host's other ranks have sent, and sends them what there is.
    pub fn exchange(
        &mut self,
        schedule: &mut Schedule,
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        if self.is_alone() {
            return;
        }
        for (_, frame) in frames.take(self.batches.channel) {
            for packet in packets(&frame) {
                match packet.header.kind {
                    Kind::Add | Kind::Max => self.merge(schedule, &packet),
                    _ if self.is_leader() || !schedule.awaits(&packet.header) => {}
                    _ => schedule.complete(&packet, tensors),
                }
            }
        }
        if !self.is_leader() {
            self.next(schedule, tensors);
        }
        self.batches.flush(mesh);
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.chunks(64).all(|line| line.iter().fold(0, |any, byte| any | byte) == 0)
}
