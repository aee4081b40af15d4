//! One rank of one job, as a state machine.
//!
//! A [`Session`] joins, keeps heartbeats going, moves calls along their paths, survives its switch,
//! and names whatever stops it. Its driver owns the sockets and the clock. After any `handle_*` or
//! [`Session::start`], the driver:
//!
//! 1. calls [`Session::advance`] if it has the tensors at hand, else [`Session::handle_timeout`];
//! 2. carries out [`Session::poll_action`], and calls [`Session::transmit`];
//! 3. repeats that while bytes were written, and then waits until [`Session::poll_timeout`].
//!
//! Packets to and from switches go through [`Session::worker`]. Times count from any fixed start.

mod calls;
mod connections;
mod ending;
mod joining;
mod lease;
mod liveness;
mod ring;
mod route;
mod settings;
mod shrink;
mod stalls;
mod switches;
mod uplink;
mod watch;
mod words;

use std::collections::VecDeque;
use std::time::Duration;

use self::calls::{Calls, Change};
use self::joining::Joining;
use self::liveness::Liveness;
pub use self::settings::{Endpoints, Meeting, Settings};
use self::shrink::Shrinking;
use self::stalls::Stalls;
use self::uplink::{Stage, Uplink};
use crate::Rank;
pub use crate::action::Action;
use crate::action::Actions;
use crate::call::Path;
use crate::control::{Connection, Features, Progress};
use crate::failure::{ErrorKind, Failure};
use crate::limits::{MAX_MESH_RANKS, heartbeat_interval};
pub use crate::mesh::Arena;
use crate::mesh::Mesh;
use crate::timer::Timer;
use crate::work::{Joint, Work};
use crate::worker::{Messages, SwitchWorker, Tensors, Traffic};

/// Messages' tickets start here. A collective's ticket is its number.
const FIRST_MESSAGE: u64 = 1 << 63;

/// Where a session is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State<'a> {
    /// It waits for the other ranks, to start or to shrink.
    Joining,
    /// It takes calls.
    Running,
    /// It has failed and is telling the others. It no longer touches any tensor.
    Failing,
    /// It has failed. It stays connected, so that it can shrink.
    Broken(&'a Breakage),
    /// It stays until no other rank needs it.
    Leaving,
    /// It has no connection left.
    Closed,
}

/// Why a session broke.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breakage {
    /// The error of the calls that were under way.
    pub failure: Failure,
    /// Whether it began on this rank.
    pub is_local: bool,
}

/// A collective or a message that has ended well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finished {
    /// What [`Session::start`] returned.
    pub ticket: u64,
    /// The other end of a message.
    pub peer: Option<Rank>,
}

/// What a job was given.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Terms {
    /// Slots in the latest pool.
    pub slots: usize,
    /// Lanes in its chunks.
    pub lanes: usize,
    /// Why the job is off the switch, unless it asked for that.
    pub fallback: Option<String>,
    /// After shrinking: what each rank was in the group before.
    pub former_ranks: Vec<Rank>,
    features: Features,
    /// Who keeps the job from having every feature.
    older: Option<String>,
    /// Names this run of the job to a controller that it joins again.
    instance: u64,
    /// The switch's own name, if that is not its address.
    switch_name: Option<String>,
}

enum Phase {
    /// Waiting for the controller's grant.
    Joining(Joining),
    /// Making the connections that calls will take, since this time.
    Linking(Duration),
    Running,
    /// Since this time, or `None` once the others have been told.
    Broken(Option<Duration>, Breakage),
    Shrinking(Shrinking),
    /// Since this time, and for so long at the most.
    Leaving(Duration, Duration),
    Closed,
}

/// One rank's end of one job.
pub struct Session {
    settings: Settings,
    terms: Terms,
    phase: Phase,
    actions: Actions,
    /// By switch. The first is the job's controller.
    uplinks: Vec<Uplink>,
    /// When it began to join the others, until all have admitted it once.
    switches_joined_at: Option<Duration>,
    endpoints: Option<Endpoints>,
    mesh: Mesh,
    /// Accepted connections that have yet to say who they are.
    strangers: VecDeque<(Connection, Vec<u8>)>,
    is_accepting: bool,
    /// The others have been told not to wait for this rank when they shrink.
    has_withdrawn: bool,
    calls: Calls,
    messages: Messages,
    tickets: u64,
    finished: VecDeque<Finished>,
    liveness: Liveness,
    stalls: Stalls,
    /// The time without the spells in which this process was stopped, and their total.
    now: Duration,
    stopped_for: Duration,
    wake_at: Duration,
}

impl Session {
    /// Starts to join. `settings` must be valid.
    pub fn new(settings: Settings, now: Duration) -> Self {
        let Settings { rank, world_size, window, .. } = settings;
        let mut session = Self {
            terms: Terms::default(),
            phase: Phase::Joining(Joining::new(now, None)),
            actions: Actions::default(),
            uplinks: vec![Uplink::new(0, Stage::Resting(now))],
            switches_joined_at: None,
            endpoints: None,
            mesh: Mesh::absent(rank),
            strangers: VecDeque::new(),
            is_accepting: false,
            has_withdrawn: false,
            calls: Calls::new(rank, world_size, window),
            messages: Messages::new(world_size),
            tickets: FIRST_MESSAGE,
            finished: VecDeque::new(),
            liveness: Liveness::new(world_size),
            stalls: Stalls::new(now),
            now,
            stopped_for: Duration::ZERO,
            wake_at: now,
            settings,
        };
        if session.settings.meeting.is_none() {
            session.start_alone();
        }
        session
    }

    /// Its settings. Shrinking changes the rank and the world size, and joining the heartbeat timeout.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Changes how long it waits for a rank that is alive but late, for unfinished calls too.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.settings.timeout = timeout;
    }

    /// What the job was given.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Where it is in its life.
    pub fn state(&self) -> State<'_> {
        match &self.phase {
            Phase::Joining(_) | Phase::Linking(_) | Phase::Shrinking(_) => State::Joining,
            Phase::Running => State::Running,
            Phase::Broken(Some(_), _) => State::Failing,
            Phase::Broken(None, breakage) => State::Broken(breakage),
            Phase::Leaving(..) => State::Leaving,
            Phase::Closed => State::Closed,
        }
    }

    /// The path of its latest collective, or before any, that of a long sum of `f32`.
    pub fn latest_path(&self) -> Path {
        self.calls.latest_path()
    }

    /// How many hosts its ranks are on. Ranks that do not share memory count as on different ones.
    pub fn hosts(&self) -> usize {
        self.calls.hosts()
    }

    /// Whether the job is on the switch, on the ring or on neither. On the switch, `auto` may still
    /// send a call another way.
    pub fn path(&self) -> Path {
        self.calls.path()
    }

    /// Whether it knows that every rank can reach every other, which failing over needs.
    pub fn is_meshed(&self) -> bool {
        self.mesh.is_whole()
    }

    /// How far its collectives have come.
    pub fn progress(&self) -> Progress {
        self.calls.progress()
    }

    /// What it has sent and received, on all paths.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = self.calls.traffic();
        traffic += self.mesh.traffic;
        traffic
    }

    /// The worker whose packets go to the switch, while there is one.
    pub fn worker(&mut self) -> Option<&mut SwitchWorker> {
        self.calls.worker()
    }

    fn heartbeat(&self) -> Duration {
        heartbeat_interval(self.settings.heartbeat_timeout)
    }

    /// Moves the clock on. A session wakes at every heartbeat, so a longer gap means that its process
    /// was stopped, and nobody else is to blame for that silence.
    fn set_time(&mut self, now: Duration) {
        let gap = now.saturating_sub(self.stopped_for + self.now);
        match gap > 3 * self.heartbeat() {
            true => self.stopped_for += gap,
            false => self.now += gap,
        }
    }

    /// Whether anything is unfinished, other than a `recv` whose message has not come.
    pub fn is_busy(&self) -> bool {
        self.calls.started() > self.calls.finished || self.messages.is_busy()
    }

    fn is_idle(&self) -> bool {
        self.calls.started() == self.calls.finished && self.messages.is_idle()
    }

    /// Queues valid `work`, and returns the ticket under which [`Tensors`] must give its tensor.
    ///
    /// # Errors
    ///
    /// If the session is not running, or the job cannot do such work, which breaks it.
    pub fn start(&mut self, now: Duration, mut work: Work) -> Result<u64, Failure> {
        self.set_time(now);
        self.check_running()?;
        if let Work::Call(call) = &mut work
            && self.terms.features.contains(Features::PRECISE_SHORT)
        {
            *call = call.precise_if_short();
        }
        if let Some(failure) = self.refusal(&work) {
            self.fail(now, failure.clone());
            return Err(failure);
        }
        // A message may have been waiting for long, which says nothing of a new collective.
        let is_collective = matches!(work, Work::Call(_) | Work::Exchange(_));
        if self.is_idle() || (is_collective && self.calls.oldest().is_none()) {
            self.stalls.restart(self.now);
        }
        let index = |rank: Rank| usize::from(rank.0);
        self.tickets += 1;
        match work {
            Work::Call(call) => return Ok(self.calls.push(Joint::Call(call))),
            Work::Exchange(exchange) => return Ok(self.calls.push(Joint::Exchange(exchange))),
            Work::Send(to, message) => self.messages.send(self.tickets, index(to), message),
            Work::Receive(from, message) => {
                self.messages.post(self.tickets, from.map(index), message)
            }
        }
        Ok(self.tickets)
    }

    fn refusal(&self, work: &Work) -> Option<Failure> {
        let Work::Call(call) = work else {
            return (!self.mesh.exists()).then(|| self.no_mesh("this call"));
        };
        let bits = call.packed_bits()?;
        if self.terms.features.contains(Features::BLOCKS) {
            let reason = bits.refusal(self.settings.world_size)?;
            return Some(Failure::new(ErrorKind::Argument, reason));
        }
        let older = self.terms.older.as_deref().unwrap_or("a rank is of an older release");
        let message =
            format!("this job cannot sum in {bits} bits, because {older}; upgrade that side");
        Some(Failure::new(ErrorKind::Refused, message))
    }

    /// Gives the error of a call that is started now, unless the session is running.
    pub fn check_running(&self) -> Result<(), Failure> {
        match &self.phase {
            Phase::Running => Ok(()),
            Phase::Broken(_, Breakage { failure, .. }) => {
                let message = format!("the group broke in an earlier call: {}", failure.message);
                Err(Failure::new(failure.kind, message))
            }
            _ => Err(Failure::new(ErrorKind::Aborted, "the group is closed")),
        }
    }

    fn no_mesh(&self, what: &str) -> Failure {
        let reason = match &self.terms.older {
            Some(older) => format!("which this job lacks because {older}; upgrade that side"),
            None => format!("which a job of more than {MAX_MESH_RANKS} ranks does not make"),
        };
        Failure::new(
            ErrorKind::Refused,
            format!("{what} needs connections between all ranks, {reason}"),
        )
    }

    /// Moves calls and messages along, and checks every deadline. While any is unfinished, call it
    /// several times a second: a rank that does not counts as late.
    pub fn advance(&mut self, now: Duration, tensors: &mut dyn Tensors) {
        self.handle_timeout(now);
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        let before = self.calls.finished;
        let mut outcome = self.calls.advance(now, &mut self.mesh, tensors);
        let collectives =
            (before + 1..=self.calls.finished).map(|ticket| Finished { ticket, peer: None });
        self.finished.extend(collectives);
        if outcome.is_ok() && !self.messages.is_idle() {
            outcome = self.messages.advance(&mut self.mesh, tensors, |ticket, peer| {
                self.finished.push_back(Finished { ticket, peer: Some(Rank(peer as u16)) });
            });
        }
        let mut timer = Timer { now: self.now, next: self.wake_at };
        if self.calls.finished > before {
            self.check_liveness(&mut timer);
        }
        let checked = outcome.map_err(Breakage::local).and_then(|()| self.check_stalls(&mut timer));
        if let Err(breakage) = checked {
            self.break_with(breakage);
            self.check_ending(&mut timer);
        }
        self.wake_at = timer.next;
    }

    /// Checks the deadlines that need no tensor. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.set_time(now);
        let mut timer = Timer::new(self.now);
        timer.has_passed(self.now, self.heartbeat());
        self.check_liveness(&mut timer);
        if let Err(breakage) =
            self.check_shrinking(&mut timer).and_then(|()| self.check_joining(&mut timer))
        {
            self.break_with(breakage);
        }
        self.check_ending(&mut timer);
        self.wake_at = timer.next;
    }

    /// When to call [`Session::advance`] or [`Session::handle_timeout`] next.
    pub fn poll_timeout(&self) -> Duration {
        self.wake_at + self.stopped_for
    }

    /// The next thing for the driver to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.queue.pop_front()
    }

    /// The next collective or message that has ended well. Its tensor is free.
    pub fn poll_finished(&mut self) -> Option<Finished> {
        self.finished.pop_front()
    }

    fn report_changes(&mut self) {
        for change in std::mem::take(&mut self.calls.changes) {
            match change {
                Change::LeftSwitch => {
                    let cause =
                        self.liveness.last_cause.as_deref().unwrap_or("a rank lost the switch");
                    let until = match self.uplinks.len() {
                        1 => "until the switch is back",
                        _ => "and then with the switches that answer",
                    };
                    self.actions.warn(format!(
                        "{cause}; the ranks go on directly, with the same results, {until}"
                    ));
                    self.terms.fallback = Some(cause.into());
                }
                Change::JoinedSwitch => {
                    self.actions.warn("the job is on the switch from here on".into());
                    self.terms.fallback = None;
                }
            }
        }
    }
}

impl Breakage {
    fn local(failure: Failure) -> Self {
        Self { failure, is_local: true }
    }

    fn remote(failure: Failure) -> Self {
        Self { failure, is_local: false }
    }
}
