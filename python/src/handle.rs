//! A call in the background, which several threads may wait for.

use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use pyo3::prelude::*;

use crate::hooks::raise;

/// How a call ended: for a message, with the rank at the other end.
type Outcome = switchsum::Result<Option<usize>>;

/// A handle of the host agent, whatever it gives back.
trait Running: Send + Sync {
    fn has_ended(&self, timeout: Duration) -> bool;
    /// Also gives the buffers, for the caller to release.
    fn end(self: Box<Self>) -> (Outcome, Box<dyn Send>);
}

impl<B: Send + 'static> Running for (switchsum::Handle<B>, fn(&B) -> Option<usize>) {
    fn has_ended(&self, timeout: Duration) -> bool {
        self.0.is_finished() || (!timeout.is_zero() && self.0.wait_for(timeout))
    }

    fn end(self: Box<Self>) -> (Outcome, Box<dyn Send>) {
        let (handle, peer) = *self;
        let buffers = handle.wait();
        (buffers.as_ref().map(peer).map_err(Clone::clone), Box::new(buffers))
    }
}

/// A call in the background.
#[pyclass(frozen, module = "switchsum._native")]
pub struct Handle {
    running: RwLock<Option<Box<dyn Running>>>,
    outcome: OnceLock<Outcome>,
}

impl Handle {
    pub fn new<B: Send + 'static>(
        handle: switchsum::Handle<B>,
        peer: fn(&B) -> Option<usize>,
    ) -> Self {
        Self { running: RwLock::new(Some(Box::new((handle, peer)))), outcome: OnceLock::new() }
    }

    fn has_ended(&self, timeout: Duration) -> bool {
        let running = self.running.read().unwrap_or_else(PoisonError::into_inner);
        running.as_ref().is_none_or(|it| it.has_ended(timeout))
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

    /// Raises the error of a call that has ended, if it has one. For a message, gives its peer.
    fn check(&self) -> PyResult<Option<usize>> {
        let mut running = self.running.write().unwrap_or_else(PoisonError::into_inner);
        let ended = running.take_if(|it| it.has_ended(Duration::ZERO)).map(Running::end);
        if let Some((outcome, _)) = &ended {
            self.outcome.get_or_init(|| outcome.clone());
        }
        // Releasing the arrays can run Python code, so the lock goes first.
        drop(running);
        self.outcome.get().cloned().unwrap_or(Ok(None)).map_err(raise)
    }
}
