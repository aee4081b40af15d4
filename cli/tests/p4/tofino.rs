//! The TNA program compiles, and the controller's writes fit what the compiler made of it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::process::Command;

use serde_json::{Value, json};
use switchsum_p4::tofino::{self, CAPACITY, Operation, Update};
use switchsum_p4::{Host, Wiring};
use switchsum_protocol::job::{JobEntry, slot_bytes};
use switchsum_protocol::{Epoch, JobId, Round};

use crate::{Ran, Scratch, on_path, repository, skip};

/// The largest job, in the last row and at the end of the memory, on the last pipe.
fn largest_job() -> (Wiring, JobEntry) {
    let address = |n| Ipv4Addr::new(10, 0, 1, n);
    let host =
        |n| Host { address: address(n), mac: [0xfe, 0, 0, 0, 0, n], port: 384 + u16::from(n) };
    let wiring =
        Wiring { address: "10.0.0.1:7786".parse().unwrap(), hosts: (0..32).map(host).collect() };
    let (slots, lanes) = (CAPACITY.max_slots, CAPACITY.max_lanes);
    let entry = JobEntry {
        job: JobId(255),
        epoch: Epoch(u32::MAX),
        base: CAPACITY.memory - slots * slot_bytes(lanes),
        slots,
        lanes,
        first_round: Round(0),
        senders: (0..32).map(|n| SocketAddrV4::new(address(n), 65535)).collect(),
        parent: None,
    };
    (wiring, entry)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn named<'a>(items: &'a Value, name: &str) -> &'a Value {
    list(items)
        .iter()
        .find(|it| it["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in the schema"))
}

/// Asserts that `given` has just the `fields` of the schema, each within its width.
fn assert_fits(given: &Value, fields: &Value, update: &Update) {
    assert_eq!(given.as_object().unwrap().len(), list(fields).len(), "{update:?}");
    for field in list(fields).iter().map(|field| field.get("singleton").unwrap_or(field)) {
        let value = given[field["name"].as_str().unwrap()].as_u64();
        let value = value.unwrap_or_else(|| panic!("no {field} in {update:?}"));
        let bits =
            field["type"]["width"].as_u64().or((field["type"]["type"] == "uint32").then_some(32));
        assert_eq!(value >> bits.unwrap(), 0, "{field} in {update:?}");
    }
}

#[test]
fn program_fits_tofino_and_its_schema_takes_the_controllers_writes() {
    let targets = on_path("p4c").map(|p4c| Ran::of(Command::new(p4c).arg("--target-help")).stdout);
    if !targets.is_some_and(|targets| targets.contains("tofino")) {
        skip("P4 tools", "no p4c with the Tofino back end is on PATH");
        return;
    }
    let scratch = Scratch::new();
    let mut p4c = Command::new("p4c");
    p4c.args(["--target", "tofino", "--arch", "tna", "-o"]).arg(scratch.0.path());
    Ran::of(p4c.arg("switchsum.p4").current_dir(repository().join("p4/tofino"))).exits(0);
    assert!(!scratch.read("pipe/tofino.bin").is_empty(), "the assembler wrote nothing");
    let assembly = String::from_utf8(scratch.read("pipe/switchsum.bfa")).unwrap();
    let parser = assembly.split("parser ingress:").nth(1).unwrap();
    assert!(
        parser.contains("match: ["),
        "this p4c left the matches out of the parser; docs/p4.md says how to mend it"
    );
    let schema: Value = serde_json::from_slice(&scratch.read("bfrt.json")).unwrap();

    let (wiring, entry) = largest_job();
    let (install, remove) = (tofino::install(&wiring, &entry), tofino::remove(&wiring, &entry));
    let updates = [tofino::start(&wiring), install.unwrap(), remove.unwrap()].concat();
    // The multicast tables are the driver's, and in no schema of the compiler's.
    for update in updates.iter().filter(|update| !update.table.starts_with("$pre.")) {
        let table = named(&schema["tables"], &update.table);
        assert_fits(&update.key, &table["key"], update);
        match update.operation {
            Operation::Insert => {
                let action = named(&table["action_specs"], update.action.unwrap());
                assert_fits(&update.data, &action["data"], update);
            }
            Operation::Modify => {
                assert_fits(&update.data, &table["data"], update);
                let end = update.key["$REGISTER_INDEX"].as_u64().unwrap() + update.count as u64;
                assert!(end <= table["size"].as_u64().unwrap(), "{update:?}");
            }
            Operation::Delete => assert_eq!(update.data, json!({})),
        }
    }
    for register in list(&schema["tables"]).iter().filter(|table| table["table_type"] == "Register")
    {
        assert!(updates.iter().any(|it| register["name"] == it.table), "{register} is never set");
    }
}

#[test]
fn each_copy_of_a_result_leaves_by_its_senders_port_with_its_address() {
    let (wiring, entry) = largest_job();
    let updates = tofino::install(&wiring, &entry).unwrap();
    let data = |table: &str, key: Value| {
        &updates.iter().find(|it| it.table.ends_with(table) && it.key == key).unwrap().data
    };
    let nodes = list(&data("$pre.mgid", json!({ "$MGID": 256 }))["$MULTICAST_NODE_ID"]);
    assert_eq!(nodes.len(), 32);
    for (n, node) in nodes.iter().enumerate() {
        let node = data("$pre.node", json!({ "$MULTICAST_NODE_ID": node }));
        let key = json!({ "job": 255, "replication_id": node["$MULTICAST_RID"] });
        assert_eq!(node["$DEV_PORT"], json!([384 + n]));
        assert_eq!(data("reply.receivers", key)["address"], 0x0a00_0100 + n);
    }
}

#[test]
fn job_that_tofino_cannot_sum_is_refused() {
    let (mut wiring, entry) = largest_job();
    let refusal = |wiring: &Wiring, entry| tofino::install(wiring, &entry).unwrap_err().to_string();
    let senders = [&entry.senders[..], &entry.senders[..1]].concat();
    assert!(refusal(&wiring, JobEntry { senders, ..entry.clone() }).contains("1 to 32 senders"));
    assert!(
        refusal(&wiring, JobEntry { base: CAPACITY.memory, ..entry.clone() }).contains("no pool")
    );
    wiring.hosts[5].port = 4;
    assert!(refusal(&wiring, entry).contains("ports 384 and 4 are on different pipes"));
}

#[test]
fn emulator_with_the_chunk_and_memory_of_tofino_gives_the_same_bits() {
    let scratch = Scratch::with_gradients();
    let like_tofino = format!("--lanes {} --switch-memory {}", CAPACITY.max_lanes, CAPACITY.memory);
    assert!(scratch.reduce(&like_tofino, &["sum"]) == scratch.reduce("", &["sum"]));
}
