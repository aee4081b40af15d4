//! A numbered sequence of chunks dealt round some slots: chunk p goes to slot p mod n in its round
//! p div n. Slots advance independently, so a lost packet holds up one slot only.

use std::collections::VecDeque;
use std::ops::Range;

use super::layout::{Piece, Span};
use crate::SlotIndex;

/// Free slots that have a chunk, in the order that they came to.
pub type Ready = VecDeque<SlotIndex>;

#[derive(Clone)]
enum State {
    Free,
    InFlight(Piece),
    /// Its result showed a mismatch, so nothing may follow in it.
    Spoiled,
}

struct Slot {
    position: u64,
    /// The position over the number of slots.
    rounds: u32,
    state: State,
}

pub struct Stream {
    /// Its first slot's place in the pool.
    base: usize,
    slots: Vec<Slot>,
    /// Each span with the position of its first chunk.
    spans: VecDeque<(u64, Span)>,
    /// Positions before this have a chunk.
    end: u64,
    /// No position from this on has been sent.
    frontier: u64,
}

impl Stream {
    pub fn new(slots: Range<usize>) -> Self {
        let free = |position| Slot { position, rounds: 0, state: State::Free };
        let (base, slots) = (slots.start, (0..slots.len() as u64).map(free).collect());
        Self { base, slots, spans: VecDeque::new(), end: 0, frontier: 0 }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// Whether `slot` is one of its own, or of an earlier stream.
    pub fn reaches(&self, slot: SlotIndex) -> bool {
        usize::from(slot.0) < self.base + self.slots.len()
    }

    fn index(&self, slot: SlotIndex) -> usize {
        usize::from(slot.0) - self.base
    }

    /// Chunks beyond the furthest one sent.
    pub fn backlog(&self) -> usize {
        (self.end - self.frontier) as usize
    }

    /// Chunks that it has been given.
    pub fn length(&self) -> u64 {
        self.end
    }

    pub fn append(&mut self, span: Span, ready: &mut Ready) {
        let positions: Range<u64> = self.end..self.end + span.chunks() as u64;
        if !positions.is_empty() {
            self.spans.push_back((self.end, span));
        }
        self.end = positions.end;
        for position in positions.take(self.slots.len()) {
            let index = (position % self.slots.len() as u64) as usize;
            if self.slots[index].position == position {
                ready.push_back(SlotIndex((self.base + index) as u16));
            }
        }
    }

    /// The span that holds a position before the end.
    fn span_at(&self, position: u64) -> Option<&(u64, Span)> {
        self.spans.get(self.spans.partition_point(|it| it.0 <= position).checked_sub(1)?)
    }

    /// Puts the chunk of a ready slot in flight, and says whose it is.
    pub fn take(&mut self, slot: SlotIndex) -> Option<u64> {
        let index = self.index(slot);
        let position = self.slots[index].position;
        let (first, span) = self.span_at(position)?;
        let piece = span.piece((position - first) as usize);
        let call = piece.call;
        self.slots[index].state = State::InFlight(piece);
        self.frontier = self.frontier.max(position + 1);
        Some(call)
    }

    /// The chunk in flight in a slot, and how many rounds the slot has run before it.
    pub fn in_flight(&self, slot: SlotIndex) -> Option<(&Piece, u32)> {
        match self.slots.get(self.index(slot))? {
            Slot { rounds, state: State::InFlight(piece), .. } => Some((piece, *rounds)),
            _ => None,
        }
    }

    /// How many results each slot has had.
    pub fn rounds(&self) -> impl Iterator<Item = u32> {
        self.slots.iter().map(|slot| slot.rounds)
    }

    /// Whether the chunk after the one in a slot is known to be of call `number` too.
    pub fn continues(&self, slot: SlotIndex, number: u64) -> bool {
        let next = self.slots[self.index(slot)].position + self.slots.len() as u64;
        next < self.end && self.span_at(next).is_some_and(|(_, span)| span.whole.call == number)
    }

    pub fn complete(&mut self, slot: SlotIndex, ready: &mut Ready) {
        let (index, step) = (self.index(slot), self.slots.len() as u64);
        let state = &mut self.slots[index];
        state.position += step;
        state.rounds = state.rounds.wrapping_add(1);
        state.state = State::Free;
        if state.position < self.end {
            ready.push_back(slot);
        }
    }

    pub fn spoil(&mut self, slot: SlotIndex) {
        let index = self.index(slot);
        self.slots[index].state = State::Spoiled;
    }

    pub fn forget_call(&mut self, number: u64) {
        while self.spans.front().is_some_and(|(_, span)| span.whole.call == number) {
            self.spans.pop_front();
        }
    }
}
