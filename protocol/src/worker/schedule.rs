//! Which chunk of which call is in which slot.
//!
//! A pool has two parts. Its first few slots carry the *lead* stream: the first chunk of every
//! call, and all chunks of scales. The rest carry the *data* stream. The lead runs ahead, even into
//! the next call, so data never waits for its scales. And since every call has a lead chunk, ranks
//! that are in different calls always meet in a slot.

use std::collections::VecDeque;
use std::ops::Range;

use super::Tensors;
use super::layout::{Layout, Piece, Shape};
use super::stream::Stream;
use crate::call::Call;
use crate::control::{Grant, Progress};
use crate::wire::{Header, Kind};
use crate::{Epoch, JobId, Rank, Round, Sender, SlotIndex};

/// One slot in this many is a lead slot.
const LEAD_SHARE: usize = 16;
/// How many pools' worth of data the lead runs ahead: enough for a lost lead chunk to be recovered
/// in time, and little enough for the scanned elements to be still in the cache when they are sent.
const LOOKAHEAD_POOLS: usize = 3;
/// While there are chunks to send, dealing more can wait for this many of them.
const TAKES_A_DEAL: usize = 16;

/// A slot's last result, which another rank may lack when the switch is lost.
#[derive(Clone, Default)]
struct LastResult {
    check: u32,
    lanes: Vec<u8>,
    /// In place of the lanes: a call, and the bytes of its output. That call has another chunk in
    /// the slot, so it cannot end before every rank has this result.
    stored: Option<(u64, Range<usize>)>,
}

/// Where a slot's last result is.
pub(super) enum Retained<'a> {
    Lanes(Header, &'a [u8]),
    InTensor,
}

/// A rank's unfinished calls and the slots that they use.
pub struct Schedule {
    shape: Shape,
    job: JobId,
    epoch: Epoch,
    first_round: Round,
    lead: Stream,
    data: Stream,
    calls: VecDeque<Layout>,
    finished: u64,
    /// The calls before this one have dealt all their chunks.
    dealing: u64,
    /// The earliest call in which a result's check was wrong.
    spoiled: Option<u64>,
    results: u64,
    takes: usize,
    /// By slot, if the job can outlive its switch.
    last_results: Vec<LastResult>,
}

impl Schedule {
    pub(super) fn new(grant: &Grant, rank: Rank, world: usize) -> Self {
        let lead = (grant.slots / LEAD_SHARE).max(1);
        Self {
            shape: Shape { rank, world, lanes: grant.lanes },
            job: grant.job,
            epoch: grant.epoch,
            first_round: grant.first_round,
            lead: Stream::new(lead),
            data: Stream::new(grant.slots - lead),
            calls: VecDeque::new(),
            finished: 0,
            dealing: 1,
            spoiled: None,
            results: 0,
            takes: 0,
            last_results: Vec::new(),
        }
    }

    /// Queues a valid call, and returns its number. Calls count from 1 and finish in order.
    pub fn start(&mut self, call: Call) -> u64 {
        let number = self.finished + self.calls.len() as u64 + 1;
        self.calls.push_back(Layout::new(number, call, self.shape));
        self.deal();
        number
    }

    /// The calls up to `finished` went another way. No call may be under way.
    pub(crate) fn skip_to(&mut self, finished: u64) {
        (self.finished, self.dealing) = (finished, finished + 1);
    }

    /// From now on, each slot's last result is kept for [`Schedule::retained`].
    pub(crate) fn retain_results(&mut self) {
        self.last_results = vec![LastResult::default(); self.lead.slots() + self.data.slots()];
    }

    /// How many results each slot has had.
    pub(crate) fn rounds(&self) -> Vec<u32> {
        self.lead.rounds().chain(self.data.rounds()).collect()
    }

    fn last_header(&self, slot: SlotIndex, check: u32) -> Header {
        let rounds = self.lead.rounds().chain(self.data.rounds()).nth(slot.0.into()).unwrap_or(0);
        let (job, epoch, round) = (self.job, self.epoch, self.first_round.plus(rounds).minus(1));
        Header { kind: Kind::Result, job, epoch, sender: Sender(0), slot, round, check }
    }

    pub(super) fn retained(&self, slot: SlotIndex) -> Retained<'_> {
        match self.last_results.get(usize::from(slot.0)) {
            Some(LastResult { check, lanes, stored: None }) => {
                Retained::Lanes(self.last_header(slot, *check), lanes)
            }
            _ => Retained::InTensor,
        }
    }

    pub(super) fn retained_elements<'a>(
        &self,
        slot: SlotIndex,
        tensors: &'a mut dyn Tensors,
    ) -> Option<(Header, &'a [u8])> {
        let last = self.last_results.get(usize::from(slot.0))?;
        let (number, range) = last.stored.clone().filter(|it| it.0 > self.finished)?;
        Some((self.last_header(slot, last.check), &tensors.get(number).output()[range]))
    }

    /// How far the calls have come.
    pub fn progress(&self) -> Progress {
        let (finished, call) = (self.finished, self.calls.front().map(|it| it.call));
        Progress { started: finished + self.calls.len() as u64, finished, call }
    }

    /// Results stored so far. While it grows, the job is moving.
    pub fn results(&self) -> u64 {
        self.results
    }

    /// Whether the oldest unfinished call is known to differ from another rank's. It never finishes.
    pub fn is_mismatched(&self) -> bool {
        self.spoiled == Some(self.finished + 1)
    }

    /// Whether every chunk of call `number` has gone out. Until then no rank can have finished it.
    pub fn is_sent(&self, number: u64) -> bool {
        let Some(index) = number.checked_sub(self.finished + 1) else { return true };
        self.calls.get(index as usize).is_some_and(|it| it.is_dealt() && it.sent == it.dealt)
    }

    /// Where an unfinished call is in `calls`.
    fn place(&self, number: u64) -> usize {
        (number - self.finished - 1) as usize
    }

    /// Gives the streams the chunks whose turn has come, in the order of the calls.
    fn deal(&mut self) {
        let lookahead = LOOKAHEAD_POOLS * self.data.slots();
        let mut awaiting_scales = 0;
        let undealt = self.place(self.dealing);
        for layout in self.calls.range_mut(undealt..) {
            // A call's data has no place in the stream until all earlier data has one.
            let has_turn = layout.number == self.dealing;
            loop {
                while has_turn && let Some(span) = layout.next_span() {
                    self.data.append(span);
                }
                let ahead = self.data.backlog() + awaiting_scales + layout.chunks_awaiting_scales();
                if ahead >= lookahead || self.lead.backlog() >= self.lead.slots() {
                    self.dealing += u64::from(has_turn && layout.is_dealt());
                    return;
                }
                let Some(span) = layout.next_lead() else { break };
                self.lead.append(span);
            }
            self.dealing += u64::from(has_turn && layout.is_dealt());
            awaiting_scales += layout.chunks_awaiting_scales();
        }
    }

    /// Puts the next chunk in flight, if a slot is free for it.
    pub(super) fn take(&mut self) -> Option<SlotIndex> {
        self.takes = (self.takes + 1) % TAKES_A_DEAL;
        if self.takes == 0 || !self.data.has_ready() {
            self.deal();
        }
        let index = self.lead.take().or_else(|| Some(self.lead.slots() + self.data.take()?))?;
        let slot = SlotIndex(index as u16);
        let number = self.piece(slot)?.0.call;
        let place = self.place(number);
        self.calls[place].sent += 1;
        Some(slot)
    }

    fn piece(&self, slot: SlotIndex) -> Option<(&Piece, Round)> {
        let (piece, rounds) = in_flight(&self.lead, &self.data, slot)?;
        Some((piece, self.first_round.plus(rounds)))
    }

    /// The header of the chunk in flight in `slot`, and how many of its bytes mean something.
    pub(super) fn header(&self, slot: SlotIndex, sender: Sender) -> Option<(Header, usize)> {
        let (piece, round) = self.piece(slot)?;
        let check = self.calls[self.place(piece.call)].check;
        let (kind, job, epoch) = (piece.combine().into(), self.job, self.epoch);
        Some((Header { kind, job, epoch, sender, slot, round, check }, piece.bytes()))
    }

    /// Whether `header` is about the chunk that is in flight in its slot.
    pub(super) fn awaits(&self, header: &Header) -> bool {
        (header.job, header.epoch) == (self.job, self.epoch)
            && self.piece(header.slot).is_some_and(|(_, round)| round == header.round)
    }

    /// Writes the chunk in flight in `slot` into `lanes`, with zeros after it.
    pub(super) fn encode(&mut self, slot: SlotIndex, tensors: &mut dyn Tensors, lanes: &mut [u8]) {
        let Some((piece, _)) = in_flight(&self.lead, &self.data, slot) else { return };
        let (used, rest) = lanes.split_at_mut(piece.bytes());
        let place = self.place(piece.call);
        self.calls[place].encode(piece, tensors.get(piece.call).input(), used);
        if !rest.is_empty() {
            rest.fill(0);
        }
    }

    /// Takes a result for which [`Schedule::awaits`] holds, and frees its slot.
    pub(super) fn complete(&mut self, header: &Header, lanes: &[u8], tensors: &mut dyn Tensors) {
        let Some((piece, _)) = in_flight(&self.lead, &self.data, header.slot) else { return };
        let (number, place) = (piece.call, self.place(piece.call));
        let layout = &mut self.calls[place];
        let lanes = lanes.get(..piece.bytes()).filter(|_| header.check == layout.check);
        let Some(lanes) = lanes else { return self.release(header.slot, number, false) };
        layout.decode(piece, lanes, tensors.get(number));
        if let Some(last) = self.last_results.get_mut(usize::from(header.slot.0)) {
            // Most results need no copy, which would cost as much as decoding them.
            let index = usize::from(header.slot.0).checked_sub(self.lead.slots());
            let continues = index.is_some_and(|index| self.data.continues(index, number));
            last.check = header.check;
            last.stored =
                layout.stored_at(piece).filter(|_| continues).map(|range| (number, range));
            if last.stored.is_none() {
                lanes.clone_into(&mut last.lanes);
            }
        }
        self.release(header.slot, number, true);
    }

    /// [`Schedule::complete`] from another rank's [`Schedule::retained_elements`].
    pub(super) fn complete_with_elements(
        &mut self,
        header: &Header,
        elements: &[u8],
        tensors: &mut dyn Tensors,
    ) {
        let Some((piece, _)) = in_flight(&self.lead, &self.data, header.slot) else { return };
        let (number, place) = (piece.call, self.place(piece.call));
        let layout = &mut self.calls[place];
        let is_stored =
            header.check == layout.check && layout.store(piece, elements, tensors.get(number));
        self.release(header.slot, number, is_stored);
    }

    /// Frees the slot of a chunk of call `number`, or spoils it if its result was not this call's.
    fn release(&mut self, slot: SlotIndex, number: u64, is_stored: bool) {
        let (stream, index) = match usize::from(slot.0).checked_sub(self.lead.slots()) {
            Some(index) => (&mut self.data, index),
            None => (&mut self.lead, slot.0.into()),
        };
        if !is_stored {
            stream.spoil(index);
            self.spoiled = Some(self.spoiled.map_or(number, |known| known.min(number)));
            return;
        }
        stream.complete(index);
        self.results += 1;
        while self.calls.front().is_some_and(Layout::is_answered) {
            self.calls.pop_front();
            self.finished += 1;
            self.dealing = self.dealing.max(self.finished + 1);
            self.lead.forget_call(self.finished);
            self.data.forget_call(self.finished);
        }
    }
}

#[inline]
fn in_flight<'a>(lead: &'a Stream, data: &'a Stream, slot: SlotIndex) -> Option<(&'a Piece, u32)> {
    match usize::from(slot.0).checked_sub(lead.slots()) {
        Some(index) => data.in_flight(index),
        None => lead.in_flight(slot.0.into()),
    }
}
