//! Where a job's ranks are, as far as that decides which links they share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::job::Member;
use super::tree::above;
use crate::Rank;

/// One rank's place. Each field is the lowest rank that shares that with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// The ranks of a host share memory.
    pub host: Rank,
    /// Those of an address share a link.
    pub address: Rank,
    /// Those of a leaf share its uplink.
    pub switch: Rank,
}

/// Every rank's place, or none if no two ranks share more than all do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Places(Vec<Place>);

/// For each of `keys`, the place of the first that equals it.
fn firsts<K: Ord>(keys: impl Iterator<Item = K>) -> Vec<Rank> {
    let mut first = BTreeMap::new();
    keys.zip(0..).map(|(key, rank)| *first.entry(key).or_insert(Rank(rank))).collect()
}

impl Places {
    pub(super) fn of(members: &BTreeMap<Rank, Member>) -> Self {
        // Clones of a virtual machine may have one token, but not one address as well.
        let host = |it: &Member| (it.token.ok_or(it.join.rank), it.host, above(&it.path).to_vec());
        Self::from_keys(
            members.values().map(host),
            members.values().map(|it| it.host),
            members.values().map(|it| above(&it.path)),
        )
    }

    fn from_keys(
        hosts: impl Iterator<Item: Ord>,
        addresses: impl Iterator<Item: Ord>,
        switches: impl Iterator<Item: Ord>,
    ) -> Self {
        let all = firsts(hosts).into_iter().zip(firsts(addresses)).zip(firsts(switches));
        let places: Vec<_> =
            all.map(|((host, address), switch)| Place { host, address, switch }).collect();
        let is_plain = places.iter().zip(0..).all(|(&it, rank)| it == Self::plain(Rank(rank)));
        Self(if is_plain { Vec::new() } else { places })
    }

    fn plain(rank: Rank) -> Place {
        Place { host: rank, address: rank, switch: Rank(0) }
    }

    /// Those of `members` alone, numbered in their order.
    pub(crate) fn keep(&self, members: &[Rank]) -> Self {
        let kept = || members.iter().map(|it| self.get(it.0.into()));
        Self::from_keys(
            kept().map(|it| it.host),
            kept().map(|it| it.address),
            kept().map(|it| it.switch),
        )
    }

    /// Whether they can be those of `world` ranks.
    pub(crate) fn fit(&self, world: usize) -> bool {
        let all: Vec<_> = (0..world as u16).map(Rank).collect();
        self.is_empty() || (self.0.len() == world && self.keep(&all) == *self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The place of `rank`.
    pub fn get(&self, rank: usize) -> Place {
        self.0.get(rank).copied().unwrap_or(Self::plain(Rank(rank as u16)))
    }

    /// Whether several ranks all share memory.
    pub fn is_one_host(&self) -> bool {
        self.0.len() > 1 && self.0.iter().all(|it| it.host == Rank(0))
    }

    /// The rank that sends for the host of `rank`. On a job's only host, that would save nothing.
    pub fn leader(&self, rank: usize) -> usize {
        if self.is_one_host() { rank } else { self.get(rank).host.0.into() }
    }
}
