//! Carries out a trial's incidents, and undoes those that pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::World;
use crate::network::{Event, Input, Node};
use crate::switch::Switch;
use crate::{Ending, Harm, Moment, Violation};

/// How long a leaf that has lost its parent takes to be started again. Its index, after those of the
/// incidents, names that in [`Event::Recover`].
const ORPHAN_RESTART: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Damage {
    /// Stopped processes, and what waits for each.
    pub stopped: BTreeMap<Node, Vec<Input>>,
    /// Dead nodes whose hosts do not answer.
    pub silent: BTreeSet<Node>,
    /// Switches that an incident has killed or stopped.
    pub down: BTreeSet<usize>,
    pub partitions: Vec<(u64, bool)>,
    /// The count of events from which the next incident's moment counts.
    armed_at: Option<u64>,
    has_call_ended: bool,
}

impl<const BITS: u32> World<'_, BITS> {
    fn next_moment(&self) -> Option<Moment> {
        self.trial.incidents.get(self.outcome.struck_at.len()).map(|it| it.moment)
    }

    fn arm(&mut self) {
        (self.damage.armed_at, self.damage.has_call_ended) =
            (Some(self.outcome.report.events), false);
        if let Some(Moment::After(wait)) = self.next_moment() {
            self.network.push(self.network.now + wait, Event::Strike);
        }
    }

    /// A rank has taken a step.
    pub(super) fn note_progress(&mut self, has_joined: bool, has_finished: bool) {
        if self.trial.incidents.is_empty() {
            return;
        }
        if has_joined && self.damage.armed_at.is_none() {
            self.arm();
        }
        self.damage.has_call_ended |= has_finished;
        let ranks = &self.processes[..self.trial.scenario.jobs[0].homes.len()];
        if self.outcome.protected_at.is_none() && ranks.iter().all(|it| it.session.is_meshed()) {
            self.outcome.protected_at = Some(self.network.now);
        }
    }

    pub(super) fn consider_striking(&mut self) {
        let is_due = match (self.next_moment(), self.damage.armed_at) {
            (Some(Moment::Events(events)), Some(since)) => {
                self.outcome.report.events >= since + events
            }
            (Some(Moment::FirstToFinish), Some(_)) => self.damage.has_call_ended,
            _ => false,
        };
        if is_due {
            self.strike();
        }
    }

    pub(super) fn strike(&mut self) {
        let (index, now) = (self.outcome.struck_at.len(), self.network.now);
        let harm = self.trial.incidents[index].harm;
        if self.trial.scenario.trace {
            eprintln!("{:13.9} {harm:?}", now.as_secs_f64());
        }
        self.outcome.struck_at.push(now);
        let lasts = match harm {
            Harm::KillRank { rank, is_silent, restart } => {
                self.kill(Node::Process(rank), (!is_silent).then_some(Duration::ZERO));
                restart
            }
            Harm::KillSwitch { switch, is_silent, restart } => {
                let ranks = &self.processes[..self.trial.scenario.jobs[0].homes.len()];
                let finished: BTreeSet<_> =
                    ranks.iter().map(|it| it.program.ending.finished).collect();
                self.outcome.split_a_call |= finished.len() > 1;
                // A switch on raw ports takes its whole IP stack with it.
                let is_silent = is_silent || self.trial.is_switch_only_path;
                self.kill(Node::Switch(switch), (!is_silent).then_some(Duration::ZERO));
                self.damage.down.insert(switch);
                restart
            }
            Harm::StopRank { rank, spell } => {
                self.damage.stopped.entry(Node::Process(rank)).or_default();
                Some(spell)
            }
            Harm::StopSwitch { switch, spell } => {
                self.damage.stopped.entry(Node::Switch(switch)).or_default();
                self.damage.down.insert(switch);
                Some(spell)
            }
            Harm::HoldUpRank { rank, spell } => {
                self.processes[rank].is_held_up = true;
                Some(spell)
            }
            Harm::Partition { ranks, keeps_switch } => {
                self.damage.partitions.push((ranks, keeps_switch));
                None
            }
        };
        if let Some(spell) = lasts {
            self.network.push(now + spell, Event::Recover(index));
        }
        self.arm();
    }

    /// Its connections close after `delay`, or never.
    pub(super) fn kill(&mut self, node: Node, delay: Option<Duration>) {
        match node {
            Node::Switch(index) => self.switches[index] = None,
            Node::Process(index) if self.processes[index].is_gone => return,
            Node::Process(index) => {
                let process = &mut self.processes[index];
                (process.is_gone, process.program.ending.was_killed) = (true, true);
            }
        }
        self.damage.stopped.remove(&node);
        if delay.is_none() {
            self.damage.silent.insert(node);
        }
        self.network.tcp.ends_of(node).into_iter().for_each(|end| self.network.close(end, delay));
    }

    pub(super) fn restart_orphan(&mut self, switch: usize) {
        self.kill(Node::Switch(switch), Some(Duration::ZERO));
        self.network.push(
            self.network.now + ORPHAN_RESTART,
            Event::Recover(self.trial.incidents.len() + switch),
        );
    }

    fn restart_switch(&mut self, index: usize) {
        if self.switches[index].is_none() {
            self.damage.silent.remove(&Node::Switch(index));
            self.damage.down.remove(&index);
            self.switches[index] = Some(Switch::start(index, self.trial, &mut self.network));
        }
    }

    fn resume(&mut self, node: Node) -> Result<(), Violation> {
        let inputs = self.damage.stopped.remove(&node).into_iter().flatten();
        inputs.chain([Input::Wake]).try_for_each(|input| self.deliver(node, input))
    }

    pub(super) fn recover(&mut self, index: usize) -> Result<(), Violation> {
        match self.trial.incidents.get(index).map(|it| it.harm) {
            None if self.damage.down.contains(&(index - self.trial.incidents.len())) => {}
            None => self.restart_switch(index - self.trial.incidents.len()),
            Some(Harm::KillSwitch { switch, .. }) => self.restart_switch(switch),
            Some(Harm::KillRank { rank, .. }) => {
                let script = self.runs[0].script.clone();
                // All ranks started again would be a new job, and not this one's affair.
                if !self.processes.iter().any(|it| it.program.ending.is_replacement) {
                    self.launch_rank(
                        Ending { rank, is_replacement: true, ..Ending::default() },
                        &script,
                    );
                }
            }
            Some(Harm::StopRank { rank, .. }) => self.resume(Node::Process(rank))?,
            Some(Harm::StopSwitch { switch, .. }) => {
                let mut struck = self.trial.incidents[..self.outcome.struck_at.len()].iter();
                let is_killed = struck.any(|it| matches!(it.harm, Harm::KillSwitch { switch: victim, .. } if victim == switch));
                if self.switches[switch].is_some() || !is_killed {
                    self.damage.down.remove(&switch);
                    // It may have been stopped while it was an orphan.
                    self.restart_switch(switch);
                }
                self.resume(Node::Switch(switch))?;
            }
            Some(Harm::HoldUpRank { rank, .. }) => {
                self.processes[rank].is_held_up = false;
                self.deliver(Node::Process(rank), Input::Wake)?;
            }
            Some(Harm::Partition { .. }) => {}
        }
        self.retransmit();
        Ok(())
    }
}
