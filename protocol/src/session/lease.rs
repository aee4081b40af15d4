//! A rank's pools: the one that its switches have granted, and the one that the ranks serve themselves.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::route::{Topology, chunk_bytes};
use crate::call::Call;
use crate::control::{Admission, Features, Grant, Route};
use crate::limits::{MAX_LANES, MIN_LANES};
use crate::mesh::{Channel, Mesh};
use crate::wire::LANE_BYTES;
use crate::worker::{
    Dialect, Frames, Granted, RING_LANES, Schedule, Seat, Shape, StandIn, SwitchWorker, Tensors,
};
use crate::{Epoch, JobId, Rank, Round};

/// The most slots in the ranks' own pool, and the fewest.
const SERVED_SLOTS: usize = 128;
const FEWEST_SERVED_SLOTS: usize = 5;

/// A call is spread if it fills this part of its pool, or of a pool of the usual size. A shorter one
/// would lose more to its extra round trip than it gains.
const SPREAD_PARTS: usize = 2;
const USUAL_SLOTS: usize = 1024;

/// A pool of slots on one switch or several.
pub struct Lease {
    pub worker: SwitchWorker,
    pub epoch: Epoch,
    /// A controller that granted it has been lost.
    pub is_lost: bool,
    /// Its switches are hosts, each behind one link.
    pub is_on_servers: bool,
    /// The pools that it may spread calls over.
    pub granted: Vec<Granted>,
    first_round: Round,
}

/// The pools that a rank has been granted since it last lost a controller.
#[derive(Default)]
pub struct Grants {
    /// By their switches' places in the job's list.
    pub held: BTreeMap<usize, Admission>,
    /// The length of that list.
    pub switches: usize,
    pub retains_results: bool,
}

fn seat(switch: usize, Grant { job, route, .. }: &Grant) -> Option<Seat> {
    let &Route::Switch { sender, .. } = route else { return None };
    Some(Seat { switch, job: *job, sender })
}

/// The most that all parties to a grant understand.
pub fn dialect_of(admission: &Admission) -> Dialect {
    let has = |name| admission.features.as_ref().is_some_and(|it| it.contains(name));
    let places = (0..admission.peers.len()).map(|rank| (rank, admission.places.get(rank)));
    // A partial sum keeps its bits only as lanes. With no mesh, the ranks' places are not known.
    let is_flat = !admission.peers.is_empty() && { places }
        .all(|(rank, it)| it.switch == Rank(0) && admission.places.leader(rank) == rank);
    match (has(Features::BLOCKS), has(Features::COMPACT_PACKETS)) {
        (false, _) => Dialect::Released,
        (true, false) => Dialect::Blocks,
        (true, true) if is_flat && admission.grant.lanes <= MAX_LANES => Dialect::Widened,
        (true, true) => Dialect::Compact,
    }
}

impl Grants {
    /// A lease that starts with the first of them, in which this rank is `rank`.
    pub fn lease(&self, rank: usize, topology: &Topology) -> Option<Lease> {
        let (&switch, admission @ Admission { grant, places, is_auto, .. }) =
            self.held.first_key_value()?;
        let (world, dialect) = (topology.world, dialect_of(admission));
        let is_on_servers = admission.is_server || self.switches > 1;
        let streams = if dialect >= Dialect::Compact && !is_on_servers { 2 } else { 1 };
        let mut schedule =
            Schedule::with_streams(grant, Rank(rank as u16), world, dialect, streams);
        if self.retains_results {
            schedule.retain_results();
        }
        let members = (0..world).filter(|&it| places.leader(it) == places.leader(rank)).collect();
        let mut worker =
            SwitchWorker::of(schedule, (grant, seat(switch, grant)?, is_on_servers), members);
        let has_ranks = is_on_servers && *is_auto && topology.has_links();
        if has_ranks || self.switches > 1 {
            worker.share(self.switches, has_ranks, topology.leaders());
        }
        let (epoch, first_round) = (grant.epoch, grant.first_round);
        let mut lease = Lease {
            worker,
            epoch,
            is_lost: false,
            is_on_servers,
            granted: Vec::new(),
            first_round,
        };
        self.held.iter().for_each(|(&switch, admission)| lease.extend(switch, admission));
        Some(lease)
    }
}

impl Lease {
    /// Takes one more pool, if the same chunks suit it.
    pub fn extend(&mut self, switch: usize, admission @ Admission { grant, .. }: &Admission) {
        let (shape, &Grant { epoch, slots, .. }) = (self.worker.schedule.shape(), grant);
        let suits = (grant.lanes, grant.first_round) == (shape.lanes, self.first_round)
            && dialect_of(admission) >= shape.dialect;
        if suits && !self.is_lost {
            self.granted.extend(seat(switch, grant).map(|seat| Granted { seat, epoch, slots }));
        }
    }

    /// Whether `call` is long enough to be spread, if the lease has several reducers.
    pub fn spreads(&self, call: &Call) -> bool {
        let shape = self.worker.schedule.shape();
        self.worker.is_shared()
            && SPREAD_PARTS * chunk_bytes(call, shape) as usize
                >= shape.slots.min(USUAL_SLOTS) * shape.lanes * LANE_BYTES
    }
}

/// The pool that the ranks serve themselves.
pub struct Served {
    schedule: Schedule,
    /// Made for its first call.
    stand_in: Option<StandIn>,
}

impl Served {
    /// It holds about `window` bytes.
    pub fn new(rank: usize, world: usize, window: usize) -> Self {
        let lanes = (window / SERVED_SLOTS / LANE_BYTES).clamp(MIN_LANES, RING_LANES);
        let slots = (window / RING_LANES / LANE_BYTES).clamp(FEWEST_SERVED_SLOTS, SERVED_SLOTS);
        let route =
            Route::Ring { next: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0), fallback: None };
        let grant =
            Grant { job: JobId(0), epoch: Epoch(0), slots, lanes, first_round: Round(0), route };
        Self {
            schedule: Schedule::new(&grant, Rank(rank as u16), world, Dialect::Compact),
            stand_in: None,
        }
    }

    pub fn shape(&self) -> &Shape {
        self.schedule.shape()
    }

    /// Where to start a call.
    pub fn schedule(&mut self, topology: &Topology) -> &mut Schedule {
        let Self { schedule, stand_in } = self;
        stand_in
            .get_or_insert_with(|| StandIn::new(schedule, topology.leaders(), Channel::of(None)));
        schedule
    }

    /// Moves its calls along, and returns the last that has finished.
    pub fn advance(
        &mut self,
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) -> u64 {
        if let Some(stand_in) = &mut self.stand_in {
            stand_in.advance(&mut self.schedule, frames, mesh, tensors);
        }
        self.schedule.progress().finished
    }
}
