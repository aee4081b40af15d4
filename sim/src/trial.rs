//! A scenario with harm done to it, and how each rank fared.

use std::time::Duration;

use switchsum_protocol::call::{DataType, Path, Pattern};
use switchsum_protocol::failure::Failure;
use switchsum_protocol::limits::HEARTBEAT_TIMEOUT;
use switchsum_protocol::slot::TAG_BITS;

use crate::world::World;
use crate::{Report, Scenario, Violation, judge};

/// A [`Scenario`], and all else that can be said of its first job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trial {
    /// The switches, links, jobs and calls.
    pub scenario: Scenario,
    /// Calls from rank to rank, each with the index of the call that it comes before.
    pub transfers: Vec<(usize, Transfer)>,
    /// What goes wrong, in this order.
    pub incidents: Vec<Incident>,
    /// Whether a job that asks for the ring goes direct.
    pub direct: bool,
    /// Whether ranks reach each other only through the switches, as in a rack.
    pub is_switch_only_path: bool,
    /// Whether a firewall drops all connections between ranks.
    pub has_firewall: bool,
    /// Ranks that announce no feature, as those of the first release.
    pub older_ranks: Vec<usize>,
    /// By rank: the first rank of its host, which must have the same switch. If empty, each has its own.
    pub hosts: Vec<usize>,
    /// Switches that take no compact packets, as a P4 switch.
    pub plain_switches: Vec<usize>,
    /// If there are any, the switches are these hosts, and every host has one link to a shared fabric.
    /// Unless they form a tree, all ranks list them all.
    pub servers: Vec<Server>,
    /// Whether each rank, when it has failed or finished, shrinks and sums once more.
    pub shrinks: bool,
    /// Every rank's heartbeat timeout.
    pub heartbeat_timeout: Duration,
    /// How long every rank waits for a late one.
    pub timeout: Duration,
    /// Bytes of a direct call on their way. It is small, so that short calls fill it.
    pub window: usize,
    /// Turn it off to break the hand-over of finished chunks.
    pub retains_results: bool,
}

/// How a reduction server's link differs from the others.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Server {
    /// Its bits a second.
    pub rate: Option<u64>,
    /// Bytes that can wait for it in the fabric. More are dropped.
    pub queue: Option<u64>,
}

/// A call that no switch carries.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Transfer {
    /// A `send`, and a `recv` that names its sender or takes any.
    Message { from: usize, to: usize, data_type: DataType, count: usize, names_sender: bool },
    /// An all-to-all, a gather or a scatter, whose parts have up to `most` elements.
    Exchange { pattern: Pattern, root: usize, data_type: DataType, most: usize },
}

/// Harm, and when it comes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Incident {
    /// Counted from the incident before, or else from when the first rank has joined.
    pub moment: Moment,
    /// What happens.
    pub harm: Harm,
}

impl Incident {
    /// `harm` at `moment`.
    pub fn new(moment: Moment, harm: Harm) -> Self {
        Self { moment, harm }
    }
}

/// When an incident comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Moment {
    /// After so many events.
    Events(u64),
    /// After so long.
    After(Duration),
    /// When a rank next finishes a call, which others may still be in.
    FirstToFinish,
}

/// What can go wrong. A death that `is_silent` closes no connection, as when a host loses power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Harm {
    /// A rank dies, and may be started again after a while.
    KillRank { rank: usize, is_silent: bool, restart: Option<Duration> },
    /// A rank's process is stopped for a while.
    StopRank { rank: usize, spell: Duration },
    /// The thread that drives a rank's calls is busy elsewhere for a while.
    HoldUpRank { rank: usize, spell: Duration },
    /// A switch dies, and may be started again after a while. Switch 0 is the root.
    KillSwitch { switch: usize, is_silent: bool, restart: Option<Duration> },
    /// A switch's process is stopped for a while.
    StopSwitch { switch: usize, spell: Duration },
    /// The `ranks` of this bitmap lose the others for good, and their switch too unless it says so.
    Partition { ranks: u64, keeps_switch: bool },
}

/// How one process ended.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Ending {
    /// Its job, as an index into [`Scenario::jobs`].
    pub job: usize,
    /// Its rank.
    pub rank: usize,
    /// Whether it was killed.
    pub was_killed: bool,
    /// Whether it was started in place of a single rank that was killed.
    pub is_replacement: bool,
    /// The collectives that it finished, before any shrinking.
    pub finished: u64,
    /// When it last began to join, or began a call with none under way.
    pub began: Duration,
    /// Its error, and when the program got it.
    pub error: Option<(Duration, Failure)>,
    /// When it began to shrink.
    pub shrank_at: Option<Duration>,
    /// The old ranks of the group that it shrank to, or why it did not.
    pub shrunk: Option<Result<Vec<usize>, Failure>>,
    /// The paths of the collectives that it finished, where each was the last to finish at once.
    pub paths: Vec<Path>,
    /// When it finished each of them.
    pub finished_at: Vec<Duration>,
    /// Its warnings, and when it gave them.
    pub warnings: Vec<(Duration, String)>,
}

/// What happened in a trial that broke no promise.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The totals.
    pub report: Report,
    /// Every process, in the order that they were started.
    pub endings: Vec<Ending>,
    /// When each incident came. The job may have ended before the last.
    pub struck_at: Vec<Duration>,
    /// When every rank of the first job knew that it could fail over.
    pub protected_at: Option<Duration>,
    /// Whether a switch died while some ranks had finished a call that others were in.
    pub split_a_call: bool,
}

impl Trial {
    /// `scenario`, unharmed.
    pub fn new(scenario: Scenario) -> Self {
        // On such links a call may stand still for so long that its ranks would rightly give up.
        let is_dire = scenario.link.loss >= 0.05 || scenario.link.hold >= Duration::from_secs(1);
        Self {
            scenario,
            transfers: Vec::new(),
            incidents: Vec::new(),
            direct: false,
            is_switch_only_path: false,
            has_firewall: false,
            older_ranks: Vec::new(),
            hosts: Vec::new(),
            plain_switches: Vec::new(),
            servers: Vec::new(),
            shrinks: false,
            heartbeat_timeout: if is_dire { Duration::from_secs(300) } else { HEARTBEAT_TIMEOUT },
            timeout: Duration::from_secs(600),
            window: 16 << 10,
            retains_results: true,
        }
    }

    /// Runs until every rank has left or died, and checks that every error had a cause, named it,
    /// and came in time.
    pub fn run(&self) -> Result<Outcome, Violation> {
        self.run_with_tag_width::<TAG_BITS>()
    }

    pub(crate) fn switches(&self) -> usize {
        self.servers.len().max(1 + self.scenario.parents.len())
    }

    pub(crate) fn run_with_tag_width<const BITS: u32>(&self) -> Result<Outcome, Violation> {
        let outcome = World::<BITS>::new(self).run()?;
        judge::check(self, &outcome).map_err(Violation::Unexpected)?;
        Ok(outcome)
    }
}
