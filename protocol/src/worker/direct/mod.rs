//! Collectives over the mesh, with no switch. Elements travel raw, at their own width, and an owner
//! reduces them with the same number format as a switch's ranks, so the bits are the same.

mod plan;

use std::collections::VecDeque;

use bytes::Bytes;

use self::plan::{Plan, Source};
use super::layout::{overlap, store_bytes};
use super::{Tensor, Tensors};
use crate::Epoch;
use crate::failure::{ErrorKind, Failure};
use crate::mesh::{Begin, Head, Mesh, encode};
use crate::number::{self, BLOCK};
use crate::outbox::Receipt;
use crate::work::Joint;

/// Bytes of input that a rank may have sent to all others together, and they have not yet used.
pub const WINDOW_BYTES: usize = 2 << 20;
/// The most bytes of elements in a frame.
pub const PIECE_BYTES: usize = 32 << 10;
/// A piece is whole blocks of any type.
const PIECE_UNIT: usize = BLOCK * size_of::<f64>();
/// A rank that sends another more than this in a call waits to hear that it has come. The kernel would
/// drop what it has not yet sent if the rank exited, and a credit or a heartbeat then came.
const UNCONFIRMED_BYTES: usize = 8 << 10;
/// Calls under way at once.
const MAX_CALLS: usize = 64;

/// Why a direct call cannot go on.
#[derive(Debug)]
pub enum DirectError {
    /// Another rank makes a different call.
    Mismatch,
    Failed(Failure),
}

fn garbled(rank: usize) -> DirectError {
    let message = format!("rank {rank} sent data that does not fit the call that it announced");
    DirectError::Failed(Failure::new(ErrorKind::Network, message))
}

/// What has come from one rank, and how much more it will take.
#[derive(Default)]
struct Queues {
    begins: VecDeque<Begin>,
    inputs: VecDeque<(u64, Bytes)>,
    outputs: VecDeque<(u64, Bytes)>,
    /// Bytes sent there that it has not credited.
    in_flight: usize,
    /// Bytes from there that are used and not yet credited.
    used: usize,
}

struct Active {
    number: u64,
    check: u32,
    /// What is left to do: its ranges shrink from the front.
    plan: Plan,
    /// The ranks before this one are known to be in the same call.
    met: usize,
    /// The pool that all of those have offered.
    offer: Option<Epoch>,
    receipt: Receipt,
    /// The ranks that have yet to confirm what this one sends, and those that it has yet to tell.
    unconfirmed: Vec<usize>,
    untold: Vec<usize>,
    /// Its elements go through the ranks' own pool, which has yet to finish it.
    is_held: bool,
}

pub struct Direct {
    rank: usize,
    queues: Vec<Queues>,
    calls: VecDeque<Active>,
    /// For each link.
    window: usize,
    piece: usize,
    result: Vec<u8>,
}

impl Direct {
    /// `window` must be the same on all ranks.
    pub fn new(rank: usize, world: usize, window: usize) -> Self {
        let window = window / (world - 1).max(1);
        let piece = (window / 4 / PIECE_UNIT * PIECE_UNIT).clamp(PIECE_UNIT, PIECE_BYTES);
        Self {
            rank,
            queues: (0..world).map(|_| Queues::default()).collect(),
            calls: VecDeque::new(),
            window: window.max(4 * piece),
            piece,
            result: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.calls.len() >= MAX_CALLS
    }

    /// Of a call that `is_served`, this only announces the start and confirms the end.
    pub fn start(
        &mut self,
        number: u64,
        joint: &Joint,
        is_served: bool,
        offer: Option<Epoch>,
        mesh: &mut Mesh,
    ) {
        let world = self.queues.len();
        let plan =
            if is_served { Plan::nothing(world) } else { Plan::new(joint, self.rank, world) };
        let (check, receipt) = (joint.signature().check(number), Receipt::default());
        for rank in mesh.others() {
            let begin = Begin { number, check, bytes: plan.sends[rank].len(), offer };
            mesh.send_frame(rank, encode(&Head::Begin(begin), &[]), Some(&receipt));
        }
        let unconfirmed = mesh
            .others()
            .filter(|&it| is_served || plan.bytes_to(it) > UNCONFIRMED_BYTES)
            .collect();
        let untold = mesh
            .others()
            .filter(|&it| is_served || plan.bytes_from(it) > UNCONFIRMED_BYTES)
            .collect();
        self.calls.push_back(Active {
            number,
            check,
            plan,
            met: 0,
            offer,
            receipt,
            unconfirmed,
            untold,
            is_held: is_served,
        });
    }

    /// The ranks' own pool has finished the calls up to `number`.
    pub fn release(&mut self, number: u64) {
        self.calls
            .iter_mut()
            .take_while(|it| it.number <= number)
            .for_each(|it| it.is_held = false);
    }

    pub fn receive(&mut self, from: usize, head: &Head, payload: Bytes) {
        let queues = &mut self.queues[from];
        match *head {
            Head::Begin(begin) => queues.begins.push_back(begin),
            Head::Input(number) => queues.inputs.push_back((number, payload)),
            Head::Output(number) => queues.outputs.push_back((number, payload)),
            Head::Credit(bytes) => queues.in_flight = queues.in_flight.saturating_sub(bytes),
            Head::Received(number) => {
                if let Some(call) = self.calls.iter_mut().find(|it| it.number == number) {
                    call.unconfirmed.retain(|&it| it != from);
                }
            }
            _ => {}
        }
    }

    /// Whether another rank has begun call `number` as a direct one.
    pub fn is_begun_elsewhere(&self, number: u64) -> bool {
        self.queues.iter().any(|it| it.begins.front().is_some_and(|it| it.number == number))
    }

    /// Whether the oldest call cannot finish without more from `rank`, or more to it.
    pub fn needs(&self, rank: usize) -> bool {
        let (Some(call), queues) = (self.calls.front(), &self.queues[rank]) else { return true };
        let frames = queues.inputs.iter().chain(&queues.outputs);
        let queued: usize = frames.filter(|it| it.0 == call.number).map(|it| it.1.len()).sum();
        (call.met <= rank && queues.begins.is_empty())
            || queued < call.plan.bytes_from(rank)
            || call.plan.bytes_to(rank) > 0
            || call.unconfirmed.contains(&rank)
    }

    /// Takes the oldest call if it is done. Gives the pool that all ranks offered in it.
    pub fn pop_finished(&mut self) -> Option<Option<Epoch>> {
        let Active { plan, met, receipt, unconfirmed, untold, .. } = self.calls.front()?;
        let is_done = *met == self.queues.len()
            && unconfirmed.is_empty()
            && untold.is_empty()
            && !self.calls[0].is_held
            && receipt.is_written()
            && plan.share.as_ref().is_none_or(|it| it.range.is_empty())
            && plan.sends.iter().chain(&plan.receives).all(|it| it.is_empty());
        is_done.then(|| self.calls.pop_front().and_then(|it| it.offer))
    }

    /// Does all that can be done with what has come. An error is about the oldest call.
    pub fn advance(
        &mut self,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) -> Result<(), DirectError> {
        let mut calls = std::mem::take(&mut self.calls);
        // Before the results are queued, which would otherwise leave no room for inputs.
        self.send_inputs(&mut calls, mesh, tensors);
        let mut outcome = Ok(());
        for (index, call) in calls.iter_mut().enumerate() {
            match self.take_frames(call, mesh, tensors.get(call.number)) {
                Ok(true) => continue,
                Err(error) if index == 0 => outcome = Err(error),
                _ => {}
            }
            break;
        }
        self.calls = calls;
        for rank in mesh.others() {
            if self.queues[rank].used >= self.window / 4 {
                mesh.send(rank, &Head::Credit(std::mem::take(&mut self.queues[rank].used)));
            }
        }
        outcome
    }

    fn send_inputs(
        &mut self,
        calls: &mut VecDeque<Active>,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        for rank in mesh.others() {
            let in_flight = &mut self.queues[rank].in_flight;
            for Active { number, plan, receipt, .. } in calls.iter_mut() {
                let unsent = &mut plan.sends[rank];
                while unsent.start < unsent.end && *in_flight < self.window && mesh.has_room(rank) {
                    let piece = &tensors.get(*number).input()[unsent.clone()];
                    let piece = &piece[..piece.len().min(self.piece)];
                    mesh.send_piece(&[rank], &Head::Input(*number), piece, receipt);
                    unsent.start += piece.len();
                    *in_flight += piece.len();
                }
                if unsent.start < unsent.end {
                    break;
                }
            }
        }
    }

    /// Says whether it is the next call's turn. Shares are served in order, so that results are.
    fn take_frames(
        &mut self,
        call: &mut Active,
        mesh: &mut Mesh,
        tensor: &mut dyn Tensor,
    ) -> Result<bool, DirectError> {
        if !self.meet(call)? {
            return Ok(false);
        }
        while self.serve_share(call, mesh, tensor)? {}
        let Active { number, plan, untold, receipt, is_held, .. } = call;
        for (rank, (queues, due)) in self.queues.iter_mut().zip(&mut plan.receives).enumerate() {
            if rank == self.rank {
                // Through a buffer, as a tensor lends its input and its output one at a time.
                let (own, bytes) = (&mut plan.sends[rank], due.len());
                for start in (0..bytes).step_by(self.piece) {
                    let length = self.piece.min(bytes - start);
                    self.result.clear();
                    self.result.extend_from_slice(&tensor.input()[own.start + start..][..length]);
                    tensor.output()[due.start + start..][..length].copy_from_slice(&self.result);
                }
                (own.start, due.start) = (own.end, due.end);
                continue;
            }
            let is_input = plan.share.is_none();
            let frames = if is_input { &mut queues.inputs } else { &mut queues.outputs };
            while frames.front().is_some_and(|it| it.0 == *number)
                && let Some((_, piece)) = frames.pop_front()
            {
                let output = tensor.output()[due.clone()].get_mut(..piece.len());
                store_bytes(plan.data_type, output.ok_or_else(|| garbled(rank))?, &piece);
                due.start += piece.len();
                queues.used += if is_input { piece.len() } else { 0 };
            }
        }
        for rank in untold.extract_if(.., |it| !*is_held && plan.bytes_from(*it) == 0) {
            mesh.send_frame(rank, encode(&Head::Received(*number), &[]), Some(receipt));
        }
        Ok(plan.share.as_ref().is_none_or(|it| it.range.is_empty()))
    }

    /// Checks the other ranks' announcements, and says whether all have come.
    fn meet(&mut self, call: &mut Active) -> Result<bool, DirectError> {
        let Active { number, plan, .. } = call;
        let mut is_next = true;
        // A difference is reported at once, even if a rank before it is late.
        for (from, queues) in self.queues.iter_mut().enumerate().skip(call.met) {
            if from != self.rank {
                let Some(begin) = queues.begins.front() else {
                    is_next = false;
                    continue;
                };
                if (begin.number, begin.check) != (*number, call.check) {
                    return Err(DirectError::Mismatch);
                }
                if begin.bytes != plan.inputs_from(from) {
                    let [sent, expected] =
                        [begin.bytes, plan.inputs_from(from)].map(|it| it / plan.data_type.size());
                    let message = format!(
                        "ranks disagree on the length: rank {from} sends {sent} x {} to rank {}, \
                         which expects {expected}",
                        plan.data_type, self.rank
                    );
                    return Err(DirectError::Failed(Failure::new(ErrorKind::Mismatch, message)));
                }
                if is_next {
                    call.offer = call.offer.filter(|_| begin.offer == call.offer);
                    queues.begins.pop_front();
                }
            }
            call.met += usize::from(is_next);
        }
        Ok(is_next)
    }

    /// Reduces the next piece of this rank's share if it can, and says whether it did.
    fn serve_share(
        &mut self,
        call: &mut Active,
        mesh: &mut Mesh,
        tensor: &mut dyn Tensor,
    ) -> Result<bool, DirectError> {
        let Active {
            number, plan: Plan { data_type, sends, share: Some(share), .. }, receipt, ..
        } = call
        else {
            return Ok(false);
        };
        let range = share.range.start..share.range.end.min(share.range.start + self.piece);
        let senders = match share.source {
            Source::All(_) => 0..self.queues.len(),
            Source::Root(root) => root..root + 1,
        };
        let others = || senders.clone().filter(|&rank| rank != self.rank);
        let has_come =
            |rank: usize| self.queues[rank].inputs.front().is_some_and(|it| it.0 == *number);
        let is_backed_up = |&rank: &usize| mesh.peers[rank].outbox.bytes() >= self.window;
        if range.is_empty()
            || !others().all(has_come)
            || share.recipients.iter().any(is_backed_up)
            || (share.is_also_sent && sends.iter().any(|it| !it.is_empty() && it.start < range.end))
        {
            return Ok(false);
        }
        let piece_of = |rank: usize| &self.queues[rank].inputs[0].1[..];
        if let Some(rank) = others().find(|&rank| piece_of(rank).len() != range.len()) {
            return Err(garbled(rank));
        }
        self.result.resize(range.len(), 0);
        match share.source {
            Source::Root(root) => self.result.copy_from_slice(piece_of(root)),
            Source::All(reduction) => {
                let own = &tensor.input()[range.clone()];
                let pieces =
                    senders.clone().map(|it| if it == self.rank { own } else { piece_of(it) });
                number::reduce(
                    *data_type,
                    reduction,
                    &pieces.collect::<Vec<_>>(),
                    &mut self.result,
                );
            }
        }
        for rank in others() {
            self.queues[rank].inputs.pop_front();
            self.queues[rank].used += range.len();
        }
        if let Some((here, there)) = overlap(&range, &share.kept) {
            store_bytes(*data_type, &mut tensor.output()[there], &self.result[here]);
        }
        mesh.send_piece(&share.recipients, &Head::Output(*number), &self.result, receipt);
        share.range.start = range.end;
        Ok(true)
    }
}
