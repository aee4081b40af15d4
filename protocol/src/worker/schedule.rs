//! A rank's unfinished calls: which chunk of which is in which slot, and what became of the last.

use std::collections::VecDeque;
use std::ops::Range;

use super::Tensors;
use super::layout::{Dialect, Layout, Owner, Piece, Role, Shape};
use super::streams::Streams;
use crate::call::Call;
use crate::control::{Grant, Progress};
use crate::mesh::Turn;
use crate::wire::{Encoding, Header, Kind, Packet};
use crate::{Epoch, JobId, Rank, Round, Sender, SlotIndex};

/// While there are chunks to send, dealing more can wait for this many of them.
const TAKES_A_DEAL: usize = 16;

/// The chunk that is in flight in a slot.
#[derive(Clone, Copy)]
pub(crate) struct Chunk {
    pub header: Header,
    /// Its encoding for anyone who merges chunks as they are, and its bytes in that.
    pub encoding: Encoding,
    pub bytes: usize,
    pub owner: Option<Owner>,
}

impl Chunk {
    /// The rank that has `role` in it.
    pub fn rank_as(&self, role: Role) -> Option<usize> {
        self.owner.filter(|it| it.role == role).map(|it| it.rank)
    }
}

/// Where to find what a slot's last round left, if not in a copy. In both cases the call has another
/// chunk in the slot, so it cannot end before every rank is past that round.
enum InTensor {
    /// The result is these bytes of a call's output.
    Result(u64, Range<usize>),
    /// This rank's contribution can be encoded again.
    Contribution(Piece),
}

/// A slot's last round, which another rank may not have finished when the switch is lost. A rank
/// keeps the result, or its own contribution if it got only a credit.
#[derive(Default)]
struct LastRound {
    chunk: Option<Chunk>,
    copy: Vec<u8>,
    in_tensor: Option<InTensor>,
}

/// A rank's unfinished calls and the slots that they use.
pub struct Schedule {
    shape: Shape,
    job: JobId,
    epoch: Epoch,
    first_round: Round,
    streams: Streams,
    calls: VecDeque<Layout>,
    finished: u64,
    /// The calls before this one have dealt all their chunks.
    dealing: u64,
    /// The earliest call in which a result's check was wrong.
    spoiled: Option<u64>,
    results: u64,
    takes: usize,
    /// By slot, if the job can outlive its switch.
    last_rounds: Vec<LastRound>,
    /// Stands in for the lanes of a result that came with none.
    zeros: Vec<u8>,
}

impl Schedule {
    pub(crate) fn new(grant: &Grant, rank: Rank, world: usize, dialect: Dialect) -> Self {
        Self::with_streams(
            grant,
            rank,
            world,
            dialect,
            if dialect >= Dialect::Compact { 2 } else { 1 },
        )
    }

    pub(crate) fn with_streams(
        grant: &Grant,
        rank: Rank,
        world: usize,
        dialect: Dialect,
        streams: usize,
    ) -> Self {
        Self {
            shape: Shape { rank, world, lanes: grant.lanes, slots: grant.slots, dialect },
            job: grant.job,
            epoch: grant.epoch,
            first_round: grant.first_round,
            streams: Streams::new(grant.slots, streams),
            calls: VecDeque::new(),
            finished: 0,
            dealing: 1,
            spoiled: None,
            results: 0,
            takes: 0,
            last_rounds: Vec::new(),
            zeros: Vec::new(),
        }
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Queues a valid call, and returns its number. Calls count from 1 and finish in order.
    pub fn start(&mut self, call: Call) -> u64 {
        self.start_spread(call, false)
    }

    /// [`Schedule::start`]. The data of a call that `is_spread` waits for [`Schedule::give_turn`].
    pub(crate) fn start_spread(&mut self, call: Call, is_spread: bool) -> u64 {
        let number = self.finished + self.calls.len() as u64 + 1;
        let mut layout = Layout::new(number, call, self.shape);
        layout.is_spread = is_spread;
        self.calls.push_back(layout);
        self.deal();
        number
    }

    pub(super) fn streams(&self) -> &Streams {
        &self.streams
    }

    /// Adds a stream of so many slots, after the others.
    pub(super) fn add_stream(&mut self, slots: usize) {
        self.streams.add(slots);
        if !self.last_rounds.is_empty() {
            self.retain_results();
        }
    }

    /// All ranks must give the same turns, in the same order.
    pub(super) fn give_turn(&mut self, turn: Turn) {
        self.streams.turns.push_back(turn);
        self.deal();
    }

    /// Whether the oldest call is spread.
    pub(crate) fn is_spread(&self) -> bool {
        self.calls.front().is_some_and(|it| it.is_spread)
    }

    /// The calls up to `finished` went another way. No call may be under way.
    pub(crate) fn skip_to(&mut self, finished: u64) {
        (self.finished, self.dealing) = (finished, finished + 1);
    }

    /// From now on, each slot's last round is kept for [`Schedule::last_chunk`].
    pub(crate) fn retain_results(&mut self) {
        self.last_rounds.resize_with(self.streams.slots(), LastRound::default);
    }

    /// How many results each slot has had.
    pub(crate) fn rounds(&self) -> Vec<u32> {
        self.streams.rounds().collect()
    }

    /// The chunk of a slot's last round, with the encoding of what is kept of it.
    pub(super) fn last_chunk(&self, slot: SlotIndex) -> Option<Chunk> {
        self.last_rounds.get(usize::from(slot.0))?.chunk
    }

    /// What is kept of that round, unless it takes a tensor to tell.
    pub(super) fn retained(&self, slot: SlotIndex) -> Option<&[u8]> {
        let last = self.last_rounds.get(usize::from(slot.0))?;
        last.in_tensor.is_none().then_some(&last.copy)
    }

    /// Copies it out of its tensor, for [`Schedule::retained`].
    pub(super) fn fetch_retained(&mut self, slot: SlotIndex, tensors: &mut dyn Tensors) {
        let (last, finished) = (&mut self.last_rounds[usize::from(slot.0)], self.finished);
        match last.in_tensor.take() {
            Some(InTensor::Result(number, bytes)) if number > finished => {
                tensors.get(number).output()[bytes].clone_into(&mut last.copy);
            }
            Some(InTensor::Contribution(piece)) if piece.call > finished => {
                last.copy.resize(piece.bytes(), 0);
                let layout = &mut self.calls[(piece.call - finished - 1) as usize];
                layout.encode(&piece, tensors.get(piece.call), &mut last.copy);
            }
            in_tensor => last.in_tensor = in_tensor,
        }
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

    pub(super) fn deal(&mut self) {
        let undealt = self.place(self.dealing);
        self.streams.deal(self.calls.range_mut(undealt..));
        self.dealing += self.calls.range(undealt..).take_while(|it| it.is_dealt()).count() as u64;
    }

    /// Puts the next chunk in flight, if a slot is free for it.
    pub(super) fn take(&mut self) -> Option<SlotIndex> {
        (0..self.streams.data.len()).find_map(|stream| self.take_from(stream, usize::MAX))
    }

    /// The same for one data stream, of which at most `window` chunks may be in flight.
    pub(super) fn take_from(&mut self, stream: usize, window: usize) -> Option<SlotIndex> {
        self.takes = (self.takes + 1) % TAKES_A_DEAL;
        if self.takes == 0 || !self.streams.data[stream].has_ready() {
            self.deal();
        }
        let (slot, number) = self.streams.take(stream, window)?;
        let place = self.place(number);
        self.calls[place].sent += 1;
        Some(slot)
    }

    /// The chunk in flight in `slot`.
    #[inline]
    pub(super) fn chunk(&self, slot: SlotIndex) -> Option<Chunk> {
        let (piece, rounds) = self.streams.of(slot).in_flight(slot)?;
        let (job, epoch, round) = (self.job, self.epoch, self.first_round.plus(rounds));
        let (kind, check) = (piece.combine().into(), self.calls[self.place(piece.call)].check);
        let header = Header { kind, job, epoch, sender: Sender(0), slot, round, check };
        Some(Chunk { header, encoding: piece.encoding(), bytes: piece.bytes(), owner: piece.owner })
    }

    /// The owner of that chunk, if it has one.
    pub(super) fn owner(&self, slot: SlotIndex) -> Option<Owner> {
        self.streams.of(slot).in_flight(slot)?.0.owner
    }

    /// Whether `header` is about the chunk that is in flight in its slot.
    pub(super) fn awaits(&self, header: &Header) -> bool {
        let is_its_round = |(_, rounds)| self.first_round.plus(rounds) == header.round;
        (header.job, header.epoch) == (self.job, self.epoch)
            && self.streams.of(header.slot).in_flight(header.slot).is_some_and(is_its_round)
    }

    /// Writes the chunk in flight in `slot` into `lanes`, which has [`Chunk::bytes`].
    pub(super) fn encode(&mut self, slot: SlotIndex, tensors: &mut dyn Tensors, lanes: &mut [u8]) {
        let Some((piece, _)) = self.streams.of(slot).in_flight(slot) else { return };
        let place = self.place(piece.call);
        self.calls[place].encode(piece, tensors.get(piece.call), lanes);
    }

    /// Fills a whole `chunk` for a switch that widens floats, if the one in `slot` is for that.
    pub(super) fn encode_floats(
        &self,
        slot: SlotIndex,
        tensors: &mut dyn Tensors,
        chunk: &mut [u8],
    ) -> Option<Encoding> {
        let (piece, _) = self.streams.of(slot).in_flight(slot)?;
        let layout = &self.calls[self.place(piece.call)];
        let encoding = layout.widened(piece)?;
        layout.encode_floats(piece, tensors.get(piece.call).input(), chunk);
        Some(encoding)
    }

    /// Takes a result for which [`Schedule::awaits`] holds, and frees its slot. If it is not this
    /// call's, the slot is spoiled.
    pub(super) fn complete(&mut self, result: &Packet<'_>, tensors: &mut dyn Tensors) {
        let slot = result.header.slot;
        let Some((chunk, (piece, _))) = self.chunk(slot).zip(self.streams.of(slot).in_flight(slot))
        else {
            return;
        };
        let (number, place) = (piece.call, self.place(piece.call));
        let (layout, tensor) = (&mut self.calls[place], tensors.get(number));
        let is_credit =
            chunk.rank_as(Role::Sink).is_some_and(|it| it != usize::from(self.shape.rank.0));
        let (encoding, lanes) = if result.chunk.is_empty() || is_credit {
            self.zeros.resize(self.zeros.len().max(chunk.bytes), 0);
            (chunk.encoding, &self.zeros[..])
        } else {
            (result.encoding, result.chunk)
        };
        let lanes = layout.result_bytes(piece, encoding).and_then(|bytes| lanes.get(..bytes));
        let Some(lanes) = lanes.filter(|_| result.header.check == chunk.header.check) else {
            self.streams.of_mut(slot).spoil(slot);
            self.spoiled = Some(self.spoiled.map_or(number, |known| known.min(number)));
            return;
        };
        if let Some(last) = self.last_rounds.get_mut(usize::from(slot.0)) {
            // Most rounds need no copy, which would cost as much as decoding them.
            last.in_tensor = match (self.streams.of(slot).continues(slot, number), is_credit) {
                (false, _) => None,
                (true, true) => Some(InTensor::Contribution(piece.clone())),
                (true, false) => layout.stored_at(piece).map(|it| InTensor::Result(number, it)),
            };
            let mut kept = Chunk { encoding, ..chunk };
            match last.in_tensor {
                Some(InTensor::Result(..)) => kept.encoding = Encoding::Elements,
                Some(InTensor::Contribution(_)) => {}
                None if is_credit => {
                    last.copy.resize(chunk.bytes, 0);
                    layout.encode(piece, tensor, &mut last.copy);
                }
                None => lanes.clone_into(&mut last.copy),
            }
            kept.header.kind = if is_credit { chunk.header.kind } else { Kind::Result };
            last.chunk = Some(kept);
        }
        layout.complete(piece, (!is_credit).then_some((encoding, lanes)), tensor);
        self.streams.of_mut(slot).complete(slot);
        self.results += 1;
        self.finish_calls();
    }

    fn finish_calls(&mut self) {
        while self.calls.front().is_some_and(Layout::is_idle) {
            // What it has left may be only blocks that are skipped.
            self.deal();
            if !self.calls[0].is_answered() {
                return;
            }
            self.calls.pop_front();
            self.finished += 1;
            self.streams.forget_call(self.finished);
        }
    }
}
