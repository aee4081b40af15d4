//! A rank's collectives, and the path that each takes.
//!
//! All ranks must choose alike, so the path changes only at a call that all have agreed on:
//!
//! - **Off the switch.** Each rank tells the others the last call that it gave to the pool. The
//!   calls up to the latest of those are finished by a [`StandIn`], and the rest go direct.
//! - **Back on it.** A rank that has been granted a pool offers it in a direct call, and starts no
//!   other until that one ends. If all ranks offered it there, the next call uses it.
//!
//! Under `auto`, a job on the switch sends a call over the mesh where its [`Topology`] says so.

use std::collections::VecDeque;
use std::time::Duration;

use super::lease::{Grants, Lease, Served};
use super::ring::Ring;
use super::route::{Carrier, Topology};
use crate::Rank;
use crate::call::Path;
use crate::control::{Admission, Places, Progress};
use crate::failure::Failure;
use crate::mesh::{Abandon, Channel, Deal, Head, Mesh};
use crate::work::{Joint, Signature};
use crate::worker::{
    Direct, DirectError, Frames, Schedule, StandIn, SwitchWorker, Tensors, Traffic,
};

/// What carries the chunks of the calls that do not go direct.
pub enum Pool {
    None,
    Ring(Ring),
    Switch(Lease),
    /// The switch is given up. Once every rank has said so, the ranks finish the calls up to the
    /// last that any gave to the switch.
    Abandoned(Lease, Option<(Box<StandIn>, u64)>),
}

/// A change of path, for the user to hear of.
pub enum Change {
    LeftSwitch,
    JoinedSwitch,
}

struct Choice {
    carrier: Carrier,
    /// The pool's reducers share the call.
    is_spread: bool,
    /// All ranks are known to choose alike.
    is_ready: bool,
}

impl Choice {
    fn of(carrier: Carrier) -> Self {
        Self { carrier, is_spread: false, is_ready: true }
    }
}

pub struct Calls {
    pub pool: Pool,
    pub finished: u64,
    pub changes: Vec<Change>,
    /// The oldest unfinished call is known to differ from another rank's.
    pub is_mismatched: bool,
    rank: usize,
    unfinished: VecDeque<Joint>,
    /// How many of those have been given to a carrier. All have the same one.
    under_way: usize,
    /// With none under way, that which the oldest waits for.
    carrier: Carrier,
    latest_path: Option<Path>,
    topology: Topology,
    is_auto: bool,
    direct: Direct,
    served: Served,
    grants: Grants,
    /// A pool that is not in use yet, and the call that offers it.
    offer: Option<(Lease, u64)>,
    /// Rank 0's words on a pool that this rank may have yet to reach.
    deals: Vec<Deal>,
    /// By rank: what it said when it gave up the switch.
    abandons: Vec<Option<Abandon>>,
    frames: Frames,
    /// That of the pools that are no more.
    past_traffic: Traffic,
}

impl Calls {
    pub fn new(rank: usize, world: usize, window: usize) -> Self {
        Self {
            pool: Pool::None,
            finished: 0,
            changes: Vec::new(),
            is_mismatched: false,
            rank,
            unfinished: VecDeque::new(),
            under_way: 0,
            carrier: Carrier::Pool,
            latest_path: None,
            topology: Topology::new(Places::default(), world),
            is_auto: false,
            served: Served::new(rank, world, window),
            direct: Direct::new(rank, world, window),
            offer: None,
            grants: Grants::default(),
            deals: Vec::new(),
            abandons: vec![None; world],
            frames: Frames::default(),
            past_traffic: Traffic::default(),
        }
    }

    /// Takes what the controller says of the whole job, before any call.
    pub fn locate(&mut self, places: Places, is_auto: bool, switches: usize) {
        self.grants.switches = switches;
        (self.topology, self.is_auto) = (Topology::new(places, self.abandons.len()), is_auto);
    }

    /// Those of the group of `members`, in which this rank is `rank`.
    pub fn shrink(&self, members: &[Rank], rank: usize, window: usize) -> Self {
        let mut calls = Self::new(rank, members.len(), window);
        calls.locate(self.topology.places.keep(members), self.is_auto, self.grants.switches);
        calls
    }

    pub fn places(&self) -> &Places {
        &self.topology.places
    }

    pub fn hosts(&self) -> usize {
        let is_first = |&rank: &usize| usize::from(self.topology.places.get(rank).host.0) == rank;
        (0..self.abandons.len()).filter(is_first).count()
    }

    /// Queues a collective, and returns its number.
    pub fn push(&mut self, joint: Joint) -> u64 {
        self.unfinished.push_back(joint);
        self.started()
    }

    pub fn started(&self) -> u64 {
        self.finished + self.unfinished.len() as u64
    }

    pub fn oldest(&self) -> Option<Signature> {
        self.unfinished.front().map(Joint::signature)
    }

    pub fn progress(&self) -> Progress {
        let call = self.oldest().and_then(|it| it.call());
        Progress { started: self.started(), finished: self.finished, call }
    }

    pub fn latest_path(&self) -> Path {
        let usual = if self.is_in_memory() { Carrier::Direct } else { Carrier::Pool };
        self.latest_path.unwrap_or(self.path_of(usual))
    }

    fn is_in_memory(&self) -> bool {
        self.is_auto && self.topology.places.is_one_host()
    }

    fn path_of(&self, carrier: Carrier) -> Path {
        match carrier {
            Carrier::Pool => self.path(),
            _ if self.is_in_memory() => Path::SharedMemory,
            _ => Path::Direct,
        }
    }

    /// The path of the calls that go to the pool.
    pub fn path(&self) -> Path {
        match self.pool {
            Pool::Switch(_) => Path::Switch,
            Pool::Ring(_) => Path::Ring,
            Pool::None | Pool::Abandoned(..) => Path::Direct,
        }
    }

    /// Whether the oldest call needs the connections between ranks.
    pub fn needs_mesh(&self) -> bool {
        self.path() == Path::Direct
            || (self.carrier != Carrier::Pool && !self.unfinished.is_empty())
    }

    /// Whether the oldest call may finish though a rank has vanished. That rank may have finished it
    /// and simply exited, and then all that it owed is on its way.
    pub fn may_outlive_a_rank(&mut self, mesh: &Mesh) -> bool {
        let number = self.finished + 1;
        match &self.pool {
            _ if self.under_way == 0 => false,
            _ if self.carrier != Carrier::Pool => !self.needs_lost_rank(mesh),
            Pool::Abandoned(_, None) => false,
            _ => self.schedule().is_some_and(|it| it.is_sent(number)),
        }
    }

    /// Whether the oldest call waits on a rank that the mesh has lost.
    pub fn needs_lost_rank(&self, mesh: &Mesh) -> bool {
        let is_needed = |rank| match &self.pool {
            Pool::Switch(lease) if !self.needs_mesh() => {
                lease.worker.host.needs(rank) || lease.worker.schedule.is_spread()
            }
            _ if self.under_way == 0 || self.carrier == Carrier::Pool => self.needs_mesh(),
            _ => self.direct.needs(rank),
        };
        mesh.others().any(|it| mesh.peers[it].fault.is_some() && is_needed(it))
    }

    pub fn worker(&mut self) -> Option<&mut SwitchWorker> {
        match &mut self.pool {
            Pool::Switch(lease) => Some(&mut lease.worker),
            _ => None,
        }
    }

    pub fn ring(&mut self) -> Option<&mut Ring> {
        match &mut self.pool {
            Pool::Ring(ring) => Some(ring),
            _ => None,
        }
    }

    fn schedule(&mut self) -> Option<&mut Schedule> {
        match &mut self.pool {
            Pool::None => None,
            Pool::Ring(ring) => Some(&mut ring.worker.schedule),
            Pool::Switch(lease) | Pool::Abandoned(lease, _) => Some(&mut lease.worker.schedule),
        }
    }

    pub fn traffic(&self) -> Traffic {
        let mut traffic = self.past_traffic;
        match &self.pool {
            Pool::None => {}
            Pool::Ring(ring) => traffic += ring.worker.traffic,
            Pool::Switch(lease) | Pool::Abandoned(lease, _) => traffic += lease.worker.traffic,
        }
        traffic
    }

    /// A count that changes for as long as the pool's calls move.
    pub fn moved(&self) -> u64 {
        self.finished
            + match &self.pool {
                Pool::None => 0,
                Pool::Ring(ring) => ring.moved,
                Pool::Switch(lease) | Pool::Abandoned(lease, _) => lease.worker.schedule.results(),
            }
    }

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
    fn follow_deals(&mut self) {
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

    fn retire_relay(&mut self) {
        if matches!(&self.pool, Pool::Abandoned(_, Some((_, last))) if *last <= self.finished) {
            self.drop_pool();
        }
    }

    fn drop_pool(&mut self) {
        self.past_traffic = self.traffic();
        self.pool = Pool::None;
    }

    pub fn receive(&mut self, from: usize, head: Head, payload: Vec<u8>) {
        match head {
            Head::Abandon(abandon) => self.abandons[from] = Some(abandon),
            Head::Deal(deal) if from == 0 => self.deals.push(deal),
            Head::Packets(channel) => self.frames.push(channel, from, payload),
            _ => self.direct.receive(from, &head, payload),
        }
    }

    /// The way of call `number`. The choice between the mesh's two carriers
    /// must not depend on the pool, which ranks lose at different times.
    fn choose(&self, joint: &Joint, number: u64, mesh: &mut Mesh) -> Choice {
        let may_use_mesh = self.is_auto || self.grants.switches > 1;
        let is_agreed = if may_use_mesh { mesh.is_agreed_for(number) } else { Some(false) };
        let Joint::Call(call) = joint else { return Choice::of(Carrier::Direct) };
        let (carrier, load) = self.topology.without_switch(call, self.served.shape());
        let lease = match &self.pool {
            Pool::None => return Choice::of(carrier),
            Pool::Switch(lease) | Pool::Abandoned(lease, _) if is_agreed != Some(false) => lease,
            _ => return Choice::of(Carrier::Pool),
        };
        let (shape, is_spread) = (lease.worker.schedule.shape(), lease.spreads(call));
        let leaves_pool = match lease.is_on_servers {
            true => self.topology.beats_servers(call, load, shape, is_spread),
            false => self.topology.beats_switch(call, load, shape),
        };
        match self.is_auto && leaves_pool {
            true => Choice { carrier, is_spread: false, is_ready: is_agreed.is_some() },
            false => Choice {
                carrier: Carrier::Pool,
                is_spread,
                is_ready: is_agreed.is_some() || !is_spread,
            },
        }
    }

    /// Gives waiting calls to their carriers.
    fn dispatch(&mut self, mesh: &mut Mesh) {
        while let Some(joint) = self.unfinished.get(self.under_way) {
            let number = self.finished + self.under_way as u64 + 1;
            if matches!(&self.pool, Pool::Abandoned(_, relay) if relay.as_ref().is_none_or(|it| number > it.1))
            {
                return;
            }
            let (Choice { carrier, is_spread, is_ready }, is_first) =
                (self.choose(joint, number, mesh), self.under_way == 0);
            if is_first {
                self.carrier = carrier;
            }
            if !is_ready || carrier != self.carrier {
                return;
            }
            let call = joint.signature().call();
            if carrier != Carrier::Pool {
                if self.offer.is_some() || self.direct.is_full() || !mesh.is_linked() {
                    return;
                }
                if matches!(self.pool, Pool::None) {
                    self.offer =
                        self.grants.lease(self.rank, &self.topology).map(|it| (it, number));
                }
                let offer = self.offer.as_ref().map(|it| it.0.epoch);
                self.direct.start(number, joint, carrier == Carrier::Served, offer, mesh);
            }
            let schedule = match carrier {
                Carrier::Pool => self.schedule(),
                Carrier::Served => Some(self.served.schedule(&self.topology)),
                Carrier::Direct => None,
            };
            if let Some((schedule, call)) = schedule.zip(call) {
                if is_first {
                    schedule.skip_to(number - 1);
                }
                schedule.start_spread(call, is_spread);
            }
            self.under_way += 1;
        }
    }

    /// Moves the calls along as far as they can go.
    pub fn advance(
        &mut self,
        now: Duration,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) -> Result<(), Failure> {
        loop {
            let before = self.finished;
            self.dispatch(mesh);
            match self.carrier {
                _ if self.under_way == 0 => {}
                Carrier::Pool => self.advance_pool(now, mesh, tensors)?,
                Carrier::Direct => self.advance_direct(mesh, tensors)?,
                Carrier::Served => {
                    self.direct.release(self.served.advance(&mut self.frames, mesh, tensors));
                    self.advance_direct(mesh, tensors)?;
                }
            }
            self.retire_relay();
            if self.finished == before {
                return Ok(());
            }
        }
    }

    fn finish(&mut self) {
        self.unfinished.pop_front();
        self.latest_path = Some(self.path_of(self.carrier));
        (self.finished, self.under_way) = (self.finished + 1, self.under_way - 1);
    }

    fn advance_direct(
        &mut self,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) -> Result<(), Failure> {
        match self.direct.advance(mesh, tensors) {
            Ok(()) => {}
            Err(DirectError::Mismatch) => self.is_mismatched = true,
            Err(DirectError::Failed(failure)) => return Err(failure),
        }
        while let Some(agreed) = self.direct.pop_finished() {
            self.finish();
            if let Some((lease, _)) = self.offer.take_if(|it| it.1 == self.finished)
                && agreed.is_some()
            {
                self.pool = Pool::Switch(lease);
                self.changes.push(Change::JoinedSwitch);
            }
        }
        Ok(())
    }

    fn advance_pool(
        &mut self,
        now: Duration,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) -> Result<(), Failure> {
        self.follow_deals();
        let finished = match &mut self.pool {
            Pool::None | Pool::Abandoned(_, None) => self.finished,
            Pool::Switch(Lease { worker, granted, .. }) => {
                worker.exchange(now, granted, &mut self.frames, mesh, tensors);
                if worker.is_written() {
                    worker.schedule.progress().finished
                } else {
                    self.finished
                }
            }
            Pool::Ring(ring) => {
                ring.advance(tensors)?;
                ring.worker.finished()
            }
            Pool::Abandoned(Lease { worker, .. }, Some((relay, _))) => {
                relay.advance(&mut worker.schedule, &mut self.frames, mesh, tensors);
                if relay.is_written() { worker.schedule.progress().finished } else { self.finished }
            }
        };
        while self.finished < finished {
            self.finish();
        }
        let number = self.finished + 1;
        let is_spoiled =
            |it: &mut Schedule| it.is_mismatched() && it.progress().finished + 1 == number;
        self.is_mismatched |= self.under_way > 0
            && (self.schedule().is_some_and(is_spoiled) || self.direct.is_begun_elsewhere(number));
        Ok(())
    }

    /// Forgets every call, and so every tensor. A ring stays until the session closes, so that the next
    /// rank hears why before it sees its connection end.
    pub fn abort(&mut self) {
        self.unfinished.clear();
        self.under_way = 0;
        self.offer = None;
        if self.path() != Path::Ring {
            self.drop_pool();
        }
    }
}
