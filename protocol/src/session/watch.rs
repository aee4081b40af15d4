//! Times a stall, and names it when no rank or switch has been lost.

use std::time::Duration;

use crate::Rank;
use crate::failure::{ErrorKind, Failure, name_ranks};
use crate::timer::Timer;
use crate::worker::Silence;

/// How much longer than the heartbeat timeout nothing may move, with every rank alive and in the
/// call, before the path is blamed. So a dead host is named first.
pub const DEAD_PATH_MARGIN: Duration = Duration::from_secs(2);
/// How much sooner than the heartbeat timeout it is blamed when the switch's answers show which way
/// packets are lost, and how soon at the least.
const DIAGNOSED_PATH_LEAD: Duration = Duration::from_secs(2);
const DIAGNOSED_PATH: Duration = Duration::from_secs(5);
/// How long it takes to learn who is late. No timeout is shorter.
pub const LATE_REPORT: Duration = Duration::from_millis(800);
const FIRST_WARNING: Duration = Duration::from_secs(5);

/// When to warn of a late rank: early once, then ever more rarely.
#[derive(Default)]
pub struct Warnings(u32);

impl Warnings {
    pub fn is_due(&mut self, timer: &mut Timer, since: Duration, timeout: Duration) -> bool {
        let first = FIRST_WARNING.min(timeout / 2).max(LATE_REPORT);
        let is_due = timer.has_passed(since, first.saturating_mul(3u32.saturating_pow(self.0)));
        self.0 += u32::from(is_due);
        is_due
    }
}

pub struct Watch {
    pub stalled_since: Duration,
    /// Since when no rank has been late or suspect.
    pub unexplained_since: Duration,
    pub warnings: Warnings,
    moved: Option<u64>,
    /// The switch's answers of any kind, and those that a chunk is missing, with when each last grew.
    answers: (u64, Duration),
    missing: (u64, Duration),
}

impl Watch {
    pub fn new(now: Duration) -> Self {
        Self {
            stalled_since: now,
            unexplained_since: now,
            warnings: Warnings::default(),
            moved: None,
            answers: (0, now),
            missing: (0, now),
        }
    }

    /// `moved` changes for as long as the job moves.
    pub fn observe(&mut self, now: Duration, moved: u64, silence: Silence) {
        if self.moved != Some(moved) {
            *self = Self { moved: Some(moved), ..Self::new(now) };
        }
        for (known, count) in [
            (&mut self.answers, silence.counted + silence.missing),
            (&mut self.missing, silence.missing),
        ] {
            if known.0 != count {
                *known = (count, now);
            }
        }
    }

    /// What shows that packets do not get through, once that is the only explanation left.
    pub fn symptom(
        &self,
        timer: &mut Timer,
        heartbeat_timeout: Duration,
        is_on_switch: bool,
    ) -> Option<&'static str> {
        let diagnosed = heartbeat_timeout.saturating_sub(DIAGNOSED_PATH_LEAD).max(DIAGNOSED_PATH);
        let dead = (heartbeat_timeout + DEAD_PATH_MARGIN).max(diagnosed);
        let now = timer.now;
        let is_recent = |at: Duration| now - at < DIAGNOSED_PATH / 2;
        if !timer.has_passed(self.unexplained_since, diagnosed) {
            None
        } else if is_on_switch && is_recent(self.missing.1) {
            Some("small packets reach the switch, but this rank's chunks do not")
        } else if is_on_switch && !is_recent(self.answers.1) {
            Some("the switch answers over TCP, but its results do not reach this rank")
        } else {
            let symptom = "every rank is alive and in this call, but no data moves";
            timer.has_passed(self.unexplained_since, dead).then_some(symptom)
        }
    }
}

/// The error at the timeout. `undone` is what the `late` ranks have not done.
pub fn timed_out(timeout: Duration, late: &[Rank], undone: &str) -> Failure {
    let seconds = timeout.as_secs_f64();
    let whom = match late {
        [] => "with nothing moving, though no rank is known to be late".into(),
        [rank] => format!("waiting for rank {rank}, which has not {undone}"),
        _ => format!("waiting for {}, which have not {undone}", name_ranks(late.iter().copied())),
    };
    let message = format!(
        "timed out after {seconds} s {whom}; if that is expected, raise SWITCHSUM_TIMEOUT, or the \
         timeout that the program sets"
    );
    Failure::new(ErrorKind::Timeout, message)
}
