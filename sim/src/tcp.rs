//! TCP, as its users see it: ordered bytes that wait out an outage, and connections that end.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::time::Duration;

use switchsum_protocol::control::Connection;

use crate::network::{Event, Network, Node};

/// What travels in one direction of a connection.
pub enum Segment {
    Connect,
    Accept,
    Bytes(Vec<u8>),
    Close,
}

/// One end of a connection. Ends 2i and 2i + 1 face each other.
pub struct End {
    pub address: SocketAddrV4,
    /// Who has it, and what it calls it. An end that is being connected to has no owner yet.
    pub owner: Option<(Node, Connection)>,
    /// When all that it has written has left, and when that arrives.
    pub writable_at: Duration,
    arrives_at: Duration,
    /// What is on its way to it, and cannot get there now.
    pub held: VecDeque<Segment>,
}

#[derive(Default)]
pub struct Tcp {
    pub ends: Vec<End>,
    owned: BTreeMap<(Node, Connection), usize>,
}

impl Tcp {
    pub fn end_of(&self, node: Node, connection: Connection) -> Option<usize> {
        self.owned.get(&(node, connection)).copied()
    }

    pub fn assign(&mut self, end: usize, node: Node, connection: Connection) {
        self.ends[end].owner = Some((node, connection));
        self.owned.insert((node, connection), end);
    }

    pub fn release(&mut self, end: usize) {
        self.ends[end].owner.take().map(|owner| self.owned.remove(&owner));
    }

    pub fn ends_of(&self, node: Node) -> Vec<usize> {
        self.owned
            .range((node, Connection(0))..=(node, Connection(u64::MAX)))
            .map(|it| *it.1)
            .collect()
    }
}

impl Network {
    pub fn connect(
        &mut self,
        node: Node,
        connection: Connection,
        from: SocketAddrV4,
        to: SocketAddrV4,
    ) {
        let (end, zero) = (self.tcp.ends.len(), Duration::ZERO);
        let at = |address| End {
            address,
            owner: None,
            writable_at: zero,
            arrives_at: zero,
            held: VecDeque::new(),
        };
        self.tcp.ends.extend([at(from), at(to)]);
        self.tcp.assign(end, node, connection);
        self.send_segment(end, Duration::ZERO, Segment::Connect);
    }

    /// Sends from `end`, after `delay` and behind all that it has sent before.
    pub fn send_segment(&mut self, end: usize, delay: Duration, segment: Segment) {
        let arrives_at = &mut self.tcp.ends[end].arrives_at;
        *arrives_at = (self.now + delay + self.link.latency).max(*arrives_at);
        let at = *arrives_at;
        self.push(at, Event::Segment(end ^ 1, segment));
    }

    /// Writes bytes that take their time on the link.
    pub fn write(&mut self, end: usize, bytes: Vec<u8>) {
        let delay =
            self.occupy(self.tcp.ends[end].address, self.tcp.ends[end ^ 1].address, bytes.len());
        self.tcp.ends[end].writable_at = self.now + delay;
        self.send_segment(end, delay, Segment::Bytes(bytes));
    }

    /// Gives an end up. The other hears of it after `delay`, or never.
    pub fn close(&mut self, end: usize, delay: Option<Duration>) {
        self.tcp.release(end);
        if let Some(delay) = delay {
            self.send_segment(end, delay, Segment::Close);
        }
    }
}
