//! A TCP connection between every two ranks of a job: making them, and knowing who is alive.
//!
//! The higher rank connects. Every frame is read as soon as it comes, since each sender keeps
//! within a window, so a word never waits behind data that its receiver has no use for yet.

mod arena;
mod buffer;
mod frame;
mod peer;

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;

pub use self::arena::Arena;
pub use self::frame::{
    Abandon, Begin, Channel, Deal, Frame, Garbled, Head, Hop, MAX_PAYLOAD_BYTES, Offer, Opening,
    Turn, encode, fill,
};
pub use self::peer::Fault;
use self::peer::{Link, Peer};
use crate::action::{Action, Actions};
use crate::control::Connection;
use crate::limits::heartbeat_interval;
use crate::outbox::{Outbox, Receipt};
use crate::timer::Timer;
use crate::worker::Traffic;
use crate::{Epoch, Rank};

/// Until something fails, a rank exchanges heartbeats only with this many ranks on either side of
/// it, so that their number does not grow with the square of the job's size.
const NEIGHBOURS: usize = 4;
/// Connections that a rank makes at once. All of a large job's together would fill the network's
/// queues for seconds.
const CONNECTING: usize = 4;
/// A connection opens with the job's epoch, inverted to tell it from a ring's, and the rank.
pub const HELLO_BYTES: usize = 6;
/// While this much waits to be written to a rank, no more input is cut into frames for it.
const BACKLOG_BYTES: usize = 64 << 10;

/// A shorter piece is as quickly copied.
const LEAST_SHARED_BYTES: usize = 4 << 10;

/// The first rank that was lost.
#[derive(Clone, Debug)]
pub struct Loss {
    pub rank: usize,
    pub fault: Fault,
    pub at: Duration,
}

pub struct Mesh {
    pub rank: usize,
    /// By rank. This rank's own entry is closed.
    pub peers: Vec<Peer>,
    pub loss: Option<Loss>,
    pub traffic: Traffic,
    /// Bytes of calls and messages that have come or gone.
    pub moved: u64,
    pub arenas: BTreeMap<Connection, Box<dyn Arena>>,
    ranks: BTreeMap<Connection, usize>,
    epoch: Epoch,
    pid: u32,
    /// When the latest connection was made, or a rank said that it had made all of its own.
    pub linked_at: Duration,
    unlinked: usize,
    unready: usize,
    /// Some rank has given the calls up to this one to the switch, for want of a connection.
    barred: u64,
    beat_at: Duration,
    /// A rank has failed, so all watch all.
    is_alarmed: bool,
}

impl Mesh {
    /// The mesh of a job that has none.
    pub fn absent(rank: usize) -> Self {
        Self::of(rank, Vec::new(), Epoch(0), 0, Duration::ZERO)
    }

    fn of(rank: usize, peers: Vec<Peer>, epoch: Epoch, pid: u32, now: Duration) -> Self {
        let ranks =
            peers.iter().enumerate().filter_map(|(rank, it)| Some((it.connection()?, rank)));
        let others = || peers.iter().filter(|it| it.link != Link::Closed);
        Self {
            rank,
            arenas: BTreeMap::new(),
            ranks: ranks.collect(),
            unlinked: others().filter(|it| !it.is_open()).count(),
            unready: others().filter(|it| !it.is_ready).count(),
            barred: 0,
            peers,
            loss: None,
            traffic: Traffic::default(),
            moved: 0,
            epoch,
            pid,
            linked_at: now,
            beat_at: now,
            is_alarmed: false,
        }
    }

    /// The mesh of the ranks at `addresses`, whose connections [`Mesh::handle_timeout`] starts.
    pub fn connect(
        (rank, pid): (usize, u32),
        addresses: impl Iterator<Item = SocketAddrV4>,
        epoch: Epoch,
        now: Duration,
    ) -> Self {
        let hello = [&(!epoch.0).to_be_bytes()[..], &(rank as u16).to_be_bytes()].concat();
        let peers = addresses.enumerate().map(|(other, address)| {
            if other >= rank {
                let link = if other == rank { Link::Closed } else { Link::Awaited };
                return Peer::new(address, link, now);
            }
            let mut peer = Peer::new(address, Link::Queued, now);
            peer.outbox.push(hello.clone().into(), None);
            peer
        });
        Self::of(rank, peers.collect(), epoch, pid, now)
    }

    /// The mesh of `members` alone, numbered in their order.
    pub fn shrink(&mut self, members: &[Rank], now: Duration, actions: &mut Actions) {
        let is_kept = |rank: usize| members.contains(&Rank(rank as u16));
        let rank = (0..self.rank).filter(|&it| is_kept(it)).count();
        let mut kept = Vec::new();
        for (other, peer) in std::mem::take(&mut self.peers).into_iter().enumerate() {
            if is_kept(other) {
                kept.push(peer.carry_over());
            } else if let Some(connection) = peer.connection() {
                actions.push(Action::Close(connection));
            }
        }
        let mut arenas = std::mem::take(&mut self.arenas);
        *self = Self::of(rank, kept, self.epoch, self.pid, now);
        arenas.retain(|it, _| self.ranks.contains_key(it));
        self.arenas = arenas;
        // A member may have died since it committed.
        for other in self.others() {
            if self.peers[other].link == Link::Closed {
                self.lose(other, Fault::Closed, now);
            }
        }
        self.broadcast(&Head::Formed);
    }

    pub fn exists(&self) -> bool {
        !self.peers.is_empty()
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        (0..self.peers.len()).filter(move |&other| other != rank)
    }

    /// Whether this rank has made all its connections.
    pub fn is_linked(&self) -> bool {
        self.exists() && self.unlinked == 0
    }

    /// A connection that has not been made, as a loss at the time when the last one was.
    pub fn unmade(&self) -> Option<Loss> {
        let is_unmade = |it: &Peer| {
            !matches!(it.link, Link::Open(_) | Link::Closed)
                || matches!(it.fault, Some(Fault::Unreachable(_)))
        };
        let rank = self.peers.iter().position(is_unmade).filter(|_| self.unlinked > 0)?;
        let fault =
            self.peers[rank].fault.clone().unwrap_or(Fault::Unreachable("no answer".into()));
        Some(Loss { rank, fault, at: self.linked_at })
    }

    pub fn awaits_connections(&self) -> bool {
        self.unlinked > 0 && self.peers.iter().any(|it| it.link == Link::Awaited)
    }

    /// Whether every rank can reach every other, as far as this one knows.
    pub fn is_whole(&self) -> bool {
        self.is_linked() && self.unready == 0 && self.loss.is_none()
    }

    /// Whether call `number` may use the mesh though it could do without, or `None` until that is
    /// known. Ask before each call: all ranks then get the same answer. One that lacks a connection
    /// says so before it says that it is ready, and so before any other can answer yes.
    pub fn is_agreed_for(&mut self, number: u64) -> Option<bool> {
        if !self.is_linked() && number > self.barred {
            // Twice as far each time, so that a firewall costs few messages.
            self.barred = 2 * number;
            self.broadcast(&Head::Unready(self.barred));
        }
        if number <= self.barred { Some(false) } else { (self.unready == 0).then_some(true) }
    }

    pub fn rank_of(&self, connection: Connection) -> Option<usize> {
        self.ranks.get(&connection).copied()
    }

    /// Takes an accepted connection if `hello` is that of a rank which was to connect.
    pub fn adopt(&mut self, connection: Connection, hello: &[u8], now: Duration) -> bool {
        let Some((epoch, &[high, low])) = hello.split_first_chunk() else { return false };
        let rank = usize::from(u16::from_be_bytes([high, low]));
        let is_awaited = self.peers.get(rank).is_some_and(|it| it.link == Link::Awaited);
        let is_member = u32::from_be_bytes(*epoch) == !self.epoch.0 && is_awaited;
        if is_member {
            self.ranks.insert(connection, rank);
            self.open(rank, connection, now);
        }
        is_member
    }

    pub fn open(&mut self, rank: usize, connection: Connection, now: Duration) {
        (self.peers[rank].link, self.peers[rank].heard) = (Link::Open(connection), now);
        self.linked_at = now;
        self.unlinked -= 1;
        if self.unlinked == 0 {
            self.broadcast(&Head::Ready { pid: self.pid });
        }
    }

    pub fn handle_close(&mut self, rank: usize, reason: &str, now: Duration) {
        let peer = &mut self.peers[rank];
        let fault = match peer.link {
            Link::Connecting(_) => Fault::Unreachable(reason.into()),
            _ => Fault::Closed,
        };
        if !peer.has_parted() && !peer.is_broken {
            self.lose(rank, fault, now);
        }
        let peer = &mut self.peers[rank];
        peer.connection().map(|connection| self.ranks.remove(&connection));
        (peer.link, peer.outbox) = (Link::Closed, Outbox::default());
    }

    /// Stops listening to a rank. Its connection stays, so that a last word can reach it.
    pub fn lose(&mut self, rank: usize, fault: Fault, now: Duration) {
        if self.peers[rank].fault.is_some() {
            return;
        }
        if let Fault::Silent(_) = fault {
            self.send(rank, &Head::Dropped);
        }
        let peer = &mut self.peers[rank];
        peer.outbox.drop_data();
        peer.fault = Some(fault.clone());
        if matches!(peer.link, Link::Awaited | Link::Queued) {
            peer.link = Link::Closed;
        }
        self.loss.get_or_insert(Loss { rank, fault, at: now });
    }

    /// The next frame in `bytes` that is not about the connection alone.
    pub fn receive(
        &mut self,
        rank: usize,
        bytes: &mut &[u8],
        now: Duration,
    ) -> Option<(Head, Bytes)> {
        loop {
            let peer = &mut self.peers[rank];
            if peer.fault.is_some() {
                return None;
            }
            peer.heard = now;
            let before = bytes.len();
            let frame = peer.decoder.next(bytes).and_then(|frame| match frame {
                Some((Head::Shared(place, bytes, head), _)) => {
                    let arena = peer.connection().and_then(|it| self.arenas.get(&it));
                    Ok(Some((*head, arena.and_then(|it| it.take(place, bytes)).ok_or(Garbled)?)))
                }
                frame => Ok(frame),
            });
            let (head, payload) = match frame {
                Ok(Some(frame)) => frame,
                Ok(None) => {
                    // On a slow link, one frame of data takes seconds.
                    self.moved += if peer.decoder.is_in_payload() { before as u64 } else { 0 };
                    return None;
                }
                Err(Garbled) => {
                    self.lose(rank, Fault::Garbled, now);
                    return None;
                }
            };
            match head {
                Head::Formed if peer.is_behind => peer.is_behind = false,
                Head::Dropped => self.lose(rank, Fault::Dropped, now),
                _ if peer.is_behind => {}
                Head::Heartbeat => {}
                Head::Ready { pid } => {
                    (peer.pid, self.linked_at) = (Some(pid), now);
                    self.unready -= usize::from(!std::mem::replace(&mut peer.is_ready, true));
                }
                Head::Unready(number) => self.barred = self.barred.max(number),
                Head::Began(number) => peer.began = number,
                Head::Noted => peer.owes_answer = false,
                Head::Done => peer.is_done = true,
                head => {
                    self.traffic.packets_received += u64::from(!payload.is_empty());
                    self.moved += payload.len() as u64;
                    return Some((head, payload));
                }
            }
        }
    }

    pub fn send(&mut self, rank: usize, head: &Head) {
        self.send_frame(rank, encode(head, &[]), None);
    }

    pub fn broadcast(&mut self, head: &Head) {
        let frame = encode(head, &[]);
        self.others().for_each(|rank| self.send_frame(rank, frame.clone(), None));
    }

    /// Sends a piece of a call to each of `ranks`.
    pub fn send_piece(&mut self, ranks: &[usize], head: &Head, piece: &[u8], receipt: &Receipt) {
        let mut whole = None;
        for &rank in ranks {
            let arena = self.peers[rank].connection().and_then(|it| self.arenas.get(&it));
            let frame = match arena
                .filter(|_| piece.len() >= LEAST_SHARED_BYTES)
                .and_then(|it| it.put(piece))
            {
                Some(place) => {
                    self.traffic.bytes_sent += piece.len() as u64;
                    encode(&Head::Shared(place, piece.len(), head.clone().into()), &[])
                }
                None => whole.get_or_insert_with(|| encode(head, &[piece])).clone(),
            };
            self.send_frame(rank, frame, Some(receipt));
        }
    }

    /// A frame with a `receipt` belongs to a call or a message.
    pub fn send_frame(&mut self, rank: usize, frame: Bytes, receipt: Option<&Receipt>) {
        if self.peers[rank].is_reachable() {
            if receipt.is_some() {
                self.traffic.packets_sent += 1;
                self.traffic.bytes_sent += frame.len() as u64;
            }
            self.peers[rank].outbox.push(frame, receipt);
        }
    }

    /// Whether to cut more frames for a rank. What cannot arrive is never counted as sent.
    pub fn has_room(&self, rank: usize) -> bool {
        self.peers[rank].is_open() && self.peers[rank].outbox.bytes() < BACKLOG_BYTES
    }

    /// Whether a connection has a last word to write, as to a rank that is taken for dead.
    pub fn has_unwritten(&self) -> bool {
        self.peers.iter().any(|it| matches!(it.link, Link::Open(_)) && it.outbox.bytes() > 0)
    }

    pub fn transmit(
        &mut self,
        write: &mut impl FnMut(Connection, &[IoSlice<'_>]) -> usize,
    ) -> usize {
        let pending = self.peers.iter_mut().filter(|it| it.outbox.bytes() > 0);
        let written = pending.map(|peer| match peer.link {
            Link::Open(connection) => {
                let is_data = peer.outbox.has_data();
                let written = peer.outbox.write(|slices| write(connection, slices));
                self.moved += if is_data { written as u64 } else { 0 };
                written
            }
            _ => 0,
        });
        written.sum()
    }

    fn watched(&self) -> impl Iterator<Item = usize> + use<> {
        let (rank, world) = (self.rank, self.peers.len());
        let reach = if self.is_alarmed { world } else { NEIGHBOURS };
        let (near, far) = (reach.min(world / 2), world.saturating_sub(reach).max(world / 2 + 1));
        (1..=near).chain(far..world).map(move |step| (rank + step) % world)
    }

    /// From now on every rank is watched.
    pub fn raise_alarm(&mut self, now: Duration) {
        if !self.is_alarmed {
            let watched: Vec<_> = self.watched().collect();
            for rank in self.others().filter(|rank| !watched.contains(rank)) {
                self.peers[rank].heard = now;
            }
            self.is_alarmed = true;
        }
    }

    /// Counts every rank's silence from now.
    pub fn forgive_silence(&mut self, now: Duration) {
        self.peers.iter_mut().for_each(|peer| peer.heard = now);
    }

    /// Whether a rank has been silent for `wait`.
    pub fn has_silence(&self, now: Duration, wait: Duration) -> bool {
        let mut watched = self.watched().map(|rank| &self.peers[rank]);
        watched.any(|peer| peer.is_open() && !peer.has_parted() && now >= peer.heard + wait)
    }

    /// Starts the connections to `ranks` ahead of their turn.
    pub fn hurry(&mut self, ranks: impl Iterator<Item = usize>, actions: &mut Actions) {
        for rank in ranks {
            if let Some(peer) = self.peers.get_mut(rank).filter(|it| it.link == Link::Queued) {
                let connection = actions.connect(peer.address);
                peer.link = Link::Connecting(connection);
                self.ranks.insert(connection, rank);
            }
        }
    }

    /// Starts the next connections, to the nearest ranks first.
    fn start_connections(&mut self, actions: &mut Actions) {
        let connecting =
            self.peers.iter().filter(|it| matches!(it.link, Link::Connecting(_))).count();
        let queued = (0..self.rank).rev().filter(|&it| self.peers[it].link == Link::Queued);
        let next: Vec<_> = queued.take(CONNECTING.saturating_sub(connecting)).collect();
        self.hurry(next.into_iter(), actions);
    }

    /// Makes connections, sends heartbeats, and loses the ranks that have been silent for `timeout` and `extra`.
    pub fn handle_timeout(
        &mut self,
        timer: &mut Timer,
        timeout: Duration,
        extra: Duration,
        actions: &mut Actions,
    ) {
        if self.unlinked > 0 {
            self.start_connections(actions);
        }
        let is_beat =
            self.peers.len() > 1 && timer.is_due(&mut self.beat_at, heartbeat_interval(timeout));
        for rank in self.watched() {
            let peer = &self.peers[rank];
            if !peer.is_open() || peer.has_parted() {
                continue;
            }
            if timer.has_passed(peer.heard, timeout + extra) {
                self.lose(rank, Fault::Silent(peer.heard), timer.now);
            } else if is_beat && peer.outbox.bytes() == 0 {
                self.send(rank, &Head::Heartbeat);
            }
        }
        if self.unlinked > 0 && timer.has_passed(self.linked_at, timeout + extra) {
            for rank in self.others() {
                if matches!(
                    self.peers[rank].link,
                    Link::Awaited | Link::Queued | Link::Connecting(_)
                ) {
                    self.lose(rank, Fault::Unreachable("timed out".into()), timer.now);
                }
            }
        }
    }

    pub fn close(&mut self, actions: &mut Actions) {
        actions.queue.extend(std::mem::take(&mut self.ranks).into_keys().map(Action::Close));
        self.arenas.clear();
        for peer in &mut self.peers {
            (peer.link, peer.outbox) = (Link::Closed, Outbox::default());
        }
    }
}
