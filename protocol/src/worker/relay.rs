//! Slots that the ranks serve themselves, with the same chunks and so the same bits.
//!
//! They carry the ranks' share of a spread call, the calls that need the ranks' own lanes where there
//! is no switch, and those that were on a switch when it was lost.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Tensors;
use super::batches::{Batches, Frames, packets};
use super::flow::Flow;
use super::host::Host;
use super::layout::Role;
use super::partial::Partial;
use super::schedule::{Chunk, Schedule};
use crate::SlotIndex;
use crate::mesh::{Channel, Hop, Mesh};
use crate::wire::{Kind, LANE_BYTES, Packet};

/// What a relay works on in one step.
pub struct Step<'a> {
    pub host: &'a mut Host,
    pub schedule: &'a mut Schedule,
    pub tensors: &'a mut dyn Tensors,
    /// If it serves one stream beside switches, and not all: which, its flow, and the time.
    pub only: Option<(usize, &'a mut Flow, Duration)>,
}

impl Step<'_> {
    fn next(&mut self) -> Option<SlotIndex> {
        match &self.only {
            Some((stream, flow, _)) => {
                self.host.next_in(*stream, flow.window.size(), self.schedule, self.tensors)
            }
            None => self.host.next(self.schedule, self.tensors),
        }
    }

    fn complete(&mut self, result: Packet<'_>) {
        let slot = result.header.slot;
        match &mut self.only {
            _ if !self.schedule.awaits(&result.header) => return,
            Some((stream, ..)) if self.schedule.streams().stream_of(slot) != *stream => return,
            Some((_, flow, now)) => flow.answered(*now, slot),
            None => {}
        }
        self.host.complete(self.schedule, result, self.tensors);
    }
}

pub struct Relay {
    pub batches: Batches,
    /// Slots whose chunk is in flight, and must be sent again.
    pub unsent: Vec<SlotIndex>,
    /// By rank: its host's leader. Leaders alone send chunks and serve slots.
    leader_of: Vec<usize>,
    leaders: Vec<usize>,
    /// By slot and round, with the senders that decline the result.
    partials: BTreeMap<(u16, u32), (Partial, Vec<usize>)>,
    buffer: Vec<u8>,
}

impl Relay {
    pub fn new(leader_of: Vec<usize>, channel: Channel) -> Self {
        Self {
            batches: Batches::new(channel),
            unsent: Vec::new(),
            leaders: (0..leader_of.len()).filter(|&it| leader_of[it] == it).collect(),
            leader_of,
            partials: BTreeMap::new(),
            buffer: Vec::new(),
        }
    }

    /// The leader that merges a chunk. An owner's own saves a hop, but a root's link is full already.
    fn server(&self, chunk: &Chunk) -> usize {
        let (slot, hosts) = (usize::from(chunk.header.slot.0), self.leaders.len());
        let Some(owner) = chunk.owner else { return self.leaders[slot % hosts] };
        let home = self.leader_of[owner.rank];
        // After a loss, a rank that is ahead may have left the call, and so a sink serves its own chunks.
        let is_after_loss = self.batches.channel.hop == Hop::AfterLoss;
        if !owner.is_root || hosts <= 2 || (is_after_loss && owner.role == Role::Sink) {
            return home;
        }
        let other = self.leaders[slot % (hosts - 1)];
        if other == home { self.leaders[hosts - 1] } else { other }
    }

    /// Takes the `frames` that have come, and sends all that can be sent.
    pub fn advance(&mut self, step: &mut Step<'_>, frames: &mut Frames, mesh: &mut Mesh) {
        step.host.exchange(step.schedule, frames, mesh, step.tensors);
        self.send_chunks(step);
        for (from, frame) in frames.take(self.batches.channel) {
            for packet in packets(&frame) {
                match packet.header.kind {
                    Kind::Add | Kind::Max => self.merge(from, &packet, step),
                    _ => step.complete(packet),
                }
            }
            self.send_chunks(step);
        }
        self.batches.flush(mesh);
        step.host.exchange(step.schedule, frames, mesh, step.tensors);
    }

    fn send_chunks(&mut self, step: &mut Step<'_>) {
        let (shape, mut buffer) = (*step.schedule.shape(), std::mem::take(&mut self.buffer));
        let rank = shape.rank.0.into();
        while let Some(slot) = self.unsent.pop().or_else(|| step.next()) {
            let Some(chunk) = step.schedule.chunk(slot) else { continue };
            let (server, Step { host, schedule, tensors, only }) =
                (self.server(&chunk), &mut *step);
            let packet = match only {
                Some((_, flow, now)) => {
                    flow.sent(*now, slot, server != rank);
                    buffer.resize(shape.lanes * LANE_BYTES, 0);
                    host.contribute_narrow(schedule, &chunk, *tensors, &mut buffer)
                }
                None => {
                    buffer.resize(chunk.bytes, 0);
                    host.contribute(schedule, &chunk, *tensors, &mut buffer)
                }
            };
            if server == rank {
                self.merge(rank, &packet, step);
            } else {
                self.batches.push(server, &packet);
            }
        }
        self.buffer = buffer;
    }

    /// Adds a chunk to a slot that this rank serves.
    fn merge(&mut self, from: usize, packet: &Packet<'_>, step: &mut Step<'_>) {
        let key = (packet.header.slot.0, packet.header.round.0);
        let (partial, decliners) = self.partials.entry(key).or_default();
        decliners.extend(packet.declines.then_some(from));
        if !partial.add(packet, self.leaders.len()) {
            return;
        }
        let Some((partial, decliners)) = self.partials.remove(&key) else { return };
        let Some(result) = partial.result() else { return };
        for &leader in &self.leaders {
            let result =
                if decliners.contains(&leader) { Packet { chunk: &[], ..result } } else { result };
            if leader == usize::from(step.schedule.shape().rank.0) {
                step.complete(result);
            } else {
                self.batches.push(leader, &result);
            }
        }
    }
}
