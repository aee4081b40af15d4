//! What to simulate, and what came of it.

use std::time::Duration;

use switchsum_protocol::Round;
use switchsum_protocol::call::{Algorithm, Call};
use switchsum_protocol::slot::TAG_BITS;
use switchsum_protocol::worker::Traffic;
use switchsum_switch::Counters;

use crate::Trial;

/// Some switches, the jobs on them, and the links between.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// Decides the tensors, the faults and the ranks' timing.
    pub seed: u64,
    /// Switch 0 is the root, and switch i + 1 is a leaf of switch `parents[i]`.
    pub parents: Vec<usize>,
    /// Bytes of lane registers in each switch.
    pub memory: usize,
    /// Stands in for the controller's first round, so that rounds wrap within a short run.
    pub first_round: Round,
    /// Each direction of every link.
    pub link: Link,
    /// The jobs, which run at the same time.
    pub jobs: Vec<Job>,
    /// Whether to print every event to stderr.
    pub trace: bool,
}

/// One direction of a link. Its queue never overflows, and only UDP meets its faults.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    /// Bits a second, headers included. Unlimited if absent.
    pub rate: Option<u64>,
    /// From the last bit sent to its arrival.
    pub latency: Duration,
    /// The share of packets that are lost.
    pub loss: f64,
    /// The share that are sent twice.
    pub duplicate: f64,
    /// The share that are held back, as every duplicate is.
    pub reorder: f64,
    /// The longest that a packet is held back. With zero, the link keeps its order.
    pub hold: Duration,
}

/// One job.
#[derive(Clone, Debug)]
pub struct Job {
    /// The switch at which each rank joins.
    pub homes: Vec<usize>,
    /// What its ranks ask for.
    pub algorithm: Algorithm,
    /// The pool to ask for. A ring gets it in place of the controller's, which is large.
    pub slots: usize,
    /// The chunk size, likewise.
    pub lanes: usize,
    /// The calls that every rank makes.
    pub calls: Vec<Call>,
    /// A call that some ranks make differently.
    pub mismatch: Option<Mismatch>,
    /// The chance that a rank lets its calls finish before it starts the next.
    pub blocking: f64,
    /// The longest that a rank computes before it joins, and before a call.
    pub pause: Duration,
    /// For each restart, the results that rank 0 has stored when all ranks are killed. They start
    /// again at once, at the same addresses, with the same calls on other tensors.
    pub restarts: Vec<u64>,
}

/// Ranks that disagree with the others.
#[derive(Clone, Debug)]
pub struct Mismatch {
    /// Where, in [`Job::calls`].
    pub index: usize,
    /// Who.
    pub ranks: Vec<usize>,
    /// What they call there.
    pub call: Call,
}

/// What happened in a run that broke no promise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Events handled.
    pub events: u64,
    /// Results that were compared with the reference, counting each rank's.
    pub checked: u64,
    /// Ranks that ended in a mismatch.
    pub mismatched: u64,
    /// Ranks that started off the switch for lack of room.
    pub fallbacks: u64,
    /// From the first call's start on any rank to the last call's end.
    pub elapsed: Duration,
    /// The traffic of all ranks.
    pub traffic: Traffic,
    /// What all switches received and dropped.
    pub counters: Counters,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// A result differs from the reference.
    #[error("wrong result: {0}")]
    Wrong(String),
    /// Some rank waits, and nothing moves.
    #[error("stall: {0}")]
    Stall(String),
    /// An error that nothing called for, or a result where an error was due.
    #[error("unexpected: {0}")]
    Unexpected(String),
}

impl Job {
    /// `world` ranks on switch 0 that start all of `calls` at once.
    pub fn new(world: usize, slots: usize, lanes: usize, calls: Vec<Call>) -> Self {
        Self {
            homes: vec![0; world],
            algorithm: Algorithm::Switch,
            slots,
            lanes,
            calls,
            mismatch: None,
            blocking: 0.0,
            pause: Duration::ZERO,
            restarts: Vec::new(),
        }
    }

    pub(crate) fn call(&self, index: usize, rank: usize) -> Call {
        match &self.mismatch {
            Some(odd) if odd.index == index && odd.ranks.contains(&rank) => odd.call,
            _ => self.calls[index],
        }
    }
}

impl Scenario {
    /// One job on one switch that has room for it.
    pub fn new(link: Link, job: Job) -> Self {
        Self {
            seed: 0,
            parents: Vec::new(),
            memory: 16 << 20,
            first_round: Round(0),
            link,
            jobs: vec![job],
            trace: false,
        }
    }

    /// Runs until every rank has left.
    pub fn run(&self) -> Result<Report, Violation> {
        self.run_with_tag_width::<TAG_BITS>()
    }

    /// [`Scenario::run`] on switches whose round tags have `BITS` bits.
    pub fn run_with_tag_width<const BITS: u32>(&self) -> Result<Report, Violation> {
        Trial::new(self.clone()).run_with_tag_width::<BITS>().map(|it| it.report)
    }
}
