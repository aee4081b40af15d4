//! The collectives that a benchmark can time, and how nccl-tests accounts for each.

use serde::Serialize;

/// What a benchmark's calls do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&'static str")]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets the reduction.
    AllReduce,
    /// The root gets the reduction.
    Reduce,
    /// Each rank gets its part of the reduction.
    ReduceScatter,
    /// Every rank gets the root's elements.
    Broadcast,
    /// Every rank gets a part from every rank, the same for all.
    AllGather,
    /// Every rank gets a part of its own from every rank.
    AllToAll,
    /// The root gets a part from every rank.
    Gather,
    /// Every rank gets a part from the root.
    Scatter,
}

impl Collective {
    /// Every choice.
    pub const ALL: &[Self] = &[
        Self::AllReduce,
        Self::Reduce,
        Self::ReduceScatter,
        Self::Broadcast,
        Self::AllGather,
        Self::AllToAll,
        Self::Gather,
        Self::Scatter,
    ];

    /// The name that users type and read.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::Reduce => "reduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Broadcast => "broadcast",
            Self::AllGather => "all_gather",
            Self::AllToAll => "all_to_all",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
        }
    }

    /// Whether it has an operation.
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }

    /// Whether it works on one whole tensor. The others have an input and an output, and cut the
    /// larger into a part for each rank.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::Broadcast)
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter)
    }

    /// Bus bandwidth over algorithm bandwidth.
    pub(super) fn bus_factor(self, world: usize) -> f64 {
        let others = (world - 1) as f64 / world as f64;
        match self {
            Self::AllReduce => 2.0 * others,
            Self::Reduce | Self::Broadcast => 1.0,
            _ => others,
        }
    }
}

impl From<Collective> for &'static str {
    fn from(collective: Collective) -> Self {
        collective.name()
    }
}
