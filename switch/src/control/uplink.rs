//! A leaf's connection to its parent, on the kernel's TCP.

use std::io;
use std::net::{SocketAddrV4, TcpStream};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use switchsum::server::Server;
use switchsum_protocol::limits::HEARTBEAT_TIMEOUT;

use crate::Error;

const RETRY: Duration = Duration::from_millis(100);

/// Connects `server` to `parent`, and gives the server's address as the parent sees it.
pub(super) fn connect(server: &mut Server, parent: SocketAddrV4) -> Result<SocketAddrV4, Error> {
    let own = server.address();
    let local = dial(own, parent)
        .and_then(|uplink| server.add_uplink(uplink))
        .map_err(|error| Error::NoParent { parent, why: error.to_string() })?;
    match SocketAddrV4::new(*local.ip(), own.port()) {
        seen if seen == parent => {
            Err(Error::Config(format!("the parent {parent} is this switch itself")))
        }
        seen => Ok(seen),
    }
}

/// Connects from `own`'s IP address. It tries for a while, so that a tree may start in any order.
fn dial(own: SocketAddrV4, parent: SocketAddrV4) -> io::Result<TcpStream> {
    let end = Instant::now() + HEARTBEAT_TIMEOUT;
    loop {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.bind(&SocketAddrV4::new(*own.ip(), 0).into())?;
        let left = end.saturating_duration_since(Instant::now());
        match socket.connect_timeout(&parent.into(), left.max(RETRY)) {
            Ok(()) => return Ok(socket.into()),
            Err(error) if Instant::now() >= end => return Err(error),
            Err(_) => std::thread::sleep(RETRY),
        }
    }
}
