//! A port moves batches of Ethernet frames, and never waits.
//!
//! It is public for the testbed's fault relay, and no part of this crate's stable interface.

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod bpf;
mod egress;
mod interface;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod linux;
mod portable;
#[cfg(target_os = "linux")]
mod raw;
mod replication;
#[cfg(target_os = "linux")]
mod socket;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use mio::Token;
use pnet_datalink::NetworkInterface;
use socket2::Socket;

pub(crate) use self::egress::Egress;
pub(crate) use self::interface::find;
#[cfg(target_os = "linux")]
pub(crate) use self::linux::{steer_by_sender, udp_drops};
pub(crate) use self::replication::Replicator;
#[cfg(target_os = "linux")]
pub use self::socket::{PacketSocket, kernel_segments_udp};
use crate::error::cannot;
use crate::ethernet::{Frame, Offload};
use crate::threads::EventLoop;
use crate::{Driver, DropReason, Error};

/// The most frames in one system call.
pub(crate) const BURST: usize = 32;
/// Room for the largest IP packet and its headers. The odd size spreads buffers over cache sets.
pub const BUFFER_BYTES: usize = (64 << 10) + 192;
/// The socket buffer to ask for: room for several jobs' whole pools.
const SOCKET_BYTES: usize = 8 << 20;

/// One thread reads a port, while any may send on it.
pub(crate) trait Port: Send + Sync {
    /// Replaces the inbox's frames with new ones, and says whether more may be waiting.
    fn receive(&self, inbox: &mut Inbox) -> bool;

    /// Sends the first of up to [`BURST`] frames, and says how many. An error is the first frame's.
    fn send(&self, frames: &[Frame<'_>]) -> io::Result<usize>;

    /// Asks for an event when there is room to send again, or stops asking.
    fn watch_for_room(&self, _watch: bool) {}

    /// Frames that were lost before the switch could read them, since the last call.
    fn take_lost(&self) -> u64;

    /// Whether it takes a batch of UDP packets as one frame.
    fn segments_udp(&self) -> bool;

    fn mtu(&self) -> usize;
}

/// Where a frame lies in its buffer and what is known of it, or why it cannot be used.
type Arrival = Result<(Offload, Range<usize>), DropReason>;

/// The frames of one read. All ports share it, so it stays in the cache.
pub(crate) struct Inbox {
    buffers: Box<[u8]>,
    arrivals: Vec<Arrival>,
}

impl Inbox {
    pub fn new() -> Self {
        Self { buffers: vec![0; BURST * BUFFER_BYTES].into(), arrivals: Vec::with_capacity(BURST) }
    }

    pub fn len(&self) -> usize {
        self.arrivals.len()
    }

    pub fn get(&self, index: usize) -> Result<(Offload, &[u8]), DropReason> {
        let (offload, range) = self.arrivals[index].clone()?;
        Ok((offload, &self.buffers[index * BUFFER_BYTES..][range]))
    }
}

type Opened = io::Result<Arc<dyn Port>>;

/// Opens a port on each interface. A port's token is its index; portable ports use the waker.
/// The ports are dealt in turn to the threads of `loops`.
pub(crate) fn open(
    interfaces: &[NetworkInterface],
    driver: Driver,
    loops: &[EventLoop],
) -> Result<Vec<Arc<dyn Port>>, Error> {
    let failed = |interface: &NetworkInterface, error: io::Error| match error.kind() {
        io::ErrorKind::PermissionDenied => Error::Permission { interface: interface.name.clone() },
        _ => cannot(format!("open the port {}", interface.name))(error),
    };
    let each = |open: &dyn Fn(Token, &NetworkInterface, &EventLoop) -> Opened| {
        let open = |(index, at)| {
            open(Token(index), at, &loops[index % loops.len()]).map_err(|error| failed(at, error))
        };
        interfaces.iter().enumerate().map(open).collect()
    };
    #[cfg(target_os = "linux")]
    if driver != Driver::Portable {
        let first = &interfaces[0];
        let offload = driver != Driver::Batch
            && raw::kernel_segments_udp(first).map_err(|error| failed(first, error))?;
        let lack =
            "this kernel cannot pass batches of UDP packets through raw sockets (Linux 6.2 can)";
        match driver {
            Driver::Offload if !offload => return Err(Error::Config(lack.into())),
            Driver::Auto if !offload => {
                crate::error::warn(format_args!(
                    "{lack}: the switch sends single frames, and is slower"
                ));
            }
            _ => {}
        }
        return each(&|token, at, reader| {
            Ok(Arc::new(raw::Raw::open(at, offload, reader.registry.clone(), token)?))
        });
    }
    if matches!(driver, Driver::Offload | Driver::Batch) {
        return Err(Error::Config("only Linux has the offload and batch drivers".into()));
    }
    each(&|_, at, reader| {
        Ok(Arc::new(Mutex::new(portable::Portable::open(at, reader.waker.clone())?)))
    })
}

/// Makes a socket's buffers as large as this process may.
pub(crate) fn enlarge_buffers(socket: &Socket) {
    // Linux cuts a request down to its limit; other systems refuse it.
    let sizes = || (0..6).map(|halvings| SOCKET_BYTES >> halvings);
    sizes().find(|&bytes| socket.set_recv_buffer_size(bytes).is_ok());
    sizes().find(|&bytes| socket.set_send_buffer_size(bytes).is_ok());
    #[cfg(target_os = "linux")]
    {
        // These pass the limit, given CAP_NET_ADMIN.
        let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(socket, SOCKET_BYTES);
        let _ = rustix::net::sockopt::set_socket_send_buffer_size_force(socket, SOCKET_BYTES);
    }
}

/// Only Linux counts a UDP socket's drops.
#[cfg(not(target_os = "linux"))]
pub(crate) fn udp_drops(_: &Socket) -> u64 {
    0
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn steer_by_sender(_: &Socket, _threads: usize) -> io::Result<()> {
    Err(io::Error::other("only Linux deals one port's packets to several threads"))
}

/// The drop reason for a send that failed.
pub(crate) fn refusal(error: &io::Error) -> DropReason {
    match error.raw_os_error() {
        Some(libc::EMSGSIZE) => DropReason::TooBig,
        Some(libc::ENOBUFS) => DropReason::QueueFull,
        _ => DropReason::SendFailed,
    }
}
