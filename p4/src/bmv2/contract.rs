//! Checks that a compiled program has the tables, registers and counters that the controller uses.

use serde_json::Value;
use switchsum_protocol::job::{Capacity, slot_bytes};
use switchsum_protocol::limits::{MAX_LANES, MAX_SENDERS, MIN_LANES, MIN_SLOTS};

use crate::Error;
use crate::codes::{OUTCOMES, OUTCOMES_COUNTER, SENT_COUNTER};
use crate::json::items;
use crate::writes::{BITMAPS, CHECKS, ROUNDS, TABLES, Table, lane_name};

/// bmv2 takes one packet at a time, so a larger pool would only wait in its queue, ahead of the
/// ranks' heartbeats.
const MAX_SLOTS: usize = 8;
/// A copy's index has 16 bits.
const MAX_COPIES: usize = 1 << 16;

fn named<'a>(list: &'a Value, name: &str) -> Option<&'a Value> {
    items(list).find(|item| item["name"] == name)
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

/// Reads the capacity off the program's registers.
pub fn check(json: &str) -> Result<Capacity, Error> {
    let lacks = |what: String| Err(Error::Contract(what));
    let Ok(program) = serde_json::from_str::<Value>(json) else {
        return lacks("to compile to bmv2's JSON".into());
    };
    if let Some(table) = TABLES.iter().find(|table| !has_table(&program, table)) {
        let key: Vec<_> =
            table.key.iter().map(|(name, bits)| format!("bit<{bits}> {name}")).collect();
        let (key, parameters) = (key.join(", "), table.parameters.join(", "));
        return lacks(format!(
            "to apply a table {} with the exact key ({key}) and the action {}({parameters})",
            table.name, table.action
        ));
    }
    for name in [OUTCOMES_COUNTER, SENT_COUNTER] {
        if named(&program["counter_arrays"], name).is_none_or(|it| number(&it["size"]) < OUTCOMES) {
            return lacks(format!("to use a counter {name} of size {OUTCOMES}"));
        }
    }
    let register = |name: &str| named(&program["register_arrays"], name);
    let lanes = (0..MAX_LANES).take_while(|&lane| register(&lane_name(lane)).is_some()).count();
    let names = [ROUNDS, BITMAPS, CHECKS].map(String::from).into_iter();
    let mut copies = MAX_COPIES;
    for name in names.chain((0..lanes.max(MIN_LANES)).map(lane_name)) {
        match register(&name).map(|it| number(&it["size"])) {
            Some(size) if size >= 2 * MIN_SLOTS => copies = copies.min(size),
            _ => {
                return lacks(format!(
                    "to use a register {name} of size {} or more",
                    2 * MIN_SLOTS
                ));
            }
        }
    }
    Ok(Capacity {
        memory: copies / 2 * slot_bytes(lanes),
        min_lanes: lanes,
        max_lanes: lanes,
        max_slots: MAX_SLOTS,
        max_senders: register(BITMAPS).map_or(0, |it| number(&it["bitwidth"])).min(MAX_SENDERS),
    })
}

fn has_table(program: &Value, wanted: &Table) -> bool {
    let table = items(&program["pipelines"]).find_map(|it| named(&it["tables"], wanted.name));
    let Some((table, action)) = table.zip(named(&program["actions"], wanted.action)) else {
        return false;
    };
    let exact = |field: &Value| field["match_type"] == "exact";
    let key = items(&table["key"])
        .map(|field| (field["name"].as_str().unwrap_or(""), bits(program, &field["target"])));
    items(&table["key"]).all(exact)
        && key.eq(wanted.key.iter().copied())
        && items(&table["actions"]).any(|name| name == wanted.action)
        && items(&action["runtime_data"])
            .map(|it| &it["name"])
            .eq(wanted.parameters.iter().copied())
}

/// The width of the field `[header, name]`.
fn bits(program: &Value, target: &Value) -> usize {
    let width = || {
        let header = named(&program["headers"], target[0].as_str()?)?;
        let fields = &named(&program["header_types"], header["header_type"].as_str()?)?["fields"];
        Some(number(&items(fields).find(|field| field[0] == target[1])?[1]))
    };
    if target[1] == "$valid$" { 1 } else { width().unwrap_or(0) }
}
