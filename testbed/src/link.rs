//! What a link does to its packets, and what it has carried.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::relay::Faults;
use crate::spec::RackSpec;
use crate::topology::Host;
use crate::units::{Delay, Probability, Rate};

/// What an idle shaped link passes at once: four offloaded frames. It is the same at every rate, so
/// that no contender gets a longer head start.
pub const BURST_BYTES: u32 = 256 << 10;
/// Deep enough that a full window waits in the shaper and is not dropped by it.
const DEFAULT_QUEUE_BYTES: usize = 16 << 20;

/// A value for every link (`1gbit`), or for one rank's (`3=100mbit`).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PerLink<T> {
    /// The rank whose link it is for; `None` for every link, uplinks included.
    pub rank: Option<usize>,
    /// The value.
    pub value: T,
}

impl<T: FromStr<Err = String>> FromStr for PerLink<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((rank, value)) = text.split_once('=') else {
            return Ok(Self { rank: None, value: text.parse()? });
        };
        let rank = rank
            .trim()
            .parse()
            .map_err(|_| format!("{rank:?} before the = is not a rank's number"))?;
        Ok(Self { rank: Some(rank), value: value.parse()? })
    }
}

/// The value for the link of a host with these `ranks`, or with none for an uplink. A value for one
/// of its ranks wins over the one for every link; among equals, the last.
fn choose<T: Copy>(values: &[PerLink<T>], ranks: &Range<usize>) -> Option<T> {
    let own = values.iter().rfind(|given| given.rank.is_some_and(|rank| ranks.contains(&rank)));
    own.or_else(|| values.iter().rfind(|given| given.rank.is_none())).map(|given| given.value)
}

/// The shaping and faults of a rack's links. Each applies to both directions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkOptions {
    /// The rate; unshaped if there is none.
    pub rate: Vec<PerLink<Rate>>,
    /// The time that a packet spends on the link.
    pub delay: Vec<PerLink<Delay>>,
    /// The chance that a wire packet is lost.
    pub loss: Vec<PerLink<Probability>>,
    /// The chance that a wire packet arrives twice.
    pub duplicate: Vec<PerLink<Probability>>,
    /// The chance that a wire packet is overtaken.
    pub reorder: Vec<PerLink<Probability>>,
    /// The bytes that may wait for a link that has a rate, if not 16 MiB.
    #[serde(default)]
    pub queue: Vec<PerLink<usize>>,
}

impl LinkOptions {
    /// The rate of a rank's link, or with `None` of an uplink.
    pub fn rate_of(&self, rank: Option<usize>) -> Option<Rate> {
        choose(&self.rate, &rank.map_or(0..0, |rank| rank..rank.saturating_add(1)))
    }

    /// The flag and the rank of every value given.
    pub(crate) fn given(&self) -> impl Iterator<Item = (&'static str, Option<usize>)> {
        fn of<T>(
            flag: &'static str,
            values: &[PerLink<T>],
        ) -> impl Iterator<Item = (&'static str, Option<usize>)> {
            values.iter().map(move |given| (flag, given.rank))
        }
        of("--rate", &self.rate)
            .chain(of("--delay", &self.delay))
            .chain(of("--loss", &self.loss))
            .chain(of("--duplicate", &self.duplicate))
            .chain(of("--reorder", &self.reorder))
            .chain(of("--queue", &self.queue))
    }
}

impl RackSpec {
    /// The value of one `option` for the link above `host`.
    fn link_value<T: Copy>(
        &self,
        host: &Host,
        option: impl Fn(&LinkOptions) -> &[PerLink<T>],
    ) -> Option<T> {
        let own = |server| choose(option(&self.server_links), &(server..server + 1));
        host.server.and_then(own).or_else(|| choose(option(&self.links), &host.ranks))
    }

    pub(crate) fn shaping_of(&self, host: &Host) -> Option<Shaping> {
        let queue = self.link_value(host, |links| &links.queue).unwrap_or(DEFAULT_QUEUE_BYTES);
        self.link_value(host, |links| &links.rate).map(|rate| Shaping { rate, queue: queue as u32 })
    }

    pub(crate) fn faults_of(&self, host: &Host) -> Faults {
        Faults {
            delay: self.link_value(host, |links| &links.delay).unwrap_or_default().0,
            loss: self.link_value(host, |links| &links.loss).unwrap_or_default().0,
            duplicate: self.link_value(host, |links| &links.duplicate).unwrap_or_default().0,
            reorder: self.link_value(host, |links| &links.reorder).unwrap_or_default().0,
        }
    }
}

/// A link's token bucket, and the bytes that may wait for it.
#[derive(Clone, Copy)]
pub(crate) struct Shaping {
    pub rate: Rate,
    pub queue: u32,
}

/// What one link has carried since its rack was built.
///
/// Bytes are those of Ethernet frames at the link's lower end. An offloaded frame's headers count
/// once, not once for each of its wire packets. Faults are wire packets, in both directions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LinkCounters {
    /// The host at the lower end: `rankN`, `hostN` or `serverN`, or `leafN` for an uplink.
    pub host: String,
    /// Bytes that the host sent.
    pub bytes_up: u64,
    /// Bytes that the host received.
    pub bytes_down: u64,
    /// Packets lost on request.
    pub lost: u64,
    /// Packets duplicated on request.
    pub duplicated: u64,
    /// Packets reordered on request.
    pub reordered: u64,
    /// Frames that the fault relay lost unasked, because it could not keep up.
    pub overflowed: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ranks_own_value_wins_in_any_order_and_leaves_uplinks_alone() {
        let rate = ["3=100mbit", "1gbit"].map(|text| text.parse().unwrap()).to_vec();
        let links = LinkOptions { rate, ..Default::default() };
        let bits = |rank| links.rate_of(rank).unwrap().bits_per_second();
        assert_eq!(
            [bits(Some(3)), bits(Some(0)), bits(None)],
            [100_000_000, 1_000_000_000, 1_000_000_000]
        );
    }
}
