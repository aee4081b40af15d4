//! What the test harness has no command for: registers, multicast groups and removal. It does load
//! files of raw writes to the chip, so these are written as a driver would write them.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Error;
use crate::json::items;

/// Addresses count 128-bit words. These are pipe 0's.
const PIPE: u64 = 1 << 41;
const STAGE_SHIFT: u32 = 33;
/// A word of a RAM by its place, and an entry of a table by its index.
const PHYSICAL: u64 = 2 << 30;
const VIRTUAL: u64 = 3 << 30;
const STATEFUL: u64 = 2 << 25;
const TABLE_SHIFT: u32 = 21;
const RAM_COLUMNS: u64 = 12;
const RAM_WORDS: usize = 1024;

/// The replication engine's nodes, and its table from group to first node, four to a word.
const NODES: u64 = 0x61_0000_0000;
const GROUPS: u64 = 0x61_0010_0000;
const NODE_OF_A_COPY: u128 = 1;
const LAST_NODE_OF_PORTS: u128 = 9 | 1 << 7;
/// The register that says which pipes replicate each group, eight groups to a word.
const PIPE_VECTORS: u32 = 0x27f_0000;
const PIPE_0_FOR_ALL: u32 = 0x1111_1111;

/// Collects writes, in the format of the assembler's binaries.
pub struct Memory {
    /// The compiler's `context.json`, which says where each table is.
    context: Value,
    writes: Vec<u8>,
    first_nodes: BTreeMap<u64, u128>,
    node_words: u64,
}

/// A stage's number, or a table's in its stage. Each has 4 bits of an address.
fn number(table: &str, stage: &Value, key: &str) -> Result<u64, Error> {
    stage[key].as_u64().filter(|&number| number < 16).ok_or_else(|| {
        Error::Limit(format!(
            "context.json gives {table} the {key} {}, and not one from 0 to 15; compile the \
             program again",
            stage[key]
        ))
    })
}

impl Memory {
    pub fn new(context: Value) -> Self {
        Self { context, writes: Vec::new(), first_nodes: BTreeMap::new(), node_words: 0 }
    }

    /// The writes since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.writes)
    }

    fn record(&mut self, kind: u8, parts: &[&[u8]]) {
        self.writes.extend([0, 0, 0, kind]);
        self.writes.extend(parts.concat());
    }

    fn write(&mut self, address: u64, words: &[u128]) {
        let (width, count) = (u128::BITS.to_le_bytes(), (words.len() as u32).to_le_bytes());
        let words: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.record(b'd', &[&address.to_le_bytes(), &width, &count, &words]);
    }

    /// The address of a table's stage, and its description there.
    fn stage(&self, name: &str) -> Result<(u64, &Value), Error> {
        let table = items(&self.context["tables"]).find(|table| table["name"] == name);
        let stages = table.map(|it| &it.get("match_attributes").unwrap_or(it)["stage_tables"]);
        match stages.and_then(Value::as_array).map(Vec::as_slice) {
            Some([stage]) => {
                Ok((PIPE | number(name, stage, "stage_number")? << STAGE_SHIFT, stage))
            }
            _ => Err(Error::Contract(format!("a table {name}, in one stage"))),
        }
    }

    fn entries(&self, name: &str) -> Result<u64, Error> {
        let (address, stage) = self.stage(name)?;
        Ok(address | VIRTUAL | number(name, stage, "logical_table_id")? << TABLE_SHIFT)
    }

    /// Sets a cell of one or two 32-bit halves, the low one first.
    pub fn set_register(&mut self, name: &str, index: u64, halves: &[u64]) -> Result<(), Error> {
        let bits = 32 * halves.len() as u64;
        let value = halves.iter().rev().fold(0, |value, &half| value << 32 | u128::from(half));
        // The address is the cell's in units of 4 bits, and its trailing ones tell the width.
        let cell = (index * bits / 4) | (bits / 8 - 1);
        self.write(self.entries(name)? | STATEFUL | cell, &[value << (index * bits % 128)]);
        Ok(())
    }

    /// Zeroes the first `count` entries of a counter of packets, which has two to a word.
    pub fn zero_counter(&mut self, name: &str, count: usize) -> Result<(), Error> {
        let entries = self.entries(name)?;
        (0..count as u64).for_each(|index| self.write(entries | index << 2, &[0]));
        Ok(())
    }

    /// Removes every entry of an exact-match table.
    pub fn clear_table(&mut self, name: &str) -> Result<(), Error> {
        let (address, stage) = self.stage(name)?;
        let groups = items(&stage["ways"])
            .flat_map(|way| items(&way["memory_resource_allocation"]["memory_units_and_vpns"]));
        let rams = groups.flat_map(|group| items(&group["memory_units"])).filter_map(Value::as_u64);
        for ram in rams.collect::<Vec<_>>() {
            let (row, column) = (ram / RAM_COLUMNS, ram % RAM_COLUMNS);
            self.write(address | PHYSICAL | row << 14 | column << 10, &[0; RAM_WORDS]);
        }
        Ok(())
    }

    /// Sets a group to a list of replication ids, each with its ports, which are below 64.
    pub fn set_group(&mut self, group: u64, copies: &[(u64, Vec<u64>)]) {
        // Nodes are numbered in half words, and 0 ends a list.
        let mut next = 0;
        for (replication_id, ports) in copies.iter().rev() {
            let word = self.node_words + 1;
            self.node_words += 2;
            let (node, of_ports) = (u128::from(2 * word), u128::from(2 * word + 2));
            let copy =
                NODE_OF_A_COPY | next << 4 | of_ports << 24 | u128::from(*replication_id) << 48;
            let ports = ports.iter().fold(LAST_NODE_OF_PORTS, |all, port| all | 1 << (8 + port));
            self.write(NODES + word, &[copy, ports]);
            next = node;
        }
        self.first_nodes.insert(group, next);
        let neighbours = self.first_nodes.range(group & !3..=group | 3);
        let word = neighbours.fold(0, |word, (group, node)| word | node << (group % 4 * 20));
        self.write(GROUPS + group / 4, &[word]);
        let vectors = PIPE_VECTORS + 4 * (group / 8) as u32;
        self.record(b'r', &[&vectors.to_le_bytes(), &PIPE_0_FOR_ALL.to_le_bytes()]);
    }
}
