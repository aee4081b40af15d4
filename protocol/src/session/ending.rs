//! How a session fails and how it leaves, so that the others hear why and lose no result.

use std::time::Duration;

use super::joining::MESH_WAIT;
use super::uplink::Stage;
use super::{Breakage, Phase, Session, words};
use crate::action::Action;
use crate::control::Stop;
use crate::failure::Failure;
use crate::mesh::Head;
use crate::timer::Timer;
use crate::worker::Messages;

/// How long a failed rank waits to hear that the others have been told.
const FAREWELL: Duration = Duration::from_millis(500);

impl Session {
    /// Breaks the session for a reason of this rank's own, which the others are told.
    pub fn fail(&mut self, now: Duration, failure: Failure) {
        self.set_time(now);
        self.break_with(Breakage::local(failure));
    }

    /// [`Session::fail`], after which the others do not wait for this rank when they shrink.
    pub fn abort(&mut self, now: Duration, failure: Failure) {
        self.fail(now, failure);
        self.withdraw();
    }

    fn withdraw(&mut self) {
        if !std::mem::replace(&mut self.has_withdrawn, true) {
            self.mesh.broadcast(&Head::Leave(self.calls.finished));
        }
    }

    /// Starts to close. Calls that are unfinished are forgotten.
    ///
    /// The rank lingers until the others have finished the calls that it has: if the switch is lost
    /// meanwhile, they need its results.
    pub fn leave(&mut self, now: Duration) {
        self.set_time(now);
        let wait = match self.phase {
            Phase::Leaving(..) | Phase::Closed => return,
            // A silent rank is given up sooner. This outlasts an outage, and bounds the wait for one
            // that is alive and held up.
            Phase::Running => 2 * (self.settings.heartbeat_timeout + self.heartbeat()),
            _ => FAREWELL,
        };
        // A job too short for the usual warning.
        if let Some(loss) = self.mesh.unmade().filter(|it| self.now >= it.at + MESH_WAIT) {
            self.warn_of_no_failover(&loss);
        }
        for uplink in &mut self.uplinks {
            uplink.leave(self.calls.finished, None, &mut self.actions);
        }
        self.withdraw();
        // A rank that has failed is of no use to the others.
        if !matches!(self.phase, Phase::Running) {
            self.mesh.peers.iter_mut().for_each(|peer| peer.is_done = true);
        }
        self.phase = Phase::Leaving(self.now, wait);
    }

    pub(super) fn break_with(&mut self, mut breakage: Breakage) {
        if matches!(self.phase, Phase::Broken(..) | Phase::Leaving(..) | Phase::Closed) {
            return;
        }
        breakage.failure = breakage.failure.printable();
        let failure = match breakage.is_local {
            true => words::for_others(self.settings.rank, &breakage.failure),
            false => breakage.failure.clone(),
        };
        let finished = self.calls.finished;
        for uplink in &mut self.uplinks {
            uplink.leave(finished, Some(failure.clone()), &mut self.actions);
        }
        for peer in &mut self.mesh.peers {
            peer.outbox.drop_data();
            peer.owes_answer = true;
        }
        self.mesh.broadcast(&Head::Stop(Stop { last_call: Some(finished), failure }));
        self.mesh.raise_alarm(self.now);
        // Only a member of a group that had formed may shrink it.
        if !matches!(self.phase, Phase::Running) {
            self.withdraw();
        }
        self.calls.abort();
        self.messages = Messages::new(self.settings.world_size);
        self.phase = Phase::Broken(Some(self.now), breakage);
    }

    /// Tells each rank that has left when this one needs nothing more from it.
    pub(super) fn release_leavers(&mut self) {
        if self.liveness.stops.is_empty() {
            return;
        }
        let is_working = matches!(self.phase, Phase::Linking(_) | Phase::Running);
        for rank in self.mesh.others() {
            let peer = &mut self.mesh.peers[rank];
            if !peer.is_released
                && peer.left_after.is_some_and(|it| it <= self.calls.finished || !is_working)
            {
                peer.is_released = true;
                self.mesh.send(rank, &Head::Done);
            }
        }
    }

    pub(super) fn check_ending(&mut self, timer: &mut Timer) {
        let is_uplink_done = self.uplinks.iter().all(|it| it.stage == Stage::Off);
        let mut open = self.mesh.peers.iter().filter(|it| it.is_open());
        match &mut self.phase {
            Phase::Broken(telling @ Some(_), _) => {
                let is_told = is_uplink_done && !open.any(|it| it.owes_answer);
                if is_told || telling.is_some_and(|since| timer.has_passed(since, FAREWELL)) {
                    *telling = None;
                    self.close_ring_and_uplink();
                }
            }
            &mut Phase::Leaving(since, wait) => {
                let is_needed = open.any(|it| !it.is_done) || self.mesh.has_unwritten();
                let is_told = is_uplink_done || timer.has_passed(since, FAREWELL);
                if (is_told && !is_needed) || timer.has_passed(since, wait) {
                    self.close_ring_and_uplink();
                    self.mesh.close(&mut self.actions);
                    self.actions
                        .queue
                        .extend(self.strangers.drain(..).map(|it| Action::Close(it.0)));
                    self.actions.push(Action::StopAccepting);
                    self.phase = Phase::Closed;
                }
            }
            _ => {}
        }
    }

    fn close_ring_and_uplink(&mut self) {
        self.uplinks.iter_mut().for_each(|it| it.close(Stage::Off, &mut self.actions));
        if let Some(ring) = self.calls.ring() {
            ring.close(&mut self.actions);
        }
    }
}
