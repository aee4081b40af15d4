//! What a rack's init hears and says: orders and events with its owner, requests and replies with
//! anyone else.

use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::link::LinkCounters;
use crate::spec::RackSpec;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this status.
    Status(u8),
    /// This signal killed it.
    Signal(i32),
}

impl Exit {
    /// The status that a shell would give.
    pub fn code(self) -> u8 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => 128 | signal as u8,
        }
    }

    /// Whether it was killed, or is a shell that reports its command killed by a standard signal.
    pub(crate) fn is_by_signal(self) -> bool {
        matches!(self, Self::Signal(_) | Self::Status(129..160))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => match signal_hook::low_level::signal_name(signal) {
                Some(name) => write!(f, "was killed by {name}"),
                None => write!(f, "was killed by signal {signal}"),
            },
        }
    }
}

/// A command to start. Its three standard streams are attached to the message.
#[derive(Serialize, Deserialize)]
pub struct Program {
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: Option<OsString>,
}

/// The first message to an init.
#[derive(Serialize, Deserialize)]
pub struct Build {
    pub id: String,
    pub spec: RackSpec,
    pub launcher: Vec<OsString>,
    /// Whether the init is in namespaces of its own. If not, all hosts are the caller's loopback.
    pub isolated: bool,
    /// Whether the init is in its owner's process group, which rank 0 must join to read the terminal.
    pub in_owners_group: bool,
    /// What bmv2 is to run, if that is the target.
    pub p4: Option<switchsum_p4::bmv2::Program>,
}

/// The answer to [`Build`]: where each switch listens, if it sums.
pub type Built = Result<Vec<Option<SocketAddr>>, String>;

#[derive(Serialize, Deserialize)]
pub enum Order {
    StartRank(usize, Program),
    SignalRanks(i32),
    /// Stop every process of the rack, since the owner got this signal, and answer [`Event::Stopped`].
    Stop(i32),
    Continue,
    /// Answer the [`Request`] on the attached connection.
    Serve,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    RankNotStarted(String),
    RankEnded(usize, Exit),
    SwitchEnded(String, Exit),
    SwitchRestarted(String),
    /// The switch on this host stays dead, for this reason.
    SwitchAbandoned(String, String),
    Stopped,
}

/// The one request of a connection. After `Exec`, the client may send signal numbers.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Exec { host: String, program: Program },
    Counters,
    ConnectToController,
    ConnectToMetrics { switch: usize },
    ConnectFromRank { rank: usize },
    BindOnRank { rank: usize, port: u16 },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ended(Exit),
    Counters(Vec<LinkCounters>),
    /// The socket is attached.
    Connected,
    Failed(String),
}
