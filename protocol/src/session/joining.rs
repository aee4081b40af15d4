//! From the first connection to the controller until calls can be made.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::calls::Pool;
use super::lease::dialect_of;
use super::liveness::{GRACE, REJOIN_PAUSE};
use super::ring::Ring;
use super::settings::{Endpoints, Meeting};
use super::uplink::Stage;
use super::watch::{DEAD_PATH_MARGIN, Warnings, timed_out};
use super::{Breakage, Phase, Session, Terms, words};
use crate::action::Action;
use crate::call::Algorithm;
use crate::control::{Admission, Connection, Features, Grant, Introduction, Join, Resume, Route};
use crate::failure::{ErrorKind, Failure, name_ranks, printable};
use crate::limits::{MAX_LANES, MAX_SLOTS, MIN_LANES, MIN_SLOTS};
use crate::mesh::Mesh;
use crate::timer::Timer;
use crate::wire::VERSION;
use crate::worker::{Dialect, RING_LANES, RING_SLOTS};
use crate::{Epoch, JobId, Rank, Round};

/// A switch that is started together with its ranks gets this long to open its port.
pub const SWITCH_START: Duration = Duration::from_secs(2);
/// How long a job that could start waits for its next connection between ranks.
pub const MESH_WAIT: Duration = Duration::from_millis(500);
pub const CONNECT_PAUSE: Duration = Duration::from_millis(50);
const NO_SWITCH: &str = "SWITCHSUM_SWITCH is not set";

pub struct Joining {
    since: Duration,
    /// For a group that has shrunk to exactly half: the instance that it is a half of.
    half_of: Option<u64>,
    /// Who has not joined, once the controller has said.
    late: Option<Vec<Rank>>,
    notes: Vec<String>,
    warnings: Warnings,
}

impl Joining {
    pub fn new(since: Duration, half_of: Option<u64>) -> Self {
        Self { since, half_of, late: None, notes: Vec::new(), warnings: Warnings::default() }
    }

    pub fn hear(&mut self, late: Vec<Rank>, notes: Vec<String>) {
        (self.late, self.notes) = (Some(late), notes);
    }
}

impl Session {
    /// A world of one with no switch needs no network.
    pub(super) fn start_alone(&mut self) {
        let nowhere = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);
        let fallback = (self.settings.algorithm == Algorithm::Auto).then(|| NO_SWITCH.into());
        let mut admission = Admission::from(Grant {
            job: JobId(0),
            epoch: Epoch(0),
            slots: RING_SLOTS,
            lanes: RING_LANES,
            first_round: Round(0),
            route: Route::Ring { next: nowhere, fallback },
        });
        admission.features = Some(self.settings.features.clone());
        (admission.direct, admission.peers) = (self.settings.direct, vec![nowhere]);
        self.admit(admission);
        self.uplinks[0].stage = Stage::Off;
    }

    /// Whether this rank has yet to be admitted for the first time.
    pub(super) fn is_new(&self) -> bool {
        self.terms.slots == 0
    }

    /// The connection of an [`Action::ConnectController`] or an [`Action::ConnectSwitch`] is made.
    pub fn handle_controller_open(
        &mut self,
        now: Duration,
        connection: Connection,
        endpoints: Endpoints,
    ) {
        self.set_time(now);
        let Some(switch) = self.switch_of(connection) else { return };
        let (settings, Endpoints { udp_port, tcp_port, slots, lanes, max_lanes, .. }) =
            (&self.settings, endpoints);
        let mut introduction = Introduction::from(Join {
            version: VERSION,
            job: settings.job.clone(),
            key: settings.key.clone(),
            rank: Rank(settings.rank as u16),
            world_size: settings.world_size,
            pid: settings.pid,
            algorithm: settings.algorithm,
            slots,
            lanes,
            max_lanes,
            udp_port,
            ring_port: tcp_port,
        });
        let half_of = match &self.phase {
            Phase::Joining(joining) if switch == 0 => joining.half_of,
            _ => None,
        };
        introduction.spare_slots = endpoints.spare_slots;
        introduction.features = settings.features.clone();
        introduction.heartbeat_timeout = settings.heartbeat_timeout;
        (introduction.direct, introduction.host) = (settings.direct, endpoints.host);
        introduction.resume = (!self.is_new()).then(|| Resume::new(self.terms.instance, half_of));
        if switch == 0 {
            self.endpoints = Some(endpoints);
        }
        self.uplinks[switch].join(introduction, self.now);
    }

    /// The controller did not answer, for `reason`.
    pub(super) fn retry_controller(&mut self, switch: usize, reason: &str) {
        if switch > 0 {
            return self.retry_switch(switch, reason);
        }
        let pause = if self.is_new() { CONNECT_PAUSE } else { REJOIN_PAUSE };
        let (Phase::Joining(joining), Some(meeting)) = (&self.phase, &self.settings.meeting) else {
            return self.uplinks[0].close(Stage::Resting(self.now + pause), &mut self.actions);
        };
        let waited = self.now - joining.since;
        let patience = match self.is_new() {
            true if !self.settings.has_switch() && self.settings.rank != 0 => Duration::MAX,
            true => SWITCH_START.min(self.settings.timeout),
            false => self.settings.heartbeat_timeout,
        };
        let failure = (waited + pause >= patience).then(|| meeting.unreachable(reason));
        // Soon at first, as a rendezvous opens at about the time that the others come.
        let pause = pause.min(waited + Duration::from_millis(1));
        self.uplinks[0].close(Stage::Resting(self.now + pause), &mut self.actions);
        failure.into_iter().for_each(|failure| self.break_with(Breakage::local(failure)));
    }

    /// The controller of a rank that is still new has gone.
    pub(super) fn lose_first_controller(&mut self, cause: Option<Failure>) {
        let Phase::Joining(joining) = &mut self.phase else { return };
        // It was that of an earlier rank 0, and the new one is yet to come.
        let is_stale = !self.settings.has_switch()
            && joining.late.take().is_none_or(|it| it.contains(&Rank(0)));
        match cause {
            Some(failure) if !is_stale => {
                self.uplinks[0].close(Stage::Off, &mut self.actions);
                self.break_with(Breakage::remote(failure));
            }
            _ => self.retry_controller(0, "another program has that port"),
        }
    }

    pub(super) fn is_valid(&self, Admission { grant, places, .. }: &Admission) -> bool {
        (MIN_SLOTS..=MAX_SLOTS).contains(&grant.slots)
            && (MIN_LANES..=MAX_LANES.max(RING_LANES)).contains(&grant.lanes)
            && places.fit(self.settings.world_size)
    }

    /// Takes a pool on one of the job's switches.
    pub(super) fn lease(&mut self, switch: usize, admission: Admission, is_first: bool) {
        let retains = self.settings.retains_results
            && self.mesh.exists()
            && self.settings.algorithm != Algorithm::Switch;
        self.calls.lease(switch, admission, retains, is_first);
    }

    pub(super) fn admit(&mut self, admission: Admission) {
        let Grant { slots, lanes, route, .. } = &admission.grant;
        let invalid = match route {
            Route::Switch { .. } if !self.settings.has_switch() => Some(Failure::new(
                ErrorKind::Settings,
                "SWITCHSUM_RENDEZVOUS is a switch's address; set SWITCHSUM_SWITCH to it instead",
            )),
            _ if !self.is_valid(&admission) => {
                Some(Failure::new(ErrorKind::Refused, words::INVALID_GRANT))
            }
            _ => None,
        };
        if let Some(failure) = invalid {
            return self.break_with(Breakage::local(failure));
        }
        let is_new = self.is_new();
        if !is_new && admission.instance != self.terms.instance {
            // An older switch has taken the place of the one that was lost, and knows no failover.
            return self.uplinks[0].close(Stage::Off, &mut self.actions);
        }
        self.uplinks[0].stage = Stage::Admitted;
        self.liveness.end_outage();
        if is_new {
            self.agree(&admission);
        }
        if let Some(warning) = &admission.warning {
            self.actions.warn(printable(warning).into());
        }
        match admission.grant.route {
            Route::Switch { ref name, .. } => {
                let address = self.endpoints.map(|it| it.controller.to_string());
                self.terms.switch_name =
                    Some(name.clone()).filter(|it| Some(it) != address.as_ref());
                (self.terms.slots, self.terms.lanes) = (*slots, *lanes);
                self.lease(0, admission, is_new);
            }
            Route::Ring { next, ref fallback } if is_new => {
                self.start_off_switch(&admission, next, fallback.clone())
            }
            Route::Ring { .. } => {}
        }
        if matches!(self.phase, Phase::Joining(_)) {
            self.phase = Phase::Linking(self.now);
        }
    }

    /// Takes the terms that hold for as long as the job lives, and starts the mesh.
    fn agree(&mut self, admission: &Admission) {
        let (Grant { slots, lanes, epoch, .. }, settings) =
            (admission.grant.clone(), &self.settings);
        let older = match (&admission.features, &admission.older) {
            _ if settings.features.is_empty() => Some("this rank is of an older release".into()),
            (None, _) if settings.has_switch() => {
                Some("the switch, or one in its tree, is of an older release".into())
            }
            (None, _) => Some("rank 0 is of an older release".into()),
            (_, older) => {
                older.as_ref().map(|who| format!("an older release runs on {}", printable(who)))
            }
        };
        if let Some(older) = older.as_ref().filter(|_| !settings.features.is_empty()) {
            self.actions.warn(format!(
                "{older}, so the job behaves as that release did: short tensors are not precise, and it \
                 cannot go direct, outlive its switch or shrink"
            ));
        }
        let (features, instance) =
            (admission.features.clone().unwrap_or_default(), admission.instance);
        if features.contains(Features::MESH) && admission.peers.len() == settings.world_size {
            let peers: Vec<_> = admission.peers.iter().map(|&it| self.reachable(it)).collect();
            let own = (settings.rank, settings.pid);
            self.mesh = Mesh::connect(own, peers.into_iter(), epoch, self.now);
            // Even a job that stays on the switch needs this one, so no firewall may hold it up.
            self.mesh.hurry([admission.places.leader(own.0)].into_iter(), &mut self.actions);
            let switches = 1 + self.settings.more_switches.len();
            self.calls.locate(admission.places.clone(), admission.is_auto, switches);
        }
        self.settings.heartbeat_timeout = admission.heartbeat_timeout;
        self.terms = Terms { slots, lanes, features, older, instance, ..Terms::default() };
        self.is_accepting = true;
        self.actions.push(Action::StartAccepting);
        self.join_more_switches();
    }

    /// A rank that reached the controller over loopback is on the controller's host.
    fn reachable(&self, address: SocketAddrV4) -> SocketAddrV4 {
        match self.endpoints {
            Some(it) if address.ip().is_loopback() && !it.controller.ip().is_loopback() => {
                SocketAddrV4::new(*it.controller.ip(), address.port())
            }
            _ => address,
        }
    }

    fn start_off_switch(
        &mut self,
        admission: &Admission,
        next: SocketAddrV4,
        fallback: Option<String>,
    ) {
        let is_direct = self.mesh.exists() && (admission.direct || fallback.is_some());
        if !is_direct {
            let (place, next) =
                ((self.settings.rank, self.settings.world_size), self.reachable(next));
            let dialect = dialect_of(admission).min(Dialect::Blocks);
            self.calls.pool = Pool::Ring(Ring::connect(
                (&admission.grant, dialect),
                place,
                next,
                &mut self.actions,
            ));
        }
        self.terms.fallback =
            fallback.map(|it| if self.settings.has_switch() { it } else { NO_SWITCH.into() });
        if let Some(reason) = &self.terms.fallback {
            self.actions
                .warn(format!("using the ring (path {}), because {reason}", self.calls.path()));
        }
    }

    pub(super) fn check_joining(&mut self, timer: &mut Timer) -> Result<(), Breakage> {
        match self.phase {
            Phase::Joining(_) => self.check_late_joiners(timer),
            Phase::Linking(since) => self.check_links(timer, since),
            _ => Ok(()),
        }
    }

    fn check_late_joiners(&mut self, timer: &mut Timer) -> Result<(), Breakage> {
        let is_new = self.is_new();
        let (Phase::Joining(joining), settings) = (&mut self.phase, &self.settings) else {
            return Ok(());
        };
        if let Some(stop) = self.liveness.stops.first() {
            return Err(Breakage::remote(stop.failure.clone()));
        }
        let (late, undone) = match (&joining.late, &settings.meeting) {
            (Some(late), _) => (&late[..], "joined".into()),
            (None, Some(Meeting::RankZero(address))) if settings.rank != 0 => {
                (&[Rank(0)][..], format!("opened the rendezvous at {address}"))
            }
            (None, _) => (&[][..], String::new()),
        };
        let notes: String = joining.notes.iter().map(|it| format!("; {}", printable(it))).collect();
        // The ranks of a group that has shrunk are known to be alive, and all come at once.
        let timeout = if is_new { settings.timeout } else { 2 * settings.heartbeat_timeout };
        if timer.has_passed(joining.since, timeout) {
            let Failure { kind, message } = timed_out(timeout, late, &undone);
            return Err(Breakage::local(Failure::new(kind, message + &notes)));
        }
        if !late.is_empty() && joining.warnings.is_due(timer, joining.since, settings.timeout) {
            let (seconds, late) =
                ((timer.now - joining.since).as_secs(), name_ranks(late.iter().copied()));
            self.actions.warn(format!("waited {seconds} s for {late}, not yet {undone}{notes}"));
        }
        Ok(())
    }

    /// A job that can do without the mesh waits only a little for it, and makes the rest meanwhile.
    fn awaits_mesh(&self, timer: &mut Timer) -> bool {
        let is_forming = self.mesh.exists() && !self.mesh.is_whole() && self.mesh.loss.is_none();
        is_forming
            && self.liveness.stops.is_empty()
            && !timer.has_passed(self.mesh.linked_at, MESH_WAIT)
    }

    fn check_links(&mut self, timer: &mut Timer, since: Duration) -> Result<(), Breakage> {
        if self.awaits_switches(timer)? {
            return Ok(());
        }
        let patience = self.settings.heartbeat_timeout + DEAD_PATH_MARGIN;
        // After a refusal, the controller may yet say that the other rank left, and why.
        let unmade = self.calls.ring().and_then(|it| it.unmade());
        let symptom = match (&self.calls.pool, unmade) {
            (Pool::Ring(ring), Some(unmade)) => {
                let wait = if ring.refusal.is_some() { GRACE } else { patience };
                timer.has_passed(since, wait).then(|| format!("{unmade}; {}", words::TCP_ADVICE))
            }
            (Pool::None, _) if !self.mesh.is_linked() => {
                let loss = self.mesh.loss.as_ref().filter(|it| timer.has_passed(it.at, GRACE));
                loss.map(|loss| words::lost_connection(&self.mesh, loss))
            }
            (Pool::Switch(_) | Pool::Ring(_), _) if self.awaits_mesh(timer) => return Ok(()),
            _ => {
                self.phase = Phase::Running;
                return Ok(());
            }
        };
        // A rank that joins and leaves at once is no reason for the others' join to fail.
        match (self.liveness.stops.first(), symptom) {
            (Some(stop), symptom) if symptom.is_some() || timer.has_passed(stop.at, GRACE) => {
                Err(Breakage::remote(stop.failure.clone()))
            }
            (_, Some(symptom)) => Err(Breakage::local(Failure::new(ErrorKind::Network, symptom))),
            _ => Ok(()),
        }
    }
}
