//! Taking pools up and giving them up.
//!
//! All ranks must choose alike, so the path changes only at a call that all have agreed on:
//!
//! - **Off the switch.** Each rank tells the others the last call that it gave to the pool. The
//!   calls up to the latest of those are finished by a [`StandIn`], and the rest go direct.
//! - **Back on it.** A rank that has been granted a pool offers it in a direct call, and starts no
//!   other until that one ends. If all ranks offered it there, the next call uses it.

use super::{Calls, Change, Pool};
use crate::control::Admission;
use crate::mesh::{Abandon, Channel, Head, Mesh};
use crate::session::lease::Lease;
use crate::worker::StandIn;

impl Calls {
    /// Takes a pool on one of the job's switches: for the next call if it `is_first`, else once all
    /// ranks have it.
    pub fn lease(
        &mut self,
        switch: usize,
        admission: Admission,
        retains_results: bool,
        is_first: bool,
    ) {
        self.leases().for_each(|lease| lease.extend(switch, &admission));
        self.grants.retains_results = retains_results;
        self.grants.held.insert(switch, admission);
        if is_first && let Some(lease) = self.grants.lease(self.rank, &self.topology) {
            self.pool = Pool::Switch(lease);
        }
    }

    /// The one in use, or on offer.
    fn leases(&mut self) -> impl Iterator<Item = &mut Lease> {
        let in_use = if let Pool::Switch(lease) = &mut self.pool { Some(lease) } else { None };
        in_use.into_iter().chain(self.offer.as_mut().map(|it| &mut it.0))
    }

    /// A controller is lost, and with it every pool.
    pub fn lose_leases(&mut self) {
        self.grants.held.clear();
        self.leases().for_each(|lease| lease.is_lost = true);
    }

    /// Follows rank 0's deals of the pool in use.
    pub(super) fn follow_deals(&mut self) {
        if let Pool::Switch(lease) | Pool::Abandoned(lease, None) = &mut self.pool {
            let epoch = lease.epoch;
            self.deals
                .extract_if(.., |it| it.pool == epoch)
                .for_each(|it| lease.worker.follow(&it));
        }
    }

    /// Gives up a lost pool, and takes the steps that need no tensor. Every rank must be reachable.
    pub fn fail_over(&mut self, mesh: &mut Mesh) {
        if matches!(&self.pool, Pool::Switch(lease) if lease.is_lost)
            && let Pool::Switch(lease) = std::mem::replace(&mut self.pool, Pool::None)
        {
            let schedule = &lease.worker.schedule;
            let (last_call, rounds) = (schedule.progress().started, schedule.rounds());
            let abandon = Abandon { epoch: lease.epoch, last_call, rounds };
            mesh.broadcast(&Head::Abandon(abandon.clone()));
            self.abandons[self.rank] = Some(abandon);
            self.pool = Pool::Abandoned(lease, None);
        }
        self.follow_deals();
        if let Pool::Abandoned(lease, relay @ None) = &mut self.pool {
            let states =
                self.abandons.iter().map(|it| it.as_ref().filter(|it| it.epoch == lease.epoch));
            if let Some(states) = states.collect::<Option<Vec<_>>>() {
                let last_call = states.iter().map(|it| it.last_call).max().unwrap_or(0);
                *relay = Some((
                    StandIn::after_loss(&mut lease.worker.schedule, &states, mesh).into(),
                    last_call,
                ));
                self.frames.take(lease.worker.host.channel());
                self.frames.take(Channel::of(Some(lease.epoch)));
                self.changes.push(Change::LeftSwitch);
                self.retire_relay();
            }
        }
    }

    pub(super) fn retire_relay(&mut self) {
        if matches!(&self.pool, Pool::Abandoned(_, Some((_, last))) if *last <= self.finished) {
            self.drop_pool();
        }
    }

    pub(super) fn drop_pool(&mut self) {
        self.past_traffic = self.traffic();
        self.pool = Pool::None;
    }
}
