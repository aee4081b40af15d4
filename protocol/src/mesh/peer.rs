//! One other rank: the connection to it, and what is known of it.

use std::net::SocketAddrV4;
use std::time::Duration;

use super::frame::Decoder;
use crate::control::Connection;
use crate::outbox::Outbox;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    /// The peer is to connect to this rank.
    Awaited,
    /// This rank is to connect to the peer, once it has fewer connections under way.
    Queued,
    Connecting(Connection),
    Open(Connection),
    Closed,
}

/// How a rank that had not said goodbye was lost.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// No connection could be made, for this reason.
    Unreachable(String),
    Closed,
    /// It was last heard at this time.
    Silent(Duration),
    /// It took this rank for dead.
    Dropped,
    Garbled,
}

pub struct Peer {
    pub address: SocketAddrV4,
    pub pid: Option<u32>,
    pub link: Link,
    pub outbox: Outbox,
    pub decoder: Decoder,
    pub heard: Duration,
    /// It has a connection to every rank.
    pub is_ready: bool,
    /// Its frames are still those of the group that this one shrank from.
    pub is_behind: bool,
    pub began: u64,
    pub is_broken: bool,
    /// It has left, having finished so many calls.
    pub left_after: Option<u64>,
    /// This rank has told it that it needs nothing more.
    pub is_released: bool,
    /// It has yet to answer this rank's stop.
    pub owes_answer: bool,
    /// It needs nothing more from this rank, which is leaving.
    pub is_done: bool,
    pub fault: Option<Fault>,
}

impl Peer {
    pub fn new(address: SocketAddrV4, link: Link, now: Duration) -> Self {
        Self {
            address,
            pid: None,
            link,
            outbox: Outbox::default(),
            decoder: Decoder::default(),
            heard: now,
            is_ready: false,
            is_behind: false,
            began: 0,
            is_broken: false,
            left_after: None,
            is_released: false,
            owes_answer: false,
            is_done: false,
            fault: None,
        }
    }

    /// The same process and connection, as a member of a new group.
    pub fn carry_over(self) -> Self {
        let Self { address, pid, link, outbox, decoder, heard, .. } = self;
        let fresh = Self::new(address, link, heard);
        Self { pid, outbox, decoder, is_ready: true, is_behind: true, ..fresh }
    }

    pub fn connection(&self) -> Option<Connection> {
        match self.link {
            Link::Connecting(connection) | Link::Open(connection) => Some(connection),
            Link::Awaited | Link::Queued | Link::Closed => None,
        }
    }

    /// Whether frames for it can arrive, now or once it is connected.
    pub fn is_reachable(&self) -> bool {
        self.link != Link::Closed && self.fault.is_none()
    }

    pub fn is_open(&self) -> bool {
        matches!(self.link, Link::Open(_)) && self.is_reachable()
    }

    /// Whether it may still make calls, or shrink.
    pub fn is_member(&self) -> bool {
        self.is_reachable() && self.left_after.is_none()
    }

    /// Whether one of the two has let the other go, so that its silence or its end is no news.
    pub fn has_parted(&self) -> bool {
        self.is_released || self.is_done
    }

    pub fn process(&self) -> String {
        match self.pid {
            Some(pid) => format!("pid {pid} on {}", self.address.ip()),
            None => format!("on {}", self.address.ip()),
        }
    }
}
