//! What the event loop asks of each kind of switch.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use mio::Token;
use switchsum_protocol::control::{Action, Controller, Counters};

use crate::Error;

/// Wakes the loop from another thread.
pub(crate) const WAKER: Token = Token(usize::MAX);

/// What is left after a pass.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pass {
    /// Some socket has more to read, so the loop must not sleep.
    pub unfinished: bool,
    /// The controller was told something, so it may have actions and a new deadline.
    pub told_controller: bool,
}

pub(crate) trait Engine: Send {
    /// Notes that a socket is ready.
    fn ready(&mut self, event: &mio::event::Event);

    /// Does a bounded amount of work for each ready socket, so that none can starve another.
    fn pass(&mut self, now: Duration, controller: &mut Controller) -> Pass;

    /// Carries out one of the controller's actions. A pass follows at once.
    fn act(&mut self, now: Duration, action: Action) -> Result<(), Error>;

    /// Whether its data plane is the emulator's own.
    fn takes_compact_packets(&self) -> bool;

    /// When a pass is due even if nothing arrives.
    fn deadline(&self) -> Option<Duration>;

    /// Whether a control connection is open, or still sending its last message.
    fn has_connections(&self) -> bool;

    /// Why the parent has never answered, while that is so.
    fn parent_unreached(&self) -> Option<&'static str> {
        None
    }

    fn counters(&mut self) -> Counters;
}

/// A seed that other hosts cannot guess.
pub(crate) fn random() -> u64 {
    // The standard library draws each hasher's keys from the system.
    RandomState::new().hash_one(0)
}
