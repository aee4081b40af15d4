//! Builds a rack's hosts and links.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use switchsum_switch::port::{PacketSocket, kernel_segments_udp};

use crate::error::{Context, Result};
use crate::kernel::ethtool;
use crate::kernel::namespace::{self, Namespace};
use crate::kernel::netlink::{Netlink, VethEnd};
use crate::link::{BURST_BYTES, LinkCounters, Shaping};
use crate::relay::Relay;
use crate::spec::RackSpec;
use crate::topology::{Host, PREFIX, Topology};

/// One interface of a veth pair.
#[derive(Clone, Copy)]
struct End<'a> {
    namespace: &'a Namespace,
    name: &'a str,
    mac: Option<[u8; 6]>,
    shaping: Option<Shaping>,
}

/// Each host's namespace, and the relay in its link upward, in the topology's order.
pub struct Network {
    pub hosts: Vec<Arc<Namespace>>,
    relays: Vec<Option<Relay>>,
}

impl Network {
    pub fn build(spec: &RackSpec, topology: &Topology, offload: bool) -> Result<Self> {
        namespace::mount_rack_files(&topology.hosts_file())
            .to("give the rack its own /etc/hosts")?;
        let hosts =
            topology.hosts.iter().map(|host| new_host(&host.name)).collect::<Result<Vec<_>>>()?;
        let offload =
            offload && hosts[0].within(|| kernel_segments_udp("lo")).to("open a raw socket")?;
        let wiring = Wiring { spec, offload };
        let mut relay_host = None;
        let mut relays = Vec::new();
        for (host, namespace) in topology.hosts.iter().zip(&hosts) {
            let Some(parent) = host.parent else {
                relays.push(None);
                continue;
            };
            let shaping = spec.shaping_of(host);
            let lower = End {
                namespace,
                name: host.interface(),
                mac: (!host.is_switch()).then(|| host.mac()),
                shaping,
            };
            let upper = End { namespace: &hosts[parent], name: &host.name, mac: None, shaping };
            relays.push(wiring.connect(host, lower, upper, &mut relay_host)?);
            if !host.is_switch() {
                address_host(&namespace.netlink, host, topology)
                    .to(format_args!("give {} its address", host.name))?;
            }
        }
        Ok(Self { hosts, relays })
    }

    /// The ranks' links, then the uplinks, then the servers' links.
    pub fn counters(&self, topology: &Topology) -> Result<Vec<LinkCounters>> {
        let read = |index: usize| {
            let host = &topology.hosts[index];
            let bytes = self.hosts[index].within(|| interface_bytes(host.interface()));
            let (bytes_up, bytes_down) =
                bytes.to(format_args!("read the counters of {}", host.name))?;
            let faults = self.relays[index].as_ref().map(Relay::counters).unwrap_or_default();
            Ok(LinkCounters { host: host.name.clone(), bytes_up, bytes_down, ..faults })
        };
        let switches = topology.switches().len();
        (switches..topology.hosts.len()).chain(1..switches).map(read).collect()
    }
}

fn new_host(name: &str) -> Result<Arc<Namespace>> {
    let namespace =
        Namespace::create(name).to(format_args!("make a network namespace for {name}"))?;
    namespace.netlink.set_up("lo").to(format_args!("bring up the loopback of {name}"))?;
    Ok(Arc::new(namespace))
}

struct Wiring<'a> {
    spec: &'a RackSpec,
    offload: bool,
}

impl Wiring<'_> {
    /// Lays the link above `host`: one veth pair or, if it has faults, two with a relay between them.
    fn connect(
        &self,
        host: &Host,
        lower: End<'_>,
        upper: End<'_>,
        relay_host: &mut Option<Arc<Namespace>>,
    ) -> Result<Option<Relay>> {
        let faults = self.spec.faults_of(host);
        if faults.is_clean() {
            return self.pair([lower, upper]).map(|()| None);
        }
        let namespace = match relay_host {
            Some(namespace) => namespace,
            None => relay_host.insert(new_host("relay")?),
        };
        let (below, above) = (format!("{}-below", host.name), format!("{}-above", host.name));
        self.pair([lower, End { namespace, name: &below, mac: None, shaping: None }])?;
        self.pair([upper, End { namespace, name: &above, mac: None, shaping: None }])?;
        let sockets = namespace
            .within(|| Ok([PacketSocket::open(&below, true)?, PacketSocket::open(&above, true)?]));
        // A host's address names its link however many others there are.
        let relay = sockets.and_then(|sockets| {
            Relay::start(sockets, faults, self.spec.seed, host.address.to_bits())
        });
        relay.map(Some).to(format_args!("start the fault relay of {}", host.name))
    }

    fn pair(&self, ends: [End<'_>; 2]) -> Result<()> {
        let veth = ends.map(|end| VethEnd {
            name: end.name,
            network: end.namespace.network.as_fd(),
            mac: end.mac,
        });
        let made = ends[0].namespace.netlink.add_veth(veth, self.spec.link_mtu(), self.offload);
        made.to("make a veth pair, which needs the kernel module veth")?;
        for End { namespace, name, shaping, .. } in ends {
            if let Some(Shaping { rate, queue }) = shaping {
                let bytes = rate.bits_per_second() / 8;
                let shaped = namespace.netlink.shape(name, bytes, BURST_BYTES, queue);
                shaped.to("limit a link's rate, which needs the kernel module sch_tbf")?;
            }
            if !self.offload {
                namespace
                    .within(|| ethtool::disable_checksum_offload(name))
                    .to("turn a link's offloads off")?;
            }
            namespace.netlink.set_up(name).to("bring a link up")?;
        }
        let running = |end: &End<'_>| end.namespace.netlink.wait_until_running(end.name);
        ends.iter().try_for_each(running).to("bring a link up")
    }
}

fn address_host(netlink: &Netlink, host: &Host, topology: &Topology) -> io::Result<()> {
    netlink.add_address(host.interface(), host.address, PREFIX)?;
    // All namespaces share one limit on learned neighbours, by default 1024, which 33 ranks that all
    // talk would pass. Permanent ones do not count.
    let interface = netlink.index(host.interface())?;
    let mut others =
        topology.hosts.iter().filter(|other| !other.is_switch() && other.address != host.address);
    others.try_for_each(|other| netlink.add_neighbour(interface, other.address, other.mac()))
}

/// The bytes sent and received by an interface of the calling thread's network.
fn interface_bytes(name: &str) -> io::Result<(u64, u64)> {
    let table = std::fs::read_to_string("/proc/thread-self/net/dev")?;
    let row =
        table.lines().find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(':'));
    let column = |index| row?.split_whitespace().nth(index)?.parse().ok();
    column(8)
        .zip(column(0))
        .ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, format!("{name} is gone")))
}
