//! The description of a rack, and its limits.

use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use switchsum_protocol::limits::MAX_SENDERS;

use crate::error::{Error, Result};
use crate::link::LinkOptions;
use crate::topology::Topology;

/// Every rank holds a neighbour entry for every other, so the kernel's memory grows as the square.
const MAX_RANKS: usize = 256;
const MAX_SERVERS: usize = 16;
const MTUS: RangeInclusive<u32> = 576..=9000;
/// The shortest holds a frame at any MTU.
const QUEUE_BYTES: RangeInclusive<usize> = 16 << 10..=1 << 30;
const DEFAULT_MTU: u32 = 1500;

/// What does the switching.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Target {
    /// The `switch` command.
    #[default]
    Emulator,
    /// The P4 program on bmv2. In a tree that is the spine, and the leaves are emulators.
    Bmv2,
    /// A plain Linux bridge, which sums nothing.
    Bridge,
}

impl Target {
    /// Every target.
    pub const ALL: &[Self] = &[Self::Emulator, Self::Bmv2, Self::Bridge];

    /// The name that `--target` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Emulator => "emulator",
            Self::Bmv2 => "bmv2",
            Self::Bridge => "bridge",
        }
    }

    /// Whether ranks can sum through it.
    pub fn sums(self) -> bool {
        self != Self::Bridge
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().copied().find(|target| target.name() == text);
        found.ok_or_else(|| format!("there is no target {text:?}"))
    }
}

/// The rack to build.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RackSpec {
    /// The number of ranks.
    pub ranks: usize,
    /// The number of hosts that they are spread over, neighbours together, if not one for each.
    pub hosts: Option<usize>,
    /// The number of leaves under a spine. With 1 there is one switch and no spine.
    pub racks: usize,
    /// What does the switching.
    pub target: Target,
    /// The P4 program for bmv2, if not the built-in one.
    pub program: Option<OsString>,
    /// Each switch's bytes of slot memory, if not its default.
    pub switch_memory: Option<usize>,
    /// Every link's MTU, if not 1500.
    pub mtu: Option<u32>,
    /// Whether links may carry offloaded frames. If not, the kernel segments them and fills checksums.
    pub offload: bool,
    /// The seed of the links' faults.
    pub seed: u64,
    /// The file for the root switch's capture. Leaves write theirs beside it.
    pub pcap: Option<OsString>,
    /// Where the caller reaches the root switch's metrics. Leaves take the following ports.
    pub metrics: Option<SocketAddr>,
    /// Shaping and faults.
    pub links: LinkOptions,
    /// Whether a switch that dies is started again, at the same address.
    #[serde(default)]
    pub restart_switch: bool,
    /// Each emulator's threads, if not one.
    #[serde(default)]
    pub switch_threads: Option<usize>,
    /// The number of reduction servers: hosts on the root bridge that run `switch --listen`.
    #[serde(default)]
    pub servers: usize,
    /// What differs from `links` on the servers' links. Here a value's `rank` is a server's number.
    #[serde(default)]
    pub server_links: LinkOptions,
}

impl RackSpec {
    /// `ranks` ranks on one emulator, over clean, unshaped links.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            hosts: None,
            racks: 1,
            target: Target::default(),
            program: None,
            switch_memory: None,
            mtu: None,
            offload: true,
            seed: 0,
            pcap: None,
            metrics: None,
            links: LinkOptions::default(),
            restart_switch: false,
            switch_threads: None,
            servers: 0,
            server_links: LinkOptions::default(),
        }
    }

    pub(crate) fn link_mtu(&self) -> u32 {
        self.mtu.unwrap_or(DEFAULT_MTU)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { ranks, racks, target, .. } = *self;
        let invalid = |text: String| Err(Error::Invalid(text));
        if !(1..=MAX_RANKS).contains(&ranks) {
            return invalid(format!(
                "-n {ranks}: the number of ranks must be from 1 to {MAX_RANKS}"
            ));
        }
        let (least, most) = (ranks.div_ceil(MAX_SENDERS), ranks.min(MAX_SENDERS));
        if !(least..=most).contains(&racks) {
            return invalid(format!(
                "-n {ranks} needs --racks from {least} to {most}, not {racks}: \
                 a switch takes from 1 to {MAX_SENDERS} ranks or leaves"
            ));
        }
        self.validate_hosts()?;
        if !MTUS.contains(&self.link_mtu()) {
            return invalid(format!("--mtu must be from {} to {}", MTUS.start(), MTUS.end()));
        }
        if let Some((flag, Some(rank))) = self.links.given().find(|(_, rank)| *rank >= Some(ranks))
        {
            return invalid(format!(
                "{flag} names rank {rank}, but the ranks are 0 to {}",
                ranks - 1
            ));
        }
        self.validate_servers()?;
        self.validate_queues()?;
        if self.program.is_some() && target != Target::Bmv2 {
            return invalid(format!("--target {target} runs no P4: --program needs --target bmv2"));
        }
        if self.pcap.is_some() && target == Target::Bmv2 {
            return invalid(
                "--target bmv2 has no --pcap: capture with `switchsum exec rank0 -- tcpdump`"
                    .into(),
            );
        }
        if self.switch_threads.is_some() && target == Target::Bmv2 && racks == 1 {
            return invalid(
                "--target bmv2 has no --switch-threads: they are the emulator's".into(),
            );
        }
        let of_switch = [
            ("--switch-memory", self.switch_memory.is_some()),
            ("--switch-threads", self.switch_threads.is_some()),
            ("--pcap", self.pcap.is_some()),
            ("--metrics", self.metrics.is_some()),
            ("--restart-switch", self.restart_switch),
        ];
        match of_switch.iter().find(|(_, given)| *given && !target.sums() && self.servers == 0) {
            Some((flag, _)) => invalid(format!(
                "--target {target} has no {flag}: drop it, or use --target emulator or --servers"
            )),
            None => Ok(()),
        }
    }

    fn validate_hosts(&self) -> Result<()> {
        let Self { ranks, racks, hosts: Some(hosts), .. } = *self else { return Ok(()) };
        if !(racks..=ranks).contains(&hosts) {
            return Err(Error::Invalid(format!(
                "--hosts must be from {racks} to {ranks}, not {hosts}: \
                 every rack needs a host, and every host a rank"
            )));
        }
        match Topology::of(self).most_ranks_on_a_switch() {
            ..=MAX_SENDERS => Ok(()),
            most => Err(Error::Invalid(format!(
                "--hosts {hosts} in {racks} racks puts {most} ranks on one switch, which takes \
                 {MAX_SENDERS}: give more racks, or a number of hosts that they divide"
            ))),
        }
    }

    fn validate_servers(&self) -> Result<()> {
        let Self { servers, target, .. } = *self;
        let is_absent = |server: Option<usize>| server.unwrap_or(0) >= servers;
        let problem = match self.server_links.given().find(|(_, server)| is_absent(*server)) {
            _ if servers > MAX_SERVERS => format!("--servers must be at most {MAX_SERVERS}"),
            _ if servers > 0 && target != Target::Bridge => {
                format!("--servers needs --target bridge: the {target} does the summing itself")
            }
            Some((flag, Some(server))) if servers > 0 => {
                format!("{flag} names server{server}, but the last is server{}", servers - 1)
            }
            Some((flag, _)) => format!("{flag} names a server, but there is none: give --servers"),
            None => return Ok(()),
        };
        Err(Error::Invalid(problem))
    }

    fn validate_queues(&self) -> Result<()> {
        let topology = Topology::of(self);
        let (servers, is_shaped) =
            (&topology.hosts[topology.servers()], |host| self.shaping_of(host).is_some());
        let of_ranks = self.links.queue.iter().map(|queue| match queue.rank {
            Some(rank) => (queue, is_shaped(topology.host_of(rank))),
            None => (queue, topology.hosts[1..].iter().any(is_shaped)),
        });
        let of_servers = self.server_links.queue.iter().map(|queue| match queue.rank {
            Some(server) => (queue, is_shaped(&servers[server])),
            None => (queue, servers.iter().any(is_shaped)),
        });
        for (queue, is_shaped) in of_ranks.chain(of_servers) {
            if !QUEUE_BYTES.contains(&queue.value) {
                let (least, most) = (QUEUE_BYTES.start() >> 10, QUEUE_BYTES.end() >> 30);
                return Err(Error::Invalid(format!("--queue must be from {least}K to {most}G")));
            }
            if !is_shaped {
                return Err(Error::Invalid(
                    "--queue needs a --rate on its link: nothing waits for an unshaped one".into(),
                ));
            }
        }
        Ok(())
    }

    /// The first option that loopback cannot honour.
    pub(crate) fn needs_namespaces(&self) -> Option<String> {
        if self.servers > 0 {
            return Some("--servers".into());
        }
        if self.target != Target::Emulator {
            return Some(format!("--target {}", self.target));
        }
        let flag = self.links.given().map(|(flag, _)| flag).next();
        flag.or(self.mtu.map(|_| "--mtu"))
            .or((!self.offload).then_some("--no-offload"))
            .or(self.hosts.filter(|&hosts| hosts > 1).map(|_| "--hosts"))
            .map(String::from)
    }
}
