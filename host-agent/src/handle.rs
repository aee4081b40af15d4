//! The caller's end of a call in the background.

use std::pin::Pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use switchsum_protocol::worker::Tensor;

use crate::driver::{Driver, interrupted};
use crate::error::Result;
use crate::sync::{TICK, lock};
use crate::task::{Loan, Outcome};

/// A call in the background. Wait on it or await it to get its buffers back.
///
/// Dropping a handle does not cancel its call, since the other ranks count on it.
#[must_use = "the buffers and any error come back only through the handle"]
pub struct Handle<B> {
    mailbox: Arc<Mailbox<B>>,
    driver: Arc<Driver>,
}

struct Mailbox<B> {
    state: Mutex<State<B>>,
    delivered: Condvar,
}

struct State<B> {
    outcome: Option<Result<B>>,
    waker: Option<Waker>,
}

struct Borrowed<T, B> {
    tensor: T,
    unwrap: fn(T, Option<usize>) -> B,
    mailbox: Arc<Mailbox<B>>,
}

impl<T: Tensor + Send, B: Send> Loan for Borrowed<T, B> {
    fn tensor(&mut self) -> &mut dyn Tensor {
        &mut self.tensor
    }

    fn give_back(self: Box<Self>, outcome: Outcome) {
        let Self { tensor, unwrap, mailbox } = *self;
        let outcome = outcome.map(|peer| unwrap(tensor, peer));
        let waker = {
            let mut state = lock(&mailbox.state);
            state.outcome = Some(outcome);
            state.waker.take()
        };
        mailbox.delivered.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<B: Send + 'static> Handle<B> {
    pub(crate) fn lend<T: Tensor + Send + 'static>(
        tensor: T,
        unwrap: fn(T, Option<usize>) -> B,
        driver: &Arc<Driver>,
    ) -> (Self, Box<dyn Loan>) {
        let state = Mutex::new(State { outcome: None, waker: None });
        let mailbox = Arc::new(Mailbox { state, delivered: Condvar::new() });
        let loan = Box::new(Borrowed { tensor, unwrap, mailbox: mailbox.clone() });
        (Self { mailbox, driver: driver.clone() }, loan)
    }
}

impl<B> Handle<B> {
    /// Whether [`Handle::wait`] would return at once.
    pub fn is_finished(&self) -> bool {
        lock(&self.mailbox.state).outcome.is_some()
    }

    /// Waits for at most `timeout`, and says whether the call has ended. The call goes on if not.
    pub fn wait_for(&self, timeout: Duration) -> bool {
        let state = lock(&self.mailbox.state);
        let waited =
            self.mailbox.delivered.wait_timeout_while(state, timeout, |it| it.outcome.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.outcome.is_some()
    }

    /// Blocks until the call ends.
    pub fn wait(self) -> Result<B> {
        loop {
            if let Some(outcome) = lock(&self.mailbox.state).outcome.take() {
                return outcome;
            }
            if !self.wait_for(TICK) && self.driver.config.is_interrupted() {
                self.driver.cancel(interrupted());
            }
        }
    }
}

impl<B> Future for Handle<B> {
    type Output = Result<B>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<B>> {
        let mut state = lock(&self.mailbox.state);
        state.waker = Some(context.waker().clone());
        state.outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<B> std::fmt::Debug for Handle<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle").field("finished", &self.is_finished()).finish()
    }
}
