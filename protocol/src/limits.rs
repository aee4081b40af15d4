//! Every stated limit and time of the protocol. `docs/protocol.md` lists them for users.

use std::time::Duration;

/// Ranks in one job. Past this, three limbs could no longer keep the 2⁻⁷⁰ error bound.
pub const MAX_RANKS: usize = 1024;
/// Ranks in a job in which every rank connects to every other.
pub const MAX_MESH_RANKS: usize = 256;
/// Senders that one switch sums for one job: the width of a copy's bitmap.
pub const MAX_SENDERS: usize = 64;
/// Jobs that one controller knows at once, and so the rows of a job table.
pub const MAX_JOBS: usize = 256;
/// Jobs that a controller remembers having granted, the running ones included.
pub const MAX_REMEMBERED_JOBS: usize = 4096;
/// Switches in one tree.
pub const MAX_SWITCHES: usize = 256;
/// Switches that share one job's traffic.
pub const MAX_LISTED_SWITCHES: usize = 64;
/// Bytes in a job's name.
pub const MAX_NAME_BYTES: usize = 128;
/// Bytes in one control message that a controller reads.
pub const MAX_REQUEST_BYTES: usize = 16 * 1024;
/// Bytes in one control message that a controller sends. A status of many large jobs is the longest.
pub const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;
/// Control connections that have not yet said who they are. One more closes the oldest.
pub const MAX_IDLE_CONNECTIONS: usize = 256;
/// Control connections of all kinds on one controller.
pub const MAX_CONNECTIONS: usize = 4096;

/// The smallest chunk: the widest element takes four lanes.
pub const MIN_LANES: usize = 4;
/// The largest chunk: what a 9000-byte MTU holds, in whole vectors of eight.
pub const MAX_LANES: usize = 2232;
/// The smallest pool: one lead slot and one data slot.
pub const MIN_SLOTS: usize = 2;
/// The largest pool.
pub const MAX_SLOTS: usize = 16384;

/// How often both ends of a control connection speak when they have nothing to say.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Silence after which the other end counts as dead, unless a job chooses otherwise. It leaves
/// time to report that within 10 s.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(7);
/// The former name of [`HEARTBEAT_TIMEOUT`].
#[deprecated = "renamed to HEARTBEAT_TIMEOUT"]
pub const SILENCE: Duration = HEARTBEAT_TIMEOUT;
/// The shortest heartbeat timeout that a job may choose.
pub const MIN_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);
/// The longest, a year. A longer one counts as this, so that no sum of times overflows.
pub const MAX_HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a new control connection may take to say who it is.
pub const IDLE_CONNECTION: Duration = Duration::from_secs(8);
/// Levels of switches below the root of a tree.
pub const MAX_TREE_DEPTH: usize = 8;

/// How often to speak on a connection whose heartbeat timeout is `timeout`.
pub fn heartbeat_interval(timeout: Duration) -> Duration {
    HEARTBEAT.min(timeout / 4)
}
