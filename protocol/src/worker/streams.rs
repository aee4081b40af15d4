//! A pool's streams, and which chunks each gets.
//!
//! The first few slots carry the *lead* stream: the first chunk of every call, and all chunks of
//! scales. The lead runs ahead, even into the next call, so data never waits for its scales. And
//! since every call has a lead chunk, ranks that are in different calls always meet in a slot.
//!
//! The other slots carry data. With compact packets they are two streams: chunks with a sink load
//! the links to the switch, and chunks with a source those from it, so calls of the two kinds run
//! side by side. Any other call uses both.

use std::ops::Range;

use super::layout::{Dialect, Layout, Piece, Role, Span};
use super::stream::{Ready, Stream};
use crate::SlotIndex;

/// One slot in this many is a lead slot.
const LEAD_SHARE: usize = 16;
/// How many pools' worth of data the lead runs ahead: enough for a lost lead chunk to be recovered
/// in time, and little enough for the scanned elements to be still in the cache when they are sent.
const LOOKAHEAD_POOLS: usize = 3;
/// How many calls that cannot deal all their leads may be passed by a later call's data.
const MOST_PASSED: usize = 4;

pub struct Streams {
    lead: Stream,
    data: Vec<Stream>,
    ready_leads: Ready,
    ready: Ready,
}

impl Streams {
    pub fn new(slots: usize, dialect: Dialect) -> Self {
        let data = slots - (slots / LEAD_SHARE).max(1);
        let count = if dialect >= Dialect::Compact { data.min(2) } else { 1 };
        let (each, lead) = (data / count, slots - data / count * count);
        Self {
            lead: Stream::new(0..lead),
            data: (0..count)
                .map(|it| Stream::new(lead + it * each..lead + (it + 1) * each))
                .collect(),
            ready_leads: Ready::new(),
            ready: Ready::new(),
        }
    }

    /// The data streams that a call uses.
    fn used_by(&self, layout: &Layout) -> Range<usize> {
        match layout.role() {
            Some(Role::Sink) => 0..1,
            Some(Role::Source) => self.data.len() - 1..self.data.len(),
            None => 0..self.data.len(),
        }
    }

    /// Deals the chunks whose turn has come. `calls` are in order, from the first that has any left.
    pub fn deal<'a>(&mut self, calls: impl Iterator<Item = &'a mut Layout>) {
        // By data stream: whether an earlier call has more for it, and how much of that awaits scales.
        let (mut is_taken, mut awaiting) = ([false; 2], [0; 2]);
        let mut passed = 0;
        for layout in calls {
            let used = self.used_by(layout);
            let lookahead = LOOKAHEAD_POOLS * self.data[0].slots() * used.len();
            let backlog =
                |this: &Self| this.data[used.clone()].iter().map(Stream::backlog).sum::<usize>();
            while !is_taken[used.clone()].contains(&true)
                && backlog(self) < lookahead
                && let Some(span) = layout.next_span()
            {
                self.append(span, used.clone());
            }
            let earlier = backlog(self) + awaiting[used.clone()].iter().sum::<usize>();
            while passed == 0
                && (layout.is_lead_overdue()
                    || earlier + layout.chunks_awaiting_scales() < lookahead)
                && self.lead.backlog() < self.lead.slots()
                && let Some(span) = layout.next_lead()
            {
                self.lead.append(span, &mut self.ready_leads);
            }
            passed += usize::from(passed > 0 || layout.has_leads());
            for stream in used.clone() {
                is_taken[stream] |= layout.has_spans();
                awaiting[stream] += layout.chunks_awaiting_scales().div_ceil(used.len());
            }
            if passed > MOST_PASSED || (passed > 0 && !is_taken[..self.data.len()].contains(&false))
            {
                return;
            }
        }
    }

    fn append(&mut self, mut span: Span, used: Range<usize>) {
        if let [first, second] = &mut self.data[used.clone()] {
            // An odd chunk goes to the shorter stream.
            let half = (span.chunks() + usize::from(first.length() <= second.length())) / 2;
            let rest = span.split_off(half);
            first.append(span, &mut self.ready);
            return second.append(rest, &mut self.ready);
        }
        self.data[used.start].append(span, &mut self.ready);
    }

    pub fn has_ready_data(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Puts the next chunk in flight, and gives its slot and its call.
    pub fn take(&mut self) -> Option<(SlotIndex, u64)> {
        let slot = self.ready_leads.pop_front().or_else(|| self.ready.pop_front())?;
        Some((slot, self.of_mut(slot).0.take(slot)?))
    }

    #[inline]
    fn of(&self, slot: SlotIndex) -> &Stream {
        match self.lead.reaches(slot) {
            true => &self.lead,
            false => &self.data[self.data_index(slot)],
        }
    }

    fn data_index(&self, slot: SlotIndex) -> usize {
        if self.data[0].reaches(slot) { 0 } else { self.data.len() - 1 }
    }

    fn of_mut(&mut self, slot: SlotIndex) -> (&mut Stream, &mut Ready) {
        let index = self.data_index(slot);
        match self.lead.reaches(slot) {
            true => (&mut self.lead, &mut self.ready_leads),
            false => (&mut self.data[index], &mut self.ready),
        }
    }

    /// The chunk in flight in a slot, and how many rounds the slot has run before it.
    #[inline]
    pub fn in_flight(&self, slot: SlotIndex) -> Option<(&Piece, u32)> {
        self.of(slot).in_flight(slot)
    }

    /// Whether the chunk after the one in a slot is known to be of call `number` too.
    pub fn continues(&self, slot: SlotIndex, number: u64) -> bool {
        self.of(slot).continues(slot, number)
    }

    /// How many results each slot has had.
    pub fn rounds(&self) -> impl Iterator<Item = u32> {
        self.lead.rounds().chain(self.data.iter().flat_map(Stream::rounds))
    }

    pub fn complete(&mut self, slot: SlotIndex) {
        let (stream, ready) = self.of_mut(slot);
        stream.complete(slot, ready);
    }

    pub fn spoil(&mut self, slot: SlotIndex) {
        self.of_mut(slot).0.spoil(slot);
    }

    pub fn forget_call(&mut self, number: u64) {
        self.lead.forget_call(number);
        self.data.iter_mut().for_each(|it| it.forget_call(number));
    }
}
