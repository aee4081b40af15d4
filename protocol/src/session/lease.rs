//! A rank's pools: the one that a switch has granted, and the one that the ranks serve themselves.

use std::net::{Ipv4Addr, SocketAddrV4};

use super::route::Topology;
use crate::control::{Admission, Features, Grant, Route};
use crate::limits::{MAX_LANES, MIN_LANES};
use crate::mesh::{Channel, Mesh};
use crate::wire::LANE_BYTES;
use crate::worker::{Dialect, Frames, RING_LANES, Relay, Schedule, Shape, SwitchWorker, Tensors};
use crate::{Epoch, JobId, Rank, Round, Sender};

/// The most slots in the ranks' own pool, and the fewest.
const SERVED_SLOTS: usize = 128;
const FEWEST_SERVED_SLOTS: usize = 5;

/// A pool of slots on the switch.
pub struct Lease {
    pub worker: SwitchWorker,
    pub epoch: Epoch,
    /// The controller that granted it has been lost.
    pub is_lost: bool,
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

impl Lease {
    pub fn new(admission: &Admission, sender: Sender, rank: usize, world: usize) -> Self {
        let Admission { grant, places, .. } = admission;
        let schedule = Schedule::new(grant, Rank(rank as u16), world, dialect_of(admission));
        let members = (0..world).filter(|&it| places.leader(it) == places.leader(rank)).collect();
        let worker = SwitchWorker::of(schedule, grant, sender, members);
        Self { worker, epoch: grant.epoch, is_lost: false }
    }
}

/// The pool that the ranks serve themselves.
pub struct Served {
    schedule: Schedule,
    /// Made for its first call.
    relay: Option<Relay>,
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
            relay: None,
        }
    }

    pub fn shape(&self) -> &Shape {
        self.schedule.shape()
    }

    /// Where to start a call.
    pub fn schedule(&mut self, topology: &Topology) -> &mut Schedule {
        let Self { schedule, relay } = self;
        relay.get_or_insert_with(|| Relay::new(schedule, topology.leaders(), Channel::of(None)));
        schedule
    }

    /// Moves its calls along, and returns the last that has finished.
    pub fn advance(
        &mut self,
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) -> u64 {
        if let Some(relay) = &mut self.relay {
            relay.advance(&mut self.schedule, frames, mesh, tensors);
        }
        self.schedule.progress().finished
    }
}
