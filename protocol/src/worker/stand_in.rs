//! The ranks in place of a switch, for a whole pool.
//!
//! Results overwrite inputs, so a chunk whose result one rank has cannot be summed again. After losing
//! a switch, ranks therefore first tell each other how many results they have had from each slot. These
//! differ by at most one, and a rank that is ahead *hands over* its last result. If the only rank
//! that wants a result is behind, all send it their contributions again.

use super::Tensors;
use super::batches::Frames;
use super::host::Host;
use super::layout::Role;
use super::relay::{Relay, Step};
use super::schedule::{Chunk, Schedule};
use crate::SlotIndex;
use crate::mesh::{Abandon, Channel, Hop, Mesh, Turn};
use crate::wire::{Header, Kind, Packet};

pub struct StandIn {
    host: Host,
    relay: Relay,
    /// Last rounds that are in this rank's tensors, each with the ranks that need it.
    owed: Vec<(SlotIndex, Vec<usize>)>,
}

impl StandIn {
    /// `leader_of` gives each rank's leader.
    pub fn new(schedule: &Schedule, leader_of: Vec<usize>, channel: Channel) -> Self {
        let (rank, ranks) = (usize::from(schedule.shape().rank.0), 0..leader_of.len());
        let members = ranks.filter(|&it| leader_of[it] == leader_of[rank]).collect();
        Self {
            host: Host::new(schedule, members, channel, true),
            relay: Relay::new(leader_of, channel),
            owed: Vec::new(),
        }
    }

    /// Starts from what every rank said when it gave up the switch, in rank order. The schedule must
    /// have had all of rank 0's turns.
    pub fn after_loss(schedule: &mut Schedule, states: &[&Abandon], mesh: &mut Mesh) -> Self {
        schedule.give_turn(Turn { stream: 0, chunks: usize::MAX });
        let channel = Channel { hop: Hop::AfterLoss, ..Channel::of(Some(states[0].epoch)) };
        let mut this = Self::new(schedule, (0..states.len()).collect(), channel);
        for (index, rounds) in schedule.rounds().into_iter().enumerate() {
            let slot = SlotIndex(index as u16);
            // A rank may have given up before it heard of a slot's stream.
            let has =
                |rank: usize, rounds: u32| *states[rank].rounds.get(index).unwrap_or(&0) == rounds;
            let having = |rounds: u32| (0..states.len()).filter(move |&rank| has(rank, rounds));
            let sink_with = |chunk: Option<Chunk>, rounds: u32| {
                chunk?.rank_as(Role::Sink).filter(|&sink| has(sink, rounds))
            };
            // A slot that is free now sends its next chunk when the schedule gives it one.
            let chunk = schedule.chunk(slot);
            let is_unanswered = having(rounds.wrapping_add(1)).next().is_none();
            if chunk.is_some() && (is_unanswered || sink_with(chunk, rounds).is_some()) {
                this.relay.unsent.push(slot);
            }
            let behind: Vec<_> = having(rounds.wrapping_sub(1)).collect();
            match sink_with(schedule.last_chunk(slot), rounds.wrapping_sub(1)) {
                Some(sink) => this.owed.push((slot, vec![sink])),
                None if behind.is_empty() || having(rounds).next() != Some(mesh.rank) => {}
                None => this.owed.push((slot, behind)),
            }
        }
        this.hand_over(schedule);
        this.relay.batches.flush(mesh);
        this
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
                self.relay.batches.push(rank, &packet);
            }
            false
        });
    }

    pub fn is_written(&self) -> bool {
        self.relay.batches.is_written() && self.host.is_written()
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
        self.relay.advance(
            &mut Step { host: &mut self.host, schedule, tensors, only: None },
            frames,
            mesh,
        );
    }
}
