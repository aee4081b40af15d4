//! Taking the switch's ports.

use std::io::{self, ErrorKind};
use std::net::{SocketAddrV4, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use crate::Error;
use crate::error::cannot;
use crate::port::steer_by_sender;

/// How long to wait for a port. A switch that is restarted at once may find its predecessor there.
const PORT_WAIT: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(10);

/// Repeats `bind` for a while, as long as its port is in use.
pub(crate) fn once_free<T>(bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let end = Instant::now() + PORT_WAIT;
    loop {
        match bind() {
            Err(error) if error.kind() == ErrorKind::AddrInUse && Instant::now() < end => {
                std::thread::sleep(RETRY);
            }
            outcome => return outcome,
        }
    }
}

pub(crate) fn tcp(address: SocketAddrV4) -> Result<TcpListener, Error> {
    once_free(|| TcpListener::bind(address)).map_err(|error| bind_error(address, error))
}

/// Binds TCP and a UDP socket for each thread to one port number. With port 0, one that is taken
/// for UDP means another try.
pub(crate) fn tcp_and_udp(
    address: SocketAddrV4,
    threads: usize,
) -> Result<(TcpListener, Vec<UdpSocket>), Error> {
    let all = || {
        let tcp = TcpListener::bind(address)?;
        let udp = |_| {
            let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
            socket.set_reuse_port(threads > 1)?;
            socket.bind(&tcp.local_addr()?.into())?;
            Ok(socket)
        };
        let sockets = (0..threads).map(udp).collect::<io::Result<Vec<_>>>()?;
        if threads > 1 {
            steer_by_sender(&sockets[0], threads)?;
        }
        Ok((tcp, sockets.into_iter().map(UdpSocket::from).collect()))
    };
    once_free(all).map_err(|error| bind_error(address, error))
}

fn bind_error(address: SocketAddrV4, error: io::Error) -> Error {
    let why = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use; stop what holds it, or pick another port",
        ErrorKind::AddrNotAvailable => {
            "this host has no such address; 0.0.0.0 means all that it has"
        }
        ErrorKind::PermissionDenied => "the port needs privileges; pick one above 1023",
        _ => return cannot(format!("listen on {address}"))(error),
    };
    Error::Config(format!("cannot listen on {address}: {why}"))
}
