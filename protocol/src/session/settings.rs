//! What a session is told at its start, and when it reaches its controller.

use std::net::SocketAddrV4;
use std::time::Duration;

use crate::call::Algorithm;
use crate::control::Features;
use crate::failure::{ErrorKind, Failure};
use crate::limits::{HEARTBEAT_TIMEOUT, MAX_LANES, MIN_LANES, MIN_SLOTS};
use crate::worker::WINDOW_BYTES;

/// Who a rank is and what it asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The job's name.
    pub job: String,
    /// A digest of the job's key, if it has one.
    pub key: Option<String>,
    /// This rank, from 0.
    pub rank: usize,
    /// Ranks in the job.
    pub world_size: usize,
    /// The process, for messages.
    pub pid: u32,
    /// Where the ranks meet. Only a world of one can do without.
    pub meeting: Option<Meeting>,
    /// The switches after the first that share the job's traffic, as the user gave them.
    pub more_switches: Vec<String>,
    /// The algorithm wanted.
    pub algorithm: Algorithm,
    /// With [`Algorithm::Ring`]: go direct, and not round a ring.
    pub direct: bool,
    /// How long to wait for a rank that is alive but late.
    pub timeout: Duration,
    /// How long to wait for a silent rank or switch. The job's largest holds.
    pub heartbeat_timeout: Duration,
    /// What to announce. With none, the session behaves as the first release did.
    pub features: Features,
    /// Bytes of a direct call that may be on their way. It must be the same on all ranks.
    pub window: usize,
    /// Whether to keep the results that others may lack when the switch is lost. The simulator turns
    /// it off, to show that it notices a broken hand-over.
    pub retains_results: bool,
}

impl Settings {
    /// The defaults.
    pub fn new(job: &str, rank: usize, world_size: usize, meeting: Option<Meeting>) -> Self {
        Self {
            job: job.into(),
            key: None,
            rank,
            world_size,
            pid: 0,
            meeting,
            more_switches: Vec::new(),
            algorithm: Algorithm::Auto,
            direct: false,
            timeout: Duration::from_secs(600),
            heartbeat_timeout: HEARTBEAT_TIMEOUT,
            features: Features::all(),
            window: WINDOW_BYTES,
            retains_results: true,
        }
    }

    /// The one at this place in the job's list.
    pub(super) fn meeting_at(&self, switch: usize) -> Option<Meeting> {
        match switch.checked_sub(1) {
            Some(index) => Some(Meeting::Switch(self.more_switches[index].clone())),
            None => self.meeting.clone(),
        }
    }

    pub(super) fn has_switch(&self) -> bool {
        matches!(self.meeting, Some(Meeting::Switch(_)))
    }
}

/// Who runs the controller. Each has the address as the user gave it, for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Meeting {
    /// A switch.
    Switch(String),
    /// Rank 0, at the rendezvous.
    RankZero(String),
}

impl Meeting {
    pub(super) fn address(&self) -> &str {
        let (Self::Switch(address) | Self::RankZero(address)) = self;
        address
    }

    /// The error when nothing answers there, for `cause`.
    pub fn unreachable(&self, cause: &str) -> Failure {
        let message = match self {
            Self::Switch(address) => format!(
                "no switch answers at {address} ({cause}); start one with `switchsum switch`, or correct \
             SWITCHSUM_SWITCH"
            ),
            Self::RankZero(address) => format!(
                "cannot meet at {address} ({cause}); SWITCHSUM_RENDEZVOUS or MASTER_ADDR must name rank \
             0's host, and a port that is free there"
            ),
        };
        Failure::new(ErrorKind::Unreachable, message)
    }
}

/// What a rank knows once it has a connection to its controller.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Endpoints {
    /// The far end of that connection.
    pub controller: SocketAddrV4,
    /// The port from which it sends packets to the switch.
    pub udp_port: u16,
    /// The port on which it takes other ranks' connections.
    pub tcp_port: u16,
    /// The pool to ask for.
    pub slots: usize,
    /// More slots that a long path could use, if the switch has plenty.
    pub spare_slots: usize,
    /// The chunk size to ask for.
    pub lanes: usize,
    /// The largest chunk that its MTU holds.
    pub max_lanes: usize,
    /// A token that is the same for the processes that it can share memory with, if it would.
    pub host: Option<u64>,
}

impl Endpoints {
    /// Those of a rank that asks for no pool.
    pub fn new(controller: SocketAddrV4, udp_port: u16, tcp_port: u16) -> Self {
        let (slots, lanes, max_lanes) = (MIN_SLOTS, MIN_LANES, MAX_LANES);
        Self { controller, udp_port, tcp_port, slots, spare_slots: 0, lanes, max_lanes, host: None }
    }
}
