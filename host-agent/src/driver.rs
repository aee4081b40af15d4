//! Moves a group's calls along. A blocking call does that on its own thread, which saves two
//! wake-ups a call; otherwise a background thread does, for as long as calls are queued.
//!
//! Hooks and handles are served between turns with the agent, so that the keeper can step in when
//! one of them blocks.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use switchsum_protocol::Session;
use switchsum_protocol::call::Path;
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::session::{Breakage, State};
use switchsum_protocol::worker::{Tensor, Traffic};

use crate::agent::Agent;
use crate::config::Config;
use crate::error::Error;
use crate::keeper::SharedAgent;
use crate::sync::{TICK, lock};
use crate::task::{AllTensors, Backlog, Label, Lent, Outcome, Task};

/// How long a rank holds back another's failure. Launchers blame the first rank to exit, and some
/// kill the rest before they can speak.
const HEAD_START: Duration = Duration::from_millis(200);
/// How often a blocked thread calls [`Config::progress`].
const PROGRESS_INTERVAL: Duration = Duration::from_millis(1);
pub const PANICKED: &str = "it panicked";

pub fn interrupted() -> Failure {
    Failure::new(ErrorKind::Interrupted, "interrupted")
}

/// Where the group stood when a call last ended.
#[derive(Clone, Copy)]
pub struct Snapshot {
    pub finished: u64,
    pub traffic: Traffic,
    /// That of the job, and that of the call.
    pub paths: (Path, Path),
}

impl Snapshot {
    pub fn of(Agent { session, .. }: &Agent) -> Self {
        Self {
            finished: session.progress().finished,
            traffic: session.traffic(),
            paths: (session.path(), session.latest_path()),
        }
    }
}

#[derive(Default)]
struct Queue {
    arrivals: Vec<Lent>,
    has_thread: bool,
    /// There are calls in the background.
    is_busy: bool,
    /// Threads that drive, or wait to. The background thread makes way for them.
    callers: usize,
    is_closed: bool,
}

/// A blocking call.
struct Blocking<'a> {
    task: Task,
    tensor: &'a mut dyn Tensor,
    ticket: Option<u64>,
    outcome: Option<Result<Option<usize>, Failure>>,
}

pub struct Driver {
    pub config: Config,
    pub agent: Arc<SharedAgent>,
    pub snapshot: Mutex<Snapshot>,
    /// Whoever holds this drives.
    backlog: Mutex<Backlog>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Driver {
    pub fn new(config: Config, agent: Arc<SharedAgent>) -> Arc<Self> {
        let snapshot = Mutex::new(Snapshot::of(&agent.lock()));
        let (backlog, queue, changed) = Default::default();
        Arc::new(Self { config, agent, snapshot, backlog, queue, changed })
    }

    pub fn explain(&self, Label(name, number): Label, failure: &Failure) -> Error {
        let number = number.map(|it| format!(" #{it}")).unwrap_or_default();
        Error::during(format_args!("{name}{number} of job {:?}", self.config.job), failure)
    }

    /// Starts what may start, lets the session work, and waits for it unless something has ended or
    /// the state is one that `ends_wait`. Says whether it is.
    fn step(
        &self,
        backlog: &mut Backlog,
        mut blocking: Option<&mut Blocking<'_>>,
        ends_wait: &dyn Fn(&Agent) -> bool,
    ) -> bool {
        backlog.waiting.extend(lock(&self.queue).arrivals.drain(..));
        let mut ended = Vec::new();
        let mut agent = self.agent.lock();
        let now = agent.now();
        // While the others are being told of a failure, no call may report it and exit.
        let may_start = |agent: &Agent| agent.session.state() != State::Failing;
        while may_start(&agent)
            && let Some(mut lent) = backlog.next()
        {
            match lent.task.start(&mut agent.session, now) {
                Ok(ticket) => drop(backlog.started.insert(ticket, lent)),
                Err(_) if !may_start(&agent) => drop(backlog.started.insert(0, lent)),
                Err(failure) => ended.push((lent, Err(failure))),
            }
        }
        if let Some(own) = blocking.as_mut().filter(|it| it.ticket.is_none())
            && may_start(&agent)
            && backlog.admits(&own.task)
        {
            match own.task.start(&mut agent.session, now) {
                Ok(ticket) => own.ticket = Some(ticket),
                Err(_) if !may_start(&agent) => own.ticket = Some(0),
                Err(failure) => own.outcome = Some(Err(failure)),
            }
        }
        agent.flush(Some(&mut tensors(backlog, &mut blocking)));
        while let Some(finished) = agent.session.poll_finished() {
            let outcome = Ok(finished.peer.map(|it| it.0.into()));
            match (backlog.started.remove(&finished.ticket), &mut blocking) {
                (Some(lent), _) => ended.push((lent, outcome)),
                (None, Some(own)) => own.outcome = Some(outcome),
                (None, None) => {}
            }
        }
        let mut head_start = Duration::ZERO;
        if let State::Broken(Breakage { failure, is_local, .. }) = agent.session.state() {
            let own = blocking.as_mut().filter(|it| it.ticket.is_some() && it.outcome.is_none());
            let is_news = own.is_some() || !backlog.started.is_empty();
            if is_news
                && !is_local
                && matches!(failure.kind, ErrorKind::Aborted | ErrorKind::RankLost)
            {
                head_start = HEAD_START;
            }
            own.into_iter().for_each(|own| own.outcome = Some(Err(failure.clone())));
            ended.extend(
                std::mem::take(&mut backlog.started)
                    .into_values()
                    .map(|it| (it, Err(failure.clone()))),
            );
        }
        let is_over = ends_wait(&agent);
        if !ended.is_empty() || blocking.as_ref().is_some_and(|it| it.outcome.is_some()) {
            *lock(&self.snapshot) = Snapshot::of(&agent);
        } else if !is_over && agent.warnings.is_empty() {
            let is_blocking = blocking.is_some();
            let patience = if self.config.progress.is_some() { PROGRESS_INTERVAL } else { TICK };
            agent.wait(
                Some(&mut tensors(backlog, &mut blocking)),
                &self.agent.waker,
                patience,
                is_blocking,
            );
        }
        let warnings = std::mem::take(&mut agent.warnings);
        drop(agent);
        if !head_start.is_zero() {
            std::thread::sleep(head_start);
        }
        for (Lent { task, loan }, outcome) in ended {
            loan.give_back(outcome.map_err(|failure| self.explain(task.label, &failure)));
        }
        warnings.iter().for_each(|it| self.config.warn(format_args!("{it}")));
        is_over
    }

    /// Drives on this thread until `step` says that it is done, asking the interrupt hook meanwhile if
    /// there is anything to do `on_interrupt`.
    fn drive(&self, mut step: impl FnMut(&mut Backlog) -> bool, on_interrupt: Option<&dyn Fn()>) {
        let mut queue = lock(&self.queue);
        queue.callers += 1;
        if queue.is_busy {
            self.agent.waker.wake();
        }
        drop(queue);
        let (mut backlog, mut asked) = (lock(&self.backlog), Instant::now());
        let mut progressed = asked;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while !step(&mut backlog) {
                if let Some(progress) = &self.config.progress
                    && progressed.elapsed() >= PROGRESS_INTERVAL
                {
                    progress();
                    progressed = Instant::now();
                }
                if let Some(on_interrupt) = on_interrupt.filter(|_| asked.elapsed() >= TICK) {
                    self.config.is_interrupted().then(on_interrupt);
                    asked = Instant::now();
                }
            }
        }));
        let mut queue = self.hand_back(backlog);
        queue.callers -= 1;
        if queue.is_busy {
            self.changed.notify_all();
        }
        drop(queue);
        // A hook may panic. The call must not live on, to be finished with the next call's buffer.
        if let Err(panic) = outcome {
            match on_interrupt {
                Some(_) => self.cancel(Failure::new(ErrorKind::Aborted, PANICKED)),
                None => self.agent.cancel(Failure::new(ErrorKind::Aborted, PANICKED)),
            }
            resume_unwind(panic);
        }
    }

    fn hand_back(&self, backlog: MutexGuard<'_, Backlog>) -> MutexGuard<'_, Queue> {
        let mut queue = lock(&self.queue);
        queue.is_busy = !(backlog.is_empty() && queue.arrivals.is_empty());
        queue
    }

    fn with_session<T>(&self, work: impl Fn(&mut Session, Duration) -> T) -> T {
        self.with_agent(|agent| {
            let now = agent.now();
            work(&mut agent.session, now)
        })
    }

    /// Takes a turn of its own, for which the background thread makes way.
    pub fn with_agent<T>(&self, work: impl Fn(&mut Agent) -> T) -> T {
        let mut result = None;
        let step = |_: &mut Backlog| result.replace(work(&mut self.agent.lock())).is_none();
        self.drive(step, None);
        result.expect("the step has run")
    }

    pub fn call(&self, task: Task, tensor: &mut dyn Tensor) -> Outcome {
        let label = task.label;
        let mut own = Blocking { task, tensor, ticket: None, outcome: None };
        let step = |backlog: &mut Backlog| {
            self.step(backlog, Some(&mut own), &|_| false);
            own.outcome.is_some()
        };
        self.drive(step, Some(&|| self.agent.cancel(interrupted())));
        own.outcome.expect("the call has ended").map_err(|failure| self.explain(label, &failure))
    }

    /// Drives until the session has joined or shrunk, or has failed to.
    pub fn settle(&self) -> Result<(), Failure> {
        let is_settled =
            |it: &Agent| !matches!(it.session.state(), State::Joining | State::Failing);
        self.drive(
            |backlog| self.step(backlog, None, &is_settled),
            Some(&|| self.agent.cancel(interrupted())),
        );
        match self.agent.lock().session.state() {
            State::Broken(breakage) => Err(breakage.failure.clone()),
            _ => Ok(()),
        }
    }

    /// Drives until the calls in the background have ended, but for any `recv` that has no message.
    pub fn drain(&self) {
        let is_idle = |it: &Agent| !it.session.is_busy() && it.session.state() != State::Failing;
        let step = |backlog: &mut Backlog| {
            let is_idle = self.step(backlog, None, &is_idle);
            is_idle && (backlog.waiting.is_empty() || backlog.is_blocked())
        };
        self.drive(step, Some(&|| self.agent.cancel(interrupted())));
    }

    /// Breaks the group, and returns once no buffer is in use.
    pub fn cancel(&self, failure: Failure) {
        self.agent.cancel(failure);
        self.await_failure();
    }

    fn await_failure(&self) {
        let is_over = |it: &Agent| !matches!(it.session.state(), State::Running | State::Failing);
        self.drive(|backlog| self.step(backlog, None, &is_over) && backlog.is_empty(), None);
    }

    /// Fails the calls in the background, and drives until the session has shrunk.
    pub fn shrink(&self) -> Result<(), Failure> {
        self.with_session(Session::prepare_to_shrink)?;
        self.await_failure();
        self.with_session(Session::shrink)?;
        self.settle()?;
        self.retire();
        Ok(())
    }

    pub fn push(self: &Arc<Self>, lent: Lent) {
        let mut queue = lock(&self.queue);
        queue.arrivals.push(lent);
        if std::mem::replace(&mut queue.is_busy, true) {
            self.agent.waker.wake();
        }
        self.changed.notify_all();
        if !std::mem::replace(&mut queue.has_thread, true) {
            let (thread, this) =
                (std::thread::Builder::new().name("switchsum".into()), self.clone());
            if let Err(error) = thread.spawn(move || this.serve()) {
                queue.has_thread = false;
                drop(queue);
                self.cancel(Failure::new(
                    ErrorKind::Other,
                    format!("cannot start a thread: {error}"),
                ));
            }
        }
    }

    fn serve(&self) {
        let mut queue = lock(&self.queue);
        while !queue.is_closed {
            if !queue.is_busy || queue.callers > 0 {
                queue = self.changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            drop(queue);
            let mut backlog = lock(&self.backlog);
            if catch_unwind(AssertUnwindSafe(|| self.step(&mut backlog, None, &|_| false))).is_err()
            {
                self.agent.cancel(Failure::new(ErrorKind::Other, "the background thread panicked"));
            }
            queue = self.hand_back(backlog);
        }
    }

    /// Ends the background thread, and fails the calls that are left.
    pub fn retire(&self) {
        lock(&self.queue).is_closed = true;
        self.changed.notify_all();
        let closed =
            Failure::new(ErrorKind::Aborted, "the group was closed before the message came");
        let backlog = std::mem::take(&mut *lock(&self.backlog));
        for Lent { task, loan } in backlog.started.into_values().chain(backlog.waiting) {
            loan.give_back(Err(self.explain(task.label, &closed)));
        }
    }

    /// Finishes the calls in the background, leaves, and closes every socket.
    pub fn close(&self) {
        self.drain();
        self.with_session(Session::leave);
        self.retire();
        let is_interrupted = std::cell::Cell::new(false);
        let is_closed = |it: &Agent| it.session.state() == State::Closed;
        self.drive(
            |backlog| self.step(backlog, None, &is_closed) || is_interrupted.get(),
            Some(&|| is_interrupted.set(true)),
        );
        self.agent.close();
    }
}

fn tensors<'a, 'b>(
    backlog: &'a mut Backlog,
    blocking: &'a mut Option<&mut Blocking<'b>>,
) -> AllTensors<'a, 'b> {
    let blocking = blocking.as_mut().and_then(|it| Some((it.ticket?, &mut *it.tensor)));
    AllTensors { backlog, blocking }
}
