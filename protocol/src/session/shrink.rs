//! How the survivors of a failure agree on a smaller group.
//!
//! Each rank tells the others its *view*: the ranks that it, and every rank in the view, takes for
//! alive. Views only shrink. A rank whose view all its members share *commits* to it, and the group
//! forms once all have committed. A rank is in at most one group that forms, and a group needs more
//! than half of the old ranks, so there are never two. Exactly half needs the controller's word.

use std::time::Duration;

use super::joining::Joining;
use super::liveness::Liveness;
use super::stalls::Stalls;
use super::uplink::Stage;
use super::watch::{Warnings, timed_out};
use super::{Breakage, Phase, Session};
use crate::Rank;
use crate::call::Algorithm;
use crate::failure::{ErrorKind, Failure, name_ranks};
use crate::hash::hash;
use crate::mesh::Head;
use crate::timer::Timer;
use crate::worker::Messages;

pub struct Shrinking {
    since: Duration,
    view: Vec<Rank>,
    has_committed: bool,
    warnings: Warnings,
}

/// The ranks of a [`Head::View`] or a [`Head::Commit`].
fn members(proposal: &Option<Head>) -> Option<&[Rank]> {
    match proposal {
        Some(Head::View(ranks) | Head::Commit(ranks)) => Some(ranks),
        _ => None,
    }
}

fn left_out(reason: String) -> Breakage {
    Breakage::local(Failure::new(ErrorKind::RankLost, format!("{reason}; restart the job")))
}

impl Session {
    /// Breaks the session if it is still running, as the first step of [`Session::shrink`].
    ///
    /// # Errors
    ///
    /// If it has aborted, closed or failed to shrink before, or its job has no mesh.
    pub fn prepare_to_shrink(&mut self, now: Duration) -> Result<(), Failure> {
        self.set_time(now);
        if !self.mesh.exists() {
            return Err(self.no_mesh("shrink"));
        }
        if self.has_withdrawn || !matches!(self.phase, Phase::Running | Phase::Broken(..)) {
            let message = "this rank has aborted, closed or been left out; restart the job";
            return Err(Failure::new(ErrorKind::Aborted, message));
        }
        let known = self.liveness.stops.iter().find(|it| it.is_fault).map(|it| it.failure.clone());
        let asked = || Breakage::local(Failure::new(ErrorKind::Aborted, "it called shrink"));
        self.break_with(known.map_or_else(asked, Breakage::remote));
        Ok(())
    }

    /// Starts to form a group of the ranks that are alive and do the same. The session is
    /// [`super::State::Joining`] until it runs with a new rank and world size, or is broken again.
    ///
    /// # Errors
    ///
    /// As [`Session::prepare_to_shrink`].
    pub fn shrink(&mut self, now: Duration) -> Result<(), Failure> {
        self.prepare_to_shrink(now)?;
        let (since, view, warnings) = (self.now, Vec::new(), Warnings::default());
        self.phase = Phase::Shrinking(Shrinking { since, view, has_committed: false, warnings });
        Ok(())
    }

    pub(super) fn hear_proposal(&mut self, from: usize, head: Head) {
        match (&self.phase, head) {
            // Then all have committed, though some of their commits are still on the way.
            (Phase::Shrinking(it), Head::Formed)
                if it.has_committed && it.view.contains(&Rank(from as u16)) =>
            {
                let place = it.view.iter().filter(|it| usize::from(it.0) < from).count();
                self.form();
                self.mesh.peers[place].is_behind = false;
            }
            (_, Head::Formed) => {}
            (_, head) => self.liveness.proposals[from] = Some(head),
        }
    }

    /// The largest view that agrees with all that is known.
    fn view(&self, previous: &[Rank]) -> Vec<Rank> {
        let own = Rank(self.settings.rank as u16);
        let mut view: Vec<_> = (0..self.settings.world_size as u16).map(Rank).collect();
        view.retain(|&it| {
            let is_alive = it == own || self.mesh.peers[usize::from(it.0)].is_member();
            is_alive && (previous.is_empty() || previous.contains(&it))
        });
        for rank in self.mesh.others() {
            let peer = Rank(rank as u16);
            match members(&self.liveness.proposals[rank]).filter(|_| view.contains(&peer)) {
                Some(theirs) if theirs.contains(&own) => view.retain(|it| theirs.contains(it)),
                Some(_) => view.retain(|&it| it != peer),
                None => {}
            }
        }
        view
    }

    pub(super) fn check_shrinking(&mut self, timer: &mut Timer) -> Result<(), Breakage> {
        let Phase::Shrinking(Shrinking { view: previous, has_committed, .. }) = &self.phase else {
            return Ok(());
        };
        // Forming closes the connection to a rank that is taken for dead, which is to hear that first.
        if self.mesh.loss.as_ref().is_some_and(|it| it.at == self.now) && self.mesh.has_unwritten()
        {
            return Ok(());
        }
        let (own, world) = (Rank(self.settings.rank as u16), self.settings.world_size);
        let proposal = |rank: &Rank| &self.liveness.proposals[usize::from(rank.0)];
        let others =
            |view: &[Rank]| view.iter().copied().filter(|&it| it != own).collect::<Vec<_>>();
        let is_committed =
            |rank: &Rank| matches!(proposal(rank), Some(Head::Commit(it)) if it == previous);
        if *has_committed && others(previous).iter().all(is_committed) {
            self.form();
            return Ok(());
        }
        // A commit is taken back only when some member has moved on without giving its own. If one
        // has merely been lost, its commit may have reached the others.
        let has_moved_on = |rank: &Rank| members(proposal(rank)).is_some_and(|it| it != previous);
        let view = match *has_committed && !others(previous).iter().any(has_moved_on) {
            true => previous.clone(),
            false => self.view(previous),
        };
        let has_committed = *has_committed && view == *previous;
        let is_lost =
            |rank: &Rank| !self.mesh.peers[usize::from(rank.0)].is_member() && !is_committed(rank);
        if let Some(rank) = others(&view).into_iter().find(is_lost) {
            return Err(left_out(format!("rank {rank} was lost just as the new group formed")));
        }
        // With no switch, rank 0 is the controller, and so decides a tie.
        let may_win_tie = self.settings.has_switch() || view.contains(&Rank(0));
        if 2 * view.len() < world + usize::from(!may_win_tie) {
            let ranks = name_ranks(view.iter().copied());
            return Err(left_out(format!(
                "this rank is left with {ranks} of {world}, and the others may have gone on without it"
            )));
        }
        let agrees = |rank: &Rank| members(proposal(rank)) == Some(&view);
        let late: Vec<_> = others(&view).into_iter().filter(|it| !agrees(it)).collect();
        if view != *previous {
            self.mesh.broadcast(&Head::View(view.clone()));
        }
        let commits = late.is_empty() && !has_committed;
        let Phase::Shrinking(shrinking) = &mut self.phase else { return Ok(()) };
        (shrinking.view, shrinking.has_committed) = (view.clone(), has_committed || commits);
        if commits {
            self.mesh.broadcast(&Head::Commit(view));
            return self.check_shrinking(timer);
        }
        let (since, timeout) = (shrinking.since, self.settings.timeout);
        if timer.has_passed(since, timeout) {
            return Err(Breakage::local(timed_out(timeout, &late, "called shrink")));
        }
        if !late.is_empty() && shrinking.warnings.is_due(timer, since, timeout) {
            let (seconds, late) = ((self.now - since).as_secs(), name_ranks(late));
            self.actions.warn(format!("shrink has waited {seconds} s for {late}"));
        }
        Ok(())
    }

    /// Becomes a member of the group that it has committed to.
    fn form(&mut self) {
        let Phase::Shrinking(Shrinking { view, .. }) =
            std::mem::replace(&mut self.phase, Phase::Running)
        else {
            return;
        };
        let (old, now) = (self.terms.instance, self.now);
        let is_tie = 2 * view.len() == self.settings.world_size && self.settings.has_switch();
        if let Some(ring) = self.calls.ring() {
            ring.close(&mut self.actions);
        }
        self.mesh.shrink(&view, now, &mut self.actions);
        (self.settings.rank, self.settings.world_size) = (self.mesh.rank, view.len());
        self.terms.instance = hash(view.iter().map(|it| it.0.into()).chain([old]));
        self.calls = self.calls.shrink(&view, self.mesh.rank, self.settings.window);
        self.messages = Messages::new(view.len());
        (self.liveness, self.stalls) = (Liveness::detached(view.len(), now), Stalls::new(now));
        let stage = if self.settings.has_switch() { Stage::Resting(now) } else { Stage::Off };
        self.uplinks.iter_mut().for_each(|it| it.close(stage, &mut self.actions));
        if is_tie || self.settings.algorithm == Algorithm::Switch {
            self.phase = Phase::Joining(Joining::new(now, is_tie.then_some(old)));
        }
        self.terms.former_ranks = view;
    }
}
