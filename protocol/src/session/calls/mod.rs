//! A rank's collectives, and the path that each takes.

mod choice;
mod failover;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use self::choice::Choice;
use super::lease::{Grants, Lease, Served};
use super::ring::Ring;
use super::route::{Carrier, Topology};
use crate::Rank;
use crate::call::Path;
use crate::control::{Places, Progress};
use crate::failure::Failure;
use crate::mesh::{Abandon, Deal, Head, Mesh};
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

    pub fn receive(&mut self, from: usize, head: Head, payload: Bytes) {
        match head {
            Head::Abandon(abandon) => self.abandons[from] = Some(abandon),
            Head::Deal(deal) if from == 0 => self.deals.push(deal),
            Head::Packets(channel) => self.frames.push(channel, from, payload),
            _ => self.direct.receive(from, &head, payload),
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
