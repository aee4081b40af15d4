//! A call in the background, which several threads may wait for.

use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use pyo3::prelude::*;

use crate::bytes::Buffers;
use crate::hooks::raise;

/// A call in the background.
#[pyclass(frozen, module = "switchsum._native")]
pub struct Handle {
    running: RwLock<Option<switchsum::Handle<Buffers>>>,
    outcome: OnceLock<switchsum::Result<()>>,
}

impl Handle {
    pub fn new(handle: switchsum::Handle<Buffers>) -> Self {
        Self { running: RwLock::new(Some(handle)), outcome: OnceLock::new() }
    }

    fn has_ended(&self, timeout: Duration) -> bool {
        let running = self.running.read().unwrap_or_else(PoisonError::into_inner);
        running.as_ref().is_none_or(|it| it.is_finished() || it.wait_for(timeout))
    }
}

#[pymethods]
impl Handle {
    /// Waits for at most `seconds`, and says whether the call has ended.
    fn wait_for(&self, py: Python<'_>, seconds: f64) -> bool {
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        self.has_ended(Duration::ZERO)
            || (!timeout.is_zero() && py.detach(|| self.has_ended(timeout)))
    }

    /// Raises the error of a call that has ended, if it has one.
    fn check(&self) -> PyResult<()> {
        let mut running = self.running.write().unwrap_or_else(PoisonError::into_inner);
        let ended = running.take_if(|it| it.is_finished()).map(switchsum::Handle::wait);
        if let Some(outcome) = &ended {
            self.outcome.get_or_init(|| outcome.as_ref().map(drop).map_err(Clone::clone));
        }
        // Releasing the arrays can run Python code, so the lock goes first.
        drop(running);
        self.outcome.get().cloned().unwrap_or(Ok(())).map_err(raise)
    }
}
