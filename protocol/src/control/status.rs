//! A snapshot of a tree of switches and its jobs. `status --json` prints a [`Report`] as it is.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::call::{Algorithm, Call};

/// A switch's packet counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Packets handled, by what was done with them.
    pub packets: BTreeMap<String, u64>,
    /// Packets dropped, by reason.
    pub drops: BTreeMap<String, u64>,
}

/// Everything that a controller knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The controller's version of switchsum.
    pub version: String,
    /// The root first, and every leaf after its parent.
    pub switches: Vec<SwitchStatus>,
    /// Jobs that are forming, running or ending.
    pub jobs: Vec<JobStatus>,
}

/// One switch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SwitchStatus {
    /// Its name.
    pub name: String,
    /// Its parent, as an index into [`Status::switches`].
    pub parent: Option<usize>,
    /// Bytes of lane registers.
    pub memory: usize,
    /// Bytes that jobs hold.
    pub memory_used: usize,
    /// Its counters. A leaf's are up to a second old.
    pub counters: Counters,
}

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// Some ranks have not joined.
    Forming,
    /// All ranks are there.
    Running,
    /// Some ranks have gone; the slots return with the last.
    Ending,
}

/// One job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    /// Its name.
    pub name: String,
    /// Its row in the job table, as packets carry it.
    pub id: u16,
    /// Where it is in its life.
    pub state: JobState,
    /// Ranks in the whole job.
    pub world_size: usize,
    /// The switch or the ring, once all have joined.
    pub algorithm: Option<Algorithm>,
    /// Slots that it holds on each switch of its tree.
    pub slots: usize,
    /// Lanes in its chunks.
    pub lanes: usize,
    /// The switches that sum for it, as indices into [`Status::switches`]; the top comes first.
    pub tree: Vec<usize>,
    /// Ranks that are connected.
    pub ranks: Vec<RankStatus>,
    /// Ranks that have not joined, or have not begun a call that others are in.
    pub waiting_for: Vec<Rank>,
}

/// One rank, as of its last heartbeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankStatus {
    /// Who it is.
    pub rank: Rank,
    /// Its host.
    pub address: Ipv4Addr,
    /// Its process.
    pub pid: u32,
    /// Where it joined, as an index into [`Status::switches`].
    pub switch: usize,
    /// Calls begun.
    pub started: u64,
    /// Calls finished.
    pub finished: u64,
    /// The call that it is in.
    pub call: Option<Call>,
}

/// A [`Status`] with its optional keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The controller's version of switchsum.
    pub version: String,
    /// The root first, and every leaf after its parent.
    pub switches: Vec<SwitchStatus>,
    /// Jobs that are forming, running or ending.
    pub jobs: Vec<JobReport>,
}

/// A [`JobStatus`] with its optional keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobReport {
    /// What every version says.
    #[serde(flatten)]
    pub status: JobStatus,
    /// `switch`, `ring` or `direct`, once all ranks have joined.
    #[serde(default)]
    pub path: Option<String>,
    /// Who has summed how much of its latest long calls, if several share them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
}

/// One reducer's part in a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Share {
    /// A switch as rank 0 lists it, or `None` for the ranks themselves.
    pub switch: Option<String>,
    /// From 0 to 1.
    pub share: f64,
}

impl From<Report> for Status {
    fn from(Report { version, switches, jobs }: Report) -> Self {
        Self { version, switches, jobs: jobs.into_iter().map(|job| job.status).collect() }
    }
}
