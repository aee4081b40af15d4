//! Virtual time, and the links over which events travel.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use switchsum_protocol::control::Connection;
use switchsum_protocol::wire::{DEFAULT_PORT, IP_UDP_BYTES, Packet};

use crate::draw::up_to;
use crate::tcp::{Segment, Tcp};
use crate::{Link, Server};

const ETHERNET_BYTES: usize = 14;
/// The far end of each host's link, where there are servers.
const FABRIC: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Switch(usize),
    /// One run of one rank.
    Process(usize),
}

/// What the network brings to a node.
pub enum Input {
    Packet(SocketAddrV4, Vec<u8>),
    /// Someone at this address has connected, and this is the new end.
    Incoming(usize, SocketAddrV4),
    Connected(Connection),
    Bytes(Connection, Vec<u8>),
    Closed(Connection),
    Wake,
}

pub enum Event {
    /// It goes to whoever has the address `to` when it arrives.
    Packet {
        from: SocketAddrV4,
        to: SocketAddrV4,
        bytes: Vec<u8>,
    },
    /// A packet has reached the fabric, and queues for its receiver's link.
    Forward {
        from: SocketAddrV4,
        to: SocketAddrV4,
        bytes: Vec<u8>,
    },
    /// For the end of a connection.
    Segment(usize, Segment),
    /// What was held for that end is sent again.
    Retransmit(usize),
    Wake(Node),
    /// The incident of this index is over.
    Recover(usize),
    /// The time has come for the next incident.
    Strike,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packet { from, to, bytes } => {
                write!(
                    f,
                    "{from} to {to}: {:?}",
                    Packet::parse(bytes).map(|it| (it.header, it.encoding, it.chunk.len()))
                )
            }
            Self::Forward { from, to, .. } => write!(f, "{from} to {to}: in the fabric"),
            Self::Segment(end, Segment::Bytes(bytes)) => {
                // The words, without the elements between them.
                let words = bytes.split(|it| !it.is_ascii_graphic() && *it != b' ');
                let words = words
                    .filter(|it| it.len() > 5 && it.iter().filter(|it| **it == b'"').count() > 1);
                let words: Vec<_> = words.map(String::from_utf8_lossy).collect();
                write!(f, "end {end}: {} bytes {}", bytes.len(), words.join(" "))
            }
            Self::Segment(end, Segment::Connect) => write!(f, "end {end}: connect"),
            Self::Segment(end, Segment::Accept) => write!(f, "end {end}: accept"),
            Self::Segment(end, Segment::Close) => write!(f, "end {end}: close"),
            Self::Retransmit(end) => write!(f, "end {end}: retransmit"),
            Self::Wake(node) => write!(f, "{node:?} wakes"),
            Self::Recover(index) => write!(f, "incident {index} is over"),
            Self::Strike => write!(f, "an incident is due"),
        }
    }
}

pub fn switch_address(index: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(10, 255, 0, index as u8), DEFAULT_PORT)
}

/// The same in every run of a job, so that only the epoch tells an old packet from a new one.
pub fn rank_address(job: usize, rank: usize) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::new(10, job as u8, (rank >> 8) as u8, rank as u8), 5000)
}

pub struct Network {
    pub now: Duration,
    pub rng: SmallRng,
    pub owners: BTreeMap<SocketAddrV4, Node>,
    pub link: Link,
    pub tcp: Tcp,
    /// Each event's time, its place among those of that time, and its index in `events`.
    queue: BinaryHeap<Reverse<(Duration, u64, usize)>>,
    events: Vec<Option<Event>>,
    vacant: Vec<usize>,
    serial: u64,
    servers: Vec<Server>,
    busy_until: BTreeMap<(SocketAddrV4, SocketAddrV4), Duration>,
    alarms: BTreeMap<Node, Duration>,
}

impl Network {
    pub fn new(link: Link, servers: Vec<Server>, seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            // Not the stream from which the scenario was drawn.
            rng: SmallRng::seed_from_u64(!seed),
            owners: BTreeMap::new(),
            link,
            tcp: Tcp::default(),
            queue: BinaryHeap::new(),
            events: Vec::new(),
            vacant: Vec::new(),
            serial: 0,
            servers,
            busy_until: BTreeMap::new(),
            alarms: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, at: Duration, event: Event) {
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[index] = Some(event);
        self.serial += 1;
        self.queue.push(Reverse((at.max(self.now), self.serial, index)));
    }

    /// Moves time on to the next event.
    pub fn next(&mut self) -> Option<Event> {
        loop {
            let Reverse((at, _, index)) = self.queue.pop()?;
            self.now = at;
            self.vacant.push(index);
            match self.events[index].take()? {
                Event::Wake(node) if self.alarms.get(&node) != Some(&at) => {}
                Event::Wake(node) => return self.alarms.remove(&node).map(|_| Event::Wake(node)),
                event => return Some(event),
            }
        }
    }

    /// Wakes `node` at `at` or sooner.
    pub fn wake(&mut self, node: Node, at: Duration) {
        let at = at.max(self.now);
        if self.alarms.get(&node).is_none_or(|&set| at < set) {
            self.alarms.insert(node, at);
            self.push(at, Event::Wake(node));
        }
    }

    fn server_at(&self, address: SocketAddrV4) -> Option<Server> {
        let [10, 255, _, index] = address.ip().octets() else { return None };
        self.servers.get(usize::from(index)).copied()
    }

    /// Queues so many bytes on the sender's link, and returns how long it is until the last has left.
    pub fn occupy(&mut self, from: SocketAddrV4, to: SocketAddrV4, bytes: usize) -> Duration {
        match self.servers.is_empty() {
            _ if from.ip() == to.ip() => Duration::ZERO,
            true => self.occupy_link(from, to, bytes),
            false => self.occupy_link(SocketAddrV4::new(*from.ip(), 0), FABRIC, bytes),
        }
    }

    fn rate(&self, from: SocketAddrV4, to: SocketAddrV4) -> Option<u64> {
        self.server_at(from).or(self.server_at(to)).and_then(|it| it.rate).or(self.link.rate)
    }

    fn occupy_link(&mut self, from: SocketAddrV4, to: SocketAddrV4, bytes: usize) -> Duration {
        let Some(rate) = self.rate(from, to) else { return Duration::ZERO };
        let busy_until = self.busy_until.entry((from, to)).or_default();
        let sending = Duration::from_nanos(8_000_000_000 * bytes as u64 / rate);
        *busy_until = self.now.max(*busy_until) + sending;
        *busy_until - self.now
    }

    /// Sends a UDP packet, which meets the link's faults.
    pub fn send(&mut self, from: SocketAddrV4, to: SocketAddrV4, bytes: &[u8]) {
        let Link { latency, loss, duplicate, reorder, hold, .. } = self.link;
        let arrival = self.now + self.occupy(from, to, wire_bytes(bytes)) + latency;
        for is_copy in [false, true] {
            if (is_copy && !self.rng.random_bool(duplicate)) || self.rng.random_bool(loss) {
                continue;
            }
            let is_held = is_copy || self.rng.random_bool(reorder);
            let held = if is_held { up_to(&mut self.rng, hold) } else { Duration::ZERO };
            let packet = match (self.servers.is_empty(), bytes.to_vec()) {
                (true, bytes) => Event::Packet { from, to, bytes },
                (false, bytes) => Event::Forward { from, to, bytes },
            };
            self.push(arrival + held, packet);
        }
    }

    /// Queues a packet for its receiver's link, if there is room. TCP, which has the same bytes in
    /// both directions, queues only at its sender.
    pub fn forward(&mut self, from: SocketAddrV4, to: SocketAddrV4, bytes: Vec<u8>) {
        let wait = self.busy_until.get(&(FABRIC, to)).map(|it| it.saturating_sub(self.now));
        let queued = wait
            .zip(self.rate(FABRIC, to))
            .map(|(wait, rate)| wait.as_secs_f64() * rate as f64 / 8.0);
        if queued
            .zip(self.server_at(to).and_then(|it| it.queue))
            .is_none_or(|(queued, room)| queued < room as f64)
        {
            let arrival = self.now + self.occupy_link(FABRIC, to, wire_bytes(&bytes));
            self.push(arrival, Event::Packet { from, to, bytes });
        }
    }
}

fn wire_bytes(packet: &[u8]) -> usize {
    ETHERNET_BYTES + IP_UDP_BYTES + packet.len()
}
