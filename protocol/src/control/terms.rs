//! What a job's ranks settle on once all have joined.

use std::collections::BTreeMap;
use std::time::Duration;

use super::extended::Features;
use super::job::Member;
use super::places::Places;
use super::tree::above;
use crate::Rank;
use crate::call::Algorithm;
use crate::failure::{ErrorKind, Failure, name_ranks, tabulate};
use crate::limits::{HEARTBEAT_TIMEOUT, MAX_MESH_RANKS};

const DIRECT: &str = "direct";

pub struct Terms {
    pub features: Features,
    /// Who lacks features that others have.
    pub older: Option<String>,
    pub heartbeat_timeout: Duration,
    /// What the job asks for. The ring also stands for `direct`.
    pub algorithm: Algorithm,
    pub direct: bool,
    pub places: Places,
}

impl Terms {
    pub fn negotiate(members: &BTreeMap<Rank, Member>) -> Result<Self, Failure> {
        let shared = |all: Features, it: &Member| all.intersection(&it.features);
        let mut features = members.values().fold(Features::all(), shared);
        if members.len() > MAX_MESH_RANKS {
            features = features.without(Features::MESH);
        }
        let heartbeat_timeout = (members.values().map(|it| it.heartbeat_timeout).max())
            .filter(|_| features.contains(Features::HEARTBEAT_TIMEOUT))
            .unwrap_or(HEARTBEAT_TIMEOUT);
        let direct = members.values().any(|it| it.direct) && features.contains(Features::MESH);
        let (older, algorithm) = (older(members), algorithm(members)?);
        let has_places = features.contains(Features::MESH) && features.contains(Features::BLOCKS);
        let places = if has_places { Places::of(members) } else { Places::default() };
        Ok(Self { features, older, heartbeat_timeout, algorithm, direct, places })
    }

    pub fn has_mesh(&self) -> bool {
        self.features.contains(Features::MESH)
    }

    /// The way that the job's chunks go while it holds no slots.
    pub fn path_without_slots(&self) -> &'static str {
        let is_direct = self.direct || (self.has_mesh() && self.algorithm == Algorithm::Auto);
        if is_direct { DIRECT } else { Algorithm::Ring.name() }
    }
}

/// A leaf that knows of no features drops a rank's optional keys.
fn may_be_stripped(member: &Member) -> bool {
    member.features.is_empty() && !above(&member.path).is_empty()
}

fn algorithm(members: &BTreeMap<Rank, Member>) -> Result<Algorithm, Failure> {
    let asks = |algorithm| members.values().filter(move |it| it.join.algorithm == algorithm);
    let switch = asks(Algorithm::Switch).next().is_some();
    let no_switch = asks(Algorithm::Ring).next().is_some();
    let direct = members.values().any(|it| it.direct);
    let ring = asks(Algorithm::Ring).any(|it| !it.direct && !may_be_stripped(it));
    if (switch && no_switch) || (direct && ring) {
        let name = |it: &Member| if it.direct { DIRECT } else { it.join.algorithm.name() };
        let table = tabulate(members.iter().map(|(&rank, it)| (rank, name(it).to_owned())));
        let message = format!("ranks disagree on SWITCHSUM_ALGORITHM{table}");
        return Err(Failure::new(ErrorKind::Mismatch, message));
    }
    Ok(match (switch, no_switch) {
        (true, _) => Algorithm::Switch,
        (_, true) => Algorithm::Ring,
        _ => Algorithm::Auto,
    })
}

fn older(members: &BTreeMap<Rank, Member>) -> Option<String> {
    // A P4 switch of this release has no compact packets either.
    let known = |features: Features| features.without(Features::COMPACT_PACKETS);
    let offered = known(members.values().flat_map(|it| it.features.names()).collect());
    let older: Vec<_> =
        members.values().filter(|it| known(it.features.clone()) != offered).collect();
    let leaf = match (older.iter().any(|it| !above(&it.path).is_empty()), older.len()) {
        (_, 0) => return None,
        (false, _) => "",
        (true, 1) => " (or a leaf switch that serves it)",
        (true, _) => " (or a leaf switch that serves them)",
    };
    Some(name_ranks(older.iter().map(|it| it.join.rank)) + leaf)
}
