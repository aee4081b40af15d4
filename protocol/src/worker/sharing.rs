//! One pool made of several reducers: more switches, and the ranks themselves.
//!
//! Each reducer adds a stream of slots to the schedule. Rank 0 opens those, and deals a spread call's
//! chunks among them. The others follow its [`Deal`]s, so all ranks put every chunk in the same slot.

use std::time::Duration;

use super::batches::Frames;
use super::dealer::Dealer;
use super::flow::{Flow, Seat};
use super::relay::{Relay, Step};
use super::window::Kind;
use super::{SwitchWorker, Tensors};
use crate::Epoch;
use crate::limits::{MAX_SLOTS, MIN_SLOTS};
use crate::mesh::{Channel, Deal, Head, Mesh, Opening};

/// The pool that one of the job's switches has granted.
#[derive(Clone, Copy)]
pub struct Granted {
    pub seat: Seat,
    pub epoch: Epoch,
    pub slots: usize,
}

pub struct Sharing {
    relay: Relay,
    dealer: Dealer,
    /// The most slots in a stream that is opened.
    most_slots: usize,
    has_ranks: bool,
}

impl SwitchWorker {
    /// Lets calls be spread over so many `switches`, and if it `has_ranks`, over the hosts' leaders.
    pub(crate) fn share(&mut self, switches: usize, has_ranks: bool, leader_of: Vec<usize>) {
        let relay = Relay::new(leader_of, Channel::of(Some(self.pool.1)));
        let most_slots = (MAX_SLOTS - self.schedule.shape().slots) / switches;
        self.sharing = Some(Sharing { relay, dealer: Dealer::default(), most_slots, has_ranks });
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.sharing.is_some()
    }

    /// Does as rank 0 says.
    pub(crate) fn follow(&mut self, Deal { openings, turns, .. }: &Deal) {
        for &Opening { epoch, slots } in openings {
            let first = self.schedule.streams().slots();
            if (1..=MAX_SLOTS - first).contains(&slots) {
                let kind = if epoch.is_some() { Kind::Server } else { Kind::Ranks };
                self.schedule.add_stream(slots);
                self.flows.push(Flow::new(epoch, kind, first..first + slots, first));
            }
        }
        for &turn in turns.iter().filter(|it| it.chunks > 0 && it.stream < self.flows.len()) {
            self.schedule.give_turn(turn);
        }
    }

    /// On rank 0: opens a stream for each reducer that has none, and deals all that can be dealt.
    fn deal(&mut self, granted: &[Granted], mesh: &mut Mesh) {
        self.schedule.deal();
        let Some(sharing) =
            self.sharing.as_ref().filter(|_| self.schedule.streams().unspread.is_some())
        else {
            return;
        };
        let ranks = sharing.has_ranks.then_some((None, self.schedule.shape().slots));
        let reducers = granted.iter().map(|it| (Some(it.epoch), it.slots)).chain(ranks);
        let openings = reducers
            .map(|(epoch, slots)| Opening { epoch, slots: slots.min(sharing.most_slots) })
            .filter(|new| {
                new.slots >= MIN_SLOTS && self.flows.iter().all(|it| it.epoch != new.epoch)
            });
        let mut deal = Deal { pool: self.pool.1, openings: openings.collect(), turns: Vec::new() };
        self.follow(&deal);
        while let Some(sharing) = &mut self.sharing
            && let Some(turn) = sharing.dealer.next_turn(self.schedule.streams(), &self.flows)
        {
            self.schedule.give_turn(turn);
            deal.turns.push(turn);
        }
        if !deal.openings.is_empty() || !deal.turns.is_empty() {
            mesh.broadcast(&Head::Deal(deal));
        }
    }

    /// Trades chunks and results with other ranks. `granted` are the pools that this one may use.
    pub(crate) fn exchange(
        &mut self,
        now: Duration,
        granted: &[Granted],
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        self.host.exchange(&mut self.schedule, frames, mesh, tensors);
        if self.sharing.is_none() {
            return;
        }
        // Results free room for more turns, and turns give more to send.
        self.relay(now, frames, mesh, tensors);
        if mesh.rank == 0 {
            self.deal(granted, mesh);
            self.relay(now, frames, mesh, tensors);
        }
        for flow in self.flows.iter_mut().filter(|it| it.seat.is_none()) {
            flow.seat = granted.iter().find(|it| Some(it.epoch) == flow.epoch).map(|it| it.seat);
        }
    }

    fn relay(
        &mut self,
        now: Duration,
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        let Self { host, schedule, flows, sharing: Some(sharing), .. } = self else { return };
        if let Some((stream, flow)) = flows.iter_mut().enumerate().find(|it| it.1.epoch.is_none()) {
            let only = Some((stream, flow, now));
            sharing.relay.advance(&mut Step { host, schedule, tensors, only }, frames, mesh);
        }
    }

    /// Whether it has passed on all that other ranks need of it.
    pub(crate) fn is_written(&self) -> bool {
        self.host.is_written()
            && self.sharing.as_ref().is_none_or(|it| it.relay.batches.is_written())
    }

    /// On rank 0: each reducer's share of the latest spread chunks. `None` stands for the ranks.
    pub(crate) fn shares(&self) -> Vec<(Option<usize>, f64)> {
        let shares = self.sharing.iter().flat_map(|it| it.dealer.shares());
        self.flows.iter().map(|it| it.seat.map(|it| it.switch)).zip(shares).collect()
    }
}
