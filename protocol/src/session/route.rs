//! Which way is fastest for a call: the one that puts the fewest bytes on the busiest link.
//!
//! All ranks must choose alike, so the choice depends only on the call and on what all were told.

use std::collections::BTreeMap;

use crate::Rank;
use crate::call::{Call, Collective};
use crate::control::{Place, Places};
use crate::number::Codec;
use crate::wire::{HEADER_BYTES, IP_UDP_BYTES, LANE_BYTES};
use crate::worker::{Dialect, Payload, Shape};

/// A way is left only for one that saves more than this share of its bytes, and never by a call of so
/// few packets. Raw elements are less work than lanes, and a switch answers sooner than a rank.
const SAVED_SHARE: f64 = 0.02;
const FEW_PACKETS: f64 = 8.0;
/// A call over the mesh costs a message from every rank to every other. So many are worth a packet.
const MESSAGES_A_PACKET: f64 = 10.0;
/// The lanes of a packet at the usual MTU.
const PACKET_LANES: usize = 360;
/// What a packet with no chunk takes on the wire, with Ethernet's header.
const BARE_PACKET_BYTES: usize = HEADER_BYTES + IP_UDP_BYTES + 14;

/// What takes a call's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// The switch, or the ring.
    Pool,
    /// The mesh, with raw elements.
    Direct,
    /// The mesh, with chunks that the ranks merge.
    Served,
}

/// What lies behind one link.
#[derive(Clone, Copy, PartialEq)]
struct Cut {
    ranks: usize,
    leaders: usize,
    /// Those that send over it to a switch.
    senders: usize,
}

/// The links of a job that may be its busiest.
pub struct Topology {
    pub places: Places,
    pub world: usize,
    leaders: usize,
    cuts: Vec<Cut>,
}

impl Topology {
    pub fn new(places: Places, world: usize) -> Self {
        let is_leader = |rank: usize| places.leader(rank) == rank;
        let cuts = |key: fn(Place) -> Rank| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            (0..world).for_each(|rank| groups.entry(key(places.get(rank))).or_default().push(rank));
            groups.into_values().filter(move |it| it.len() < world).map(|ranks| {
                let leaders = ranks.iter().filter(|&&it| is_leader(it)).count();
                Cut { ranks: ranks.len(), leaders, senders: leaders }
            })
        };
        let uplinks = cuts(|it| it.switch).map(|it| Cut { senders: 1, ..it });
        let mut cuts: Vec<_> =
            cuts(|it| it.address).chain(cuts(|it| it.host)).chain(uplinks).collect();
        cuts.dedup();
        Self { leaders: (0..world).filter(|&it| is_leader(it)).count(), places, world, cuts }
    }

    /// By rank: the leader of its host.
    pub fn leaders(&self) -> Vec<usize> {
        (0..self.world).map(|rank| self.places.leader(rank)).collect()
    }

    /// Whether any link lies between its ranks, as none does on one machine.
    pub fn has_links(&self) -> bool {
        (0..self.world).any(|rank| self.places.get(rank).address != Rank(0))
    }

    fn busiest(&self, load: impl Fn(&Cut) -> f64) -> f64 {
        self.cuts.iter().map(load).fold(0.0, f64::max)
    }

    /// The better way over the mesh, and its load. `served` is the shape of the ranks' own pool.
    pub fn without_switch(&self, call: &Call, served: &Shape) -> (Carrier, f64) {
        let raw = whole_bytes(call, self.world);
        let direct = self.busiest(|cut| raw * exchanged(call.collective, cut.ranks, self.world));
        let lanes = chunk_bytes(call, served);
        let merged =
            self.busiest(|cut| lanes * exchanged(call.collective, cut.leaders, self.leaders));
        // Only its own rank can round an element, and learn what that took from it.
        match call.packed_bits().is_some() || saves(merged, direct, served) {
            true => (Carrier::Served, merged),
            false => (Carrier::Direct, direct),
        }
    }

    /// [`Topology::beats_switch`] for switches that are hosts. A call that `is_spread` gives them only
    /// what their links carry, and so loses nothing; any other crosses one link once for each sender.
    pub fn beats_servers(&self, call: &Call, load: f64, pool: &Shape, is_spread: bool) -> bool {
        let each = chunk_bytes(call, pool);
        match is_spread {
            _ if !self.has_links() => self.places.is_one_host(),
            true => !saves(self.busiest(|cut| each * cut.senders as f64), load, pool),
            false => saves(with_messages(load, pool), each * self.leaders as f64, pool),
        }
    }

    /// Whether the mesh, with that `load`, is faster than a pool on the switch.
    pub fn beats_switch(&self, call: &Call, load: f64, pool: &Shape) -> bool {
        let is_sparing = match call.collective {
            Collective::AllGather => true,
            Collective::ReduceScatter => !matches!(pool.format(call).0, Payload::Widened(_)),
            _ => false,
        };
        // An owner's own share of the chunks has headers alone.
        let bare = BARE_PACKET_BYTES as f64 / (BARE_PACKET_BYTES + pool.lanes * LANE_BYTES) as f64;
        let spared = match is_sparing && pool.dialect >= Dialect::Compact {
            true => (1.0 - bare) / self.leaders as f64,
            false => 0.0,
        };
        // Each owner's last chunk is padded, and scales take a chunk of their own.
        let (chunk, owners) =
            ((pool.lanes * LANE_BYTES) as f64, if spared > 0.0 { self.world } else { 1 } as f64);
        let chunks = (chunk_bytes(call, pool) / chunk / owners).ceil() * owners;
        let is_scaled = call.reduction.is_some_and(|it| Codec::is_scaled(call.data_type, it.op));
        let each = chunk * (chunks * (1.0 - spared) + f64::from(is_scaled && spared > 0.0));
        self.places.is_one_host()
            || saves(with_messages(load, pool), self.busiest(|cut| each * cut.senders as f64), pool)
    }
}

fn packet_bytes(shape: &Shape) -> f64 {
    (shape.lanes.min(PACKET_LANES) * LANE_BYTES) as f64
}

fn saves(load: f64, usual: f64, shape: &Shape) -> bool {
    usual > FEW_PACKETS * packet_bytes(shape) && load * (1.0 + SAVED_SHARE) < usual
}

/// A `load` on the mesh, with the cost of its messages.
fn with_messages(load: f64, pool: &Shape) -> f64 {
    load + (pool.world * (pool.world - 1)) as f64 / MESSAGES_A_PACKET * packet_bytes(pool)
}

/// Bytes in the call's whole result.
fn whole_bytes(call: &Call, world: usize) -> f64 {
    let shares = if call.collective == Collective::AllGather { world } else { 1 };
    (shares * call.count * call.data_type.size()) as f64
}

/// Bytes in the chunks of that result.
pub fn chunk_bytes(call: &Call, shape: &Shape) -> f64 {
    let (payload, per_chunk) = shape.format(call);
    let units = match payload {
        Payload::Bytes => whole_bytes(call, shape.world),
        Payload::Upper => 2.0 * call.count as f64,
        _ => call.count as f64,
    };
    units * (shape.lanes * LANE_BYTES) as f64 / per_chunk as f64
}

/// How many times the result crosses a link in its busier direction, with `behind` of `all` parties
/// behind it, when each party reduces a share.
fn exchanged(collective: Collective, behind: usize, all: usize) -> f64 {
    let pairs = (behind * (all - behind)) as f64;
    match collective {
        Collective::AllReduce => 2.0 * pairs / all as f64,
        Collective::Reduce | Collective::Broadcast => pairs / (all - 1).max(1) as f64,
        _ => pairs / all as f64,
    }
}
