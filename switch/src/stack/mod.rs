//! The switch's own IP stack: ARP, ping and control connections, on smoltcp.
//!
//! smoltcp sees bare IP packets and keeps no ARP cache: every answer goes back to the port and MAC
//! address that its question came from. So there is no cache to fill, poison or wait for, and
//! hosts behind a router need no gateway setting.

mod arp;
mod device;
mod pins;
mod stream;

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use bytes::Bytes;
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::socket::tcp::{Socket, State};
use smoltcp::wire::{HardwareAddress, IpCidr};
use switchsum::server::{SendQueue, UPLINK, slowest_over_budget};
use switchsum_protocol::control::{Connection, Controller};
use switchsum_protocol::limits::{IDLE_CONNECTION, MAX_CONNECTIONS, MAX_IDLE_CONNECTIONS};

use self::device::{Device, from_stack_time, to_stack_time};
use self::pins::Pins;
use self::stream::{Phase, Stream};
use crate::engine::random;
use crate::ethernet::{ETHERNET_BYTES, IPV4, Mac, TCP, Transport, header, mac_of, word};
use crate::pipeline::forward::Way;
use crate::pipeline::parse::Content;
use crate::{DropReason, Link};

/// How often a leaf asks for its parent until it is connected.
const DIAL_GAP: Duration = Duration::from_millis(100);
/// A host gives up after three unanswered requests, which on a lossy link is too likely.
const ARP_REPLIES: usize = 3;

/// A leaf's way to its parent, until it is connected.
struct Dial {
    parent: SocketAddrV4,
    next_try: Duration,
    /// Whether anything has answered ARP for the parent.
    resolved: bool,
    /// What the controller has said to the parent so far.
    queue: SendQueue,
}

pub(crate) struct Stack {
    interface: Interface,
    sockets: SocketSet<'static>,
    address: SocketAddrV4,
    mtu: usize,
    /// By connection number, and so oldest first.
    streams: BTreeMap<u64, Stream>,
    /// Connection numbers by the peer's address and the switch's port.
    numbers: HashMap<(SocketAddrV4, u16), u64>,
    last_number: u64,
    pins: Pins,
    dial: Option<Dial>,
    frames: Vec<(Way, Vec<u8>)>,
    deadline: Option<Duration>,
}

impl Stack {
    pub fn new(
        address: SocketAddrV4,
        prefix: u8,
        mtu: usize,
        parent: Option<SocketAddrV4>,
    ) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = random();
        let mut device = Device { incoming: None, outgoing: Vec::new(), mtu };
        let mut interface = Interface::new(config, &mut device, to_stack_time(Duration::ZERO));
        let own = IpCidr::new((*address.ip()).into(), prefix);
        interface.update_ip_addrs(|addresses| addresses.extend([own]));
        // Any route will do: it only has to let smoltcp answer hosts on other networks.
        let _ = interface.routes_mut().add_default_ipv4_route(*address.ip());
        let (next_try, queue) = Default::default();
        Self {
            interface,
            sockets: SocketSet::new(Vec::new()),
            address,
            mtu,
            streams: BTreeMap::new(),
            numbers: HashMap::new(),
            last_number: UPLINK.0,
            pins: Pins::default(),
            dial: parent.map(|parent| Dial { parent, next_try, resolved: false, queue }),
            frames: Vec::new(),
            deadline: Some(Duration::ZERO),
        }
    }

    /// Where a host with a control connection is attached.
    pub fn locate(&self, host: Ipv4Addr) -> Option<Link> {
        self.pins.link_of(host)
    }

    /// The port of a MAC address with a control connection.
    pub fn port_of(&self, mac: Mac) -> Option<u16> {
        self.pins.port_of(mac)
    }

    pub fn receive(
        &mut self,
        now: Duration,
        link: Link,
        content: Content<'_>,
    ) -> Result<(), DropReason> {
        let own = *self.address.ip();
        let check = |pins: &Pins, host| match host != own && pins.allows(host, link) {
            true => Ok(()),
            false => Err(DropReason::Spoofed),
        };
        match content {
            Content::Arp(message) => {
                let (host, is_request) = arp::parse(message)?;
                check(&self.pins, host)?;
                if is_request {
                    let reply = (Way::Port(link.port), arp::reply(own, link.mac, host));
                    self.frames.extend(std::iter::repeat_n(reply, ARP_REPLIES));
                } else {
                    self.connect_to_parent(host, link);
                }
                Ok(())
            }
            Content::Icmp { from, packet } => {
                check(&self.pins, from)?;
                self.ingest(now, link, packet).then_some(()).ok_or(DropReason::NotServed)
            }
            Content::Tcp { from, to_port, opens, packet } => {
                check(&self.pins, *from.ip())?;
                self.segment(now, link, (from, to_port), opens, packet)
            }
            Content::Packets { .. } | Content::Other => Err(DropReason::NotServed),
        }
    }

    fn segment(
        &mut self,
        now: Duration,
        link: Link,
        key @ (from, to_port): (SocketAddrV4, u16),
        opens: bool,
        packet: &[u8],
    ) -> Result<(), DropReason> {
        if let Some(&number) = self.numbers.get(&key) {
            let stream = &self.streams[&number];
            if stream.link != link {
                return Err(DropReason::Spoofed);
            }
            if opens && self.sockets.get::<Socket>(stream.handle).state() == State::TimeWait {
                self.forget(number);
            }
        }
        // A socket listens only for the moment of its own SYN, so any number may come at once.
        if opens
            && to_port == self.address.port()
            && !self.numbers.contains_key(&key)
            && self.make_room()
        {
            let mut socket = stream::socket();
            let _ = socket.listen(to_port);
            self.last_number += 1;
            self.add(self.last_number, socket, (from, to_port), link, Some(now + IDLE_CONNECTION));
        }
        // With no socket for it, smoltcp answers with a reset.
        self.ingest(now, link, packet);
        let number = *self.numbers.get(&key).ok_or(DropReason::NotServed)?;
        self.deadline = Some(Duration::ZERO);
        if self.sockets.get::<Socket>(self.streams[&number].handle).is_listening() {
            self.forget(number);
            return Err(DropReason::NotServed);
        }
        Ok(())
    }

    /// Gives up the oldest unfinished handshake or close if there are too many, and says whether
    /// another connection fits.
    fn make_room(&mut self) -> bool {
        let in_phase = |phase| self.streams.iter().filter(move |(_, it)| it.phase == phase);
        let oldest = if in_phase(Phase::Handshake).count() >= MAX_IDLE_CONNECTIONS {
            // One whose handshake ended in this very pass is a real host's.
            in_phase(Phase::Handshake)
                .find(|(_, it)| !self.sockets.get::<Socket>(it.handle).may_send())
        } else if self.streams.len() >= MAX_CONNECTIONS + MAX_IDLE_CONNECTIONS {
            in_phase(Phase::Closing).next()
        } else {
            return true;
        };
        oldest.map(|(&number, _)| number).map(|number| self.forget(number)).is_some()
    }

    fn add(
        &mut self,
        number: u64,
        socket: Socket<'static>,
        (peer, own_port): (SocketAddrV4, u16),
        link: Link,
        expires: Option<Duration>,
    ) {
        let (handle, phase, queue) =
            (self.sockets.add(socket), Phase::Handshake, SendQueue::default());
        let stream = Stream { handle, peer, own_port, link, phase, pinned: false, expires, queue };
        self.streams.insert(number, stream);
        self.numbers.insert((peer, own_port), number);
        self.deadline = Some(Duration::ZERO);
    }

    fn forget(&mut self, number: u64) {
        let Some(stream) = self.streams.remove(&number) else { return };
        self.sockets.remove(stream.handle);
        self.numbers.remove(&(stream.peer, stream.own_port));
        if stream.pinned {
            self.pins.release(*stream.peer.ip(), stream.link);
        }
    }

    fn connect_to_parent(&mut self, host: Ipv4Addr, link: Link) {
        let Some(dial) = self.dial.as_mut().filter(|dial| *dial.parent.ip() == host) else {
            return;
        };
        dial.resolved = true;
        // A random port, so that a restarted leaf does not run into its old connection.
        let (parent, port, mut socket) = (dial.parent, 0xc000 | random() as u16, stream::socket());
        if !self.streams.contains_key(&UPLINK.0)
            && socket.connect(self.interface.context(), parent, port).is_ok()
        {
            self.add(UPLINK.0, socket, (parent, port), link, None);
        }
    }

    /// Hands smoltcp one packet, and says whether it answered.
    fn ingest(&mut self, now: Duration, link: Link, packet: &[u8]) -> bool {
        let mut device = Device { incoming: Some(packet), outgoing: Vec::new(), mtu: self.mtu };
        self.interface.poll_ingress_single(to_stack_time(now), &mut device, &mut self.sockets);
        let answered = !device.outgoing.is_empty();
        device.outgoing.into_iter().for_each(|frame| self.emit(link, frame));
        answered
    }

    fn emit(&mut self, link: Link, mut frame: Vec<u8>) {
        frame[..ETHERNET_BYTES].copy_from_slice(&header(
            link.mac,
            mac_of(*self.address.ip()),
            IPV4,
        ));
        self.frames.push((Way::Port(link.port), frame));
    }

    /// The link of the connection that a segment from smoltcp belongs to.
    fn link_for(&self, frame: &mut [u8]) -> Option<Link> {
        frame[12..ETHERNET_BYTES].copy_from_slice(&IPV4.to_be_bytes());
        let tcp = Transport::find(frame).filter(|transport| transport.protocol == TCP)?.start;
        let host: [u8; 4] = *frame[ETHERNET_BYTES + 16..].first_chunk()?;
        let key = (SocketAddrV4::new(host.into(), word(frame, tcp + 2)), word(frame, tcp));
        Some(self.streams[self.numbers.get(&key)?].link)
    }

    /// Serves the connections if any needs it, and says whether the controller was told anything.
    pub fn pass(&mut self, now: Duration, controller: &mut Controller) -> bool {
        if self.deadline.is_none_or(|deadline| now < deadline) {
            return false;
        }
        self.keep_dialling(now);
        let mut told = false;
        for (&number, stream) in &mut self.streams {
            let socket = self.sockets.get_mut(stream.handle);
            told |= stream.serve(now, Connection(number), socket, &mut self.pins, controller);
        }
        let time = to_stack_time(now);
        let mut device = Device { incoming: None, outgoing: Vec::new(), mtu: self.mtu };
        while self.interface.poll_egress(time, &mut device, &mut self.sockets) != PollResult::None {
        }
        for mut frame in device.outgoing {
            if let Some(link) = self.link_for(&mut frame) {
                self.emit(link, frame);
            }
        }
        let over = self.streams.iter().filter(|(_, it)| it.is_over(self.sockets.get(it.handle)));
        for number in over.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.forget(number);
        }
        let timers = self.interface.poll_at(time, &self.sockets).map(from_stack_time);
        let others = self.streams.values().filter_map(|stream| stream.expires);
        self.deadline =
            others.chain(timers).chain(self.dial.as_ref().map(|dial| dial.next_try)).min();
        told
    }

    fn keep_dialling(&mut self, now: Duration) {
        let Some(dial) = &mut self.dial else { return };
        match self.streams.get_mut(&UPLINK.0) {
            Some(uplink) if self.sockets.get::<Socket>(uplink.handle).may_send() => {
                uplink.queue = std::mem::take(&mut dial.queue);
                self.dial = None;
            }
            _ if now < dial.next_try => {}
            uplink => {
                dial.next_try = now + DIAL_GAP;
                if uplink.is_none() {
                    self.frames
                        .push((Way::Flood, arp::request(*self.address.ip(), *dial.parent.ip())));
                }
            }
        }
    }

    /// The frames to send.
    pub fn take_frames(&mut self) -> impl Iterator<Item = (Way, Vec<u8>)> {
        self.frames.drain(..)
    }

    pub fn send(&mut self, connection: Connection, bytes: Bytes) {
        self.deadline = Some(Duration::ZERO);
        let queue = match &mut self.dial {
            Some(dial) if connection == UPLINK => Some(&mut dial.queue),
            _ => self.streams.get_mut(&connection.0).map(|stream| &mut stream.queue),
        };
        if queue.is_some_and(|queue| queue.push(bytes))
            && let Some(number) =
                slowest_over_budget(self.streams.iter().map(|(&n, it)| (n, &it.queue)))
            && let Some(slowest) = self.streams.get_mut(&number)
        {
            slowest.queue = SendQueue::default();
            self.sockets.get_mut::<Socket>(slowest.handle).abort();
        }
    }

    pub fn close(&mut self, now: Duration, connection: Connection) {
        if let Some(stream) = self.streams.get_mut(&connection.0) {
            stream.close(now);
            self.deadline = Some(Duration::ZERO);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn has_connections(&self) -> bool {
        !self.streams.is_empty()
    }

    pub fn parent_unreached(&self) -> Option<&'static str> {
        self.dial.as_ref().map(|dial| match dial.resolved {
            true => "its host takes no connection on that port",
            false => "no host on any port answers ARP for it",
        })
    }
}
