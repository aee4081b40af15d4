//! What a benchmark reports.

use serde::Serialize;
use switchsum::{Algorithm, DataType, Path};

use super::{Collective, Method};

/// The measurement of one case under one algorithm. As JSON, it is a line of `bench --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// What the calls did.
    pub collective: Collective,
    /// Bytes in the tensor, or in the larger of the input and the output.
    pub size: usize,
    /// Elements in the tensor, or in one rank's part of it.
    pub count: usize,
    /// Their type.
    #[serde(rename = "type")]
    pub data_type: DataType,
    /// The operation, if the collective has one.
    #[serde(skip)]
    pub redop: switchsum::Op,
    /// Its name, or `none`.
    #[serde(rename = "redop")]
    pub redop_name: &'static str,
    /// Whether it had the extra precision.
    pub precise: bool,
    /// The width that float sums were asked to travel at: 32, 16 or 8.
    pub bits: u32,
    /// The root, if the collective has one.
    pub root: Option<usize>,
    /// [`Algorithm::Switch`], or [`Algorithm::Ring`] for any path with no switch.
    pub algorithm: Algorithm,
    /// The way that the elements took.
    pub path: Path,
    /// Microseconds a call: the mean on the slowest rank, unless the method says otherwise.
    pub time_us: f64,
    /// Size over time, in GB/s.
    pub algbw: f64,
    /// `algbw` times the collective's factor: the rate that the busiest link needs with no switch.
    pub busbw: f64,
    /// Wrong elements, over all ranks and all calls, the warm-up included.
    pub wrong: u64,
    /// Packets sent again, over all ranks and the timed calls, as are the next four.
    pub retransmits: u64,
    /// Probes for a missing result.
    pub probes: u64,
    /// Packets that a rank's kernel dropped for want of buffer.
    pub kernel_drops: u64,
    /// Packets sent.
    pub packets_sent: u64,
    /// Bytes sent.
    pub bytes_sent: u64,
    /// Microseconds of each timed call on that rank.
    pub times_us: Vec<f64>,
    /// What the measurement ran under.
    #[serde(flatten)]
    pub settings: Settings,
}

/// The settings in force.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Settings {
    /// The number of ranks.
    pub world_size: usize,
    /// The hosts that they are on.
    pub hosts: usize,
    /// Timed iterations.
    pub iters: usize,
    /// Iterations before those.
    pub warmup_iters: usize,
    /// How the calls were made and timed.
    #[serde(flatten)]
    pub method: Method,
    /// The slots granted.
    pub slots: usize,
    /// The lanes in a chunk.
    pub lanes: usize,
    /// Whether this rank's kernel segments and coalesces its packets.
    pub offload: bool,
    /// Why the job is off the switch, unless it asked for that.
    pub fallback: Option<String>,
    /// The version of switchsum.
    pub version: &'static str,
    /// The version of this record's format.
    pub format_version: u32,
}

impl Row {
    /// Makes this the mean of `cycles` measurements, the last of which is `next`.
    pub fn average_with(&mut self, next: &Self, cycles: u64) {
        self.time_us += (next.time_us - self.time_us) / cycles as f64;
        self.algbw += (next.algbw - self.algbw) / cycles as f64;
        self.busbw += (next.busbw - self.busbw) / cycles as f64;
        self.wrong += next.wrong;
    }
}
