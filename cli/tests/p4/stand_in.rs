//! How a rack supervises bmv2, shown without the P4 tools: on a stand-in that forwards nothing.

use std::fs::{Permissions, set_permissions};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Ran, Scratch, lacks_namespaces};

/// Each table's name, action, key and parameters.
pub const TABLES: [[&str; 4]; 6] = [
    ["SumIngress.forward.own", "take", "is_udp:1 address:32 udp_port:16", ""],
    ["SumIngress.forward.hosts", "to_port", "mac:48", "port:9"],
    [
        "SumIngress.job_table.senders",
        "member",
        "job:16 epoch:32 sender:16",
        "own_bit:32 other_bits:32",
    ],
    [
        "SumIngress.job_table.sources",
        "right_source",
        "job:16 sender:16 port:9 address:32 udp_port:16",
        "",
    ],
    ["SumIngress.index_check.pools", "locate", "job:16 parity:1", "first_copy:16 slots:16"],
    [
        "SumEgress.reply.receivers",
        "deliver",
        "job:16 replication_id:16",
        "mac:48 address:32 udp_port:16",
    ],
];

/// As much of a compiled program as the controller looks for.
fn program() -> Value {
    let (mut tables, mut actions, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for [name, action, key, parameters] in TABLES {
        let action = format!("{}.{action}", name.rsplit_once('.').unwrap().0);
        let key = key.split(' ').map(|field| field.split_once(':').unwrap());
        fields.extend(key.clone().map(|(name, bits)| json!([name, bits.parse::<u8>().unwrap()])));
        let key: Vec<_> = key
            .map(|(name, _)| json!({"name": name, "match_type": "exact", "target": ["all", name]}))
            .collect();
        let data: Vec<_> =
            parameters.split_whitespace().map(|it| json!({"name": it.split(':').next()})).collect();
        tables.push(json!({"name": name, "key": key, "actions": [action]}));
        actions.push(json!({"name": action, "runtime_data": data}));
    }
    let array = |name: &str| json!({"name": name, "size": 64, "bitwidth": 32});
    let registers = "round_tag.rounds bitmap.bitmaps lanes.checks lanes.lane0 lanes.lane1 lanes.lane2 lanes.lane3";
    let registers: Vec<_> =
        registers.split(' ').map(|it| array(&format!("SumIngress.{it}"))).collect();
    json!({
        "pipelines": [{"tables": tables}],
        "actions": actions,
        "headers": [{"name": "all", "header_type": "all"}],
        "header_types": [{"name": "all", "fields": fields}],
        "counter_arrays": [array("SumIngress.outcomes"), array("SumEgress.sent")],
        "register_arrays": registers,
    })
}

/// A command that finds a stand-in compiler, and a `simple_switch` that runs `script`.
fn with_stand_ins(scratch: &Scratch, line: &str, script: &str) -> Command {
    scratch.write("program.json", &program().to_string());
    let compiler = r#"cp "$(dirname "$0")/program.json" "$2""#;
    for (name, script) in [("p4c-bm2-ss", compiler), ("simple_switch", script)] {
        scratch.write(name, &format!("#!/bin/sh\n{script}\n"));
        set_permissions(scratch.0.path().join(name), Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", scratch.0.path().display(), std::env::var("PATH").unwrap());
    let mut command = scratch.command(line);
    command.env("PATH", path);
    command
}

/// Answers every Thrift call with the number 0.
fn serve_thrift() {
    let (mut stream, _) = TcpListener::bind("127.0.0.1:9090").unwrap().accept().unwrap();
    let (reply, no_name_or_number, result) = ([0x80, 1, 0, 2], [0; 8], [8, 0, 0, 0, 0, 0, 0, 0]);
    while stream.read(&mut [0; 4096]).unwrap() > 0 {
        stream.write_all(&[&reply[..], &no_name_or_number, &result].concat()).unwrap();
    }
}

#[test]
fn bmv2_is_restarted_with_a_new_controller_at_the_same_address() {
    if std::env::var_os("STAND_IN").is_some() {
        return serve_thrift();
    }
    if lacks_namespaces() {
        return;
    }
    let rank = r#"on_switch() { switchsum exec --shell switch "$@"; }
        for turn in 1 2; do
            former=$(on_switch 'echo $SWITCHSUM_SWITCH_PID; kill -9 $SWITCHSUM_SWITCH_PID')
            for try in $(seq 300); do
                on_switch "[ \${SWITCHSUM_SWITCH_PID-$former} != $former ]" && break
                sleep 0.1
            done
            on_switch "switchsum status --switch $SWITCHSUM_SWITCH" || exit
        done"#;
    let stand_in = r#"[ "$1" = --help ] || STAND_IN=1 exec "$TESTS" --exact "$TEST""#;
    let scratch = Scratch::new();
    let mut command =
        with_stand_ins(&scratch, "run -n 1 --target bmv2 --restart-switch -- sh -c", stand_in);
    command.arg(rank).env("TESTS", std::env::current_exe().unwrap());
    let ran = Ran::of(command.env("TEST", std::thread::current().name().unwrap())).exits(0);
    assert_eq!(ran.stderr.matches("the switch was restarted").count(), 2, "{ran:#?}");
}

#[test]
fn bmv2_gets_only_options_that_its_build_has_and_its_refusal_is_shown() {
    if lacks_namespaces() {
        return;
    }
    for (help, last) in [("--notifications-addr", "inproc://unused"), ("--thrift-port", "off")] {
        let scratch = Scratch::new();
        let script = format!("[ $1 = --help ] && exec echo {help}\necho \"refused: $*\"\nexit 1");
        let ran = Ran::of(&mut with_stand_ins(&scratch, "demo --target bmv2", &script)).exits(1);
        ran.complains("as it started\nrefused: ");
        ran.complains(&format!("{last} /proc/self/fd/0"));
    }
}
