//! The heartbeat timeout of a connection, which follows from the ranks that it serves.
//!
//! Both ends of a leaf's uplink see the same joins and grants go by, and so come to the same
//! timeout with no message of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use super::message::{Connection, Path};
use crate::limits::{HEARTBEAT, HEARTBEAT_TIMEOUT, heartbeat_interval};

/// A rank's heartbeat timeout.
#[derive(Clone, Copy)]
pub enum RankTimeout {
    /// Its own, while its job forms.
    Requested(Duration),
    /// Its job's.
    Granted(Duration),
}

impl RankTimeout {
    fn own(self) -> Duration {
        let (Self::Requested(timeout) | Self::Granted(timeout)) = self;
        timeout
    }

    /// Until the grant, a switch further up may not know that it should speak more often.
    fn between_switches(self) -> Duration {
        match self {
            Self::Requested(timeout) => timeout.max(HEARTBEAT_TIMEOUT),
            Self::Granted(timeout) => timeout,
        }
    }
}

/// How long a connection may be silent, and how often this end speaks.
#[derive(Clone, Copy, PartialEq)]
pub struct Timing {
    pub timeout: Duration,
    pub interval: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { timeout: HEARTBEAT_TIMEOUT, interval: HEARTBEAT }
    }
}

impl Timing {
    fn of(timeout: Duration) -> Self {
        Self { timeout, interval: heartbeat_interval(timeout) }
    }

    /// For a connection that several share: no job is ended sooner than it chose.
    pub fn shared(timings: impl Iterator<Item = Self>) -> Option<Self> {
        timings.reduce(|a, b| Self {
            timeout: a.timeout.max(b.timeout),
            interval: a.interval.min(b.interval),
        })
    }
}

/// The ranks that one connection serves, by the rest of the path to each.
#[derive(Default)]
pub struct RankTimeouts(BTreeMap<Path, RankTimeout>);

impl RankTimeouts {
    pub fn request(&mut self, path: &[Connection], timeout: Duration) {
        self.0.entry(path.to_vec()).or_insert(RankTimeout::Requested(timeout));
    }

    pub fn grant(&mut self, path: &[Connection], timeout: Duration) {
        if let Some(known) = self.0.get_mut(path) {
            *known = RankTimeout::Granted(timeout);
        }
    }

    /// Forgets the rank at the end of `path`, or all under the leaf there.
    pub fn remove(&mut self, path: &[Connection]) {
        self.0.retain(|rank, _| !rank.starts_with(path));
    }

    /// The timing of the connection at the end of `path`.
    pub fn timing(&self, path: &[Connection]) -> Timing {
        match self.0.get(path) {
            Some(rank) => Timing::of(rank.own()),
            None => self.between_switches(path).unwrap_or_default(),
        }
    }

    /// What the ranks under `path`, if there are any, need of a connection between switches.
    pub fn between_switches(&self, path: &[Connection]) -> Option<Timing> {
        let under = self.0.iter().filter(|(rank, _)| rank.starts_with(path));
        Timing::shared(under.map(|(_, rank)| Timing::of(rank.between_switches())))
    }
}

/// When one end of a connection last heard and spoke.
pub struct Liveness {
    pub heard: Duration,
    pub spoke: Duration,
    timing: Timing,
}

impl Liveness {
    pub fn new(now: Duration) -> Self {
        Self { heard: now, spoke: now, timing: Timing::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.timing.timeout
    }

    pub fn set_timing(&mut self, timing: Timing, now: Duration) {
        // The other end has so far spoken as seldom as the longer timeout allowed.
        if timing.timeout < self.timing.timeout {
            self.heard = now;
        }
        self.timing = timing;
    }

    /// Notes that the clock moved on by `gap`. We wake for every heartbeat, so a long gap means
    /// that this process was stopped, and that silence was not the other end's doing.
    pub fn advance(&mut self, gap: Duration) {
        if gap >= 3 * self.timing.interval {
            self.heard += gap;
        }
    }

    pub fn expiry(&self) -> Duration {
        self.heard + self.timing.timeout
    }

    pub fn next_heartbeat(&self) -> Duration {
        self.spoke + self.timing.interval
    }
}
