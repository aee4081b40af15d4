//! A group, for one Python thread at a time.

use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use switchsum::{Aborter, Collective, DataType, ErrorKind, Operation, Reduction, UnknownName};

use crate::bytes::Buffers;
use crate::config::{self, Variables};
use crate::handle::Handle;
use crate::hooks::{self, blocking, raise};

/// The fields of `switchsum._call.Call`.
#[derive(FromPyObject)]
struct Call<'py> {
    collective: String,
    data_type: String,
    input: Bound<'py, PyAny>,
    output: Bound<'py, PyAny>,
    op: String,
    precise: bool,
    root: usize,
}

fn parse<T: FromStr<Err = UnknownName>>(name: &str) -> PyResult<T> {
    name.parse().map_err(|error: UnknownName| PyValueError::new_err(error.to_string()))
}

impl Call<'_> {
    fn parts(&self) -> PyResult<(Operation, DataType, Buffers)> {
        let reduction = Reduction::new(parse(&self.op)?, self.precise);
        let operation = match parse(&self.collective)? {
            Collective::AllReduce => Operation::AllReduce(reduction),
            Collective::Reduce => Operation::Reduce(reduction, self.root),
            Collective::ReduceScatter => Operation::ReduceScatter(reduction),
            Collective::Broadcast => Operation::Broadcast(self.root),
            Collective::AllGather => Operation::AllGather,
            Collective::Barrier => Operation::Barrier,
        };
        Ok((operation, parse(&self.data_type)?, Buffers::new(&self.input, &self.output)?))
    }
}

/// One rank's end of a job.
#[pyclass(frozen, module = "switchsum._native")]
pub struct Group {
    open: Mutex<Option<switchsum::Group>>,
    /// Reaches the group while a call has it.
    aborter: Mutex<Option<Aborter>>,
    process: u32,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    world_size: usize,
    /// The fields of `switchsum.Info`.
    #[pyo3(get)]
    info: (String, &'static str, usize, usize, Option<String>, bool),
    /// For when the group is closed, or in another thread's hands.
    last_stats: Mutex<switchsum::Stats>,
}

impl Group {
    /// Never waits: threads queue on a lock in Python, where Ctrl-C reaches them.
    fn lock(&self) -> PyResult<MutexGuard<'_, Option<switchsum::Group>>> {
        match self.open.try_lock() {
            Ok(open) => Ok(open),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(hooks::error(
                ErrorKind::Argument,
                "this thread is already in a call on the group; a signal handler may only abort it",
            )),
        }
    }

    fn aborter(&self) -> MutexGuard<'_, Option<Aborter>> {
        self.aborter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, work: impl FnOnce(&mut switchsum::Group) -> T) -> PyResult<T> {
        let mut open = self.lock()?;
        let closed = || hooks::error(ErrorKind::Aborted, "the group is closed");
        let group = open.as_mut().ok_or_else(closed)?;
        Ok(work(group))
    }
}

#[pymethods]
impl Group {
    #[new]
    fn join(py: Python<'_>, variables: Variables, is_main_thread: bool) -> PyResult<Self> {
        let mut config = config::read(py, &variables)?;
        config.interrupt = Some(Arc::new(hooks::is_signalled));
        config.notice = Some(Arc::new(hooks::warn));
        let group = blocking(py, is_main_thread, || switchsum::Group::join(config))?;
        let group = group.map_err(raise)?;
        let it = group.info().clone();
        Ok(Self {
            aborter: Mutex::new(Some(group.aborter())),
            process: std::process::id(),
            rank: group.rank(),
            world_size: group.world_size(),
            info: (it.job, it.algorithm.name(), it.slots, it.lanes, it.fallback, it.offload),
            last_stats: Mutex::default(),
            open: Mutex::new(Some(group)),
        })
    }

    fn call(&self, py: Python<'_>, call: Call<'_>, is_main_thread: bool) -> PyResult<()> {
        let (operation, data_type, mut buffers) = call.parts()?;
        let work = || self.with(|group| group.call(operation, data_type, &mut buffers));
        blocking(py, is_main_thread, work)??.map_err(raise)
    }

    fn call_async(&self, call: Call<'_>) -> PyResult<Handle> {
        let (operation, data_type, buffers) = call.parts()?;
        self.with(|group| Handle::new(group.call_async(operation, data_type, buffers)))
    }

    /// The fields of `switchsum.Stats`: read anew if `refresh`, which needs the group to be free.
    fn stats(&self, refresh: bool) -> [u64; 7] {
        let fresh = refresh.then(|| self.with(|group| group.stats()).ok()).flatten();
        let mut it = self.last_stats.lock().unwrap_or_else(PoisonError::into_inner);
        *it = fresh.unwrap_or(*it);
        [
            it.calls,
            it.packets_sent,
            it.bytes_sent,
            it.packets_received,
            it.retransmits,
            it.probes,
            it.kernel_drops,
        ]
    }

    /// Ends the job. It waits for the calls in the background, unless a call has the group.
    fn abort(&self, py: Python<'_>, reason: &str) {
        py.detach(|| {
            self.aborter().iter().for_each(|it| it.abort(reason));
            let _ = self.with(|group| group.abort(reason));
        });
    }

    fn close(&self, py: Python<'_>, is_main_thread: bool) -> PyResult<()> {
        let group = self.lock()?.take();
        blocking(py, is_main_thread, || {
            drop(group);
            self.aborter().take();
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // A forked child has none of the group's threads, and must not leave in its parent's name.
        if std::process::id() != self.process {
            std::mem::forget(std::mem::take(&mut self.open));
            std::mem::forget(std::mem::take(&mut self.aborter));
        }
    }
}
