//! What ranks, leaves and the controller say to each other.

use std::net::SocketAddrV4;

use serde::{Deserialize, Serialize};

use super::status::{Counters, Status};
use crate::call::{Algorithm, Call};
use crate::failure::Failure;
use crate::job::{Capacity, JobEntry};
use crate::{Epoch, JobId, Rank, Round, Sender};

/// One TCP connection. Whoever owns the sockets numbers them, and never reuses a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Connection(pub u64);

/// The connections that lead from a switch down to a rank or a leaf.
pub type Path = Vec<Connection>;

/// A message to the controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// A rank's first message.
    Join(Join),
    /// A rank's heartbeat.
    Progress(Progress),
    /// A result showed that the ranks are in different calls; this is the sender's.
    Mismatch {
        /// The call's number, from 1.
        number: u64,
        /// The call.
        call: Call,
    },
    /// A rank's last message, or that of a leaf that is stopped.
    Leave {
        /// Calls that it finished.
        finished: u64,
        /// Why, if it did not simply come to its end.
        failure: Option<Failure>,
    },
    /// The only message of a connection that wants [`Reply::Status`].
    Status {
        /// [`crate::wire::VERSION`].
        version: u8,
    },
    /// A leaf's first message.
    Attach(Attach),
    /// A leaf's heartbeat.
    Counters(Counters),
    /// A leaf passes on what one of its own connections said.
    Relayed {
        /// The way from the leaf to the speaker.
        path: Path,
        /// The speaker's address.
        from: SocketAddrV4,
        /// What it said.
        request: Box<Request>,
    },
    /// A leaf reports that one of its connections ended.
    Lost {
        /// The way from the leaf to the connection's far end.
        path: Path,
        /// How it ended.
        how: Loss,
    },
}

/// How a connection ended unexpectedly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// The other end closed it, as the kernel does for a process that dies.
    Closed,
    /// The other end stopped sending heartbeats.
    Silent,
    /// The other end sent something that is not this protocol.
    Garbled,
}

/// Who a rank is and what it asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    /// [`crate::wire::VERSION`].
    pub version: u8,
    /// The job's name.
    pub job: String,
    /// A digest of the job's key, if it has one.
    pub key: Option<String>,
    /// Who this is.
    pub rank: Rank,
    /// Ranks in the job.
    pub world_size: usize,
    /// The process, for messages.
    pub pid: u32,
    /// The algorithm wanted.
    pub algorithm: Algorithm,
    /// The pool wanted.
    pub slots: usize,
    /// The chunk size wanted.
    pub lanes: usize,
    /// The largest chunk that fits the rank's MTU.
    pub max_lanes: usize,
    /// The rank's UDP port.
    pub udp_port: u16,
    /// The TCP port on which it takes its predecessor in a ring.
    pub ring_port: u16,
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Calls begun.
    pub started: u64,
    /// Calls finished.
    pub finished: u64,
    /// The oldest unfinished call.
    pub call: Option<Call>,
}

/// Who a leaf is and what it offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attach {
    /// [`crate::wire::VERSION`].
    pub version: u8,
    /// The leaf's name, for messages.
    pub name: String,
    /// Its size.
    pub capacity: Capacity,
    /// Where it sends packets from. An unspecified address means that of its connection.
    pub udp: SocketAddrV4,
    /// Where it sends packets to.
    pub parent: SocketAddrV4,
}

/// A message from the controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// Nothing to say.
    Heartbeat,
    /// The ranks that have not begun call `number`. Joining counts as call 0.
    Waiting {
        /// The call that the receiver is in.
        number: u64,
        /// Who holds it up. Empty if all are in it.
        late: Vec<Rank>,
    },
    /// All ranks have joined.
    Grant(Grant),
    /// The job cannot go on past some call.
    Stop(Stop),
    /// The job cannot start, or the request is invalid. Ends the connection.
    Refused(Failure),
    /// The answer to [`Request::Leave`]. Ends the connection.
    Bye,
    /// The answer to [`Request::Status`]. Ends the connection.
    Status(Status),
    /// To a leaf: it is part of the tree.
    Attached,
    /// To a leaf: add this row to the job table.
    Install(JobEntry),
    /// To a leaf: remove this row.
    Remove(JobId),
    /// To a leaf: pass this on.
    Relay {
        /// The way from the leaf to the receiver.
        path: Path,
        /// What to say.
        reply: Box<Reply>,
    },
}

/// What a job was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// The job's row.
    pub job: JobId,
    /// This run of the job.
    pub epoch: Epoch,
    /// Slots in the pool.
    pub slots: usize,
    /// Lanes in a chunk.
    pub lanes: usize,
    /// The round in which every slot starts.
    pub first_round: Round,
    /// Where chunks go.
    pub route: Route,
}

/// Where a rank's chunks go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Route {
    /// To the switch that the rank joined at.
    Switch {
        /// That switch's name, for messages.
        name: String,
        /// Who the rank is to that switch.
        sender: Sender,
    },
    /// To the next rank.
    Ring {
        /// Where that rank listens.
        next: SocketAddrV4,
        /// Why the switch did not take the job, unless the job asked for the ring.
        fallback: Option<String>,
    },
}

/// The end of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    /// The last call that can still finish. Unknown when a rank went unexpectedly.
    pub last_call: Option<u64>,
    /// What later calls fail with.
    pub failure: Failure,
}
