//! A pool whose slots the ranks serve themselves, with the same chunks and so the same bits.
//!
//! It carries the calls that need the ranks' own lanes where there is no switch: those that are
//! packed, and those in which a host sends once. It also finishes the calls that were on a switch
//! when that was lost.
//!
//! Results overwrite inputs, so a chunk whose result one rank has cannot be summed again. After a
//! loss, ranks therefore first tell each other how many results they have had from each slot. These
//! differ by at most one, and a rank that is ahead *hands over* its last result. If the only rank
//! that wants a result is behind, all send it their contributions again.

use std::collections::BTreeMap;

use super::Tensors;
use super::batches::{Batches, Frames, packets};
use super::host::Host;
use super::layout::Role;
use super::partial::Partial;
use super::schedule::{Chunk, Schedule};
use crate::SlotIndex;
use crate::mesh::{Abandon, Channel, Mesh};
use crate::wire::{Header, Kind, Packet};

pub struct Relay {
    host: Host,
    /// By rank: its host's leader. Leaders alone send chunks and serve slots.
    leader_of: Vec<usize>,
    leaders: Vec<usize>,
    /// After a loss, a rank that is ahead may have left the call, and so a sink serves its own chunks.
    is_after_loss: bool,
    /// Slots whose chunk was in flight, and must be sent again.
    unsent: Vec<SlotIndex>,
    /// Last rounds that are in this rank's tensors, each with the ranks that need it.
    owed: Vec<(SlotIndex, Vec<usize>)>,
    /// By slot and round, with the senders that decline the result.
    partials: BTreeMap<(u16, u32), (Partial, Vec<usize>)>,
    batches: Batches,
    buffer: Vec<u8>,
}

impl Relay {
    pub fn new(schedule: &Schedule, leader_of: Vec<usize>, channel: Channel) -> Self {
        let (rank, ranks) = (usize::from(schedule.shape().rank.0), 0..leader_of.len());
        let members = ranks.clone().filter(|&it| leader_of[it] == leader_of[rank]).collect();
        Self {
            host: Host::new(schedule, members, channel, true),
            leaders: ranks.filter(|&it| leader_of[it] == it).collect(),
            leader_of,
            is_after_loss: false,
            unsent: Vec::new(),
            owed: Vec::new(),
            partials: BTreeMap::new(),
            batches: Batches::new(channel),
            buffer: Vec::new(),
        }
    }

    /// Starts from what every rank said when it gave up the switch, in rank order.
    pub fn after_loss(schedule: &Schedule, states: &[&Abandon], mesh: &mut Mesh) -> Self {
        let own = states[mesh.rank];
        let mut relay =
            Self::new(schedule, (0..states.len()).collect(), Channel::of(Some(own.epoch)));
        relay.is_after_loss = true;
        for (index, &rounds) in own.rounds.iter().enumerate() {
            let slot = SlotIndex(index as u16);
            let has = |rank: usize, rounds: u32| states[rank].rounds.get(index) == Some(&rounds);
            let having = |rounds: u32| (0..states.len()).filter(move |&rank| has(rank, rounds));
            let sink_with = |chunk: Option<Chunk>, rounds: u32| {
                chunk?.rank_as(Role::Sink).filter(|&sink| has(sink, rounds))
            };
            // A slot that is free now sends its next chunk when the schedule gives it one.
            let chunk = schedule.chunk(slot);
            let is_unanswered = having(rounds.wrapping_add(1)).next().is_none();
            if chunk.is_some() && (is_unanswered || sink_with(chunk, rounds).is_some()) {
                relay.unsent.push(slot);
            }
            let behind: Vec<_> = having(rounds.wrapping_sub(1)).collect();
            match sink_with(schedule.last_chunk(slot), rounds.wrapping_sub(1)) {
                Some(sink) => relay.owed.push((slot, vec![sink])),
                None if behind.is_empty() || having(rounds).next() != Some(mesh.rank) => {}
                None => relay.owed.push((slot, behind)),
            }
        }
        relay.hand_over(schedule);
        relay.batches.flush(mesh);
        relay
    }

    /// Sends all that is owed and needs no tensor.
    fn hand_over(&mut self, schedule: &Schedule) {
        self.owed.retain(|(slot, ranks)| {
            let Some(chunk) = schedule.last_chunk(*slot) else { return false };
            let Some(kept) = schedule.retained(*slot) else { return true };
            for &rank in ranks {
                let packet = match chunk.rank_as(Role::Sink) {
                    Some(sink) if sink != rank => {
                        Packet::new(Header { kind: Kind::Result, ..chunk.header }, &[])
                    }
                    sink => {
                        let declines = sink.is_some();
                        Packet {
                            header: chunk.header,
                            encoding: chunk.encoding,
                            declines,
                            chunk: kept,
                        }
                    }
                };
                self.batches.push(rank, &packet);
            }
            false
        });
    }

    pub fn is_written(&self) -> bool {
        self.batches.is_written() && self.host.is_written()
    }

    /// The leader that merges a chunk. An owner's own saves a hop, but a root's link is full already.
    fn server(&self, chunk: &Chunk) -> usize {
        let (slot, hosts) = (usize::from(chunk.header.slot.0), self.leaders.len());
        let Some(owner) = chunk.owner else { return self.leaders[slot % hosts] };
        let home = self.leader_of[owner.rank];
        if !owner.is_root || hosts <= 2 || (self.is_after_loss && owner.role == Role::Sink) {
            return home;
        }
        let other = self.leaders[slot % (hosts - 1)];
        if other == home { self.leaders[hosts - 1] } else { other }
    }

    /// Takes the `frames` that have come, and sends all that can be sent.
    pub fn advance(
        &mut self,
        schedule: &mut Schedule,
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        self.owed.iter().for_each(|(slot, _)| schedule.fetch_retained(*slot, tensors));
        self.hand_over(schedule);
        self.host.exchange(schedule, frames, mesh, tensors);
        self.send_chunks(schedule, tensors);
        for (from, frame) in frames.take(self.batches.channel) {
            for packet in packets(&frame) {
                match packet.header.kind {
                    Kind::Add | Kind::Max => self.merge(from, &packet, schedule, tensors),
                    _ if schedule.awaits(&packet.header) => {
                        self.host.complete(schedule, packet, tensors)
                    }
                    _ => {}
                }
            }
            self.send_chunks(schedule, tensors);
        }
        self.batches.flush(mesh);
        self.host.exchange(schedule, frames, mesh, tensors);
    }

    fn send_chunks(&mut self, schedule: &mut Schedule, tensors: &mut dyn Tensors) {
        let (rank, mut buffer) = (schedule.shape().rank.0.into(), std::mem::take(&mut self.buffer));
        while let Some(slot) = self.unsent.pop().or_else(|| self.host.next(schedule, tensors)) {
            let Some(chunk) = schedule.chunk(slot) else { continue };
            buffer.resize(chunk.bytes, 0);
            let packet = self.host.contribute(schedule, &chunk, tensors, &mut buffer);
            match self.server(&chunk) {
                server if server == rank => self.merge(rank, &packet, schedule, tensors),
                server => self.batches.push(server, &packet),
            }
        }
        self.buffer = buffer;
    }

    /// Adds a chunk to a slot that this rank serves.
    fn merge(
        &mut self,
        from: usize,
        packet: &Packet<'_>,
        schedule: &mut Schedule,
        tensors: &mut dyn Tensors,
    ) {
        let key = (packet.header.slot.0, packet.header.round.0);
        let (partial, decliners) = self.partials.entry(key).or_default();
        decliners.extend(packet.declines.then_some(from));
        if partial.add(packet) < self.leaders.len() {
            return;
        }
        let Some((partial, decliners)) = self.partials.remove(&key) else { return };
        let Some(result) = partial.result() else { return };
        for &leader in &self.leaders {
            let result =
                if decliners.contains(&leader) { Packet { chunk: &[], ..result } } else { result };
            if leader != usize::from(schedule.shape().rank.0) {
                self.batches.push(leader, &result);
            } else if schedule.awaits(&result.header) {
                self.host.complete(schedule, result, tensors);
            }
        }
    }
}
