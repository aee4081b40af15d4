//! Addresses, connecting and waiting: the little that every socket here needs.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::{Domain, SockRef, Socket, Type};

use crate::config::{Config, Interface};
use crate::watch::TICK;

pub fn ipv4(address: SocketAddr) -> io::Result<SocketAddrV4> {
    match address {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => Err(io::Error::other("only IPv4 is supported")),
    }
}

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

pub fn listen(address: SocketAddrV4) -> io::Result<std::net::TcpListener> {
    let socket = open(Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    // All ranks of a large job may connect at once.
    socket.listen(1024)?;
    Ok(socket.into())
}

/// A connection and its ends. The kernel forgets those if the peer resets it, as a rendezvous that
/// is closing may do at any moment.
pub struct Connected {
    pub stream: TcpStream,
    pub local: SocketAddrV4,
    pub peer: SocketAddrV4,
}

/// Connects, asking `go_on` at every tick. Gives `None` if that says no.
pub fn connect(
    address: SocketAddrV4,
    config: &Config,
    mut go_on: impl FnMut() -> bool,
) -> io::Result<Option<Connected>> {
    let interface = config.interface().map_err(io::Error::other)?;
    let socket = open(Type::STREAM, interface.as_ref())?;
    if let Some(source) = interface.and_then(|it| it.address) {
        socket.bind(&SocketAddrV4::new(source, 0).into())?;
    }
    socket.set_tcp_nodelay(true)?;
    // On a lossy link, doubling waits would soon hold a heartbeat back past the limit of silence.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_thin_linear_timeouts(true);
    match socket.connect(&address.into()) {
        Err(error)
            if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) =>
        {
            return Err(error);
        }
        _ => {}
    }
    while !wait(&mut [PollFd::new(&socket, PollFlags::OUT)], TICK) {
        if !go_on() {
            return Ok(None);
        }
    }
    if let Some(error) = socket.take_error()? {
        return Err(error);
    }
    let stream = TcpStream::from(socket);
    let (local, peer) = (ipv4(stream.local_addr()?)?, ipv4(stream.peer_addr()?)?);
    // With nobody listening on a local port in the ephemeral range, TCP may connect to itself.
    if local == peer {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(Some(Connected { stream, local, peer }))
}

/// Says whether any of `fds` became ready within `timeout`. A signal ends the wait early.
pub fn wait(fds: &mut [PollFd<'_>], timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    rustix::event::poll(fds, timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

/// Whether an error only means "not now".
pub fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
