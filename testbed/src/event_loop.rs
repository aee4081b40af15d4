//! The tokio runtime that supervises a rack. No packet passes through it.

use std::panic::resume_unwind;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use crate::error::{Context, Result};

pub fn runtime() -> Result<Runtime> {
    Builder::new_current_thread().enable_all().build().to("start an event loop")
}

/// A runtime on a thread of its own, so that its tasks go on while the caller does other things.
/// Dropping it ends them.
pub struct EventLoop {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl EventLoop {
    pub fn start() -> Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = std::sync::mpsc::channel();
        let run = move || match runtime() {
            Ok(runtime) => {
                let _ = report.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().spawn(run).to("start a thread")?;
        let handle = started.recv().expect("the thread reports before it ends")?;
        Ok(Self { handle, running: Some((stop, thread)) })
    }

    pub fn block_on<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        self.block_on_while(work, || ())
    }

    /// Does `work`, while the calling thread does `meanwhile`.
    pub fn block_on_while<T: Send>(
        &self,
        work: impl Future<Output = Result<T>> + Send,
        meanwhile: impl FnOnce(),
    ) -> Result<T> {
        // The calling thread may belong to another runtime, and tokio panics if such a thread blocks on it.
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || self.handle.block_on(work));
            let thread = thread.to("start a thread")?;
            meanwhile();
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Does `work`, which blocks, without holding up the current runtime's tasks.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
