//! How a benchmark makes its calls and reports their time. The meanings are those of nccl-tests.

use std::time::Duration;

use serde::Serialize;

/// When a rank waits for its calls: nccl-tests' `-z`, in the order of its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Blocking {
    /// Only at the end of a batch.
    Never,
    /// After each call, and then at a barrier, which is timed.
    CallAndBarrier,
    /// After each call.
    Call,
    /// After each iteration, and then at a barrier, which is not timed.
    IterationAndBarrier,
}

/// Whose time is reported: nccl-tests' `-a`, in the order of its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Average {
    /// Rank 0's.
    First,
    /// The mean of all ranks'.
    Mean,
    /// The fastest rank's.
    Min,
    /// The slowest rank's.
    Max,
}

/// How calls are made and timed.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Method {
    /// Calls in an iteration, each on a tensor of its own.
    pub agg_iters: usize,
    /// When a rank waits.
    pub blocking: Blocking,
    /// Whose time is reported.
    pub average: Average,
    /// The share of a reduction's blocks that are zero on all ranks, from 0 to 1.
    pub zeros: f64,
    /// The longest that a rank waits for a call.
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

/// One blocking call after another, and the slowest rank's time.
impl Default for Method {
    fn default() -> Self {
        Self {
            agg_iters: 1,
            blocking: Blocking::Call,
            average: Average::Max,
            zeros: 0.0,
            timeout: None,
        }
    }
}

impl Average {
    /// The one rank whose time is reported, given every rank's, unless it is all of them.
    pub(super) fn rank(self, times: &[u64]) -> Option<usize> {
        match self {
            Self::First => Some(0),
            Self::Mean => None,
            Self::Min => (0..times.len()).min_by_key(|&rank| times[rank]),
            Self::Max => (0..times.len()).max_by_key(|&rank| times[rank]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Average::{First, Max, Mean, Min};

    #[test]
    fn each_average_picks_its_rank() {
        let picked = [First, Mean, Min, Max].map(|average| average.rank(&[5, 9, 2, 7]));
        assert_eq!(picked, [Some(0), None, Some(2), Some(1)]);
    }
}
