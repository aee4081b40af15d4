//! Taking the switch's ports.

use std::io::{self, ErrorKind};
use std::net::{SocketAddrV4, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use crate::Error;
use crate::error::cannot;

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

/// Binds both to one port number. With port 0, one that is taken for UDP means another try.
pub(crate) fn tcp_and_udp(address: SocketAddrV4) -> Result<(TcpListener, UdpSocket), Error> {
    let both = || {
        let tcp = TcpListener::bind(address)?;
        UdpSocket::bind(tcp.local_addr()?).map(|udp| (tcp, udp))
    };
    once_free(both).map_err(|error| bind_error(address, error))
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
