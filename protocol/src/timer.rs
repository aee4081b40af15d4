//! Deadlines that schedule their own wake-up.

use std::time::Duration;

/// The time of one pass over a state machine's deadlines, and the earliest that is still to come.
/// Asking whether a deadline has passed also registers it, so none can be forgotten.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub now: Duration,
    pub next: Duration,
}

impl Timer {
    pub fn new(now: Duration) -> Self {
        Self { now, next: Duration::MAX }
    }

    /// Whether `wait` has passed since `start`.
    pub fn has_passed(&mut self, start: Duration, wait: Duration) -> bool {
        let deadline = start.saturating_add(wait);
        if deadline > self.now {
            self.next = self.next.min(deadline);
        }
        deadline <= self.now
    }

    /// Whether `period` has passed since `last`, which then moves on.
    pub fn is_due(&mut self, last: &mut Duration, period: Duration) -> bool {
        let is_due = self.has_passed(*last, period);
        if is_due {
            *last = self.now;
            self.has_passed(*last, period);
        }
        is_due
    }
}
