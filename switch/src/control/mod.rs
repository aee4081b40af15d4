//! The controller on the kernel's TCP, in front of any data plane.

mod uplink;

use std::io;
use std::net::{SocketAddrV4, TcpListener};
use std::time::Duration;

use mio::Registry;
use switchsum::server::Server;
use switchsum_protocol::JobId;
use switchsum_protocol::control::{Action, Controller, Counters};
use switchsum_protocol::job::JobEntry;

use crate::Error;
use crate::engine::{Engine, Pass};
use crate::error::cannot;

/// A data plane's tables, as the controller sees them. An error ends the switch.
///
/// The calls run on the controller's thread, which sends no heartbeat meanwhile: each should
/// take well under a second.
pub trait Backend: Send {
    /// Initialises the job's slots, then adds its row to the job table.
    fn install(&mut self, entry: &JobEntry) -> io::Result<()>;
    /// Removes the job's row.
    fn remove(&mut self, job: JobId) -> io::Result<()>;
    /// The counts of packets and drops since the start.
    fn counters(&mut self) -> Counters;
}

/// A back end that may also move packets on the controller's thread.
pub(crate) trait DataPlane: Backend {
    /// See [`Engine::takes_compact_packets`].
    const TAKES_COMPACT_PACKETS: bool = false;

    /// Notes any event; those of other sockets are to be ignored.
    fn ready(&mut self, _event: &mio::event::Event) {}

    /// Moves a bounded number of packets, and says whether more are waiting.
    fn pass(&mut self, _now: Duration) -> bool {
        false
    }
}

/// A data plane in another process.
pub(crate) struct Foreign<B>(pub B);

impl<B: Backend> Backend for Foreign<B> {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        self.0.install(entry)
    }

    fn remove(&mut self, job: JobId) -> io::Result<()> {
        self.0.remove(job)
    }

    fn counters(&mut self) -> Counters {
        self.0.counters()
    }
}

impl<B: Backend> DataPlane for Foreign<B> {}

/// Serves on `listener`, and connects to `parent`. Also gives the address that packets come from:
/// the listener's, with a wildcard replaced by the address that the parent sees.
pub(crate) fn open(
    listener: TcpListener,
    parent: Option<SocketAddrV4>,
    registry: &Registry,
) -> Result<(Server, SocketAddrV4), Error> {
    let mut server = Server::new(listener, registry).map_err(cannot("listen for ranks"))?;
    let udp = match parent {
        Some(parent) => uplink::connect(&mut server, parent)?,
        None => server.address(),
    };
    Ok((server, udp))
}

/// A switch that is an ordinary host.
pub(crate) struct Hosted<P> {
    pub server: Server,
    pub plane: P,
}

impl<P: DataPlane> Engine for Hosted<P> {
    fn ready(&mut self, event: &mio::event::Event) {
        self.plane.ready(event);
        self.server.ready(event.token());
    }

    fn pass(&mut self, now: Duration, controller: &mut Controller) -> Pass {
        let more_packets = self.plane.pass(now);
        let told_controller = self.server.pass(now, controller);
        Pass { unfinished: self.server.is_busy() || more_packets, told_controller }
    }

    fn act(&mut self, now: Duration, action: Action) -> Result<(), Error> {
        match action {
            Action::Send(connection, bytes) => self.server.send(connection, bytes),
            Action::Close(connection) => self.server.close(now, connection),
            Action::Install(entry) => {
                self.plane.install(&entry).map_err(cannot("install a job"))?
            }
            Action::Remove(job) => self.plane.remove(job).map_err(cannot("remove a job"))?,
        }
        Ok(())
    }

    fn takes_compact_packets(&self) -> bool {
        P::TAKES_COMPACT_PACKETS
    }

    fn deadline(&self) -> Option<Duration> {
        self.server.deadline()
    }

    fn has_connections(&self) -> bool {
        !self.server.is_empty()
    }

    fn counters(&mut self) -> Counters {
        self.plane.counters()
    }
}
