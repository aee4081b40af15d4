//! What the ranks' exits make of a launch.

use std::fmt;

use crate::message::Exit;

/// How a launch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Every rank exited with status 0.
    Success,
    /// This rank was the first to fail.
    Failed(usize, Exit),
    /// The caller got this signal, and passed it on.
    Interrupted(i32),
    /// Under [`crate::Launch::keep_going`]: this many ranks were lost, and all others succeeded.
    Survived(usize),
    /// Under [`crate::Launch::keep_going`]: this rank failed, and does not count as lost.
    SurvivorFailed(usize, Exit),
}

impl Ending {
    /// The status for the caller to exit with.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Success | Self::Survived(_) => 0,
            Self::Failed(_, exit) | Self::SurvivorFailed(_, exit) => exit.code(),
            Self::Interrupted(signal) => Exit::Signal(signal).code(),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Success => write!(f, "every rank succeeded"),
            Self::Failed(rank, exit) => write!(f, "rank {rank} failed first: it {exit}"),
            Self::Interrupted(_) => write!(f, "interrupted"),
            Self::Survived(1) => write!(f, "1 rank was lost, and the others succeeded"),
            Self::Survived(lost) => write!(f, "{lost} ranks were lost, and the others succeeded"),
            Self::SurvivorFailed(rank, exit) => write!(f, "the surviving rank {rank} {exit}"),
        }
    }
}

/// The ranks that have ended so far, when all are left to run to their end.
#[derive(Default)]
pub(crate) struct Exits {
    succeeded: bool,
    lost: Vec<(usize, Exit)>,
    first_not_lost: Option<(usize, Exit)>,
}

impl Exits {
    /// A rank counts as lost if it ended before any rank finished the job, and was
    /// killed or was the first to fail. A later rank that exits with an error has failed to go on.
    pub fn record(&mut self, rank: usize, exit: Exit) {
        if exit == Exit::Status(0) {
            self.succeeded = true;
        } else if !self.succeeded && (self.lost.is_empty() || exit.is_by_signal()) {
            self.lost.push((rank, exit));
        } else {
            self.first_not_lost.get_or_insert((rank, exit));
        }
    }

    pub fn ending(&self) -> Ending {
        let Some(&(rank, exit)) = self.lost.first().or(self.first_not_lost.as_ref()) else {
            return Ending::Success;
        };
        if self.lost.is_empty() || !self.succeeded {
            return Ending::Failed(rank, exit);
        }
        match self.first_not_lost {
            Some((rank, exit)) => Ending::SurvivorFailed(rank, exit),
            None => Ending::Survived(self.lost.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OK: Exit = Exit::Status(0);
    const ERROR: Exit = Exit::Status(3);
    const KILLED: Exit = Exit::Signal(9);

    /// The ranks end in their own order.
    fn ending(exits: &[Exit]) -> Ending {
        let mut all = Exits::default();
        exits.iter().enumerate().for_each(|(rank, &exit)| all.record(rank, exit));
        all.ending()
    }

    #[test]
    fn keep_going_forgives_lost_ranks_and_no_others() {
        for (exits, expected) in [
            (&[OK, OK][..], Ending::Success),
            (&[KILLED, OK], Ending::Survived(1)),
            (&[ERROR, KILLED, Exit::Status(137), OK], Ending::Survived(3)),
            (&[KILLED, ERROR, OK], Ending::SurvivorFailed(1, ERROR)),
            (&[KILLED, OK, KILLED], Ending::SurvivorFailed(2, KILLED)),
            (&[KILLED, ERROR, ERROR], Ending::Failed(0, KILLED)),
            (&[KILLED, KILLED], Ending::Failed(0, KILLED)),
            (&[OK, ERROR], Ending::Failed(1, ERROR)),
        ] {
            assert_eq!(ending(exits), expected, "{exits:?}");
        }
    }
}
