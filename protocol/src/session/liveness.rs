//! Who is alive, and what a loss means for the job.
//!
//! While the mesh is whole, ranks know each other's fate first hand, and the controller is only a
//! source of slots: losing it is an *outage*, after which the job goes on and tries to join again.
//! Otherwise the controller has the last word, and losing it stops the job.

use std::time::Duration;

use super::uplink::{Stage, Uplink};
use super::{Breakage, Phase, Session, words};
use crate::Rank;
use crate::call::{Algorithm, Path};
use crate::control::{Progress, Request, Share, Stop, ToController};
use crate::failure::{ErrorKind, Failure};
use crate::mesh::{Fault, Head, Loss};
use crate::timer::Timer;

/// How long a piece of news may lag behind the loss that it explains, and how long a call that a
/// vanished rank may have finished can go without a result.
pub const GRACE: Duration = Duration::from_secs(1);
/// How long the controller may take to confirm that a rank which the mesh has lost is dead. Their
/// heartbeats are not in step.
pub const CONFIRMATION: Duration = Duration::from_millis(1500);
/// Between attempts to join a lost controller again, and the longest that one may take to connect.
pub const REJOIN_PAUSE: Duration = Duration::from_millis(250);
const REJOIN_CONNECT: Duration = Duration::from_secs(1);
/// After so long with no new connection, those that are missing are worth a warning. TCP has tried
/// three times by then.
const UNMADE_WARNING: Duration = Duration::from_millis(3500);
/// How often a rank that is in a call reports, so that a late rank is known soon.
const BUSY_BEAT: Duration = Duration::from_millis(250);

/// A reason why calls cannot go on for ever.
pub struct KnownStop {
    /// The last call that can still finish. Unknown when a rank or a switch vanished.
    pub last_call: Option<u64>,
    pub failure: Failure,
    pub at: Duration,
    /// Something went wrong, as opposed to a rank coming to its end.
    pub is_fault: bool,
}

/// The time since the controller was lost.
struct Outage {
    at: Duration,
    /// When the controller last spoke.
    heard: Duration,
    /// `None` if rank 0 simply finished, and took the controller with it.
    cause: Option<Failure>,
    /// A controller has answered since.
    is_answered: bool,
}

pub struct Liveness {
    /// In the order that this rank learned of them.
    pub stops: Vec<KnownStop>,
    /// What became of the switch when it was last lost.
    pub last_cause: Option<String>,
    /// By rank: what it has said on shrinking.
    pub proposals: Vec<Option<Head>>,
    outage: Option<Outage>,
    /// How many outages the job has had, which tells news of one from an echo.
    outages: u64,
    /// The controller's word that a rank has vanished, and when it came.
    report: Option<(Failure, Duration)>,
    /// A call's number, and who the controller says has not begun it.
    late: Option<(u64, Vec<Rank>)>,
    /// The calls begun that the other ranks were last told of, and when.
    announced: (u64, Duration),
    has_warned: bool,
}

impl Liveness {
    pub fn new(world: usize) -> Self {
        Self {
            stops: Vec::new(),
            last_cause: None,
            proposals: vec![None; world],
            outage: None,
            outages: 0,
            report: None,
            late: None,
            announced: (0, Duration::ZERO),
            has_warned: false,
        }
    }

    pub fn end_outage(&mut self) {
        self.outage = None;
    }

    /// That of a group which starts with no controller.
    pub fn detached(world: usize, at: Duration) -> Self {
        Self {
            outage: Some(Outage { at, heard: Duration::ZERO, cause: None, is_answered: true }),
            ..Self::new(world)
        }
    }

    pub fn is_detached(&self) -> bool {
        self.outage.is_some()
    }
}

impl Session {
    fn can_fail_over(&self) -> bool {
        self.mesh.is_whole() && self.settings.algorithm != Algorithm::Switch
    }

    pub(super) fn add_stop(
        &mut self,
        Stop { last_call, failure }: Stop,
        is_fault: bool,
    ) -> &mut KnownStop {
        self.liveness.stops.push(KnownStop {
            last_call,
            failure: failure.printable(),
            at: self.now,
            is_fault,
        });
        // With a rank gone, the job can never be granted again.
        for uplink in &mut self.uplinks {
            if !matches!(uplink.stage, Stage::Admitted | Stage::Leaving) {
                uplink.close(Stage::Off, &mut self.actions);
            }
        }
        self.liveness.stops.last_mut().expect("just added")
    }

    pub(super) fn hear_controller_stop(&mut self, stop: Stop) {
        match stop.last_call {
            Some(_) => _ = self.add_stop(stop, false),
            // That rank may only have lost its switch.
            None => drop(self.liveness.report.get_or_insert((stop.failure, self.now))),
        }
    }

    pub(super) fn hear_who_is_late(&mut self, number: u64, late: Vec<Rank>, notes: Vec<String>) {
        // If the switch is the ranks' only way to each other, they can be heard again from now on.
        if let Some(outage) = self.liveness.outage.as_mut().filter(|it| !it.is_answered) {
            outage.is_answered = true;
            if self.uplinks.len() == 1 {
                self.mesh.forgive_silence(self.now);
            }
        }
        match &mut self.phase {
            Phase::Joining(joining) => joining.hear(late, notes),
            _ => self.liveness.late = Some((number, late)),
        }
    }

    /// Who has not begun call `number`.
    pub(super) fn late_for(&self, number: u64) -> Vec<Rank> {
        if self.liveness.is_detached() {
            let late = self.mesh.others().filter(|&it| self.mesh.peers[it].began < number);
            return late.map(|rank| Rank(rank as u16)).collect();
        }
        let late = self.liveness.late.as_ref().filter(|it| it.0 == number);
        let own = Rank(self.settings.rank as u16);
        late.into_iter().flat_map(|it| &it.1).copied().filter(|&it| it != own).collect()
    }

    /// Whether a loss that is not yet certain may be why nothing moves.
    pub(super) fn suspects_a_loss(&self) -> bool {
        let (wait, timeout) = (2 * self.heartbeat(), self.settings.heartbeat_timeout);
        let outage = self.liveness.outage.as_ref().filter(|it| it.cause.is_some());
        self.liveness.report.is_some()
            || outage.is_some_and(|it| self.now < it.at + 2 * timeout)
            || self
                .uplinks
                .iter()
                .any(|it| it.stage == Stage::Admitted && self.now > it.heard + wait)
            || (self.calls.needs_mesh() && self.mesh.has_silence(self.now, wait))
    }

    pub(super) fn hear_refusal(&mut self, switch: usize, failure: Failure) {
        let is_loss = matches!(failure.kind, ErrorKind::SwitchLost | ErrorKind::RankLost);
        if matches!(self.phase, Phase::Joining(_)) && (self.is_new() || !is_loss) {
            self.uplinks[switch].close(Stage::Off, &mut self.actions);
            self.break_with(Breakage::remote(failure));
        } else if failure.kind == ErrorKind::Aborted {
            self.uplinks[switch].close(Stage::Off, &mut self.actions);
            self.add_stop(Stop { last_call: Some(0), failure }, true);
        } else if switch > 0 {
            self.lose_controller(switch, Some(failure));
        } else {
            // A refusal to take the job back says nothing new about why it left.
            let outage = self.liveness.outage.take();
            self.lose_controller(0, Some(failure));
            self.liveness.outage = outage.or(self.liveness.outage.take());
        }
    }

    pub(super) fn lose_controller_to(&mut self, switch: usize, fate: &str) {
        let name = self.terms.switch_name.as_deref().filter(|_| switch == 0);
        let cause =
            self.settings.meeting_at(switch).map(|it| words::lost_controller(&it, name, fate));
        self.lose_controller(switch, cause);
    }

    /// The connection to the controller has ended, with a `cause` if that was not expected.
    pub(super) fn lose_controller(&mut self, switch: usize, cause: Option<Failure>) {
        if self.uplinks[switch].stage == Stage::Leaving {
            self.uplinks[switch].close(Stage::Off, &mut self.actions);
        } else if self.is_new() {
            self.lose_first_controller(cause);
        } else if self.uplinks.len() > 1 && !self.uplinks[switch].is_member {
            // No rank has a pool there, and the job goes on with the other switches.
            self.retry_controller(switch, "it closed the connection or said nothing");
        } else {
            let count = self.liveness.outages + 1;
            self.mesh.broadcast(&Head::Detached { count, cause: cause.clone() });
            self.detach(count, cause);
        }
    }

    /// One rank's loss of the controller is all ranks', since a pool needs them all.
    pub(super) fn hear_detached(&mut self, count: u64, cause: Option<Failure>) {
        let is_news = count > self.liveness.outages;
        match &self.liveness.outage {
            Some(outage) if is_news => {
                let outage = Outage { cause: outage.cause.clone().or(cause.clone()), ..*outage };
                self.detach(count, cause);
                self.liveness.outage = Some(outage);
            }
            None if is_news => self.detach(count, cause),
            _ => {}
        }
    }

    fn detach(&mut self, count: u64, cause: Option<Failure>) {
        let liveness = &mut self.liveness;
        let heard = liveness.outage.as_ref().map_or(self.uplinks[0].heard, |it| it.heard);
        // With several switches, the first may have been away for long.
        if let Some(cause) =
            cause.as_ref().filter(|_| liveness.outage.is_none() || self.uplinks.len() > 1)
        {
            liveness.last_cause = Some(cause.clone().printable().message);
        }
        liveness.outage = Some(Outage { at: self.now, heard, cause, is_answered: false });
        (liveness.outages, liveness.report, liveness.late) = (count, None, None);
        liveness.announced.0 = u64::MAX;
        self.calls.lose_leases();
        self.switches_joined_at = None;
        let is_working =
            matches!(self.phase, Phase::Joining(_) | Phase::Linking(_) | Phase::Running);
        let returns = is_working && self.settings.has_switch() && liveness.stops.is_empty();
        let stage = if returns { Stage::Resting(self.now + REJOIN_PAUSE) } else { Stage::Off };
        for uplink in self.uplinks.iter_mut().filter(|it| it.stage != Stage::Leaving) {
            uplink.close(stage, &mut self.actions);
        }
    }

    pub(super) fn check_liveness(&mut self, timer: &mut Timer) {
        let progress = self.reported_progress();
        (0..self.uplinks.len()).for_each(|switch| self.check_controller(switch, progress, timer));
        self.announce(progress, timer);
        // A rank was last heard up to a heartbeat before the switch that carried its words died.
        let is_cut_off = self.liveness.outage.as_ref().is_some_and(|it| {
            !it.is_answered && it.cause.as_ref().is_some_and(|it| it.kind == ErrorKind::SwitchLost)
        });
        let extra = if is_cut_off { self.heartbeat() } else { Duration::ZERO };
        self.mesh.handle_timeout(timer, self.settings.heartbeat_timeout, extra, &mut self.actions);
        self.check_listener();
        if self.can_fail_over() {
            self.calls.fail_over(&mut self.mesh);
        } else if !self.liveness.stops.iter().any(|it| it.last_call.is_none())
            && let Some((failure, since)) = self.fatal_loss(timer)
        {
            if let Some(Loss { rank, fault: Fault::Silent(_), .. }) = self.mesh.loss {
                self.mesh.broadcast(&Head::Silent(Rank(rank as u16)));
            }
            self.add_stop(Stop { last_call: None, failure }, true).at = since;
        }
        self.report_changes();
        self.release_leavers();
    }

    /// Keeps the connection to a controller going, or gives it up.
    fn check_controller(&mut self, switch: usize, progress: Progress, timer: &mut Timer) {
        let is_busy = progress.started > progress.finished || self.is_new();
        let period =
            if is_busy { BUSY_BEAT.min(self.heartbeat()) } else { self.heartbeat() * 3 / 4 };
        let uplink = &mut self.uplinks[switch];
        if let Some(packets) = self.calls.worker().map(|it| it.heard_from(switch))
            && packets != uplink.packets.0
        {
            uplink.packets = (packets, self.now);
        }
        let (timeout, Uplink { stage, heard, packets, .. }) =
            (self.settings.heartbeat_timeout, &*uplink);
        let (heard, last_packet) = (*heard, packets.1);
        match *stage {
            Stage::Connecting => {
                let is_starting = self.is_new() || self.switches_joined_at.is_some();
                let patience =
                    if is_starting { timeout.min(self.settings.timeout) } else { REJOIN_CONNECT };
                if timer.has_passed(heard, patience) {
                    self.retry_controller(switch, "timed out");
                }
            }
            Stage::Joining | Stage::Admitted => {
                // Failing over is harmless, so it need not wait until the switch is certainly dead.
                let is_spare = self.can_fail_over() && self.settings.has_switch();
                // Packets from the switch show that it lives, even if its heartbeats are held up.
                if timer.has_passed(heard, if is_spare { timeout / 2 } else { timeout })
                    && timer.has_passed(last_packet, GRACE)
                {
                    let silent = if is_spare {
                        "has been silent".into()
                    } else {
                        words::silent_for(timeout)
                    };
                    self.lose_controller_to(
                        switch,
                        &format!("{silent}: it is dead or stopped, or a link is down"),
                    );
                }
            }
            _ => {}
        }
        if self.uplinks[switch].handle_timeout(timer, period, &mut self.actions) {
            let heartbeat = self.heartbeat_of(progress);
            self.uplinks[switch].send(heartbeat);
        }
    }

    fn heartbeat_of(&mut self, progress: Progress) -> ToController {
        let share = |(switch, share): (Option<usize>, f64)| {
            let meeting = switch.and_then(|it| self.settings.meeting_at(it));
            Share { switch: meeting.map(|it| it.address().into()), share }
        };
        match self.calls.worker().map(|it| it.shares()).filter(|it| !it.is_empty()) {
            Some(shares) => {
                ToController::Shares { progress, shares: shares.into_iter().map(share).collect() }
            }
            None => Request::Progress(progress).into(),
        }
    }

    /// With no controller to ask, ranks tell each other which calls they have begun.
    fn announce(&mut self, progress: Progress, timer: &mut Timer) {
        let announced = &mut self.liveness.announced;
        if self.liveness.outage.is_some()
            && announced.0 != progress.started
            && timer.is_due(&mut announced.1, BUSY_BEAT)
        {
            announced.0 = progress.started;
            self.mesh.broadcast(&Head::Began(progress.started));
        }
    }

    /// A rank whose thread is held up inside a call is only late, and says so.
    fn reported_progress(&self) -> Progress {
        let progress = self.calls.progress();
        match self.stalls.is_held_up(self.now) {
            true => Progress { started: progress.finished, call: None, ..progress },
            false => progress,
        }
    }

    /// For a job that cannot fail over: the loss that stops it, and since when that has been known.
    fn fatal_loss(&mut self, timer: &mut Timer) -> Option<(Failure, Duration)> {
        let (timeout, beat) = (self.settings.heartbeat_timeout, self.heartbeat());
        let (cause, at, heard, is_over) = match (&self.liveness.outage, &self.liveness.report) {
            (Some(it), _) => (it.cause.clone(), it.at, it.heard, it.is_answered),
            (None, Some((failure, at))) => (Some(failure.clone()), *at, *at, false),
            (None, None) => {
                self.check_failover_warning(timer);
                return None;
            }
        };
        let with_advice = |Failure { kind, message }, rest: &str| match kind {
            ErrorKind::SwitchLost => {
                Failure::new(kind, format!("{message}{rest}; restart it, then the job"))
            }
            _ => Failure::new(kind, message),
        };
        let Some(loss) = &self.mesh.loss else {
            // The last connections may be about to come up, and a rank that the controller takes for
            // dead may be about to say that it has only lost its switch.
            let is_final =
                self.settings.algorithm == Algorithm::Switch && self.liveness.is_detached();
            let may_mend = self.mesh.exists() && !is_final;
            let cause = cause.filter(|_| !may_mend || timer.has_passed(at, GRACE));
            return cause.map(|it| (with_advice(it, ""), at));
        };
        let is_switch =
            !is_over && cause.as_ref().is_some_and(|it| it.kind == ErrorKind::SwitchLost);
        let failure = match (cause, &loss.fault) {
            (Some(cause), Fault::Unreachable(_)) => with_advice(cause, ""),
            // That rank may have failed to join, and gone before it could say why.
            (Some(cause), _)
                if cause.kind == ErrorKind::SwitchLost && !self.mesh.peers[loss.rank].is_ready =>
            {
                with_advice(cause, &format!(", and rank {} never finished connecting", loss.rank))
            }
            // The job had been going on without that connection.
            (Some(cause), _) if loss.at + CONFIRMATION < heard => with_advice(
                cause,
                &format!(", and the connection to rank {} was lost before that", loss.rank),
            ),
            (Some(cause), Fault::Silent(since)) if is_switch && *since <= at + beat => {
                let silent = words::silent_for(timeout);
                with_advice(
                    cause,
                    &format!(
                        ", and rank {} {silent}, as it would be if that switch is the only way to it",
                        loss.rank
                    ),
                )
            }
            _ => words::lost_rank(&self.mesh, loss, timeout),
        };
        Some((failure, loss.at))
    }

    fn check_failover_warning(&mut self, timer: &mut Timer) {
        // A controller that has spoken since would have said so if the rank were dead.
        let is_alive = |loss: &&Loss| self.uplinks[0].heard >= loss.at + CONFIRMATION;
        let loss = self.mesh.loss.as_ref().filter(is_alive).cloned();
        let loss = loss
            .or_else(|| self.mesh.unmade().filter(|it| timer.has_passed(it.at, UNMADE_WARNING)));
        if let Some(loss) = loss.filter(|_| self.liveness.stops.is_empty()) {
            self.warn_of_no_failover(&loss);
        }
    }

    pub(super) fn warn_of_no_failover(&mut self, loss: &Loss) {
        if (self.calls.path(), self.settings.algorithm) == (Path::Switch, Algorithm::Auto)
            && !std::mem::replace(&mut self.liveness.has_warned, true)
        {
            let symptom = words::lost_connection(&self.mesh, loss);
            self.actions
                .warn(format!("the job stays on the switch, and has no failover: {symptom}"));
        }
    }
}
