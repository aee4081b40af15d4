//! A pool's streams, and which chunks each gets.
//!
//! The first few slots carry the *lead* stream: the first chunk of every call, and all chunks of
//! scales. The lead runs ahead, even into the next call, so data never waits for its scales. And
//! since every call has a lead chunk, ranks that are in different calls always meet in a slot.
//!
//! The other slots carry data. A switch with ports that takes compact packets has two streams: chunks
//! with a sink load the links to it, and chunks with a source those from it, so calls of the two kinds
//! run side by side. Any other call uses both. Each further reducer adds a stream, and a call that is
//! *spread* goes to the streams that its [`Turn`]s name.

use std::collections::VecDeque;
use std::ops::Range;

use super::layout::{Layout, Role, Span};
use super::stream::Stream;
use crate::SlotIndex;
use crate::mesh::Turn;

/// One slot in this many is a lead slot.
const LEAD_SHARE: usize = 16;
/// How many pools' worth of data the lead runs ahead: enough for a lost lead chunk to be recovered
/// in time, and little enough for the scanned elements to be still in the cache when they are sent.
const LOOKAHEAD_POOLS: usize = 3;
/// The same for a spread call, whose scales may pass the slowest of its reducers.
const SPREAD_LOOKAHEAD_POOLS: usize = 8;
/// How many calls that cannot deal all their leads may be passed by a later call's data.
const MOST_PASSED: usize = 4;

pub struct Streams {
    lead: Stream,
    pub data: Vec<Stream>,
    /// How many of those the pool began with.
    own: usize,
    pub turns: VecDeque<Turn>,
    /// While a spread call waits for a turn: about how many chunks it has left.
    pub unspread: Option<usize>,
}

impl Streams {
    /// With up to `count` data streams.
    pub fn new(slots: usize, count: usize) -> Self {
        let data = slots - (slots / LEAD_SHARE).max(1);
        let own = data.min(count);
        let (each, lead) = (data / own, slots - data / own * own);
        Self {
            lead: Stream::new(0..lead),
            data: (0..own)
                .map(|it| Stream::new(lead + it * each..lead + (it + 1) * each))
                .collect(),
            own,
            turns: VecDeque::new(),
            unspread: None,
        }
    }

    /// Slots in all streams.
    pub fn slots(&self) -> usize {
        self.data[self.data.len() - 1].slots().end
    }

    pub fn add(&mut self, slots: usize) {
        self.data.push(Stream::new(self.slots()..self.slots() + slots));
    }

    /// Those of the pool's own streams that a call uses.
    fn used_by(&self, layout: &Layout) -> Range<usize> {
        match layout.role().filter(|_| !layout.is_spread) {
            Some(Role::Sink) => 0..1,
            Some(Role::Source) => self.own - 1..self.own,
            None => 0..self.own,
        }
    }

    /// Deals the chunks whose turn has come. `calls` are in order, from the first that has any left.
    pub fn deal<'a>(&mut self, calls: impl Iterator<Item = &'a mut Layout>) {
        // By data stream: whether an earlier call has more for it, and how much of that awaits scales.
        let (mut is_taken, mut awaiting) = ([false; 2], [0; 2]);
        let mut passed = 0;
        self.unspread = None;
        for layout in calls {
            let (used, is_spread) = (self.used_by(layout), layout.is_spread);
            let pools = if is_spread { SPREAD_LOOKAHEAD_POOLS } else { LOOKAHEAD_POOLS };
            let lookahead = pools * self.data[0].slots().len() * used.len();
            // Turns bound the backlog of a spread call.
            let backlog = |this: &Self| match is_spread {
                true => 0,
                false => this.data[used.clone()].iter().map(Stream::backlog).sum::<usize>(),
            };
            while !is_taken[used.clone()].contains(&true)
                && backlog(self) < lookahead
                && self.deal_span(layout, used.clone())
            {}
            let earlier = backlog(self) + awaiting[used.clone()].iter().sum::<usize>();
            while passed == 0
                && (layout.is_lead_overdue()
                    || earlier + layout.chunks_awaiting_scales() < lookahead)
                && self.lead.backlog() < self.lead.slots().len()
                && let Some(span) = layout.next_lead()
            {
                self.lead.append(span);
            }
            passed += usize::from(passed > 0 || layout.has_leads());
            for stream in used.clone() {
                is_taken[stream] |= layout.has_spans();
                awaiting[stream] += layout.chunks_awaiting_scales().div_ceil(used.len());
            }
            if passed > MOST_PASSED || (passed > 0 && !is_taken[..self.own].contains(&false)) {
                return;
            }
        }
    }

    /// Says whether it could deal one.
    fn deal_span(&mut self, layout: &mut Layout, used: Range<usize>) -> bool {
        let most = if layout.is_spread {
            self.turns.front().map_or(0, |it| it.chunks)
        } else {
            usize::MAX
        };
        let Some(span) = layout.next_span(most) else {
            self.unspread = self.unspread.or(layout.chunks_left());
            return false;
        };
        match self.turns.front_mut().filter(|_| layout.is_spread) {
            Some(turn) => {
                turn.chunks -= span.chunks();
                self.data[turn.stream].append(span);
                if self.turns[0].chunks == 0 {
                    self.turns.pop_front();
                }
            }
            None => self.share(span, used),
        }
        true
    }

    fn share(&mut self, mut span: Span, used: Range<usize>) {
        if let [first, second] = &mut self.data[used.clone()] {
            // An odd chunk goes to the shorter stream.
            let half = (span.chunks() + usize::from(first.length() <= second.length())) / 2;
            second.append(span.split_off(half));
        }
        self.data[used.start].append(span);
    }

    /// [`Stream::take`] from a data stream. Lead chunks go with the first, and ahead of it.
    pub fn take(&mut self, stream: usize, window: usize) -> Option<(SlotIndex, u64)> {
        let lead = if stream == 0 { self.lead.take(usize::MAX) } else { None };
        lead.or_else(|| self.data[stream].take(window))
    }

    /// The data stream that a slot goes with.
    #[inline]
    pub fn stream_of(&self, slot: SlotIndex) -> usize {
        self.data[1..].partition_point(|it| it.slots().start <= slot.0.into())
    }

    #[inline]
    pub fn of(&self, slot: SlotIndex) -> &Stream {
        match self.lead.slots().contains(&slot.0.into()) {
            true => &self.lead,
            false => &self.data[self.stream_of(slot)],
        }
    }

    pub fn of_mut(&mut self, slot: SlotIndex) -> &mut Stream {
        let index = self.stream_of(slot);
        match self.lead.slots().contains(&slot.0.into()) {
            true => &mut self.lead,
            false => &mut self.data[index],
        }
    }

    /// How many results each slot has had.
    pub fn rounds(&self) -> impl Iterator<Item = u32> {
        self.lead.rounds().chain(self.data.iter().flat_map(Stream::rounds))
    }

    pub fn forget_call(&mut self, number: u64) {
        self.lead.forget_call(number);
        self.data.iter_mut().for_each(|it| it.forget_call(number));
    }
}
