//! Packets to and from one switch, dozens to a system call.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::ops::Range;
use std::time::{Duration, Instant};

use quinn_udp::{RecvMeta, Transmit, UdpSocketState};
use rustix::event::{PollFd, PollFlags};
use socket2::Type;
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::limits::{MAX_SLOTS, MIN_LANES, MIN_SLOTS};
use switchsum_protocol::session::Endpoints;
use switchsum_protocol::wire::{HEADER_BYTES, IP_UDP_BYTES, lanes_within, packet_bytes};
use switchsum_protocol::worker::{FIRST_WINDOW_BYTES, SwitchWorker, Tensors};

use crate::config::{Config, Interface};
use crate::socket;

/// On a path longer than this, a rank asks for slots to fill it at this many bytes a second.
const LONG_PATH: Duration = Duration::from_millis(3);
const LONG_PATH_RATE: f64 = 250e6;
/// The most to ask of the kernel for a socket buffer. It grants up to `net.core.rmem_max`.
const SOCKET_BUFFER_BYTES: usize = 16 << 20;
/// The send buffer and a batch start this small. On a slow link a whole pool would queue for seconds,
/// in front of the heartbeats.
const FIRST_SEND_BUFFER_BYTES: usize = 18 << 10;
/// They grow to what the link carries in an eighth of this time.
const RATE_INTERVAL: Duration = Duration::from_millis(400);
/// Bytes of each interval that say nothing of the link's rate, as a shaper passes a burst at once.
const BURST_BYTES: u64 = 512 << 10;
/// What the kernel charges a socket buffer for each datagram, beyond its bytes.
const DATAGRAM_OVERHEAD: usize = 900;
/// Datagrams that a small receive buffer may drop before that is worth a warning.
const TOLERATED_DROPS: u64 = 100;
/// The most payload in one offloaded frame. With its headers it stays under the 64 KiB at which
/// the kernel would cut it up.
const BATCH_BYTES: usize = 65_000;
const RECEIVE_BYTES: usize = 1 << 16;
const RECEIVE_BUFFERS: usize = 8;
const PAGE_BYTES: usize = 4096;
/// After sending so few chunks, a blocking call looks for their results for this long before it
/// sleeps. Waking a thread costs as much as the rest of a small call.
const SPIN_CHUNKS: usize = 16;
const SPIN: Duration = Duration::from_micros(400);

/// Reads how many datagrams the kernel dropped at some sockets.
#[derive(Default)]
pub struct DropCounter {
    inodes: Vec<String>,
}

impl DropCounter {
    pub fn of<'a>(sockets: impl Iterator<Item = &'a Udp>) -> Self {
        let files = sockets.filter_map(|it| rustix::fs::fstat(&it.socket).ok());
        Self { inodes: files.map(|it| it.st_ino.to_string()).collect() }
    }

    pub fn read(&self) -> u64 {
        let drops = self.inodes.iter().filter_map(|inode| {
            let table = std::fs::read_to_string("/proc/thread-self/net/udp").ok()?;
            let row = table.lines().find(|row| row.split_whitespace().nth(9) == Some(inode))?;
            row.split_whitespace().last()?.parse::<u64>().ok()
        });
        drops.sum()
    }
}

/// A socket that is connected to the switch.
pub struct Udp {
    pub port: u16,
    /// A send that failed. It counts as loss, which recovery mends or the session explains.
    pub send_error: Option<io::Error>,
    /// For the user to see.
    pub warning: Option<String>,
    /// Its receive buffer has made the pool smaller, and nobody has been told.
    is_cramped: bool,
    socket: UdpSocket,
    state: UdpSocketState,
    /// Its place in the job's list, and its address.
    switch: usize,
    address: SocketAddrV4,
    start: Instant,
    /// Packets of one size, back to back, and the part that the kernel has yet to take.
    batch: Box<[u8]>,
    segment: usize,
    unsent: Range<usize>,
    /// A packet of another size, which begins the next batch.
    held: Vec<u8>,
    inbox: Box<[u8]>,
    /// The last read filled every buffer, so there is no need to wait before the next.
    has_more: bool,
    send_buffer: usize,
    /// When the current interval began, and the bytes that have come in it.
    received: (Duration, u64),
}

impl Udp {
    pub fn open(
        local: Ipv4Addr,
        (switch, address): (usize, SocketAddrV4),
        interface: Option<&Interface>,
        start: Instant,
    ) -> io::Result<Self> {
        let socket = socket::open(Type::DGRAM, interface)?;
        socket.bind(&SocketAddrV4::new(local, 0).into())?;
        socket.connect(&address.into())?;
        // Linux trims a request that is too large, and macOS refuses it.
        (0..8).any(|halvings| socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES >> halvings).is_ok());
        socket.set_send_buffer_size(FIRST_SEND_BUFFER_BYTES)?;
        let socket = UdpSocket::from(socket);
        Ok(Self {
            port: socket.local_addr()?.port(),
            send_error: None,
            warning: None,
            is_cramped: false,
            state: UdpSocketState::new((&socket).into())?,
            socket,
            switch,
            address,
            start,
            batch: vec![0; BATCH_BYTES].into(),
            segment: HEADER_BYTES,
            unsent: 0..0,
            held: Vec::new(),
            inbox: vec![0; RECEIVE_BUFFERS * RECEIVE_BYTES + PAGE_BYTES].into(),
            has_more: false,
            send_buffer: FIRST_SEND_BUFFER_BYTES,
            received: (Duration::ZERO, 0),
        })
    }

    fn mtu(&self) -> usize {
        #[cfg(target_os = "linux")]
        if let Ok(mtu) = rustix::net::sockopt::ip_mtu(&self.socket) {
            return mtu as usize;
        }
        1500
    }

    /// Fills in the slots and lanes to ask for, and the most lanes that the link takes.
    pub fn ask_for_pool(
        &mut self,
        &Config { slots, lanes, .. }: &Config,
        round_trip: Duration,
        endpoints: &mut Endpoints,
    ) -> Result<(), Failure> {
        let max_lanes = lanes_within(self.mtu());
        // Whole vectors of eight.
        let lanes = lanes.unwrap_or((max_lanes / 8 * 8).max(MIN_LANES));
        if lanes > max_lanes {
            return Err(self.too_big(packet_bytes(lanes)));
        }
        // All slots' results may come at once, and a socket that overflows drops them silently.
        let buffer =
            self.state.recv_buffer_size((&self.socket).into()).unwrap_or(FIRST_WINDOW_BYTES);
        let fitting = (FIRST_WINDOW_BYTES / packet_bytes(lanes))
            .min(buffer / (packet_bytes(lanes) + DATAGRAM_OVERHEAD));
        endpoints.slots = slots.unwrap_or(fitting.clamp(MIN_SLOTS, MAX_SLOTS));
        self.is_cramped = slots.is_none() && fitting < FIRST_WINDOW_BYTES / packet_bytes(lanes);
        // Those on their way need no room in the socket.
        let on_the_way = (round_trip.as_secs_f64() * LONG_PATH_RATE) as usize / packet_bytes(lanes);
        endpoints.spare_slots =
            if slots.is_none() && round_trip > LONG_PATH { on_the_way } else { 0 };
        (endpoints.lanes, endpoints.max_lanes) = (lanes, max_lanes);
        Ok(())
    }

    fn too_big(&self, packet: usize) -> Failure {
        let (needed, mtu) = (packet + IP_UDP_BYTES, self.mtu());
        let message = format!(
            "packets of {needed} bytes do not fit the MTU of {mtu} towards the switch; raise the \
             MTU, or set SWITCHSUM_LANES to {} or less",
            lanes_within(mtu)
        );
        Failure::new(ErrorKind::Network, message)
    }

    pub fn offloads(&self) -> bool {
        self.state.max_gso_segments() > 1
    }

    fn is_full(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        let out = if self.is_full() { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&self.socket, PollFlags::IN | out)
    }

    /// Sends what can be sent. Gives the time until which to wait for results, or `None` if some have
    /// come already. A call that `is_blocking` has its thread to itself.
    pub fn send(
        &mut self,
        worker: &mut SwitchWorker,
        tensors: &mut dyn Tensors,
        is_blocking: bool,
    ) -> Result<Option<Duration>, Failure> {
        let (now, sent) = (self.start.elapsed(), worker.traffic.packets_sent);
        self.send_batches(now, worker, tensors)?;
        if is_blocking && worker.traffic.packets_sent > sent && worker.in_flight() <= SPIN_CHUNKS {
            while self.start.elapsed() < now + SPIN {
                std::thread::yield_now();
                if self.receive(worker, tensors) {
                    return Ok(None);
                }
            }
        }
        // While the socket is full, chunks are queued here and not lost. Probes would follow them to
        // the switch, and each fetch a second copy of a result over a link that is already too slow.
        let timer = worker.poll_timeout_to(self.switch).filter(|_| !self.is_full());
        Ok(Some(if self.has_more { now } else { timer.unwrap_or(Duration::MAX) }))
    }

    /// Call it after each wait.
    pub fn receive_and_time(
        &mut self,
        worker: &mut SwitchWorker,
        tensors: &mut dyn Tensors,
        is_ready: bool,
    ) {
        if is_ready || self.has_more {
            self.receive(worker, tensors);
        }
        // Only after reading: results that waited while this rank was not running are not lost.
        if !self.is_full() {
            worker.handle_timeout_to(self.switch, self.start.elapsed());
        }
    }

    /// Fills the batch with probes if there are any, else with chunks.
    fn fill(&mut self, now: Duration, worker: &mut SwitchWorker, tensors: &mut dyn Tensors) {
        let most = self.state.max_gso_segments();
        let mut count = 0;
        while count < most
            && self.held.is_empty()
            && let Some(probe) = worker.poll_probe_to(self.switch)
        {
            self.batch[count * HEADER_BYTES..][..HEADER_BYTES].copy_from_slice(&probe);
            count += 1;
        }
        self.segment = HEADER_BYTES;
        if count == 0 {
            count = self.fill_with_chunks(now, worker, tensors);
        }
        self.unsent = 0..count * self.segment;
    }

    /// Returns how many packets it wrote. They keep their order, so the first of another size ends them.
    fn fill_with_chunks(
        &mut self,
        now: Duration,
        worker: &mut SwitchWorker,
        tensors: &mut dyn Tensors,
    ) -> usize {
        let (batch, full) =
            (&mut self.batch[..self.send_buffer.min(BATCH_BYTES)], worker.packet_bytes());
        let mut count = usize::from(!self.held.is_empty());
        self.segment = self.held.len().max(HEADER_BYTES);
        batch[..self.held.len()].copy_from_slice(&self.held);
        self.held.clear();
        let most = self.state.max_gso_segments().min(worker.batch_to(self.switch));
        while count < most
            && let Some(room) = batch[count * self.segment..].get_mut(..full)
            && let Some(length) = worker.poll_packet_to(self.switch, now, tensors, room)
        {
            if count > 0 && length != self.segment {
                self.held.extend_from_slice(&room[..length]);
                break;
            }
            (count, self.segment) = (count + 1, length);
        }
        count
    }

    /// Sends until there is nothing left, or the socket is full.
    fn send_batches(
        &mut self,
        now: Duration,
        worker: &mut SwitchWorker,
        tensors: &mut dyn Tensors,
    ) -> Result<(), Failure> {
        loop {
            if self.unsent.is_empty() {
                self.fill(now, worker, tensors);
            }
            let most = self.state.max_gso_segments();
            let bytes = self.unsent.len().min(most * self.segment);
            if bytes == 0 {
                return Ok(());
            }
            let transmit = Transmit {
                destination: self.address.into(),
                ecn: None,
                contents: &self.batch[self.unsent.start..][..bytes],
                segment_size: Some(self.segment),
                src_ip: None,
            };
            match self.state.try_send((&self.socket).into(), &transmit) {
                Ok(()) => {}
                Err(error) if socket::is_transient(&error) => return Ok(()),
                Err(error) if quinn_udp::is_msg_size_err(&error) => {
                    return Err(self.too_big(self.segment));
                }
                // The interface has turned out to have no offload: the same packets go one by one.
                Err(_) if self.state.max_gso_segments() < most => continue,
                Err(error) => self.send_error = Some(error),
            }
            self.unsent.start += bytes;
        }
    }

    fn check_receive_buffer(&mut self, worker: &SwitchWorker) {
        let overflows = || DropCounter::of([&*self].into_iter()).read() > TOLERATED_DROPS;
        if self.is_cramped
            && (worker.lacks_slots_to(self.switch) || (worker.traffic.probes > 0 && overflows()))
        {
            self.is_cramped = false;
            self.warning = Some(
                "small socket buffers limit the job's speed; raise them with `sysctl \
                 net.core.rmem_max=4194304 net.core.wmem_max=4194304`"
                    .into(),
            );
        }
    }

    /// Grows the send buffer with the rate at which results come.
    fn count_received(&mut self, now: Duration, bytes: usize, worker: &SwitchWorker) {
        if now > self.received.0 + RATE_INTERVAL {
            self.check_receive_buffer(worker);
            self.received = (now, 0);
        }
        self.received.1 += bytes as u64;
        let deserved = self.received.1.saturating_sub(BURST_BYTES) / 8;
        if deserved > self.send_buffer as u64 && self.send_buffer < SOCKET_BUFFER_BYTES {
            self.send_buffer *= 2;
            let _ = self.state.set_send_buffer_size((&self.socket).into(), self.send_buffer);
        }
    }

    /// Says whether anything had come.
    fn receive(&mut self, worker: &mut SwitchWorker, tensors: &mut dyn Tensors) -> bool {
        // The buffers start in the middle of a page. The kernel's start at its beginning, and on AMD
        // Zen its copy is ten times slower to 1 to 31 bytes past that, which is where malloc puts them.
        let skip = (PAGE_BYTES / 2).wrapping_sub(self.inbox.as_ptr().addr()) % PAGE_BYTES;
        let mut parts = self.inbox[skip..].chunks_mut(RECEIVE_BYTES);
        let mut buffers: [_; RECEIVE_BUFFERS] =
            std::array::from_fn(|_| IoSliceMut::new(parts.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); RECEIVE_BUFFERS];
        // An error here is ICMP's word on an earlier packet; the control connection knows better.
        let count = self.state.recv((&self.socket).into(), &mut buffers, &mut metas).unwrap_or(0);
        self.has_more = count == RECEIVE_BUFFERS.min(quinn_udp::BATCH_SIZE);
        let now = self.start.elapsed();
        for (buffer, meta) in buffers.iter().zip(&metas).take(count) {
            for packet in buffer[..meta.len].chunks(meta.stride.max(1)) {
                worker.handle_packet(now, packet, tensors);
            }
        }
        self.count_received(now, metas[..count].iter().map(|it| it.len).sum(), worker);
        count > 0
    }
}
