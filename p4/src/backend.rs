//! A P4 switch, as the controller sees it.

use std::io;
use std::net::{SocketAddrV4, TcpStream};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use switchsum_protocol::JobId;
use switchsum_protocol::control::{Counters, Pipes};
use switchsum_protocol::job::{Capacity, JobEntry};
use switchsum_protocol::limits::HEARTBEAT_TIMEOUT;
use switchsum_switch::Backend;

use crate::Error;

/// A switch that takes longer over one call is as good as dead.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A switch that loses power closes no connection, so an idle one is probed this often.
const KEEPALIVE: Duration = Duration::from_secs(2);

/// The calls of a switch's control interface.
pub trait Tables: Send {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()>;
    fn remove(&mut self, job: JobId) -> io::Result<()>;
    fn counters(&mut self) -> io::Result<Counters>;
}

/// A P4 switch's tables, for [`switchsum_switch::Switch::with_backend`].
pub struct DataPlane {
    tables: Box<dyn Tables>,
    counters: Counters,
}

impl DataPlane {
    pub(crate) fn new(tables: impl Tables + 'static) -> Self {
        Self { tables: Box::new(tables), counters: Counters::default() }
    }
}

impl Backend for DataPlane {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        self.tables.install(entry)
    }

    fn remove(&mut self, job: JobId) -> io::Result<()> {
        self.tables.remove(job)
    }

    /// A switch that has ended counts no further, so its last counts stand.
    fn counters(&mut self) -> Counters {
        if let Ok(counters) = self.tables.counters() {
            self.counters = counters;
        }
        self.counters.clone()
    }
}

/// A running switch that has been cleared of an earlier controller's entries, and forwards.
#[non_exhaustive]
pub struct Connection {
    /// Its tables.
    pub plane: DataPlane,
    /// What its program offers.
    pub capacity: Capacity,
    /// The pipe of each of its hosts.
    pub pipes: Pipes,
    /// Blocks while the connection lasts, and says whether it was the switch that ended it.
    pub watch: Box<dyn FnOnce() -> bool + Send>,
}

/// Connects to the control interface of `what`, and gives `hint` if there is none.
pub fn connect(what: &str, address: SocketAddrV4, hint: &str) -> Result<TcpStream, Error> {
    let open = || {
        let stream = TcpStream::connect_timeout(&address.into(), HEARTBEAT_TIMEOUT)?;
        let probes = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE);
        SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        stream.set_nodelay(true)?;
        io::Result::Ok(stream)
    };
    open()
        .map_err(|error| Error::Switch(format!("no {what} answers at {address}: {error}; {hint}")))
}
