//! The promises about errors: each has a cause, names it and comes in time, and a job never splits.

use std::time::Duration;

use switchsum_protocol::call::Algorithm;
use switchsum_protocol::failure::{ErrorKind, Failure};

use crate::{Ending, Harm, Outcome, Trial};

/// A dead rank is named within this time, and anything silent within this much more than the
/// heartbeat timeout.
const DEATH_NAMED: Duration = Duration::from_secs(2);
const SILENCE_NAMED: Duration = Duration::from_secs(3);
/// A pause of nearly the heartbeat timeout may already be too long: the last heartbeat came before
/// it, and TCP retransmits after it.
const SLACK: Duration = Duration::from_millis(2100);

struct Judge<'a> {
    trial: &'a Trial,
    outcome: &'a Outcome,
    struck: Vec<(Duration, Harm)>,
}

pub fn check(trial: &Trial, outcome: &Outcome) -> Result<(), String> {
    let struck = outcome.struck_at.iter().zip(&trial.incidents).map(|(&at, it)| (at, it.harm));
    let judge = Judge { trial, outcome, struck: struck.collect() };
    for ending in outcome.endings.iter().filter(|it| !it.was_killed) {
        judge.check_ending(ending).map_err(|what| format!("{what}: {ending:?}"))?;
    }
    judge.check_groups()
}

/// How long harm lasts, if it passes.
fn spell(harm: Harm) -> Option<Duration> {
    match harm {
        Harm::KillSwitch { restart, .. } => restart,
        Harm::StopRank { spell, .. }
        | Harm::StopSwitch { spell, .. }
        | Harm::HoldUpRank { spell, .. } => Some(spell),
        Harm::KillRank { .. } | Harm::Partition { .. } => None,
    }
}

impl Judge<'_> {
    fn is_protected(&self, at: Duration) -> bool {
        self.outcome.protected_at.is_some_and(|it| it <= at)
    }

    /// Whether the job may fail of this harm.
    fn may_be_fatal(&self, at: Duration, harm: Harm) -> bool {
        let pauses = self.struck.iter().filter(|it| !matches!(it.1, Harm::HoldUpRank { .. }));
        let pauses: Duration = pauses.filter_map(|it| spell(it.1)).map(|it| it + SLACK).sum();
        let is_long = spell(harm).is_none() || pauses >= self.trial.heartbeat_timeout;
        let fails_over =
            self.is_protected(at) && self.trial.scenario.jobs[0].algorithm != Algorithm::Switch;
        match harm {
            Harm::KillRank { .. } | Harm::Partition { .. } | Harm::StopRank { .. } => is_long,
            Harm::HoldUpRank { spell, .. } => spell >= self.trial.timeout,
            Harm::KillSwitch { .. } if !fails_over => true,
            Harm::KillSwitch { .. } | Harm::StopSwitch { .. } => {
                is_long && (self.trial.is_switch_only_path || !fails_over)
            }
        }
    }

    /// Whether `failure` on `rank` points at `harm`.
    fn names(&self, Failure { kind, message }: &Failure, harm: Harm) -> bool {
        let names_rank = |rank: usize| message.contains(&format!("rank {rank} "));
        let is_loss = matches!(kind, ErrorKind::RankLost | ErrorKind::Network);
        match harm {
            Harm::KillRank { rank, .. } => names_rank(rank),
            Harm::StopRank { rank, .. } => names_rank(rank) || message.contains("took it for dead"),
            Harm::HoldUpRank { rank, .. } => {
                *kind == ErrorKind::Timeout && message.contains(&format!("rank {rank},"))
            }
            Harm::KillSwitch { .. } | Harm::StopSwitch { .. } => {
                // In a tree, with two switches away, or once they have left the controller, ranks behind a
                // switch look like hosts whose link is down.
                let hides_ranks = self.trial.is_switch_only_path
                    && (self.struck.len() > 1
                        || !self.trial.scenario.parents.is_empty()
                        || *kind == ErrorKind::Network);
                matches!(kind, ErrorKind::SwitchLost | ErrorKind::Unreachable)
                    || (hides_ranks
                        && ["link is down", "link down"].iter().any(|it| message.contains(it)))
            }
            // From either side it looks like the death of all that is on the other.
            Harm::Partition { .. } => is_loss || *kind == ErrorKind::SwitchLost,
        }
    }

    fn check_ending(&self, ending: &Ending) -> Result<(), &'static str> {
        let job = &self.trial.scenario.jobs[ending.job];
        let error = ending.error.as_ref();
        if let Some(mismatch) = &job.mismatch {
            let is_found = error.is_some_and(|it| it.1.kind == ErrorKind::Mismatch)
                && ending.finished == mismatch.index as u64;
            return if is_found {
                Ok(())
            } else {
                Err("the ranks' calls differ, and it did not fail there")
            };
        }
        if ending.is_replacement {
            return error.map(drop).ok_or("a rank that was started again took part in the old job");
        }
        let Some((at, failure)) = error else { return Ok(()) };
        let lacks_mesh = self.trial.has_firewall || !self.trial.older_ranks.is_empty();
        if (self.trial.shrinks && failure.message.contains("it called shrink"))
            || (lacks_mesh && !self.trial.transfers.is_empty())
        {
            return Ok(());
        }
        let mut causes =
            self.struck.iter().filter(|it| it.0 <= *at && self.may_be_fatal(it.0, it.1)).peekable();
        if causes.peek().is_none() {
            return Err("an error with no cause");
        }
        if !causes.any(|it| self.names(failure, it.1)) {
            return Err("an error that does not name its cause");
        }
        let silence = self.trial.heartbeat_timeout + SILENCE_NAMED;
        let (since, allowed) = match self.struck[..] {
            [(at, Harm::KillRank { is_silent: false, .. })] => (at, DEATH_NAMED),
            [(at, Harm::HoldUpRank { spell, .. })] => (at, spell + DEATH_NAMED),
            [(at, Harm::StopRank { rank, spell })] if rank == ending.rank => (at + spell, silence),
            [(at, _)] => (at, silence),
            // A switch that returns gives every silent rank its time again.
            _ => (
                self.struck
                    .iter()
                    .map(|it| it.0 + spell(it.1).unwrap_or_default())
                    .max()
                    .unwrap_or_default(),
                silence,
            ),
        };
        // On a ring a call still moves when a late rank joins it, so its stall counts from then.
        let is_ring = job.algorithm == Algorithm::Ring && !self.trial.direct;
        let all = self.outcome.endings.iter().filter(|it| is_ring && it.began <= *at);
        let began = all.map(|it| it.began).fold(ending.began, Duration::max);
        if *at > since.max(began) + allowed { Err("an error that came too late") } else { Ok(()) }
    }

    fn check_groups(&self) -> Result<(), String> {
        let endings = &self.outcome.endings;
        let mut groups: Vec<_> =
            endings.iter().filter_map(|it| it.shrunk.as_ref()?.as_ref().ok()).collect();
        groups.dedup();
        if groups.len() > 1 {
            return Err(format!("the job has split into {groups:?}"));
        }
        let world = self.trial.scenario.jobs[0].homes.len();
        let first_call = endings.iter().filter_map(|it| it.shrank_at).min().unwrap_or_default();
        let is_owed = match self.struck[..] {
            [] => true,
            [(at, Harm::KillRank { .. })] => self.is_protected(at) && at < first_call && world > 2,
            _ => false,
        };
        let is_left_out = |it: &&Ending| {
            !it.was_killed && !it.is_replacement && !matches!(it.shrunk, Some(Ok(_)))
        };
        match endings.iter().find(is_left_out).filter(|_| is_owed && self.trial.shrinks) {
            Some(ending) => Err(format!("a survivor is in no group: {ending:?}")),
            None => Ok(()),
        }
    }
}
