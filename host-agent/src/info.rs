//! What a group tells of itself.

use switchsum_protocol::call::{Algorithm, Bits, Path};
use switchsum_protocol::worker::Traffic;

use crate::agent::Agent;

/// What a job was granted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// The job's name.
    pub job: String,
    /// [`Algorithm::Switch`] while the job holds slots there, else [`Algorithm::Ring`] for any path.
    pub algorithm: Algorithm,
    /// The way that its latest collective took, or before any, that a long sum of `f32` will.
    pub path: Path,
    /// How many hosts its ranks are on. Ranks that do not share memory count as on different ones.
    pub hosts: usize,
    /// The width of its float sums, unless a call names another.
    pub bits: Bits,
    /// Slots in the pool.
    pub slots: usize,
    /// Lanes in a chunk.
    pub lanes: usize,
    /// Why the job is off the switch, unless it asked for that.
    pub fallback: Option<String>,
    /// Whether the kernel takes this rank's packets for the switch in batches.
    pub offload: bool,
    /// For a group that [`crate::Group::shrink`] gave: what each of its ranks was in the old one.
    pub former_ranks: Vec<usize>,
}

impl Info {
    pub(crate) fn of(Agent { session, udp, config, .. }: &Agent) -> Self {
        let (terms, is_on_switch) = (session.terms(), session.path() == Path::Switch);
        Self {
            job: session.settings().job.clone(),
            algorithm: if is_on_switch { Algorithm::Switch } else { Algorithm::Ring },
            path: session.latest_path(),
            hosts: session.hosts(),
            bits: config.bits,
            slots: terms.slots,
            lanes: terms.lanes,
            fallback: terms.fallback.clone(),
            offload: is_on_switch && udp.values().all(|it| it.offloads()),
            former_ranks: terms.former_ranks.iter().map(|it| it.0.into()).collect(),
        }
    }
}

/// What a rank has done, as of its last call that ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Collectives finished.
    pub calls: u64,
    /// Packets with a chunk, and frames of calls, that were sent, retransmits included.
    pub packets_sent: u64,
    /// Their bytes, without the headers of UDP or TCP.
    pub bytes_sent: u64,
    /// Packets with a chunk, and frames with elements, that were received.
    pub packets_received: u64,
    /// Chunks sent again because the switch had not seen them.
    pub retransmits: u64,
    /// Header-only questions to the switch.
    pub probes: u64,
    /// Datagrams that the kernel dropped because this rank's socket was full. Linux only.
    pub kernel_drops: u64,
}

impl Stats {
    pub(crate) fn of(calls: u64, traffic: Traffic, kernel_drops: u64) -> Self {
        let Traffic { packets_sent, bytes_sent, packets_received, retransmits, probes } = traffic;
        Self {
            calls,
            packets_sent,
            bytes_sent,
            packets_received,
            retransmits,
            probes,
            kernel_drops,
        }
    }
}
