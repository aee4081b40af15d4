//! The thread that keeps a rank's connections alive while no call does: when the program computes,
//! or a hook holds up the call's thread. It runs none of the user's code.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use rustix::event::PollFd;
use switchsum_protocol::failure::{ErrorKind, Failure};

use crate::agent::{Agent, local_error};
use crate::socket::{self, Waker};
use crate::sync::{TICK, lock};

/// The longest that the keeper sleeps. It is well within the shortest heartbeat.
const IDLE: Duration = Duration::from_millis(100);

/// An agent, for the keeper and the threads that drive calls to take turns with.
pub struct SharedAgent {
    /// Ends the wait of the thread that drives calls.
    pub waker: Waker,
    agent: Mutex<Agent>,
    /// Counts the turns of such threads. While it grows, the keeper has nothing to do.
    turns: AtomicU64,
    /// Why another thread wants the group broken.
    cancelled: Mutex<Option<Failure>>,
    is_closed: AtomicBool,
    /// Ends the keeper's wait.
    closer: Waker,
}

impl SharedAgent {
    pub fn spawn(agent: Agent) -> Result<Arc<Self>, Failure> {
        let waker = || Waker::new().map_err(local_error("open a socket"));
        let (turns, cancelled, is_closed) = Default::default();
        let shared = Arc::new(Self {
            waker: waker()?,
            agent: Mutex::new(agent),
            turns,
            cancelled,
            is_closed,
            closer: waker()?,
        });
        let (thread, kept) =
            (std::thread::Builder::new().name("switchsum-ctl".into()), shared.clone());
        thread.spawn(move || kept.keep()).map_err(local_error("start a thread"))?;
        Ok(shared)
    }

    /// Takes a turn.
    pub fn lock(&self) -> MutexGuard<'_, Agent> {
        self.turns.fetch_add(1, Ordering::Relaxed);
        self.with_cancellation(lock(&self.agent))
    }

    fn with_cancellation<'a>(&self, mut agent: MutexGuard<'a, Agent>) -> MutexGuard<'a, Agent> {
        let now = || agent.now();
        match lock(&self.cancelled).take().map(|failure| (now(), failure)) {
            Some((now, failure)) if failure.kind == ErrorKind::Aborted => {
                agent.session.abort(now, failure)
            }
            Some((now, failure)) => agent.session.fail(now, failure),
            None => {}
        }
        agent
    }

    /// Has the session fail soon. It does not wait, so any thread may call it at any time.
    pub fn cancel(&self, failure: Failure) {
        lock(&self.cancelled).get_or_insert(failure);
        self.waker.wake();
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        self.closer.wake();
        self.lock().release();
    }

    fn keep(&self) {
        let mut seen = 0;
        while !self.is_closed.load(Ordering::Acquire) {
            let turns = self.turns.load(Ordering::Relaxed);
            let agent = match (std::mem::replace(&mut seen, turns) == turns)
                .then(|| self.agent.try_lock())
            {
                Some(Ok(agent)) => Some(agent),
                Some(Err(TryLockError::Poisoned(poisoned))) => Some(poisoned.into_inner()),
                _ => None,
            };
            let watched = agent.map(|agent| {
                let mut agent = self.with_cancellation(agent);
                agent.wait(None, &self.closer, Duration::ZERO, false);
                agent.flush(None);
                agent.watched()
            });
            let sockets = watched
                .iter()
                .flatten()
                .map(|(it, interest)| PollFd::from_borrowed_fd(it.as_fd(), *interest));
            let mut fds: Vec<_> = sockets.chain([self.closer.poll_fd()]).collect();
            if !self.is_closed.load(Ordering::Acquire) {
                socket::wait(&mut fds, if watched.is_some() { IDLE } else { TICK });
            }
        }
    }
}

/// Aborts a group from any thread, or from inside one of its hooks. See [`crate::Group::aborter`].
#[derive(Clone)]
pub struct Aborter(pub(crate) Arc<SharedAgent>);

impl Aborter {
    /// As [`crate::Group::abort`], but it returns at once. A call that is under way fails with
    /// `reason` soon after, and has its buffers until then.
    pub fn abort(&self, reason: &str) {
        self.0.cancel(Failure::new(ErrorKind::Aborted, reason));
    }
}

impl std::fmt::Debug for Aborter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Aborter").finish_non_exhaustive()
    }
}
