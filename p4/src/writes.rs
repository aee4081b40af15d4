//! What the controller writes to a P4 switch. It is the same on both targets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use switchsum_protocol::control::Pipes;
use switchsum_protocol::job::{Capacity, JobEntry, slot_bytes};
use switchsum_protocol::limits::MAX_JOBS;

use crate::Error;
use crate::codes::{FLOOD_GROUPS, JOB_GROUPS};

/// A host that the switch can reach: a rank, a leaf, or the controller's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// Its IP address.
    pub address: Ipv4Addr,
    /// Its Ethernet address.
    pub mac: [u8; 6],
    /// The port that leads to it, below 511.
    pub port: u16,
}

/// How a switch is plugged in. The P4 programs learn no addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wiring {
    /// Where ranks send their packets, which is also where the controller listens.
    pub address: SocketAddrV4,
    /// Every host.
    pub hosts: Vec<Host>,
}

/// An exact-match table, and the one action that the controller gives its rows.
pub struct Table {
    pub name: &'static str,
    /// Each field's name and bits.
    pub key: &'static [(&'static str, usize)],
    pub action: &'static str,
    pub parameters: &'static [&'static str],
}

const OWN: Table = Table {
    name: "SumIngress.forward.own",
    key: &[("is_udp", 1), ("address", 32), ("udp_port", 16)],
    action: "SumIngress.forward.take",
    parameters: &[],
};
const HOSTS: Table = Table {
    name: "SumIngress.forward.hosts",
    key: &[("mac", 48)],
    action: "SumIngress.forward.to_port",
    parameters: &["port"],
};
pub const SENDERS: Table = Table {
    name: "SumIngress.job_table.senders",
    key: &[("job", 16), ("epoch", 32), ("sender", 16)],
    action: "SumIngress.job_table.member",
    parameters: &["own_bit", "other_bits"],
};
const SOURCES: Table = Table {
    name: "SumIngress.job_table.sources",
    key: &[("job", 16), ("sender", 16), ("port", 9), ("address", 32), ("udp_port", 16)],
    action: "SumIngress.job_table.right_source",
    parameters: &[],
};
const POOLS: Table = Table {
    name: "SumIngress.index_check.pools",
    key: &[("job", 16), ("parity", 1)],
    action: "SumIngress.index_check.locate",
    parameters: &["first_copy", "slots"],
};
const RECEIVERS: Table = Table {
    name: "SumEgress.reply.receivers",
    key: &[("job", 16), ("replication_id", 16)],
    action: "SumEgress.reply.deliver",
    parameters: &["mac", "address", "udp_port"],
};
pub const TABLES: [&Table; 6] = [&OWN, &HOSTS, &SENDERS, &SOURCES, &POOLS, &RECEIVERS];

pub const ROUNDS: &str = "SumIngress.round_tag.rounds";
pub const BITMAPS: &str = "SumIngress.bitmap.bitmaps";
pub const CHECKS: &str = "SumIngress.lanes.checks";

pub fn lane_name(lane: usize) -> String {
    format!("SumIngress.lanes.lane{lane}")
}

/// Values in the order of the table's fields and parameters.
pub struct Row {
    pub table: &'static Table,
    pub key: Vec<u64>,
    pub data: Vec<u64>,
}

fn row(table: &'static Table, key: &[u64], data: &[u64]) -> Row {
    Row { table, key: key.into(), data: data.into() }
}

/// A multicast group: a replication id and its ports for each node.
pub struct Group {
    pub id: u16,
    pub nodes: Vec<(u16, Vec<u16>)>,
}

/// Copies to set to `round`, with nobody counted. A round's first chunk overwrites the lanes, but
/// on bmv2 a packet of `round` itself would read what the last job left, so there they are zeroed.
pub struct Reset {
    pub copies: Range<usize>,
    pub round: u32,
}

/// To be carried out in the order of its fields, and undone in the reverse.
pub struct Writes {
    pub resets: Vec<Reset>,
    pub groups: Vec<Group>,
    pub rows: Vec<Row>,
}

fn mac_number(mac: [u8; 6]) -> u64 {
    mac.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Wiring {
    /// What makes the switch forward, and know its own address.
    pub(crate) fn writes(&self) -> Writes {
        let ports: BTreeSet<_> = self.hosts.iter().map(|host| host.port).collect();
        let flood = |&from: &u16| Group {
            id: FLOOD_GROUPS | from,
            nodes: vec![(0, ports.iter().copied().filter(|&port| port != from).collect())],
        };
        let own = [1, self.address.ip().to_bits().into(), self.address.port().into()];
        // An interface with several addresses has one row.
        let macs: BTreeMap<_, _> = self.hosts.iter().map(|host| (host.mac, host.port)).collect();
        let host = |(mac, port): (_, u16)| row(&HOSTS, &[mac_number(mac)], &[port.into()]);
        Writes {
            resets: Vec::new(),
            groups: ports.iter().map(flood).collect(),
            rows: macs.into_iter().map(host).chain([row(&OWN, &own, &[])]).collect(),
        }
    }

    /// Each host's pipe, which is the bits of its port above `port_bits`.
    pub(crate) fn pipes(&self, port_bits: u32) -> Pipes {
        self.hosts.iter().map(|host| (host.address, host.port >> port_bits)).collect()
    }

    pub(crate) fn locate(&self, sender: SocketAddrV4) -> Result<&Host, Error> {
        let host = self.hosts.iter().find(|host| host.address == *sender.ip());
        host.ok_or_else(|| Error::Limit(format!("the switch has no port for the sender {sender}")))
    }

    /// What installs a job on a switch of this capacity.
    pub(crate) fn job_writes(
        &self,
        entry: &JobEntry,
        capacity: &Capacity,
    ) -> Result<Writes, Error> {
        check(entry, capacity)?;
        let first_copy = 2 * (entry.base / slot_bytes(entry.lanes));
        let (job, epoch) = (entry.job.0.into(), entry.epoch.0.into());
        let (mut resets, mut rows, mut nodes) = (Vec::new(), Vec::new(), Vec::new());
        for round in [entry.first_round, entry.first_round.plus(1)] {
            let start = first_copy + round.copy() * entry.slots;
            resets.push(Reset { copies: start..start + entry.slots, round: round.minus(2).0 });
            rows.push(row(
                &POOLS,
                &[job, round.copy() as u64],
                &[start as u64, entry.slots as u64],
            ));
        }
        // These let packets in, so they come last.
        let mut members = Vec::new();
        for (sender, &from) in (0..).zip(&entry.senders) {
            let host = self.locate(from)?;
            let (address, udp_port) = (from.ip().to_bits().into(), from.port().into());
            // Replication id 0 is that of a reply to one sender.
            nodes.push((sender as u16 + 1, vec![host.port]));
            rows.push(row(
                &RECEIVERS,
                &[job, sender + 1],
                &[mac_number(host.mac), address, udp_port],
            ));
            rows.push(row(&SOURCES, &[job, sender, host.port.into(), address, udp_port], &[]));
            let bit = 1 << sender;
            members.push(row(&SENDERS, &[job, epoch, sender], &[bit, entry.full_mask() & !bit]));
        }
        rows.append(&mut members);
        Ok(Writes { resets, groups: vec![Group { id: JOB_GROUPS + entry.job.0, nodes }], rows })
    }
}

fn check(entry: &JobEntry, capacity: &Capacity) -> Result<(), Error> {
    let Capacity { memory, max_lanes: lanes, max_slots, max_senders, .. } = *capacity;
    let why = if entry.parent.is_some() {
        "cannot be a leaf".into()
    } else if entry.lanes != lanes {
        format!("takes chunks of {lanes} lanes, not {}", entry.lanes)
    } else if !(1..=max_senders).contains(&entry.senders.len()) {
        format!("takes 1 to {max_senders} senders a job, not {}", entry.senders.len())
    } else if usize::from(entry.job.0) >= MAX_JOBS {
        format!("has no row {} in its job table", entry.job)
    } else if !(1..=max_slots).contains(&entry.slots)
        || !entry.base.is_multiple_of(slot_bytes(lanes))
        || entry.base.saturating_add(entry.bytes()) > memory
    {
        format!("has no pool of {} slots at byte {}", entry.slots, entry.base)
    } else {
        return Ok(());
    };
    Err(Error::Limit(format!("this P4 switch {why}")))
}
