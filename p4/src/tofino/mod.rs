//! The controller's writes for the TNA program, in the terms of BF Runtime.
//!
//! [`model`] runs them on Intel's model, and with the feature `tofino`, `connect` sends them to a
//! switch. They have not run on hardware.

#[cfg(feature = "tofino")]
mod bfrt;
pub mod model;

use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};
use switchsum_protocol::job::{Capacity, JobEntry, slot_bytes};

#[cfg(feature = "tofino")]
pub use self::bfrt::connect;
use crate::writes::{BITMAPS, Group, ROUNDS, Reset, Row, Writes};
use crate::{Error, Wiring};

/// BF Runtime's usual port.
pub const PORT: u16 = 50052;
const LANES: usize = 39;
const SLOTS: usize = 20480;
/// The bits of a port's number above these name its pipe.
const PORT_BITS: u32 = 7;
/// The driver's multicast tables.
const GROUPS: &str = "$pre.mgid";
const NODES: &str = "$pre.node";
/// A node's number is its group's, and below that this many bits of replication id.
const NODE_BITS: u32 = 6;
const REGISTER_INDEX: &str = "$REGISTER_INDEX";

/// What the TNA program offers.
pub const CAPACITY: Capacity = Capacity {
    memory: SLOTS * slot_bytes(LANES),
    min_lanes: LANES,
    max_lanes: LANES,
    max_slots: SLOTS / 4,
    max_senders: 32,
};

/// What an update does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Operation {
    /// Adds an entry.
    Insert,
    /// Sets a register.
    Modify,
    /// Removes an entry.
    Delete,
}

/// One write.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Update {
    /// What it does.
    pub operation: Operation,
    /// The table's name in `bfrt.json`, or that of one of the driver's multicast tables.
    pub table: String,
    /// An object of the key's fields.
    pub key: Value,
    /// The action, for an entry of a match table.
    pub action: Option<&'static str>,
    /// An object of the data's fields.
    pub data: Value,
    /// How many consecutive register indices get this data, from the key's on. Otherwise 1.
    pub count: usize,
}

impl Update {
    /// The key of a register's cell.
    fn cell(index: u64) -> Value {
        json!({ REGISTER_INDEX: index })
    }

    /// The cells that a register's update sets.
    fn cells(&self) -> Range<u64> {
        let first = self.key[REGISTER_INDEX].as_u64().unwrap_or(0);
        first..first + self.count as u64
    }
}

/// BF Runtime's name for a table of the program.
fn in_pipe(name: &str) -> String {
    format!("pipe.{name}")
}

/// The writes that a freshly loaded program needs before any job.
pub fn start(wiring: &Wiring) -> Vec<Update> {
    updates(&wiring.writes())
}

/// The writes that initialise a job's slots and then let its packets in.
pub fn install(wiring: &Wiring, entry: &JobEntry) -> Result<Vec<Update>, Error> {
    let writes = wiring.job_writes(entry, &CAPACITY)?;
    let ports = entry.senders.iter().map(|&sender| Ok(wiring.locate(sender)?.port));
    let ports = ports.collect::<Result<Vec<_>, Error>>()?;
    if let Some(other) = ports.iter().find(|&&port| port >> PORT_BITS != ports[0] >> PORT_BITS) {
        return Err(Error::Limit(format!(
            "ports {} and {other} are on different pipes, and pipes share no registers; \
             plug a job's senders into one pipe",
            ports[0]
        )));
    }
    Ok(updates(&writes))
}

/// The writes that undo [`install`].
pub fn remove(wiring: &Wiring, entry: &JobEntry) -> Result<Vec<Update>, Error> {
    let added = install(wiring, entry)?.into_iter().rev();
    let added = added.filter(|update| update.operation == Operation::Insert);
    let delete = |it| Update { operation: Operation::Delete, action: None, data: json!({}), ..it };
    Ok(added.map(delete).collect())
}

fn updates(writes: &Writes) -> Vec<Update> {
    let resets = writes.resets.iter().flat_map(reset);
    resets.chain(writes.groups.iter().flat_map(group)).chain(writes.rows.iter().map(row)).collect()
}

fn insert(table: impl Into<String>, key: Value, data: Value) -> Update {
    Update { operation: Operation::Insert, table: table.into(), key, action: None, data, count: 1 }
}

/// The lanes and the check need none: a chunk that finds nobody counted overwrites them.
fn reset(Reset { copies, round }: &Reset) -> [Update; 2] {
    let set = |register: &str, fields: &[(&str, u32)]| {
        let data = fields.iter().map(|(field, value)| (format!("{register}.{field}"), *value));
        let update = insert(in_pipe(register), Update::cell(copies.start as u64), data.collect());
        Update { operation: Operation::Modify, count: copies.len(), ..update }
    };
    [set(ROUNDS, &[("f1", *round)]), set(BITMAPS, &[("round", *round), ("seen", 0)])]
}

fn group(Group { id, nodes }: &Group) -> Vec<Update> {
    let number = |replication_id: u16| u32::from(*id) << NODE_BITS | u32::from(replication_id);
    let node = |(replication_id, ports): &(u16, Vec<u16>)| {
        let data = json!({ "$MULTICAST_RID": replication_id, "$MULTICAST_LAG_ID": [], "$DEV_PORT": ports });
        insert(NODES, json!({ "$MULTICAST_NODE_ID": number(*replication_id) }), data)
    };
    let members = json!({
        "$MULTICAST_NODE_ID": nodes.iter().map(|node| number(node.0)).collect::<Vec<_>>(),
        "$MULTICAST_NODE_L1_XID_VALID": vec![false; nodes.len()],
        "$MULTICAST_NODE_L1_XID": vec![0; nodes.len()],
    });
    nodes.iter().map(node).chain([insert(GROUPS, json!({ "$MGID": id }), members)]).collect()
}

fn row(Row { table, key, data }: &Row) -> Update {
    let key = table.key.iter().map(|field| field.0).zip(key.iter().copied()).collect();
    let data = table.parameters.iter().copied().zip(data.iter().copied()).collect();
    Update { action: Some(table.action), ..insert(in_pipe(table.name), key, data) }
}
