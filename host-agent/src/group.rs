//! A rank's membership of a job.

use std::sync::Arc;
use std::time::Duration;

use switchsum_protocol::call::{DataType, Path};
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::work::Work;
use switchsum_protocol::worker::Tensor;

use crate::agent::Agent;
use crate::config::Config;
use crate::driver::{Driver, PANICKED, Snapshot};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::info::{Info, Stats};
use crate::keeper::{Aborter, SharedAgent};
use crate::operation::Operation;
use crate::streams::Descriptors;
use crate::sync::lock;
use crate::task::{Label, Lent, Outcome, Task};
use crate::transfer::Transfer;
use crate::udp::DropCounter;

/// One rank's end of a job.
///
/// All ranks must make the same collectives in the same order. After any error the group is broken:
/// the call's buffers hold unspecified values, the library no longer touches them, the other ranks
/// are told, and every later call fails. [`Group::shrink`] gives the survivors a new one. Dropping a
/// group finishes its background calls, then leaves.
pub struct Group {
    info: Info,
    /// The job's path as of `info`.
    path: Path,
    driver: Arc<Driver>,
    drops: DropCounter,
    descriptors: Descriptors,
    collectives: u64,
    /// Its session belongs to the group that [`Group::shrink`] gave.
    is_replaced: bool,
}

/// An [`Operation`] or a [`Transfer`].
pub(crate) trait Request {
    /// Its name, whether it is a collective, and what it comes to.
    fn work(
        self,
        data_type: DataType,
        tensor: &mut dyn Tensor,
        config: &Config,
    ) -> (&'static str, bool, Result<Work, Failure>);
}

impl Request for Operation {
    fn work(
        self,
        data_type: DataType,
        tensor: &mut dyn Tensor,
        config: &Config,
    ) -> (&'static str, bool, Result<Work, Failure>) {
        (self.collective().name(), true, self.describe(data_type, tensor, config).map(Work::Call))
    }
}

impl Request for Transfer {
    fn work(
        self,
        data_type: DataType,
        tensor: &mut dyn Tensor,
        config: &Config,
    ) -> (&'static str, bool, Result<Work, Failure>) {
        let place = (config.rank, config.world_size);
        (self.name(), self.is_collective(), self.describe(data_type, tensor, place))
    }
}

fn replaced() -> Failure {
    Failure::new(ErrorKind::Aborted, "the group has shrunk; use the group that shrink returned")
}

impl Group {
    /// Joins the job that the environment describes. See [`Config`].
    pub fn from_env() -> Result<Self> {
        Self::join(Config::from_env()?)
    }

    /// Joins a job, and returns when all its ranks have.
    pub fn join(config: Config) -> Result<Self> {
        config.validate()?;
        let explain = |failure: Failure| {
            Error::during(
                format_args!("rank {} cannot join job {:?}", config.rank, config.job),
                &failure,
            )
        };
        if let Some(warning) =
            config.unnamed_warning().filter(|_| config.switch.is_some() && config.world_size > 1)
        {
            config.warn(format_args!("{warning}"));
        }
        let agent = Agent::new(&config).and_then(SharedAgent::spawn).map_err(explain)?;
        // From here on, dropping the group closes the agent.
        let mut group = Self::of(config.clone(), agent.clone());
        group.driver.settle().map_err(|failure| explain(agent.lock().explain_join(failure)))?;
        group.describe(&agent.lock());
        Ok(group)
    }

    fn of(config: Config, agent: Arc<SharedAgent>) -> Self {
        let (drops, descriptors) = Default::default();
        let info = Info::of(&agent.lock());
        let driver = Driver::new(config, agent);
        Self {
            path: info.path,
            info,
            driver,
            drops,
            descriptors,
            collectives: 0,
            is_replaced: false,
        }
    }

    fn describe(&mut self, agent: &Agent) {
        self.info = Info::of(agent);
        self.drops = DropCounter::of(agent.udp.values());
        self.descriptors = agent.streams.descriptors.clone();
        self.path = agent.session.path();
        lock(&self.driver.snapshot).paths = Snapshot::of(agent).paths;
    }

    /// This rank, from 0.
    pub fn rank(&self) -> usize {
        self.driver.config.rank
    }

    /// Ranks in the job.
    pub fn world_size(&self) -> usize {
        self.driver.config.world_size
    }

    /// What the job was granted, as of its last blocking call or [`Group::refresh_info`].
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// [`Group::info`] as of the last call that ended, in the background too.
    pub fn refresh_info(&mut self) -> &Info {
        let (path, latest) = lock(&self.driver.snapshot).paths;
        self.info.path = latest;
        if path != self.path && !self.is_replaced {
            (self.info, self.path) = self.driver.with_agent(|it| (Info::of(it), it.session.path()));
            lock(&self.driver.snapshot).paths = (self.path, self.info.path);
        }
        &self.info
    }

    /// What this rank has done.
    pub fn stats(&self) -> Stats {
        let snapshot = *lock(&self.driver.snapshot);
        Stats::of(snapshot.finished, snapshot.traffic, self.drops.read())
    }

    /// How long it waits for a rank that is alive but late.
    pub fn timeout(&self) -> Duration {
        self.driver.with_agent(|it| it.session.settings().timeout)
    }

    /// Changes [`Group::timeout`], for calls in the background too.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.driver.with_agent(|it| it.session.set_timeout(timeout));
    }

    fn task(
        &mut self,
        request: impl Request,
        data_type: DataType,
        tensor: &mut dyn Tensor,
    ) -> Task {
        let (name, is_collective, work) = request.work(data_type, tensor, &self.driver.config);
        self.collectives += u64::from(is_collective);
        Task::new(Label(name, is_collective.then_some(self.collectives)), work, tensor)
    }

    fn run(
        &mut self,
        request: impl Request,
        data_type: DataType,
        tensor: &mut dyn Tensor,
    ) -> Outcome {
        let task = self.task(request, data_type, tensor);
        if self.is_replaced {
            return Err(self.driver.explain(task.label, &replaced()));
        }
        let outcome = self.driver.call(task, tensor)?;
        self.refresh_info();
        Ok(outcome)
    }

    pub(crate) fn submit<T, B>(
        &mut self,
        request: impl Request,
        data_type: DataType,
        tensor: T,
        unwrap: fn(T, Option<usize>) -> B,
    ) -> Handle<B>
    where
        T: Tensor + Send + 'static,
        B: Send + 'static,
    {
        let (handle, mut loan) = Handle::lend(tensor, unwrap, &self.driver);
        let task = self.task(request, data_type, loan.tensor());
        match self.is_replaced {
            true => loan.give_back(Err(self.driver.explain(task.label, &replaced()))),
            false => self.driver.push(Lent { task, loan }),
        }
        handle
    }

    /// Any collective that a switch can carry, on elements whose type is known only at run time.
    pub fn call(
        &mut self,
        operation: Operation,
        data_type: DataType,
        tensor: &mut dyn Tensor,
    ) -> Result<()> {
        self.run(operation, data_type, tensor).map(drop)
    }

    /// Starts [`Group::call`] in the background. The handle gives the tensor back.
    pub fn call_async<T>(
        &mut self,
        operation: Operation,
        data_type: DataType,
        tensor: T,
    ) -> Handle<T>
    where
        T: Tensor + Send + 'static,
    {
        self.submit(operation, data_type, tensor, |tensor, _| tensor)
    }

    /// Any call that goes from rank to rank, on elements whose type is known only at run time. For a
    /// message, it returns the rank at the other end.
    pub fn transfer(
        &mut self,
        transfer: Transfer,
        data_type: DataType,
        tensor: &mut dyn Tensor,
    ) -> Result<Option<usize>> {
        self.run(transfer, data_type, tensor)
    }

    /// Starts [`Group::transfer`] in the background. The handle also gives the tensor back.
    pub fn transfer_async<T>(
        &mut self,
        transfer: Transfer,
        data_type: DataType,
        tensor: T,
    ) -> Handle<(T, Option<usize>)>
    where
        T: Tensor + Send + 'static,
    {
        self.submit(transfer, data_type, tensor, |tensor, peer| (tensor, peer))
    }

    /// Ends the job on every rank, with an error that names this rank and `reason`. Use it when
    /// this rank meets an error of its own, so that the others need not guess. Calls still in the
    /// background fail.
    pub fn abort(&mut self, reason: &str) {
        if !self.is_replaced {
            self.driver.cancel(Failure::new(ErrorKind::Aborted, reason));
        }
    }

    /// A way to abort this group, and any that it shrinks to, while a call has it.
    pub fn aborter(&self) -> Aborter {
        Aborter(self.driver.agent.clone())
    }

    /// The connections of this group, and of any that it shrinks to, for a program that forks.
    pub fn descriptors(&self) -> Descriptors {
        self.descriptors.clone()
    }

    /// After a rank has died, gives the others a new group, numbered in their old order. Every rank
    /// that lives must call it, or close its group. This group takes no more calls.
    ///
    /// Survivors may differ on whether the last call finished, so broadcast the program's state next.
    ///
    /// # Errors
    ///
    /// If this rank is not among more than half of the old ranks, or among exactly half that the
    /// controller admits. So a partition never gives two groups.
    pub fn shrink(&mut self) -> Result<Self> {
        let driver = self.driver.clone();
        let explain = |failure: Failure| driver.explain(Label("shrink", None), &failure);
        if self.is_replaced {
            return Err(explain(replaced()));
        }
        driver.shrink().map_err(explain)?;
        self.is_replaced = true;
        let mut config = driver.config.clone();
        let settings = driver.agent.lock().session.settings().clone();
        (config.rank, config.world_size) = (settings.rank, settings.world_size);
        let mut group = Self::of(config, driver.agent.clone());
        group.describe(&driver.agent.lock());
        Ok(group)
    }
}

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Group")
            .field("config", &self.driver.config)
            .field("info", &self.info)
            .finish()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abort(PANICKED);
        }
        if !self.is_replaced {
            self.driver.close();
        }
    }
}
