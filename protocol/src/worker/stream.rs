//! A numbered sequence of chunks dealt round some slots: chunk p goes to slot p mod n in its round
//! p div n. Slots advance independently, so a lost packet holds up one slot only.

use std::collections::VecDeque;
use std::ops::Range;

use super::layout::{Piece, Span};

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
    slots: Vec<Slot>,
    /// Each span with the position of its first chunk.
    spans: VecDeque<(u64, Span)>,
    ready: VecDeque<usize>,
    /// Positions before this have a chunk.
    end: u64,
    /// No position from this on has been sent.
    frontier: u64,
}

impl Stream {
    pub fn new(slots: usize) -> Self {
        let slots =
            (0..slots as u64).map(|position| Slot { position, rounds: 0, state: State::Free });
        let (spans, ready) = Default::default();
        Self { slots: slots.collect(), spans, ready, end: 0, frontier: 0 }
    }

    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    /// Chunks beyond the furthest one sent.
    pub fn backlog(&self) -> usize {
        (self.end - self.frontier) as usize
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn append(&mut self, span: Span) {
        let positions: Range<u64> = self.end..self.end + span.chunks() as u64;
        self.spans.push_back((self.end, span));
        self.end = positions.end;
        for position in positions.take(self.slots.len()) {
            let index = (position % self.slots.len() as u64) as usize;
            if self.slots[index].position == position {
                self.ready.push_back(index);
            }
        }
    }

    /// Puts the next chunk in flight, and returns its slot.
    pub fn take(&mut self) -> Option<usize> {
        let index = self.ready.pop_front()?;
        let slot = &mut self.slots[index];
        // From the back: spans are appended only a little ahead of the chunks in flight.
        let (first, span) = self.spans.iter().rfind(|(first, _)| *first <= slot.position)?;
        slot.state = State::InFlight(span.piece((slot.position - first) as usize));
        self.frontier = self.frontier.max(slot.position + 1);
        Some(index)
    }

    /// The chunk in flight in a slot, and how many rounds the slot has run before it.
    pub fn in_flight(&self, index: usize) -> Option<(&Piece, u32)> {
        match self.slots.get(index)? {
            Slot { rounds, state: State::InFlight(piece), .. } => Some((piece, *rounds)),
            _ => None,
        }
    }

    /// How many results each slot has had.
    pub fn rounds(&self) -> impl Iterator<Item = u32> {
        self.slots.iter().map(|slot| slot.rounds)
    }

    /// Whether the chunk after the one in a slot is known to be of call `number` too.
    pub fn continues(&self, index: usize, number: u64) -> bool {
        let next = self.slots[index].position + self.slots.len() as u64;
        let span = self.spans.iter().rfind(|(first, _)| *first <= next);
        next < self.end && span.is_some_and(|(_, span)| span.call == number)
    }

    pub fn complete(&mut self, index: usize) {
        let step = self.slots.len() as u64;
        let slot = &mut self.slots[index];
        slot.position += step;
        slot.rounds = slot.rounds.wrapping_add(1);
        slot.state = State::Free;
        if slot.position < self.end {
            self.ready.push_back(index);
        }
    }

    pub fn spoil(&mut self, index: usize) {
        self.slots[index].state = State::Spoiled;
    }

    pub fn forget_call(&mut self, number: u64) {
        while self.spans.front().is_some_and(|(_, span)| span.call == number) {
            self.spans.pop_front();
        }
    }
}
