//! A rack's hosts: their names, addresses and places in the tree.

use std::net::Ipv4Addr;
use std::ops::Range;

use crate::spec::RackSpec;

/// All hosts share one subnet.
pub const PREFIX: u8 = 16;
/// The one interface of a rank's host, or of a server.
pub const RANK_INTERFACE: &str = "eth0";
const FIRST_SWITCH: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
const FIRST_RANK: Ipv4Addr = Ipv4Addr::new(10, 77, 1, 1);
const FIRST_SERVER: Ipv4Addr = Ipv4Addr::new(10, 77, 3, 1);

/// A host of ranks, a switch's, or a reduction server.
#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub address: Ipv4Addr,
    /// The switch above, as an index into the hosts.
    pub parent: Option<usize>,
    /// Empty for a switch or a server.
    pub ranks: Range<usize>,
    /// Its number, if it is a server.
    pub server: Option<usize>,
}

impl Host {
    /// Whether it has ports, and not one interface with an address.
    pub fn is_switch(&self) -> bool {
        self.ranks.is_empty() && self.server.is_none()
    }

    /// Its own name, then any others that it answers to.
    fn names(&self) -> impl Iterator<Item = String> {
        let root = self.parent.is_none().then(|| "switch".to_owned());
        let aliases = self.ranks.clone().map(|rank| format!("rank{rank}")).chain(root);
        [self.name.clone()].into_iter().chain(aliases.filter(|alias| *alias != self.name))
    }

    /// The interface toward the parent. The parent's end bears this host's name.
    pub fn interface(&self) -> &'static str {
        if self.is_switch() { "uplink" } else { RANK_INTERFACE }
    }

    /// A locally administered address, made from the IP address.
    pub fn mac(&self) -> [u8; 6] {
        let [a, b, c, d] = self.address.octets();
        [2, 0, a, b, c, d]
    }
}

/// The root switch, then the leaves, then the servers, then the ranks' hosts.
#[derive(Clone, Debug)]
pub struct Topology {
    pub hosts: Vec<Host>,
    switches: usize,
}

impl Topology {
    pub fn of(spec: &RackSpec) -> Self {
        let nth = |first: Ipv4Addr, n: usize| Ipv4Addr::from_bits(first.to_bits() + n as u32);
        let switch = |name, n, parent| Host {
            name,
            address: nth(FIRST_SWITCH, n),
            parent,
            ranks: 0..0,
            server: None,
        };
        let tree = spec.racks > 1;
        let mut hosts = vec![switch(if tree { "spine" } else { "switch" }.into(), 0, None)];
        if tree {
            hosts.extend(
                (0..spec.racks).map(|leaf| switch(format!("leaf{leaf}"), leaf + 1, Some(0))),
            );
        }
        hosts.extend((0..spec.servers).map(|server| Host {
            name: format!("server{server}"),
            address: nth(FIRST_SERVER, server),
            parent: Some(0),
            ranks: 0..0,
            server: Some(server),
        }));
        let switches = hosts.len();
        let nodes = spec.hosts.unwrap_or(spec.ranks);
        let first_rank = |node: usize| (node * spec.ranks).div_ceil(nodes);
        hosts.extend((0..nodes).map(|node| Host {
            name: format!("{}{node}", if nodes == spec.ranks { "rank" } else { "host" }),
            address: nth(FIRST_RANK, node),
            parent: Some(if tree { 1 + node * spec.racks / nodes } else { 0 }),
            ranks: first_rank(node)..first_rank(node + 1),
            server: None,
        }));
        Self { hosts, switches }
    }

    /// The hosts with no ranks: servers too.
    pub fn switches(&self) -> &[Host] {
        &self.hosts[..self.switches]
    }

    /// The indices of the servers.
    pub fn servers(&self) -> Range<usize> {
        self.switches().partition_point(Host::is_switch)..self.switches
    }

    /// The indices of the hosts that sum, unless the rack is a bare bridge.
    pub fn summing(&self) -> Range<usize> {
        if self.servers().is_empty() { 0..self.switches } else { self.servers() }
    }

    /// The indices of the hosts that a rank sends to: all servers, or else its own switch.
    pub fn switches_of(&self, rank: usize) -> Range<usize> {
        match self.host_of(rank).parent {
            Some(leaf) if self.servers().is_empty() => leaf..leaf + 1,
            _ => self.servers(),
        }
    }

    pub fn rank_hosts(&self) -> &[Host] {
        &self.hosts[self.switches..]
    }

    pub fn ranks(&self) -> usize {
        self.hosts.last().map_or(0, |host| host.ranks.end)
    }

    /// The place of a rank's host among [`Self::rank_hosts`].
    pub fn node_of(&self, rank: usize) -> usize {
        self.rank_hosts().partition_point(|host| host.ranks.end <= rank)
    }

    /// The place of a rank's host among all hosts.
    pub fn index_of_rank(&self, rank: usize) -> usize {
        self.switches + self.node_of(rank)
    }

    pub fn host_of(&self, rank: usize) -> &Host {
        &self.hosts[self.index_of_rank(rank)]
    }

    /// The most ranks that hang directly from one switch.
    pub fn most_ranks_on_a_switch(&self) -> usize {
        let racks = self.rank_hosts().chunk_by(|a, b| a.parent == b.parent);
        racks.map(|rack| rack.iter().map(|host| host.ranks.len()).sum()).max().unwrap_or(0)
    }

    /// The index of the host called `name`, or a message that lists the names.
    pub fn find(&self, name: &str) -> Result<usize, String> {
        let span = |hosts: &[Host]| match hosts {
            [] => None,
            [only] => Some(only.name.clone()),
            [first, .., last] => Some(format!("{} to {}", first.name, last.name)),
        };
        let by_name = self
            .hosts
            .iter()
            .position(|host| host.names().any(|it| it == name) || host.address.to_string() == name);
        by_name.ok_or_else(|| {
            let (switches, servers) = self.switches().split_at(self.servers().start);
            let (root, leaves) = switches.split_at(1);
            let names: Vec<_> =
                [self.rank_hosts(), servers, leaves, root].into_iter().filter_map(span).collect();
            format!("the rack has no host {name:?}; it has {}", names.join(", "))
        })
    }

    /// The names of a switch's interfaces.
    pub fn ports(&self, switch: usize) -> Vec<&str> {
        let below = self
            .hosts
            .iter()
            .filter(|host| host.parent == Some(switch))
            .map(|host| host.name.as_str());
        let host = &self.hosts[switch];
        below.chain(host.parent.map(|_| host.interface())).collect()
    }

    /// The text of every host's `/etc/hosts`.
    pub fn hosts_file(&self) -> String {
        let line = |host: &Host| {
            format!("{} {}\n", host.address, host.names().collect::<Vec<_>>().join(" "))
        };
        // PyTorch listens on IPv6, and warns of each IPv4 client whose mapped address has no name.
        // The names differ, so that looking up a host still gives one address.
        let mapped =
            |host: &Host| format!("{} {}-mapped\n", host.address.to_ipv6_mapped(), host.name);
        let lines = self.hosts.iter().map(line).chain(self.hosts.iter().map(mapped));
        "127.0.0.1 localhost\n::1 localhost\n".to_owned() + &lines.collect::<String>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uneven_racks_hold_neighbouring_ranks_and_differ_by_at_most_one() {
        let topology = Topology::of(&RackSpec { racks: 3, ..RackSpec::new(7) });
        assert_eq!(topology.ports(0), ["leaf0", "leaf1", "leaf2"]);
        assert_eq!(topology.ports(1), ["rank0", "rank1", "rank2", "uplink"]);
        assert_eq!(topology.ports(2), ["rank3", "rank4", "uplink"]);
        assert_eq!(topology.ports(3), ["rank5", "rank6", "uplink"]);
    }
}
