//! The pipeline on UDP sockets, for where raw sockets are not to be had.
//!
//! Each thread has a socket. All have one address, and the kernel deals the senders among them.

use std::collections::HashMap;
use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::Duration;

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
use crate::error::{cannot, warn};
use crate::port::BUFFER_BYTES;
use crate::summing::{Batch, Exit, Shared, Summer};
use crate::threads::{EventLoops, Reader, Threads, read, write};
use crate::{Counters, DropReason, Error, Link, port};

const TOKEN: Token = Token(usize::MAX - 2);
/// Datagrams a system call. Each may be a whole batch of packets.
const DATAGRAMS: usize = 16;

pub(crate) struct Listen {
    threads: Threads<SocketReader>,
    common: Arc<Common>,
}

/// What the threads share, beside the pipeline.
struct Common {
    sockets: Vec<Arc<Socket>>,
    /// The switch's address, as its parent knows it.
    own: SocketAddrV4,
    routes: RwLock<HashMap<SocketAddrV4, Route>>,
    capture: Option<Capture>,
}

struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
}

/// How a peer is answered.
struct Route {
    job: JobId,
    /// The number of the socket that sends to it.
    socket: usize,
    /// On a host with several addresses, a peer must be answered from the one that it sends to.
    source: AtomicU32,
}

struct SocketReader {
    common: Arc<Common>,
    number: usize,
    summer: Summer<Wire>,
    buffers: Box<[u8]>,
    readable: bool,
}

/// The way out of one socket.
struct Wire {
    common: Arc<Common>,
    number: usize,
    socket: Arc<Socket>,
    registry: Arc<Registry>,
    backlog: Backlog<Datagram>,
}

#[derive(Clone, Copy)]
struct Datagram {
    from: SocketAddrV4,
    to: SocketAddrV4,
    packet_bytes: usize,
}

impl Socket {
    fn new(udp: UdpSocket, registry: &Registry) -> io::Result<Arc<Self>> {
        let state = UdpSocketState::new((&udp).into())?;
        port::enlarge_buffers(&SockRef::from(&udp));
        registry.register(&mut SourceFd(&udp.as_raw_fd()), TOKEN, Interest::READABLE)?;
        Ok(Arc::new(Self { udp, state }))
    }
}

impl Listen {
    /// There is a socket for each of the `loops`.
    pub fn start(
        sockets: Vec<UdpSocket>,
        own: SocketAddrV4,
        memory: usize,
        capture: Option<Capture>,
        loops: EventLoops,
    ) -> Result<Self, Error> {
        let sockets =
            sockets.into_iter().zip(&loops.all).map(|(udp, it)| Socket::new(udp, &it.registry));
        let sockets: Vec<_> =
            sockets.collect::<Result<_, _>>().map_err(cannot("set up the UDP socket"))?;
        if sockets[0].state.max_gso_segments() == 1 {
            warn(
                "this system has no UDP segmentation offload: the switch sends packets one by one",
            );
        }
        let common = Arc::new(Common { sockets, own, routes: RwLock::default(), capture });
        let wire = |number: usize| Wire {
            common: common.clone(),
            number,
            socket: common.sockets[number].clone(),
            registry: loops.all[number].registry.clone(),
            backlog: Backlog::new(),
        };
        let shared = Shared::new(memory, (0..loops.all.len()).map(wire).collect());
        let threads = loops.start(|number| SocketReader {
            common: common.clone(),
            number,
            summer: Summer::new(shared.clone()),
            buffers: vec![0; DATAGRAMS * BUFFER_BYTES].into(),
            readable: true,
        })?;
        Ok(Self { threads, common })
    }
}

impl Reader for SocketReader {
    fn ready(&mut self, event: &mio::event::Event) {
        if event.token() == TOKEN {
            self.readable = true;
            if event.is_writable() {
                self.summer.shared.exit(self.number).resume(&mut self.summer.counters);
            }
        }
    }

    fn pass(&mut self, _: Duration) -> bool {
        if !self.readable {
            return false;
        }
        let Common { sockets, own, routes, capture } = &*self.common;
        let Socket { udp, state } = &*sockets[self.number];
        let mut chunks = self.buffers.chunks_exact_mut(BUFFER_BYTES);
        let mut buffers: [_; DATAGRAMS] =
            std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); DATAGRAMS];
        let count = match state.recv(udp.into(), &mut buffers, &mut metas) {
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
            let to = if let Some(IpAddr::V4(ip)) = meta.dst_ip { ip } else { *own.ip() };
            if let Some(route) = read(routes).get(&from) {
                route.source.store(to.to_bits(), Relaxed);
            }
            let payload = &buffer[..meta.len];
            if let Some(capture) = capture {
                capture.datagram(from, SocketAddrV4::new(to, own.port()), payload, meta.stride);
            }
            self.summer.receive(from.into(), payload, meta.stride.max(1));
        }
        self.summer.flush();
        capture.iter().for_each(Capture::flush);
        self.readable
    }

    fn counters(&self) -> &Counters {
        &self.summer.counters
    }
}

impl DataPlane for Listen {
    const TAKES_COMPACT_PACKETS: bool = true;

    fn ready(&mut self, event: &mio::event::Event) {
        self.threads.first.ready(event);
    }

    fn pass(&mut self, now: Duration) -> bool {
        self.threads.pass(now)
    }
}

impl Backend for Listen {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        self.remove(entry.job)?;
        let Common { sockets, own, routes, .. } = &*self.common;
        let peers = entry.senders.iter().copied().chain(entry.parent.map(|up| up.address));
        let route = |number| Route {
            job: entry.job,
            socket: number % sockets.len(),
            source: own.ip().to_bits().into(),
        };
        write(routes).extend(peers.zip((usize::from(entry.job.0)..).map(route)));
        let pipeline = &self.threads.first.summer.shared.pipeline;
        pipeline.install(entry, |_| Some(Link::default())).map_err(io::Error::other)
    }

    fn remove(&mut self, job: JobId) -> io::Result<()> {
        self.threads.first.summer.shared.pipeline.remove(job);
        write(&self.common.routes).retain(|_, route| route.job != job);
        Ok(())
    }

    fn counters(&mut self) -> control::Counters {
        let mut counters = self.threads.counters();
        for socket in &self.common.sockets {
            counters.add_drops(DropReason::Kernel, port::udp_drops(&SockRef::from(&socket.udp)));
        }
        counters.report()
    }
}

impl Exit for Wire {
    fn send_batches(&mut self, batches: &[Batch], counters: &mut Counters) {
        let Common { own, routes, capture, .. } = &*self.common;
        let routes = read(routes);
        for Batch { peers, packet_bytes, payload, .. } in batches {
            for peer in peers {
                // A parent that several jobs share loses its route when one of them ends.
                let (socket, source) = routes.get(&peer.address).map_or((0, *own.ip()), |route| {
                    (route.socket, Ipv4Addr::from_bits(route.source.load(Relaxed)))
                });
                if socket != self.number {
                    continue;
                }
                let from = SocketAddrV4::new(source, own.port());
                let datagram = Datagram { from, to: peer.address, packet_bytes: *packet_bytes };
                if let Some(capture) = capture {
                    capture.datagram(from, peer.address, payload, *packet_bytes);
                }
                for part in payload.chunks(packet_bytes * self.socket.state.max_gso_segments()) {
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
}

impl Wire {
    /// Returns false if the socket has no room.
    fn try_send(&self, datagram: Datagram, contents: &[u8], counters: &mut Counters) -> bool {
        let transmit = Transmit {
            destination: datagram.to.into(),
            ecn: None,
            contents,
            segment_size: Some(datagram.packet_bytes),
            src_ip: Some(IpAddr::V4(*datagram.from.ip())).filter(|ip| !ip.is_unspecified()),
        };
        match self.socket.state.try_send((&self.socket.udp).into(), &transmit) {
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
        let _ =
            self.registry.reregister(&mut SourceFd(&self.socket.udp.as_raw_fd()), TOKEN, interest);
    }
}
