//! Decides when to stop waiting for a call or a message, and what to blame.

use std::collections::BTreeMap;
use std::time::Duration;

use super::calls::Pool;
use super::liveness::{CONFIRMATION, GRACE};
use super::watch::{LATE_REPORT, Watch, timed_out};
use super::{Breakage, Session, words};
use crate::Rank;
use crate::control::Request;
use crate::control::explain::early_exit;
use crate::failure::{ErrorKind, Failure, name_ranks};
use crate::mesh::{Fault, Head};
use crate::timer::Timer;
use crate::wire::IP_UDP_BYTES;
use crate::work::Signature;
use crate::worker::Waiting;

/// A rank that has not moved its calls along for this long is held up, as by a signal handler.
const HELD_UP: Duration = Duration::from_secs(1);
/// How often a rank that is in a call looks at it, at the least.
const LOOK: Duration = Duration::from_millis(500);
/// How long to wait for all ranks to describe their calls, once two are known to differ.
const MISMATCH_WAIT: Duration = Duration::from_millis(1500);
/// The same if none are. It is longer than the controller waits.
const UNEXPLAINED_MISMATCH: Duration = Duration::from_secs(4);

/// What the ranks have said of a call on which they disagree.
struct Disagreement {
    number: u64,
    calls: BTreeMap<Rank, Signature>,
    since: Duration,
}

pub struct Stalls {
    watch: Watch,
    /// When the calls were last moved along.
    advanced: Duration,
    disagreement: Option<Disagreement>,
    /// Why a packet could not be sent to the switch.
    send_error: Option<String>,
}

impl Stalls {
    pub fn new(now: Duration) -> Self {
        Self { watch: Watch::new(now), advanced: now, disagreement: None, send_error: None }
    }

    /// The time between calls is nobody's fault.
    pub fn restart(&mut self, now: Duration) {
        (self.watch, self.advanced) = (Watch::new(now), now);
    }

    pub fn is_held_up(&self, now: Duration) -> bool {
        now >= self.advanced + HELD_UP
    }

    pub fn hear_call(&mut self, rank: usize, number: u64, call: Signature, now: Duration) {
        self.disagreement.take_if(|it| it.number > number);
        let known = self.disagreement.get_or_insert(Disagreement {
            number,
            calls: BTreeMap::new(),
            since: now,
        });
        if known.number == number {
            known.calls.insert(Rank(rank as u16), call);
        }
    }
}

impl Session {
    /// A packet for the switch could not be sent. That counts as loss, and explains a stall.
    pub fn handle_send_error(&mut self, error: &str) {
        self.stalls.send_error = Some(error.into());
    }

    pub(super) fn check_stalls(&mut self, timer: &mut Timer) -> Result<(), Breakage> {
        if self.stalls.is_held_up(self.now) {
            self.stalls.restart(self.now);
        }
        self.stalls.advanced = self.now;
        if self.is_idle() {
            return Ok(());
        }
        timer.has_passed(self.now, LOOK);
        let silence = self.calls.worker().map(|it| it.silence()).unwrap_or_default();
        self.stalls.watch.observe(self.now, self.calls.moved() + self.mesh.moved, silence);
        self.check_messages(timer)?;
        match self.calls.oldest() {
            Some(call) => self.check_call(timer, call),
            None => self.check_late_peers(timer),
        }
    }

    fn check_call(&mut self, timer: &mut Timer, call: Signature) -> Result<(), Breakage> {
        let number = self.calls.finished + 1;
        self.check_stops(timer, number).map_err(Breakage::remote)?;
        if self.calls.is_mismatched
            || self.stalls.disagreement.as_ref().is_some_and(|it| it.number == number)
        {
            return self.check_mismatch(timer, number, call).map_err(Breakage::remote);
        }
        if self.mesh.loss.is_some() && self.calls.needs_lost_rank(&self.mesh) {
            return self.check_lost_connection(timer);
        }
        let since = self.stalls.watch.stalled_since;
        if !timer.has_passed(since, LATE_REPORT) {
            return Ok(());
        }
        // Rank 0 has finished and taken the controller with it, so only the ring can tell of a death.
        if self.liveness.is_detached()
            && let Some(rank) = self.calls.ring().and_then(|it| it.lost_predecessor())
            && timer.has_passed(since, GRACE)
        {
            let message = format!("rank {rank} went before it had passed on all results");
            return Err(Breakage::remote(Failure::new(ErrorKind::RankLost, message)));
        }
        let late = self.late_for(number);
        // Only a host's leader hears the switch's answers, once its other ranks have given it a chunk.
        let suspect = self.calls.worker().and_then(|it| it.suspect());
        let suspect = suspect.filter(|_| !self.calls.needs_mesh());
        if !late.is_empty() || self.suspects_a_loss() {
            self.stalls.watch.unexplained_since = self.now;
        }
        if let Some(symptom) =
            self.stalls.watch.symptom(timer, self.settings.heartbeat_timeout, suspect.is_some())
        {
            // The controller may be cut off too, and so unable to confirm it.
            if let Some(loss) = self
                .mesh
                .loss
                .as_ref()
                .filter(|it| it.at + CONFIRMATION >= since && it.fault == Fault::Closed)
            {
                return Err(Breakage::remote(words::lost_rank(
                    &self.mesh,
                    loss,
                    self.settings.heartbeat_timeout,
                )));
            }
            let message = format!("{symptom}; {}", self.path_advice(suspect));
            return Err(Breakage::local(Failure::new(ErrorKind::Network, message)));
        }
        self.check_late(timer, &late, &format!("{} #{number}", call.name()), "begun this call")
    }

    /// Warns of the `late` ranks for which `what` waits, and gives up at the timeout.
    fn check_late(
        &mut self,
        timer: &mut Timer,
        late: &[Rank],
        what: &str,
        undone: &str,
    ) -> Result<(), Breakage> {
        let (watch, timeout) = (&mut self.stalls.watch, self.settings.timeout);
        if timer.has_passed(watch.stalled_since, timeout.max(LATE_REPORT)) {
            return Err(Breakage::local(timed_out(timeout, late, undone)));
        }
        if !late.is_empty() && watch.warnings.is_due(timer, watch.stalled_since, timeout) {
            let (seconds, late) =
                ((self.now - watch.stalled_since).as_secs(), name_ranks(late.iter().copied()));
            self.actions.warn(format!("{what} has waited {seconds} s for {late}"));
        }
        Ok(())
    }

    fn check_stops(&mut self, timer: &mut Timer, number: u64) -> Result<(), Failure> {
        for stop in &self.liveness.stops {
            let quiet_since = stop.at.max(self.stalls.watch.stalled_since);
            let is_hopeless = match stop.last_call {
                // A broken rank has finished this call, but hands nothing over and names nobody.
                Some(last) if number <= last => {
                    stop.is_fault
                        && self.calls.needs_mesh()
                        && timer.has_passed(quiet_since, 2 * GRACE)
                }
                Some(_) => true,
                None => {
                    !self.calls.may_outlive_a_rank(&self.mesh)
                        || timer.has_passed(quiet_since, GRACE)
                }
            };
            if is_hopeless {
                return Err(stop.failure.clone());
            }
            if let Some(worker) = self.calls.worker() {
                worker.hurry();
            }
        }
        Ok(())
    }

    /// A connection that is needed has been lost, and the controller has yet to say that its rank died.
    fn check_lost_connection(&self, timer: &mut Timer) -> Result<(), Breakage> {
        match (&self.mesh.loss, self.liveness.stops.iter().find(|it| it.is_fault)) {
            (Some(loss), _) if !timer.has_passed(loss.at, CONFIRMATION) => Ok(()),
            (_, Some(stop)) => Err(Breakage::remote(stop.failure.clone())),
            (Some(loss), None) => {
                let message = words::lost_connection(&self.mesh, loss);
                Err(Breakage::local(Failure::new(ErrorKind::Network, message)))
            }
            (None, None) => Ok(()),
        }
    }

    fn check_mismatch(
        &mut self,
        timer: &mut Timer,
        number: u64,
        call: Signature,
    ) -> Result<(), Failure> {
        let own = Rank(self.settings.rank as u16);
        let is_told = |it: &Disagreement| it.number == number && it.calls.contains_key(&own);
        if !self.stalls.disagreement.as_ref().is_some_and(is_told) {
            self.stalls.hear_call(self.settings.rank, number, call, self.now);
            self.mesh.broadcast(&Head::Disagree { number, call });
            if let Some(call) = call.call().filter(|_| !self.mesh.is_whole()) {
                self.uplinks[0].send(Request::Mismatch { number, call });
            }
        }
        // The calls go on meanwhile: on a ring, others need this rank to see the mismatch.
        let Some(Disagreement { calls, since, .. }) = &self.stalls.disagreement else {
            return Ok(());
        };
        let wait = match calls.values().any(|it| *it != call) {
            true if calls.len() == self.settings.world_size => Duration::ZERO,
            true => MISMATCH_WAIT,
            false => UNEXPLAINED_MISMATCH,
        };
        if timer.has_passed(*since, wait) { Err(words::differing(calls)) } else { Ok(()) }
    }

    fn path_advice(&self, suspect: Option<usize>) -> String {
        match (&self.calls.pool, suspect.and_then(|it| self.settings.meeting_at(it))) {
            (_, Some(meeting)) => {
                let (bytes, switch) =
                    (crate::wire::packet_bytes(self.terms.lanes) + IP_UDP_BYTES, meeting.address());
                let error =
                    self.stalls.send_error.as_ref().map(|it| format!(" (a send failed: {it})"));
                format!(
                    "the path MTU may be too small for packets of {bytes} bytes, or a firewall may drop \
                     UDP to {switch}{}; raise the MTU on every link, or lower SWITCHSUM_LANES",
                    error.unwrap_or_default()
                )
            }
            (Pool::Ring(ring), _) => ring.gap().unwrap_or_else(|| words::TCP_PATH_ADVICE.into()),
            _ => words::TCP_PATH_ADVICE.into(),
        }
    }

    /// The ranks that could end a message's wait.
    fn partners(&self, waiting: &Waiting) -> Vec<usize> {
        waiting.peer.map_or_else(|| self.mesh.others().collect(), |peer| vec![peer])
    }

    fn check_messages(&self, timer: &mut Timer) -> Result<(), Breakage> {
        if self.messages.is_idle() || (self.liveness.stops.is_empty() && self.mesh.loss.is_none()) {
            return Ok(());
        }
        let fault = self.liveness.stops.iter().find(|it| it.is_fault);
        // Two ranks may still finish what they have begun after a third has exited in a hurry.
        if let Some(stop) =
            fault.filter(|it| it.last_call.is_some() || timer.has_passed(it.at, GRACE))
        {
            return Err(Breakage::remote(stop.failure.clone()));
        }
        for waiting in self.messages.waiting().filter(|it| !it.is_framed) {
            let partners = self.partners(&waiting);
            if partners.iter().any(|&it| self.mesh.peers[it].fault.is_some()) && fault.is_none() {
                self.check_lost_connection(timer)?;
                continue;
            }
            let is_gone =
                |&rank: &usize| rank != self.mesh.rank && !self.mesh.peers[rank].is_member();
            let Some(&rank) = partners.first().filter(|_| partners.iter().all(is_gone)) else {
                continue;
            };
            match (fault, self.mesh.peers[rank].left_after) {
                (Some(stop), _) => return Err(Breakage::remote(stop.failure.clone())),
                // The collectives that it has finished can finish here too.
                (None, Some(finished))
                    if self.calls.finished < finished.min(self.calls.started()) => {}
                (None, Some(finished)) => {
                    return Err(Breakage::remote(early_exit(Rank(rank as u16), finished)));
                }
                (None, None) => self.check_lost_connection(timer)?,
            }
        }
        Ok(())
    }

    fn check_late_peers(&mut self, timer: &mut Timer) -> Result<(), Breakage> {
        let is_late = timer.has_passed(self.stalls.watch.stalled_since, LATE_REPORT);
        let Some(waiting) = self.messages.waiting().next().filter(|_| is_late) else {
            return Ok(());
        };
        let late: Vec<_> = self.partners(&waiting).into_iter().map(|it| Rank(it as u16)).collect();
        let (own, other) = if waiting.is_send { ("send", "recv") } else { ("recv", "send") };
        let tag = waiting.tag;
        self.check_late(
            timer,
            &late,
            &format!("{own} with tag {tag}"),
            &format!("called {other} with tag {tag}"),
        )
    }
}
