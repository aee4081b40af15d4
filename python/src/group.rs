//! A group, for one Python thread at a time.

use std::os::fd::RawFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use switchsum::{Aborter, Descriptors, ErrorKind};

use crate::call::{Call, Request};
use crate::config::{self, Variables};
use crate::handle::Handle;
use crate::hooks::{self, blocking, raise};

/// The fields of `switchsum.Info`, as a dict.
#[derive(IntoPyObject)]
struct Info {
    job: String,
    algorithm: &'static str,
    slots: usize,
    lanes: usize,
    fallback: Option<String>,
    offload: bool,
    path: &'static str,
    former_ranks: Vec<usize>,
    hosts: usize,
    bits: u32,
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
    descriptors: Descriptors,
    /// For when the group is closed, or in another thread's hands.
    last_seen: Mutex<(switchsum::Info, switchsum::Stats)>,
    timeout: Mutex<Duration>,
}

impl Group {
    fn of(group: switchsum::Group) -> Self {
        Self {
            aborter: Mutex::new(Some(group.aborter())),
            process: std::process::id(),
            rank: group.rank(),
            world_size: group.world_size(),
            descriptors: group.descriptors(),
            last_seen: Mutex::new((group.info().clone(), group.stats())),
            timeout: Mutex::new(group.timeout()),
            open: Mutex::new(Some(group)),
        }
    }

    fn last_seen(&self) -> MutexGuard<'_, (switchsum::Info, switchsum::Stats)> {
        self.last_seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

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
        group.map(Self::of).map_err(raise)
    }

    /// For a message, gives the rank at the other end.
    fn call(
        &self,
        py: Python<'_>,
        call: Call<'_>,
        is_main_thread: bool,
    ) -> PyResult<Option<usize>> {
        let (request, data_type, mut buffers) = call.parts()?;
        let work = |group: &mut switchsum::Group| match request {
            Request::Operation(it) => {
                buffers.feed_error_back(data_type);
                group.call(it, data_type, &mut buffers).map(|()| None)
            }
            Request::Transfer(it) => group.transfer(it, data_type, &mut buffers),
        };
        blocking(py, is_main_thread, || self.with(work))??.map_err(raise)
    }

    fn call_async(&self, call: Call<'_>) -> PyResult<Handle> {
        let (request, data_type, mut buffers) = call.parts()?;
        self.with(|group| match request {
            Request::Operation(it) => {
                buffers.feed_error_back(data_type);
                Handle::new(group.call_async(it, data_type, buffers), |_| None)
            }
            Request::Transfer(it) => {
                Handle::new(group.transfer_async(it, data_type, buffers), |it| it.1)
            }
        })
    }

    fn timeout(&self) -> f64 {
        self.timeout.lock().unwrap_or_else(PoisonError::into_inner).as_secs_f64()
    }

    fn set_timeout(&self, py: Python<'_>, seconds: f64) -> PyResult<()> {
        if seconds.is_nan() || seconds <= 0.0 {
            let message = format!("the timeout is {seconds} s, and must be more than 0");
            return Err(PyValueError::new_err(message));
        }
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        py.detach(|| self.with(|group| group.set_timeout(timeout)))?;
        *self.timeout.lock().unwrap_or_else(PoisonError::into_inner) = timeout;
        Ok(())
    }

    fn shrink(&self, py: Python<'_>, is_main_thread: bool) -> PyResult<Self> {
        let smaller = blocking(py, is_main_thread, || self.with(switchsum::Group::shrink))??;
        let smaller = smaller.map_err(raise)?;
        // It would reach the new group.
        self.aborter().take();
        Ok(Self::of(smaller))
    }

    fn descriptors(&self) -> Vec<RawFd> {
        self.descriptors.list()
    }

    /// Reads the info and the stats anew, if the group is open and free.
    fn refresh(&self, py: Python<'_>) {
        if let Ok(seen) =
            py.detach(|| self.with(|group| (group.refresh_info().clone(), group.stats())))
        {
            *self.last_seen() = seen;
        }
    }

    fn info(&self) -> Info {
        let it = self.last_seen().0.clone();
        Info {
            job: it.job,
            algorithm: it.algorithm.name(),
            slots: it.slots,
            lanes: it.lanes,
            fallback: it.fallback,
            offload: it.offload,
            path: it.path.name(),
            former_ranks: it.former_ranks,
            hosts: it.hosts,
            bits: it.bits.count(),
        }
    }

    /// The fields of `switchsum.Stats`.
    fn stats(&self) -> [u64; 7] {
        let it = self.last_seen().1;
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
