//! The calls that only move elements from rank to rank, and the checks on their arguments.

use switchsum_protocol::call::{DataType, Pattern};
use switchsum_protocol::failure::Failure;
use switchsum_protocol::work::{Exchange, Message, Work};
use switchsum_protocol::worker::Tensor;

use crate::operation::{checked_rank, count_elements, invalid};

/// A call that goes from rank to rank, and its arguments, for [`crate::Group::transfer`]. Counts are
/// elements, one for each rank. Without them, a tensor is cut into equal parts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transfer {
    /// See [`crate::Group::all_to_all`].
    AllToAll {
        /// How the input is cut.
        send_counts: Option<Vec<usize>>,
        /// How the output is cut.
        recv_counts: Option<Vec<usize>>,
    },
    /// See [`crate::Group::gather`]. Only the root's output and counts matter.
    Gather {
        /// Who gets the elements.
        root: usize,
        /// How the root's output is cut.
        counts: Option<Vec<usize>>,
    },
    /// See [`crate::Group::scatter`]. Only the root's input and counts matter.
    Scatter {
        /// Who has the elements.
        root: usize,
        /// How the root's input is cut.
        counts: Option<Vec<usize>>,
    },
    /// See [`crate::Group::send`]. It sends the input.
    Send {
        /// The receiver.
        to: usize,
        /// The tag of its `recv`.
        tag: u64,
    },
    /// See [`crate::Group::recv`]. It fills the output.
    Recv {
        /// The sender, or `None` for any.
        from: Option<usize>,
        /// The tag of its `send`.
        tag: u64,
    },
}

impl Transfer {
    /// The call's name.
    pub fn name(&self) -> &'static str {
        match self {
            Self::AllToAll { .. } => Pattern::AllToAll.name(),
            Self::Gather { .. } => Pattern::Gather.name(),
            Self::Scatter { .. } => Pattern::Scatter.name(),
            Self::Send { .. } => "send",
            Self::Recv { .. } => "recv",
        }
    }

    pub(crate) fn is_collective(&self) -> bool {
        !matches!(self, Self::Send { .. } | Self::Recv { .. })
    }

    pub(crate) fn describe(
        self,
        data_type: DataType,
        tensor: &mut dyn Tensor,
        (rank, world): (usize, usize),
    ) -> Result<Work, Failure> {
        let (input, output) = count_elements(data_type, tensor)?;
        let only = |at: usize, count: usize| {
            (0..world).map(|it| if it == at { count } else { 0 }).collect()
        };
        let at_root = |root, what, total, counts| {
            if rank == root { cut(what, total, counts, world) } else { Ok(vec![0; world]) }
        };
        let (pattern, root, sends, receives): (_, _, Vec<_>, Vec<_>) = match self {
            Self::Send { to, tag } => {
                return Ok(Work::Send(
                    checked_rank("the receiver", to, world)?,
                    Message::new(tag, data_type, input),
                ));
            }
            Self::Recv { from, tag } => {
                let from = from.map(|it| checked_rank("the sender", it, world)).transpose()?;
                return Ok(Work::Receive(from, Message::new(tag, data_type, output)));
            }
            Self::AllToAll { send_counts, recv_counts } => (
                Pattern::AllToAll,
                None,
                cut("input", input, send_counts, world)?,
                cut("output", output, recv_counts, world)?,
            ),
            Self::Gather { root, counts } => (
                Pattern::Gather,
                Some(root),
                only(root, input),
                at_root(root, "output", output, counts)?,
            ),
            Self::Scatter { root, counts } => (
                Pattern::Scatter,
                Some(root),
                at_root(root, "input", input, counts)?,
                only(root, output),
            ),
        };
        let root = root.map(|it| checked_rank("the root", it, world)).transpose()?;
        if sends[rank] != receives[rank] {
            return invalid(format!(
                "rank {rank}'s own part has {} elements in the input and {} in the output",
                sends[rank], receives[rank]
            ));
        }
        Ok(Work::Exchange(Exchange::new(pattern, data_type, root, sends, receives)))
    }
}

/// Each rank's part of the `total` elements of `what`.
fn cut(
    what: &str,
    total: usize,
    counts: Option<Vec<usize>>,
    world: usize,
) -> Result<Vec<usize>, Failure> {
    match counts {
        None if total.is_multiple_of(world) => Ok(vec![total / world; world]),
        None => invalid(format!(
            "the {what} has {total} elements, which {world} ranks cannot share equally; give counts"
        )),
        Some(counts) if counts.len() != world => invalid(format!(
            "the {what} has {} counts, and needs one for each of {world} ranks",
            counts.len()
        )),
        Some(counts) => match counts.iter().fold(0usize, |sum, it| sum.saturating_add(*it)) {
            sum if sum == total => Ok(counts),
            sum => {
                invalid(format!("the {what}'s counts come to {sum}, and it has {total} elements"))
            }
        },
    }
}
