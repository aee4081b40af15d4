//! A numbered sequence of chunks dealt round some slots: chunk p goes to slot p mod n in its round
//! p div n. Slots advance independently, so a lost packet holds up one slot only.

use std::collections::VecDeque;
use std::ops::Range;

use super::layout::{Piece, Span};
use crate::SlotIndex;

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
    /// The free slots that have a chunk, each with its position, in that order.
    ready: VecDeque<(u64, usize)>,
    in_flight: usize,
    /// Chunks that have had their results.
    pub answered: u64,
    /// Positions before this have a chunk.
    end: u64,
    /// No position from this on has been sent.
    frontier: u64,
}

impl Stream {
    pub fn new(slots: Range<usize>) -> Self {
        let free = |position| Slot { position, rounds: 0, state: State::Free };
        let (base, slots) = (slots.start, (0..slots.len() as u64).map(free).collect());
        let (spans, ready) = Default::default();
        Self { base, slots, spans, ready, in_flight: 0, answered: 0, end: 0, frontier: 0 }
    }

    pub fn slots(&self) -> Range<usize> {
        self.base..self.base + self.slots.len()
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

    pub fn append(&mut self, span: Span) {
        let positions: Range<u64> = self.end..self.end + span.chunks() as u64;
        if !positions.is_empty() {
            self.spans.push_back((self.end, span));
        }
        self.end = positions.end;
        for position in positions.take(self.slots.len()) {
            let index = (position % self.slots.len() as u64) as usize;
            if self.slots[index].position == position {
                self.ready.push_back((position, index));
            }
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The span that holds a position before the end.
    fn span_at(&self, position: u64) -> Option<&(u64, Span)> {
        self.spans.get(self.spans.partition_point(|it| it.0 <= position).checked_sub(1)?)
    }

    /// Puts the first ready chunk in flight, unless `window` are, and gives its slot and its call.
    ///
    /// A chunk behind the frontier goes whatever the window. So the rank whose frontier is last gets
    /// results for all that it has sent, and ranks whose windows differ cannot hold each other up.
    pub fn take(&mut self, window: usize) -> Option<(SlotIndex, u64)> {
        let &(position, index) = self.ready.front()?;
        if position >= self.frontier && self.in_flight >= window {
            return None;
        }
        self.ready.pop_front();
        self.in_flight += 1;
        let (first, span) = self.span_at(position)?;
        let piece = span.piece((position - first) as usize);
        let call = piece.call;
        self.slots[index].state = State::InFlight(piece);
        self.frontier = self.frontier.max(position + 1);
        Some((SlotIndex((self.base + index) as u16), call))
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

    pub fn complete(&mut self, slot: SlotIndex) {
        let (index, step) = (self.index(slot), self.slots.len() as u64);
        let state = &mut self.slots[index];
        state.position += step;
        state.rounds = state.rounds.wrapping_add(1);
        state.state = State::Free;
        (self.in_flight, self.answered) = (self.in_flight - 1, self.answered + 1);
        let entry = (state.position, index);
        match self.ready.back() {
            _ if state.position >= self.end => {}
            Some(last) if *last > entry => {
                self.ready.insert(self.ready.partition_point(|it| *it < entry), entry)
            }
            _ => self.ready.push_back(entry),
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
