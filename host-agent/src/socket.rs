//! Opening, connecting and waiting: the little that every socket of a rank needs.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{Domain, SockRef, Socket, Type};

use crate::config::Interface;

/// A non-blocking IPv4 socket, tied to `interface`'s device if it has one.
pub fn open(kind: Type, interface: Option<&Interface>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, kind, None)?;
    socket.set_nonblocking(true)?;
    #[cfg(target_os = "linux")]
    if let Some(device) = interface.and_then(|it| it.device.as_ref()) {
        socket.bind_device(Some(device.as_bytes()))?;
    }
    Ok(socket)
}

/// Listens at `ip`, on the first of `ports` that is free, or else on any.
pub fn listen(ip: Ipv4Addr, ports: Option<RangeInclusive<u16>>) -> io::Result<TcpListener> {
    let at = |port| {
        let socket = open(Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddrV4::new(ip, port).into())?;
        // All ranks of a large job may connect at once.
        socket.listen(1024)?;
        Ok(socket.into())
    };
    let Some(ports) = ports else { return at(0) };
    let is_taken =
        |it: &io::Result<_>| it.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::AddrInUse);
    ports.clone().map(at).find(|it| !is_taken(it)).unwrap_or_else(|| {
        let (low, high) = ports.into_inner();
        Err(io::Error::other(format!(
            "ports {low} to {high} are all taken; SWITCHSUM_PORTS needs one for each rank of a host"
        )))
    })
}

/// Starts to connect. The stream becomes writable when that has an outcome.
pub fn connect(address: SocketAddrV4, interface: Option<&Interface>) -> io::Result<TcpStream> {
    let socket = open(Type::STREAM, interface)?;
    if let Some(source) = interface.and_then(|it| it.address) {
        socket.bind(&SocketAddrV4::new(source, 0).into())?;
    }
    match socket.connect(&address.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

/// The outcome of [`connect`]: the local address.
pub fn connected(stream: &Socket) -> io::Result<SocketAddrV4> {
    if let Some(error) = stream.take_error()? {
        return Err(error);
    }
    let local = stream.local_addr()?;
    // With nobody listening on a local port in the ephemeral range, TCP may connect to itself.
    if local == stream.peer_addr()? {
        stream.set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    (local.as_socket_ipv4()).ok_or_else(|| io::Error::other("only IPv4 is supported"))
}

/// Sets the options of every connection, made or accepted. One that `is_eager` retransmits its few
/// segments five times a second, which thousands of connections together must not do.
pub fn prepare(
    stream: TcpStream,
    is_eager: bool,
    heartbeat_timeout: Duration,
) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    // After loss or an outage, doubling waits would soon hold a heartbeat back past its timeout.
    #[cfg(target_os = "linux")]
    {
        let _ = SockRef::from(&stream).set_tcp_thin_linear_timeouts(is_eager);
        if heartbeat_timeout <= CAPPED_PATIENCE {
            cap_retransmission_wait(&stream);
        }
    }
    Ok(stream)
}

/// The kernel gives up after 15 retransmissions, so with a cap on their waits it outlasts only an
/// outage of about this long.
#[cfg(target_os = "linux")]
const CAPPED_PATIENCE: Duration = Duration::from_secs(10);

/// Retransmits at least once a second, on Linux 6.15 and later.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn cap_retransmission_wait(stream: &TcpStream) {
    const TCP_RTO_MAX_MS: libc::c_int = 44;
    let (descriptor, milliseconds) = (std::os::fd::AsRawFd::as_raw_fd(stream), 1000 as libc::c_int);
    let (value, length) =
        ((&raw const milliseconds).cast(), size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the descriptor is open, and `value` points to `length` bytes that outlive the call.
    unsafe { libc::setsockopt(descriptor, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, value, length) };
}

/// Waits until any of `fds` is ready, or for `timeout`. A signal ends the wait early.
pub fn wait(fds: &mut [PollFd<'_>], timeout: Duration) {
    let _ = rustix::event::poll(fds, Timespec::try_from(timeout).ok().as_ref());
}

/// Whether an error only means "not now".
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Ends another thread's [`wait`].
pub struct Waker {
    writer: UnixStream,
    reader: UnixStream,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let (writer, reader) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        reader.set_nonblocking(true)?;
        Ok(Self { writer, reader })
    }

    /// Ends the current wait, or else the next.
    pub fn wake(&self) {
        // A full buffer is as good as a write.
        let _ = (&self.writer).write(&[0]);
    }

    pub fn poll_fd(&self) -> PollFd<'_> {
        PollFd::new(&self.reader, PollFlags::IN)
    }

    pub fn clear(&self) {
        let _ = (&self.reader).read(&mut [0; 256]);
    }
}
