//! The TNA program on Intel's model, and the controller's writes for it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use switchsum_p4::tofino::{self, CAPACITY};
use switchsum_p4::{Host, Wiring};
use switchsum_protocol::job::{JobEntry, slot_bytes};
use switchsum_protocol::{Epoch, JobId, Round};

use crate::conform::{CASES, names};
use crate::record::Record;
use crate::{Ran, Scratch, controller, on_path, repository, skip};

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

/// The folder of the compiler's output. Compiling takes minutes, so each set of sources is compiled once.
fn compiled(record: &Record) -> Option<PathBuf> {
    let targets = on_path("p4c").map(|p4c| Ran::of(Command::new(p4c).arg("--target-help")).stdout);
    if !targets.is_some_and(|targets| targets.contains("tofino")) {
        skip("P4 tools", "no p4c with the Tofino back end is on PATH");
        return None;
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tofino");
    let stamp = folder.join("sources.sha256");
    if std::fs::read_to_string(&stamp).ok().as_ref() != Some(&record.hashes) {
        let _ = std::fs::remove_dir_all(&folder);
        let mut p4c = Command::new("p4c");
        p4c.args(["--target", "tofino", "--arch", "tna", "-o"]).arg(&folder);
        Ran::of(p4c.arg("switchsum.p4").current_dir(repository().join("p4/tofino"))).exits(0);
        let assembly = std::fs::read_to_string(folder.join("pipe/switchsum.bfa")).unwrap();
        assert!(
            assembly.split("parser ingress:").nth(1).unwrap().contains("match: ["),
            "this p4c left the matches out of the parser; docs/tofino.md says how to mend it"
        );
        std::fs::write(stamp, &record.hashes).unwrap();
    }
    Some(folder)
}

#[test]
fn program_fits_tofino_takes_the_controllers_writes_and_passes_on_the_model() {
    let record = Record::of(&["tofino", "common"]);
    let Some(compiled) = compiled(&record) else { return record.check() };
    let schema = std::fs::read(compiled.join("bfrt.json")).unwrap();
    controller::serves_jobs(serde_json::from_slice(&schema).unwrap());
    if on_path("tofino_test_harness").is_none() {
        skip("P4 tools", "tofino_test_harness is not on PATH");
        return record.check();
    }
    let scratch = Scratch::new();
    let ran = Ran::of(scratch.command("conform --json --tofino-model").arg(compiled)).exits(0);
    assert_eq!(names(&ran.stdout.parse().unwrap(), "pass").len(), CASES);
    record.write();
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
