//! The pipeline on a UDP socket, for where raw sockets are not to be had.

use std::collections::HashMap;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use socket2::SockRef;
use switchsum_protocol::JobId;
use switchsum_protocol::control;
use switchsum_protocol::job::JobEntry;

use crate::backlog::Backlog;
use crate::capture::Capture;
use crate::control::{Backend, DataPlane};
use crate::error::warn;
use crate::outbox::{Batch, Outbox};
use crate::{Counters, DropReason, Pipeline, port};

const TOKEN: Token = Token(usize::MAX - 2);
/// Datagrams a system call. Each may be a whole batch of packets.
const DATAGRAMS: usize = 16;
const BUFFER_BYTES: usize = (64 << 10) + 192;

pub(crate) struct Listen {
    pipeline: Pipeline,
    outbox: Outbox,
    counters: Counters,
    buffers: Box<[u8]>,
    readable: bool,
    wire: Wire,
}

/// The socket, and all that sending needs.
struct Wire {
    socket: UdpSocket,
    state: UdpSocketState,
    registry: Registry,
    /// The switch's address, as its parent knows it.
    own: SocketAddrV4,
    /// On a host with several addresses, a peer must be answered from the one that it sends to.
    sources: HashMap<SocketAddrV4, (JobId, Ipv4Addr)>,
    backlog: Backlog<Datagram>,
    capture: Option<Capture>,
}

#[derive(Clone, Copy)]
struct Datagram {
    from: SocketAddrV4,
    to: SocketAddrV4,
    packet_bytes: usize,
}

impl Listen {
    pub fn new(
        socket: UdpSocket,
        own: SocketAddrV4,
        pipeline: Pipeline,
        capture: Option<Capture>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        port::enlarge_buffers(&SockRef::from(&socket));
        if state.max_gso_segments() == 1 {
            warn(
                "this system has no UDP segmentation offload: the switch sends packets one by one",
            );
        }
        registry.register(&mut SourceFd(&socket.as_raw_fd()), TOKEN, Interest::READABLE)?;
        let (registry, sources, backlog) = (registry.try_clone()?, HashMap::new(), Backlog::new());
        Ok(Self {
            pipeline,
            outbox: Outbox::new(),
            counters: Counters::default(),
            buffers: vec![0; DATAGRAMS * BUFFER_BYTES].into(),
            readable: true,
            wire: Wire { socket, state, registry, own, sources, backlog, capture },
        })
    }
}

impl DataPlane for Listen {
    const TAKES_COMPACT_PACKETS: bool = true;

    fn ready(&mut self, event: &mio::event::Event) {
        if event.token() == TOKEN {
            self.readable = true;
            if event.is_writable() {
                self.wire.resume(&mut self.counters);
            }
        }
    }

    fn pass(&mut self) -> bool {
        if !self.readable {
            return false;
        }
        let Self { pipeline, outbox, counters, wire, .. } = self;
        let mut chunks = self.buffers.chunks_exact_mut(BUFFER_BYTES);
        let mut buffers: [_; DATAGRAMS] =
            std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); DATAGRAMS];
        let count = match wire.state.recv((&wire.socket).into(), &mut buffers, &mut metas) {
            Ok(count) => count,
            Err(error) => {
                self.readable = error.kind() != ErrorKind::WouldBlock;
                return self.readable;
            }
        };
        // Where one call reads many datagrams, a short count means that the socket is empty.
        self.readable = count == DATAGRAMS.min(quinn_udp::BATCH_SIZE);
        for (buffer, meta) in buffers.iter().zip(&metas[..count]) {
            let SocketAddr::V4(from) = meta.addr else { continue };
            let to = if let Some(IpAddr::V4(ip)) = meta.dst_ip { ip } else { *wire.own.ip() };
            if let Some((_, source)) = wire.sources.get_mut(&from) {
                *source = to;
            }
            let payload = &buffer[..meta.len];
            if let Some(capture) = &mut wire.capture {
                capture.datagram(
                    from,
                    SocketAddrV4::new(to, wire.own.port()),
                    payload,
                    meta.stride,
                );
            }
            if payload.is_empty() {
                counters.add_drops(DropReason::Malformed, 1);
            }
            for packet in payload.chunks(meta.stride.max(1)) {
                let outcome = pipeline.receive_compact(from.into(), packet, |output| {
                    outbox.push(output, counters, |batches, counters| wire.send(batches, counters));
                });
                counters.record(outcome);
            }
        }
        wire.send(outbox.take(), counters);
        if let Some(capture) = &mut wire.capture {
            capture.flush();
        }
        self.readable
    }
}

impl Backend for Listen {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        self.remove(entry.job)?;
        let peers = entry.senders.iter().copied().chain(entry.parent.map(|up| up.address));
        let source = (entry.job, *self.wire.own.ip());
        self.wire.sources.extend(peers.map(|peer| (peer, source)));
        self.pipeline.install(entry).map_err(io::Error::other)
    }

    fn remove(&mut self, job: JobId) -> io::Result<()> {
        self.wire.sources.retain(|_, (owner, _)| *owner != job);
        self.pipeline.remove(job);
        Ok(())
    }

    fn counters(&mut self) -> control::Counters {
        let mut counters = self.counters.clone();
        counters.add_drops(DropReason::Kernel, port::udp_drops(&SockRef::from(&self.wire.socket)));
        counters.report()
    }
}

impl Wire {
    fn send(&mut self, batches: &[Batch], counters: &mut Counters) {
        for Batch { peers, packet_bytes, payload, .. } in batches {
            for peer in peers {
                let source = self.sources.get(&peer.address).map_or(*self.own.ip(), |&(_, ip)| ip);
                let from = SocketAddrV4::new(source, self.own.port());
                let datagram = Datagram { from, to: peer.address, packet_bytes: *packet_bytes };
                if let Some(capture) = &mut self.capture {
                    capture.datagram(from, peer.address, payload, *packet_bytes);
                }
                for part in payload.chunks(packet_bytes * self.state.max_gso_segments()) {
                    if self.backlog.is_empty() {
                        if self.try_send(datagram, part, counters) {
                            continue;
                        }
                        self.watch(Interest::READABLE | Interest::WRITABLE);
                    }
                    if !self.backlog.push(datagram, &[part], false) {
                        let packets = (part.len() / packet_bytes) as u64;
                        counters.add_drops(DropReason::QueueFull, packets);
                    }
                }
            }
        }
    }

    /// Returns false if the socket has no room.
    fn try_send(&self, datagram: Datagram, contents: &[u8], counters: &mut Counters) -> bool {
        let transmit = Transmit {
            destination: datagram.to.into(),
            ecn: None,
            contents,
            segment_size: Some(datagram.packet_bytes),
            src_ip: Some(IpAddr::V4(*datagram.from.ip())).filter(|ip| !ip.is_unspecified()),
        };
        match self.state.try_send((&self.socket).into(), &transmit) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            Err(error) => {
                let packets = (contents.len() / datagram.packet_bytes) as u64;
                counters.add_drops(port::refusal(&error), packets);
            }
        }
        true
    }

    fn resume(&mut self, counters: &mut Counters) {
        let waiting = self.backlog.iter();
        let sent = waiting.take_while(|(to, bytes)| self.try_send(*to, bytes, counters)).count();
        self.backlog.pop(sent);
        if self.backlog.is_empty() {
            self.watch(Interest::READABLE);
        }
    }

    fn watch(&self, interest: Interest) {
        let _ = self.registry.reregister(&mut SourceFd(&self.socket.as_raw_fd()), TOKEN, interest);
    }
}
