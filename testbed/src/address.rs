//! Where a rack listens: an abstract Unix socket, which vanishes with its process.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::process::geteuid;

use crate::error::{Context, Result};

/// How long a listener waits after `accept` fails, as it does while the process is out of files.
pub const ACCEPT_RETRY: Duration = Duration::from_millis(100);

fn socket_name(id: &str) -> String {
    format!("switchsum/{}/{id}", geteuid().as_raw())
}

/// An abstract socket has no permissions, so both ends check whom they speak to.
fn is_same_user(stream: impl AsFd) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == geteuid())
}

/// Listens as the rack `id`, in the calling thread's network namespace.
pub fn bind(id: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name(id))?)
}

/// Takes the process's id as the rack's, with a suffix if a rack already has it.
pub fn claim_id() -> Result<(String, UnixListener)> {
    let pid = std::process::id();
    let mut attempt = 1;
    loop {
        let id = if attempt == 1 { pid.to_string() } else { format!("{pid}-{attempt}") };
        match bind(&id) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => attempt += 1,
            listener => return Ok((id, listener.to("open the rack's socket")?)),
        }
    }
}

pub fn connect(id: &str) -> Option<UnixStream> {
    let address = SocketAddr::from_abstract_name(socket_name(id)).ok()?;
    UnixStream::connect_addr(&address).ok().filter(|stream| is_same_user(stream))
}

/// The ids under which sockets are bound in the calling thread's network namespace.
pub fn bound_ids() -> io::Result<BTreeSet<String>> {
    let sockets = std::fs::read("/proc/thread-self/net/unix")?;
    let (sockets, prefix) = (String::from_utf8_lossy(&sockets), format!(" @{}", socket_name("")));
    Ok(sockets.lines().filter_map(|line| Some(line.split_once(&prefix)?.1.into())).collect())
}

/// Accepts the same user's connections, on the current runtime.
pub struct Listener(tokio::net::UnixListener);

impl Listener {
    pub fn new(bound: UnixListener) -> io::Result<Self> {
        bound.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(bound).map(Self)
    }

    pub async fn accept(&self) -> OwnedFd {
        loop {
            match self.0.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) if is_same_user(&stream) => return stream.into(),
                Ok(_) => {}
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}
