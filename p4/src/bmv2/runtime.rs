//! Carries out the controller's writes on a running `simple_switch`, over Thrift. P4Runtime would
//! not do: on bmv2 it cannot write registers.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{SocketAddrV4, TcpStream};

use switchsum_protocol::JobId;
use switchsum_protocol::control::Counters;
use switchsum_protocol::job::{Capacity, JobEntry};

use super::Program;
use super::contract;
use super::thrift::{Client, Value};
use crate::backend::{self, CALL_TIMEOUT, Tables};
use crate::codes::{self, OUTCOMES_COUNTER, SENT_COUNTER, is_our_group};
use crate::json::items;
use crate::writes::{BITMAPS, CHECKS, Group, ROUNDS, Reset, Row, TABLES, Writes, lane_name};
use crate::{Connection, DataPlane, Error, Wiring};

/// `simple_switch`'s usual Thrift port.
pub const PORT: u16 = 9090;
/// Packets that may wait for one port. bmv2's 64 would drop results when a few jobs share a host.
const QUEUE_DEPTH: i32 = 4096;
const EXACT_MATCH: i32 = 0;

/// A call that takes back another.
type Undo = (&'static str, Vec<Value>);

/// A connection to a `simple_switch` that runs a [`Program`].
pub struct Runtime {
    client: Client,
    capacity: Capacity,
    wiring: Wiring,
    jobs: BTreeMap<JobId, Vec<Undo>>,
}

/// Reads the program of the `simple_switch` at `address`, removes what an earlier controller left,
/// and makes the switch forward. A program that lacks something is refused before any write.
pub fn connect(address: SocketAddrV4, wiring: Wiring) -> Result<Connection, Error> {
    let open = || backend::connect("bmv2", address, "is simple_switch running there?");
    let failed = |error| Error::Switch(format!("cannot program bmv2 at {address}: {error}"));
    let mut client = Client::new(open()?, CALL_TIMEOUT).map_err(failed)?;
    let program = client.call("standard:bm_get_config", Value::of([])).map_err(failed)?;
    let capacity = contract::check(&program.text())?;
    let pipes = wiring.pipes(u16::BITS - 1);
    let mut runtime = Runtime { client, capacity: capacity.clone(), wiring, jobs: BTreeMap::new() };
    runtime.clear().and_then(|()| runtime.forward()).map_err(failed)?;
    // bmv2 says nothing unasked, so a read of this ends only with the connection.
    let mut idle = open()?;
    let watch = Box::new(move || idle.read_exact(&mut [0]).is_err());
    Ok(Connection { plane: runtime.into(), capacity, pipes, watch })
}

impl From<Runtime> for DataPlane {
    fn from(runtime: Runtime) -> Self {
        Self::new(runtime)
    }
}

impl Tables for Runtime {
    fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        Self::install(self, entry)
    }

    fn remove(&mut self, job: JobId) -> io::Result<()> {
        Self::remove(self, job)
    }

    fn counters(&mut self) -> io::Result<Counters> {
        Self::counters(self)
    }
}

impl Runtime {
    /// Takes a connection to the Thrift port of a freshly started switch, and makes it forward.
    ///
    /// bmv2 opens that port a moment before it is ready. Until then this fails, having changed nothing.
    pub fn start(stream: TcpStream, program: &Program, wiring: Wiring) -> io::Result<Self> {
        let (client, capacity) = (Client::new(stream, CALL_TIMEOUT)?, program.capacity.clone());
        let mut runtime = Self { client, capacity, wiring, jobs: BTreeMap::new() };
        runtime.forward()?;
        Ok(runtime)
    }

    fn forward(&mut self) -> io::Result<()> {
        let depth = Value::of([Value::I32(QUEUE_DEPTH)]);
        self.client.call("simple_switch:set_all_egress_queue_depths", depth)?;
        self.write(&self.wiring.writes()).map(drop)
    }

    /// Removes an earlier controller's entries, and zeroes the counters. `bm_reset_state` would
    /// also remove the program's constant entries, and those of the user's own tables.
    fn clear(&mut self) -> io::Result<()> {
        for table in TABLES {
            self.call("standard:bm_mt_clear_entries", [table.name.into()])?;
        }
        for counter in [OUTCOMES_COUNTER, SENT_COUNTER] {
            self.call("standard:bm_counter_reset_all", [counter.into()])?;
        }
        let all = self.call("simple_pre_lag:bm_mc_get_entries", [])?.text();
        let all: serde_json::Value = serde_json::from_str(&all)?;
        let handle = |number: &serde_json::Value| [Value::I32(number.as_i64().unwrap_or(0) as i32)];
        let is_ours = |group: &&serde_json::Value| group["id"].as_u64().is_some_and(is_our_group);
        for group in items(&all["mgrps"]).filter(is_ours) {
            for node in items(&group["l1_handles"]) {
                self.call("simple_pre_lag:bm_mc_node_destroy", handle(node))?;
            }
            self.call("simple_pre_lag:bm_mc_mgrp_destroy", handle(&group["id"]))?;
        }
        Ok(())
    }

    /// Initialises the job's slots, then lets its packets in. It replaces the row's last tenant.
    pub fn install(&mut self, entry: &JobEntry) -> io::Result<()> {
        let writes = self.wiring.job_writes(entry, &self.capacity).map_err(io::Error::other)?;
        self.remove(entry.job)?;
        let undo = self.write(&writes)?;
        self.jobs.insert(entry.job, undo);
        Ok(())
    }

    /// Removes the job's rows and its multicast group.
    pub fn remove(&mut self, job: JobId) -> io::Result<()> {
        let mut undo = self.jobs.remove(&job).into_iter().flatten().rev();
        undo.try_for_each(|(method, arguments)| self.call(method, arguments).map(drop))
    }

    /// The program's counters, under the emulator's names.
    pub fn counters(&mut self) -> io::Result<Counters> {
        codes::counters(|counter, index| self.count(counter, index))
    }

    /// Calls a method whose first argument is the context, of which `simple_switch` has one.
    fn call(&mut self, method: &str, rest: impl IntoIterator<Item = Value>) -> io::Result<Value> {
        self.client.call(method, Value::of([Value::I32(0)].into_iter().chain(rest)))
    }

    fn count(&mut self, counter: &str, index: usize) -> io::Result<u64> {
        let read =
            self.call("standard:bm_counter_read", [counter.into(), Value::I32(index as i32)]);
        match read?.field(2) {
            Some(&Value::I64(packets)) => Ok(packets as u64),
            _ => Err(io::Error::other(format!("bmv2 gave no packet count for {counter}"))),
        }
    }

    fn write(&mut self, writes: &Writes) -> io::Result<Vec<Undo>> {
        let mut undo = Vec::new();
        writes.resets.iter().try_for_each(|reset| self.reset(reset))?;
        writes.groups.iter().try_for_each(|group| self.add_group(group, &mut undo))?;
        writes.rows.iter().try_for_each(|row| self.add_row(row, &mut undo))?;
        Ok(undo)
    }

    fn reset(&mut self, Reset { copies, round }: &Reset) -> io::Result<()> {
        let tags =
            [(ROUNDS, *round), (BITMAPS, 0), (CHECKS, 0)].map(|(name, to)| (name.into(), to));
        let lanes = (0..self.capacity.max_lanes).map(|lane| (lane_name(lane), 0));
        for (register, value) in tags.into_iter().chain(lanes) {
            let [start, end] = [copies.start, copies.end].map(|index| Value::I32(index as i32));
            let arguments = [register.as_str().into(), start, end, Value::I64(value.into())];
            self.call("standard:bm_register_write_range", arguments)?;
        }
        Ok(())
    }

    fn add_group(&mut self, Group { id, nodes }: &Group, undo: &mut Vec<Undo>) -> io::Result<()> {
        let group = self.call("simple_pre_lag:bm_mc_mgrp_create", [Value::I32((*id).into())])?;
        undo.push(("simple_pre_lag:bm_mc_mgrp_destroy", vec![group.clone()]));
        for (replication_id, ports) in nodes {
            // A digit for each port, the highest first.
            let digit = |port| if ports.contains(&port) { b'1' } else { b'0' };
            let map = (0..=ports.iter().copied().max().unwrap_or(0)).rev().map(digit).collect();
            let arguments = [Value::I32((*replication_id).into()), Value::Binary(map), "".into()];
            let node = self.call("simple_pre_lag:bm_mc_node_create", arguments)?;
            undo.push(("simple_pre_lag:bm_mc_node_destroy", vec![node.clone()]));
            let pair = vec![group.clone(), node];
            self.call("simple_pre_lag:bm_mc_node_associate", pair.clone())?;
            undo.push(("simple_pre_lag:bm_mc_node_dissociate", pair));
        }
        Ok(())
    }

    fn add_row(&mut self, Row { table, key, data }: &Row, undo: &mut Vec<Undo>) -> io::Result<()> {
        let bytes = |value: u64, bits: usize| {
            Value::Binary(value.to_be_bytes()[8 - bits.div_ceil(8)..].into())
        };
        let key = key.iter().zip(table.key).map(|(&value, &(_, bits))| {
            Value::of([Value::I32(EXACT_MATCH), Value::of([bytes(value, bits)])])
        });
        let arguments = [
            table.name.into(),
            Value::Structs(key.collect()),
            table.action.into(),
            // bmv2 reads an action's parameters as numbers of any length.
            Value::Binaries(data.iter().map(|&value| bytes(value, 64)).collect()),
            Value::of([]),
        ];
        let entry = self.call("standard:bm_mt_add_entry", arguments)?;
        undo.push(("standard:bm_mt_delete_entry", vec![table.name.into(), entry]));
        Ok(())
    }
}
