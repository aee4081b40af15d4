//! The switches after the first in a job's list. They give slots, and have no other say.
//!
//! A rank joins each as a running job would after an outage, under the instance that the first has
//! named. Losing one is an outage like losing the first: all pools are given up, and the ranks join
//! again wherever they can.

use std::time::Duration;

use super::joining::{CONNECT_PAUSE, SWITCH_START};
use super::liveness::REJOIN_PAUSE;
use super::uplink::{Stage, Uplink};
use super::{Breakage, Session, words};
use crate::call::{Algorithm, Path};
use crate::control::{Admission, Connection, FromController, Reply, Route};
use crate::failure::{ErrorKind, Failure};
use crate::timer::Timer;

/// Between attempts to join a switch that has refused.
const REFUSED_PAUSE: Duration = Duration::from_secs(5);

impl Session {
    /// The place in the job's list of the switch that `connection` leads to.
    pub(super) fn switch_of(&self, connection: Connection) -> Option<usize> {
        self.uplinks.iter().position(|it| it.owns(connection))
    }

    /// Once the first has admitted the job.
    pub(super) fn join_more_switches(&mut self) {
        let count = self.settings.more_switches.len();
        if count == 0 || self.settings.algorithm == Algorithm::Ring {
            return;
        }
        if !self.mesh.exists() {
            let Failure { message, .. } = self.no_mesh("sharing it");
            return self.actions.warn(format!("the job uses only its first switch, as {message}"));
        }
        self.uplinks.extend((1..=count).map(|it| Uplink::new(it, Stage::Resting(self.now))));
        self.switches_joined_at = Some(self.now);
    }

    /// Whether a job that is starting still waits for one of them.
    pub(super) fn awaits_switches(&mut self, timer: &mut Timer) -> Result<bool, Breakage> {
        let is_awaited = |it: &Uplink| !matches!(it.stage, Stage::Admitted | Stage::Off);
        let awaited = self.uplinks[1..].iter().position(is_awaited);
        let Some((since, index)) = self.switches_joined_at.zip(awaited) else {
            self.switches_joined_at = None;
            return Ok(false);
        };
        if !timer.has_passed(since, 2 * self.settings.heartbeat_timeout) {
            return Ok(true);
        }
        let message = format!(
            "not all ranks have joined the switch at {}; all must have the same SWITCHSUM_SWITCH",
            self.settings.more_switches[index]
        );
        Err(Breakage::local(Failure::new(ErrorKind::Settings, message)))
    }

    /// One did not answer, for `reason`.
    pub(super) fn retry_switch(&mut self, switch: usize, reason: &str) {
        let pause = if self.switches_joined_at.is_some() { CONNECT_PAUSE } else { REJOIN_PAUSE };
        self.uplinks[switch].close(Stage::Resting(self.now + pause), &mut self.actions);
        if self.switches_joined_at.is_some_and(|since| self.now >= since + SWITCH_START)
            && let Some(meeting) = self.settings.meeting_at(switch)
        {
            self.break_with(Breakage::local(meeting.unreachable(reason)));
        }
    }

    pub(super) fn hear_switch(&mut self, switch: usize, reply: FromController) {
        let uplink = &mut self.uplinks[switch];
        match reply {
            FromController::Grant(admission) => self.admit_to(switch, admission),
            FromController::Released(Reply::Refused(failure))
                if self.switches_joined_at.is_some() =>
            {
                uplink.close(Stage::Off, &mut self.actions);
                let message = format!(
                    "the switch at {}: {}",
                    self.settings.more_switches[switch - 1],
                    failure.message
                );
                self.break_with(Breakage::remote(Failure::new(failure.kind, message)));
            }
            FromController::Released(Reply::Refused(_)) if !uplink.is_member => {
                uplink.close(Stage::Resting(self.now + REFUSED_PAUSE), &mut self.actions)
            }
            FromController::Released(Reply::Refused(failure)) => self.hear_refusal(switch, failure),
            // Ranks know each other's fate first hand.
            _ => {}
        }
    }

    fn admit_to(&mut self, switch: usize, admission: Admission) {
        let is_on_switch = self.calls.path() == Path::Switch;
        let unfit = match &admission.grant.route {
            _ if admission.instance != self.terms.instance => {
                Some("it is of an older release".into())
            }
            _ if !self.is_valid(&admission) => Some(words::INVALID_GRANT.into()),
            _ if admission.features.as_ref() != Some(&self.terms.features) => {
                Some("it is not of the same kind as the first".into())
            }
            _ if admission.places != *self.calls.places() => {
                Some("ranks share other links to it than to the first".into())
            }
            Route::Switch { .. } if is_on_switch && admission.grant.lanes != self.terms.lanes => {
                Some(format!(
                    "its chunks have {} lanes, and the job's {}; set SWITCHSUM_LANES",
                    admission.grant.lanes, self.terms.lanes
                ))
            }
            _ => None,
        };
        self.uplinks[switch].stage = Stage::Admitted;
        let reason = match (unfit, &admission.grant.route) {
            (None, Route::Switch { .. }) => return self.lease(switch, admission, false),
            // It sends another grant when it has room.
            (None, Route::Ring { fallback, .. }) => fallback.clone().unwrap_or_default(),
            (Some(reason), _) => {
                self.uplinks[switch].retire(&mut self.actions);
                reason
            }
        };
        let (address, reason) =
            (&self.settings.more_switches[switch - 1], crate::failure::printable(&reason));
        self.actions
            .warn(format!("the switch at {address} gets no share of the job, because {reason}"));
    }
}
