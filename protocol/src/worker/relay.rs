//! Finishes the calls that were on a switch when it was lost, with the same chunks and so the same
//! bits.
//!
//! Results overwrite inputs, so a chunk whose result one rank has cannot be summed again. Ranks
//! therefore first tell each other how many results they have had from each slot. These differ by
//! at most one, and a rank that is ahead *hands over* its last result. From then on rank s mod n
//! serves slot s, as the switch did.

use std::collections::VecDeque;

use super::Tensors;
use super::schedule::{Retained, Schedule};
use crate::mesh::{Abandon, Head, Mesh, encode};
use crate::number;
use crate::outbox::Receipt;
use crate::wire::{CHECKS_DIFFER, HEADER_BYTES, Header, Kind};
use crate::{Sender, SlotIndex};

/// A slot's round so far, on the rank that serves it.
struct Partial {
    header: Header,
    lanes: Vec<u8>,
    senders: usize,
}

pub struct Relay {
    /// The last call that any rank gave to the switch. Later ones go direct.
    pub last_call: u64,
    /// Slots whose chunk was in flight, and has no result on any rank.
    unsent: Vec<SlotIndex>,
    /// Results that are in this rank's tensors, each with the ranks that lack it.
    owed: Vec<(SlotIndex, Vec<usize>)>,
    partials: Vec<Option<Partial>>,
    receipt: Receipt,
}

impl Relay {
    /// Starts from what every rank said when it gave up the switch, in rank order.
    pub fn new(schedule: &Schedule, states: &[&Abandon], mesh: &mut Mesh) -> Self {
        let own = &states[mesh.rank].rounds;
        let mut relay = Self {
            last_call: states.iter().map(|it| it.last_call).max().unwrap_or(0),
            unsent: Vec::new(),
            owed: Vec::new(),
            partials: own.iter().map(|_| None).collect(),
            receipt: Receipt::default(),
        };
        for (index, &rounds) in own.iter().enumerate() {
            let slot = SlotIndex(index as u16);
            let having = |rounds: u32| {
                (0..states.len())
                    .filter(move |&rank| states[rank].rounds.get(index) == Some(&rounds))
            };
            if having(rounds.wrapping_add(1)).next().is_some() {
                continue;
            }
            relay.unsent.push(slot);
            let behind: Vec<_> = having(rounds.wrapping_sub(1)).collect();
            if behind.is_empty() || having(rounds).next() != Some(mesh.rank) {
                continue;
            }
            match schedule.retained(slot) {
                Retained::Lanes(header, lanes) => {
                    relay.send(&Head::Packet, header, lanes, &behind, mesh)
                }
                Retained::InTensor => relay.owed.push((slot, behind)),
            }
        }
        // A slot that is free now sends its next chunk when the schedule gives it one.
        relay.unsent.retain(|&slot| schedule.header(slot, Sender(0)).is_some());
        relay
    }

    pub fn is_written(&self) -> bool {
        self.receipt.is_written()
    }

    fn send(&self, head: &Head, header: Header, body: &[u8], ranks: &[usize], mesh: &mut Mesh) {
        let frame = encode(head, &[&header.to_bytes(), body]);
        ranks.iter().for_each(|&rank| mesh.send_frame(rank, frame.clone(), Some(&self.receipt)));
    }

    /// Takes the `frames` that have come, and sends all that can be sent.
    pub fn advance(
        &mut self,
        schedule: &mut Schedule,
        frames: &mut VecDeque<(Head, Vec<u8>)>,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        for (slot, behind) in std::mem::take(&mut self.owed) {
            if let Some((header, elements)) = schedule.retained_elements(slot, tensors) {
                self.send(&Head::Elements, header, elements, &behind, mesh);
            }
        }
        loop {
            while let Some(slot) = self.unsent.pop().or_else(|| schedule.take()) {
                let Some((header, bytes)) = schedule.header(slot, Sender(0)) else { continue };
                let mut lanes = vec![0; bytes];
                schedule.encode(slot, tensors, &mut lanes);
                match usize::from(slot.0) % mesh.peers.len() {
                    server if server == mesh.rank => {
                        self.merge(header, &lanes, schedule, mesh, tensors)
                    }
                    server => self.send(&Head::Packet, header, &lanes, &[server], mesh),
                }
            }
            let Some((head, packet)) = frames.pop_front() else { return };
            let Ok((header, _)) = Header::parse(&packet) else { continue };
            let body = &packet[HEADER_BYTES..];
            match header.kind {
                Kind::Add | Kind::Max => self.merge(header, body, schedule, mesh, tensors),
                _ if !schedule.awaits(&header) => {}
                _ if head == Head::Elements => {
                    schedule.complete_with_elements(&header, body, tensors)
                }
                _ => schedule.complete(&header, body, tensors),
            }
        }
    }

    /// Adds a chunk to a slot that this rank serves. TCP brings each exactly once.
    fn merge(
        &mut self,
        header: Header,
        lanes: &[u8],
        schedule: &mut Schedule,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        let Some(slot) = self.partials.get_mut(usize::from(header.slot.0)) else { return };
        match (&mut *slot, header.kind.combine()) {
            (Some(sum), Some(combine)) => {
                sum.senders += 1;
                if sum.header == header && sum.lanes.len() == lanes.len() {
                    number::combine(combine, &mut sum.lanes, lanes);
                } else {
                    sum.header.check = CHECKS_DIFFER;
                }
            }
            _ => *slot = Some(Partial { header, lanes: lanes.to_vec(), senders: 1 }),
        }
        if let Some(sum) = slot.take_if(|it| it.senders == mesh.peers.len()) {
            let header = Header { kind: Kind::Result, ..sum.header };
            self.send(&Head::Packet, header, &sum.lanes, &mesh.others().collect::<Vec<_>>(), mesh);
            if schedule.awaits(&header) {
                schedule.complete(&header, &sum.lanes, tensors);
            }
        }
    }
}
