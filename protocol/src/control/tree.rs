//! The switches under one controller, and the planning of a job's share of them.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::job::Member;
use super::memory::Memory;
use super::message::{Connection, Path};
use super::pipes::{self, Pipes};
use super::places::Places;
use super::status::Counters;
use crate::failure::printable;
use crate::job::{Capacity, JobEntry, Uplink, slot_bytes};
use crate::limits::{MAX_LANES, MAX_SENDERS, MAX_SLOTS, MIN_LANES, MIN_SLOTS};
use crate::{Epoch, JobId, Rank, Round, Sender};

pub struct Switch {
    pub name: String,
    pub capacity: Capacity,
    pub memory: Memory,
    pub counters: Counters,
    /// For a leaf: its own UDP address, and its parent's.
    pub uplink: Option<(SocketAddrV4, SocketAddrV4)>,
    /// For a switch that knows only some hosts.
    pub pipes: Option<Pipes>,
}

impl Switch {
    pub fn new(
        name: &str,
        capacity: Capacity,
        uplink: Option<(SocketAddrV4, SocketAddrV4)>,
    ) -> Self {
        let (name, memory) = (printable(name).into(), Memory::new(capacity.memory));
        Self { name, capacity, memory, counters: Counters::default(), uplink, pipes: None }
    }
}

/// Every switch by the path to it. The root's is empty, and a parent sorts before its children.
pub type Switches = BTreeMap<Path, Switch>;

/// The path to the switch that a path's last connection starts at.
pub fn above(path: &[Connection]) -> &[Connection] {
    &path[..path.len().saturating_sub(1)]
}

/// The address and the parent's address of each leaf on the way to the end of `path`, top first.
fn uplinks<'a>(
    switches: &'a Switches,
    path: &'a [Connection],
) -> impl DoubleEndedIterator<Item = (SocketAddrV4, SocketAddrV4)> + 'a {
    (1..path.len()).filter_map(|depth| switches.get(&path[..depth])?.uplink)
}

/// The host of whoever speaks from `from` at the end of `path`. A process that came over loopback
/// is on its switch's host; the result is loopback only for the root's.
pub fn host_of(switches: &Switches, path: &[Connection], from: Ipv4Addr) -> Ipv4Addr {
    let leaves = uplinks(switches, path).rev().map(|(own, _)| *own.ip());
    [from].into_iter().chain(leaves).find(|it| !it.is_loopback()).unwrap_or(from)
}

/// Where `rank` reaches the port on which `peer` takes other ranks.
pub fn peer_address(switches: &Switches, rank: &Member, peer: &Member) -> SocketAddrV4 {
    let ip = if rank.host == peer.host && rank.from.ip().is_loopback() {
        // The peer may listen on loopback alone.
        *peer.from.ip()
    } else {
        // A rank with no leaf above it knows the root's host itself.
        let root = uplinks(switches, &rank.path).map(|(_, parent)| *parent.ip());
        [peer.host].into_iter().chain(root).find(|it| !it.is_loopback()).unwrap_or(peer.host)
    };
    SocketAddrV4::new(ip, peer.join.ring_port)
}

/// A job's place on the switches.
pub struct Plan {
    pub slots: usize,
    pub lanes: usize,
    /// A row for each switch, parents first.
    pub entries: Vec<(Path, JobEntry)>,
    pub senders: BTreeMap<Rank, Sender>,
    /// Says so if other jobs have left it far fewer slots than it could use.
    pub shortage: Option<String>,
}

/// One switch's part in a plan.
#[derive(Default)]
struct Node {
    senders: Vec<SocketAddrV4>,
    parent: Option<Uplink>,
}

impl Node {
    fn add(&mut self, address: SocketAddrV4) -> Sender {
        self.senders.push(address);
        Sender(self.senders.len() as u16 - 1)
    }
}

/// Reserves slots on the smallest tree that joins the members, or says why there is no room.
/// Only a job that `insists` takes less than half of what it would get on empty switches: a small
/// pool is slower than no switch.
pub fn plan(
    switches: &mut Switches,
    job: JobId,
    epoch: Epoch,
    members: &BTreeMap<Rank, Member>,
    places: &Places,
    insists: bool,
) -> Result<Plan, String> {
    let (nodes, senders) = span(switches, members, places);
    let on_tree = || nodes.keys().map(|path| &switches[path]);
    for (node, switch) in nodes.values().zip(on_tree()) {
        let (needed, limit) = (node.senders.len(), switch.capacity.max_senders.min(MAX_SENDERS));
        if needed > limit {
            return Err(format!(
                "switch {:?} sums at most {limit} senders a job, and this job has {needed} there; \
                 spread the ranks over a tree of switches",
                switch.name
            ));
        }
        if let Some(pipes) = &switch.pipes {
            pipes::check(pipes, &node.senders)
                .map_err(|why| format!("switch {:?} {why}", switch.name))?;
        }
    }
    let lanes = choose_lanes(on_tree(), members)?;
    let asked = members.values().map(|it| it.join.slots).fold(MAX_SLOTS, usize::min);
    let when_empty =
        |it: &Switch| it.capacity.max_slots.min(Memory::new(it.capacity.memory).offer(lanes));
    let wanted = on_tree().map(when_empty).fold(asked, usize::min);
    let offer = |it: &Switch| it.capacity.max_slots.min(it.memory.offer(lanes));
    let fullest = on_tree().min_by_key(|it| offer(it)).expect("a job has a rank");
    let (name, slots) = (&fullest.name, wanted.min(offer(fullest)));
    let remedy = "wait for a job to end, or raise --switch-memory";
    if slots < MIN_SLOTS {
        return Err(format!(
            "switch {name:?} has no room: a job needs at least {} bytes, and {} of its {} are \
             free; {remedy}",
            MIN_SLOTS * slot_bytes(lanes),
            fullest.capacity.memory - fullest.memory.used(),
            fullest.capacity.memory,
        ));
    }
    let shortage = (2 * slots < wanted).then(|| {
        format!(
            "switch {name:?} is nearly full: it has room for only {slots} of the {wanted} slots \
             that this job needs to run at full speed; {remedy}"
        )
    });
    if let (Some(reason), false) = (&shortage, insists) {
        return Err(reason.clone());
    }
    let spare = members.values().map(|it| it.spare_slots).fold(MAX_SLOTS, usize::min);
    let plenty = on_tree().map(|it| offer(it).min(it.memory.plenty(lanes)));
    let slots = slots.max(plenty.fold(MAX_SLOTS.min(asked + spare), usize::min));
    let first_round = members.values().find_map(|it| it.first_round).unwrap_or(Round(0));
    let mut entries = Vec::new();
    for (path, Node { senders, parent }) in nodes {
        let memory = &mut switches.get_mut(&path).expect("the tree's switches exist").memory;
        let base = memory.take(job, slots * slot_bytes(lanes)).expect("the switch offered this");
        entries.push((
            path,
            JobEntry { job, epoch, base, slots, lanes, first_round, senders, parent },
        ));
    }
    Ok(Plan { slots, lanes, entries, senders, shortage })
}

/// The switches from the members up to the lowest one that all of them are under. A host is one sender.
fn span(
    switches: &Switches,
    members: &BTreeMap<Rank, Member>,
    places: &Places,
) -> (BTreeMap<Path, Node>, BTreeMap<Rank, Sender>) {
    let homes = members.values().map(|member| above(&member.path));
    let top = homes.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
    let top = top.map_or(0, <[_]>::len);
    let mut nodes = BTreeMap::<Path, Node>::new();
    let mut senders = BTreeMap::new();
    for (&rank, member) in members {
        if let Some(&sender) = senders.get(&Rank(places.leader(rank.0.into()) as u16)) {
            senders.insert(rank, sender);
            continue;
        }
        let mut path = above(&member.path);
        let address = SocketAddrV4::new(*member.from.ip(), member.join.udp_port);
        senders.insert(rank, nodes.entry(path.to_vec()).or_default().add(address));
        while path.len() > top
            && nodes[path].parent.is_none()
            && let Some((own, address)) = switches[path].uplink
        {
            let sender = nodes.entry(above(path).to_vec()).or_default().add(own);
            nodes.entry(path.to_vec()).or_default().parent = Some(Uplink { address, sender });
            path = above(path);
        }
    }
    (nodes, senders)
}

/// The chunk size nearest to what the ranks want that every switch and link takes.
fn choose_lanes<'a>(
    switches: impl Iterator<Item = &'a Switch>,
    members: &BTreeMap<Rank, Member>,
) -> Result<usize, String> {
    let (mut least, mut most) = (MIN_LANES, MAX_LANES);
    for switch in switches {
        least = least.max(switch.capacity.min_lanes);
        most = most.min(switch.capacity.max_lanes);
    }
    if least > most {
        return Err(format!(
            "the switches have no chunk size in common: one needs {least} lanes, and one takes \
             at most {most}"
        ));
    }
    let lanes = members.values().map(|it| it.join.lanes).fold(most, usize::min).max(least);
    match members.iter().find(|(_, member)| member.join.max_lanes < lanes) {
        Some((rank, member)) => Err(format!(
            "the switch needs chunks of {lanes} lanes, and the MTU of rank {rank} holds {}; \
             raise the MTU",
            member.join.max_lanes
        )),
        None => Ok(lanes),
    }
}
