//! What `bench` prints and refuses. Nothing here depends on how fast it ran.

use std::process::Output;

use serde_json::{Value, json};

use crate::{Scratch, assert_failed, assert_succeeded};

fn stdout(output: &Output) -> &str {
    std::str::from_utf8(&output.stdout).unwrap()
}

fn records(output: &Output) -> Vec<Value> {
    stdout(output).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn rank_zero_prints_json_whose_figures_agree() {
    let line = "bench -b 1K -e 0.1M -f 8 -d half -o avg -n 3 -w 1 --json --lanes 64";
    let ranks = Scratch::with_inputs(&[]).ranks(3, line);
    assert_succeeded(&ranks);
    assert_eq!(stdout(&ranks[1]), "");
    let records = records(&ranks[0]);
    assert_eq!(records.len(), 3);
    for (record, size) in records.iter().zip([1024, 8192, 65536]) {
        let expected = json!({
            "size": size, "count": size / 2, "type": "f16", "redop": "avg", "algorithm": "ring",
            "wrong": 0, "retransmits": 0, "kernel_drops": 0, "world_size": 3, "iters": 3,
            "warmup_iters": 1, "version": env!("CARGO_PKG_VERSION"), "format_version": 1,
            "collective": "all_reduce", "root": null, "path": "shm",
        });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&record[key], value, "{key}");
        }
        let near =
            |key: &str, value: f64| (record[key].as_f64().unwrap() / value - 1.0).abs() < 1e-9;
        let times = record["times_us"].as_array().unwrap();
        let mean = times.iter().map(|it| it.as_f64().unwrap()).sum::<f64>() / 3.0;
        let algbw = f64::from(size) / 1e9 / (mean / 1e6);
        assert!(near("time_us", mean) && near("algbw", algbw) && near("busbw", algbw * 4.0 / 3.0));
    }
}

#[test]
fn every_type_and_operation_is_right_through_the_switch_and_round_the_ring() {
    let line =
        "bench -b 8 -e 80000 -f 10000 -d all -o all -n 2 -w 0 --algorithm switch,ring --json";
    let output = Scratch::with_inputs(&[]).rack(3, line);
    assert_succeeded(std::slice::from_ref(&output));
    let records = records(&output);
    // Four float types with four operations and six others with three, at two sizes, two ways.
    assert_eq!(records.len(), (4 * 4 + 6 * 3) * 2 * 2);
    for (record, algorithm) in records.iter().zip(["switch", "ring"].iter().cycle()) {
        assert_eq!((&record["algorithm"], &record["wrong"]), (&json!(algorithm), &json!(0)));
    }
}

#[test]
fn each_collective_has_the_size_count_and_bus_bandwidth_of_nccl_tests() {
    // 80,000 bytes are 20,000 elements, or three parts of 6,666.
    let (whole, cut) = ([80_000, 20_000], [79_992, 6_666]);
    let (all, direct) = (["switch", "direct", "ring"], ["direct"; 3]);
    let collectives = [
        ("all_reduce", whole, "max", None, 4.0 / 3.0, all),
        ("reduce", whole, "max", Some(2), 1.0, all),
        ("reduce_scatter", cut, "max", None, 2.0 / 3.0, all),
        ("broadcast", whole, "none", Some(2), 1.0, all),
        ("all_gather", cut, "none", None, 2.0 / 3.0, all),
        ("all_to_all", cut, "none", None, 2.0 / 3.0, direct),
        ("gather", cut, "none", Some(2), 2.0 / 3.0, direct),
        ("scatter", cut, "none", Some(2), 2.0 / 3.0, direct),
    ];
    for (name, [size, count], redop, root, factor, paths) in collectives {
        // The warm-up's one call blocks, and the timed ones are queued.
        let flags = "-b 0 -e 80000 -i 80000 -o max -r 2 -n 2 -w 1 -z 0 --zeros 0.5 --json";
        let line = format!("bench --collective {name} {flags} --algorithm switch,direct,ring");
        let output = Scratch::with_inputs(&[]).rack(3, &line);
        assert_succeeded(std::slice::from_ref(&output));
        let records = records(&output);
        assert_eq!(records.len(), 6, "{name}");
        for (record, path) in records[3..].iter().zip(paths) {
            let keys =
                ["collective", "size", "count", "redop", "root", "path", "algorithm", "wrong"];
            let algorithm = if path == "switch" { "switch" } else { "ring" };
            let expected = json!([name, size, count, redop, root, path, algorithm, 0]);
            assert_eq!(json!(keys.map(|key| &record[key])), expected);
            let [algbw, busbw] = ["algbw", "busbw"].map(|key| record[key].as_f64().unwrap());
            assert!((busbw / algbw - factor).abs() < 1e-9, "{record}");
        }
    }
}

#[test]
fn fewer_bits_and_zero_blocks_are_right_and_send_less() {
    let sent = |flags: &str, bits: u32| {
        let line = format!("bench -b 400K -e 400K -d all -o avg -n 1 -w 0 --json {flags}");
        let output = Scratch::with_inputs(&[]).rack(4, &line);
        assert_succeeded(std::slice::from_ref(&output));
        let records = records(&output);
        assert!(records.iter().all(|it| it["wrong"] == 0 && it["bits"] == bits), "{records:?}");
        let single = records.iter().find(|it| it["type"] == "f32").unwrap();
        single["bytes_sent"].as_f64().unwrap() / (4.0 * 409_600.0)
    };
    for (flags, bits, share) in
        [("--bits 16", 16, 0.5), ("--bits 8", 8, 0.25), ("--zeros 0.9", 32, 0.1)]
    {
        let sent = sent(flags, bits);
        assert!((share..share + 0.1).contains(&sent), "{flags}: {sent} of the tensor");
    }
}

#[test]
fn a_row_names_its_path_and_counts_the_hosts() {
    let paths = |rack: &str| {
        let scratch = Scratch::with_inputs(&[]);
        let output = scratch
            .command(&format!("run -n 4 {rack} --"))
            .arg(crate::SWITCHSUM)
            .args("bench -b 64K -e 64K -n 1 --json".split(' '))
            .output()
            .unwrap();
        let record = &records(&output)[0];
        json!([record["path"], record["hosts"]])
    };
    assert_eq!([paths(""), paths("--hosts 1")], [json!(["switch", 4]), json!(["shm", 1])]);
}

#[test]
fn every_rank_can_be_the_root_in_turn() {
    let line =
        "bench --collective Broadcast -r all -b 1K -e 1K -d i8 -o all -n 2 --algorithm direct,ring";
    let ranks = Scratch::with_inputs(&[]).ranks(2, line);
    assert_succeeded(&ranks);
    let text = stdout(&ranks[0]);
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.split_whitespace().skip(3).take(2).collect()).collect();
    assert_eq!(rows, [["none", "0"], ["none", "0"], ["none", "1"], ["none", "1"]]);
    assert!(text.contains("# i8 broadcast, root 1, 1 KiB: "), "{text}");
}

#[test]
fn a_race_ends_by_saying_which_wins() {
    let output =
        Scratch::with_inputs(&[]).rack(2, "bench -b 1M -e 1M -n 20 -w 1 --algorithm switch,ring");
    assert_succeeded(std::slice::from_ref(&output));
    let last = stdout(&output).lines().last().unwrap();
    assert!(last.starts_with("# f32 sum, 1 MiB: "), "{last}");
    assert!(last.contains(" wins, by ") || last.contains(" tie, "), "{last}");
}

#[test]
fn a_command_line_of_nccl_tests_gives_its_columns() {
    let ranks =
        Scratch::with_inputs(&[]).ranks(2, "bench -b 0 -e 9 -f 2 -g 1 -c 1 -d int32 -o max");
    assert_succeeded(&ranks);
    let rows = stdout(&ranks[0]).lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<Vec<_>> = rows.map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows.len(), 3);
    for (row, [size, count]) in rows.iter().zip([["0", "0"], ["4", "1"], ["8", "2"]]) {
        assert_eq!(
            (&row[..5], &row[8..]),
            (&[size, count, "i32", "max", "-1"][..], &["0", "shm"][..])
        );
    }
    assert!(stdout(&ranks[0]).contains("# Out of bounds values : 0 OK"));
}

#[test]
fn impossible_requests_are_refused() {
    let cases = [
        ("-b 2M -e 1M", "more than the 1048576 of -e"),
        ("-b 1X", "give bytes"),
        ("-b nan", "give bytes"),
        ("-e 1e30", "too large"),
        ("-b 1000T", "no room"),
        ("-f 0", "zero"),
        ("-b 1 -i 0", "over 10000 sizes"),
        ("-n 0", "-n takes 1 to"),
        ("-w 18446744073709551615", "-w 0 to"),
        ("-m 0", "zero"),
        ("-m 1000 -n 1001", "-m multiplies both"),
        ("-b 1T -m 1000", "no room"),
        ("--zeros 9", "a share from 0 to 1"),
        ("--zeros nan", "a share from 0 to 1"),
        ("-z 4", "not in 0..4"),
        ("-t 0", "not in 1..=1024"),
        ("--algorithm ring,tree", "auto, switch, ring, direct"),
        ("--collective barrier", "use one of all_reduce, reduce,"),
        ("--collective gather -r 1", "the ranks are 0 to 0"),
        ("-r first", "give a rank, or all"),
        ("-d uint32", "is not a type"),
        ("-o prod", "is not an operation"),
        ("-d i32 -o avg", "floats only"),
    ];
    for (flags, phrase) in cases {
        assert_failed(&Scratch::with_inputs(&[]).ranks(1, &format!("bench {flags}")), &[phrase]);
    }
}

#[test]
fn a_closed_stdout_ends_every_rank_with_the_reason() {
    let ranks = Scratch::with_inputs(&[]).ranks_with(2, "bench -b 4 -e 1M", |_, command| {
        command.stdout(std::io::pipe().unwrap().1);
    });
    assert_failed(&ranks, &["cannot print the results"]);
}

#[test]
fn each_way_to_block_and_to_average_times_and_checks_every_call() {
    let ways = [
        ("-z 0 -a 0", "never", "first"),
        ("-z 1 -a 1", "call_and_barrier", "mean"),
        ("--blocking 2 --average 2", "call", "min"),
        ("-z 3", "iteration_and_barrier", "max"),
        ("-p 1 -T 600", "never", "max"),
    ];
    for (flags, blocking, average) in ways {
        let line = format!("bench -b 8K -e 8K -n 3 -w 1 --agg_iters 4 --json {flags}");
        let ranks = Scratch::with_inputs(&[]).ranks(2, &line);
        assert_succeeded(&ranks);
        let record = &records(&ranks[0])[0];
        let found = ["blocking", "average", "iters", "agg_iters", "wrong"].map(|key| &record[key]);
        assert_eq!(json!(found), json!([blocking, average, 3, 4, 0]), "{flags}");
        assert_eq!(record["times_us"].as_array().unwrap().len(), 12);
        // Each of two ranks sends at least the tensor in each of 12 calls.
        assert!(record["bytes_sent"].as_u64().unwrap() >= 2 * 12 * 8192, "{record}");
    }
}

#[test]
fn threads_are_ranks_and_cycles_repeat_the_sizes() {
    let output = Scratch::with_inputs(&[]).rack(2, "bench -b 4 -e 8 -n 2 -t 3 -N 2 --json");
    assert_succeeded(std::slice::from_ref(&output));
    let shown = |it: &Value| json!([it["size"], it["world_size"], it["wrong"]]);
    let shown: Vec<_> = records(&output).iter().map(shown).collect();
    assert_eq!(json!(shown), json!([[4, 6, 0], [8, 6, 0], [4, 6, 0], [8, 6, 0]]));
}

#[test]
fn a_call_that_outlasts_its_limit_fails() {
    // The link needs over a minute for one call.
    let scratch = Scratch::with_inputs(&[]);
    let output = scratch
        .command("run -n 2 --rate 4mbit --")
        .arg(crate::SWITCHSUM)
        .args(["bench", "-T", "1"])
        .output()
        .unwrap();
    assert_failed(&[output], &["longer than the 1 s of -T"]);
}

#[test]
fn direct_races_the_others_under_its_own_name() {
    let line = "bench -b 64K -e 64K -n 2 --algorithm switch,direct,ring";
    let output = Scratch::with_inputs(&[]).rack(2, line);
    assert_succeeded(std::slice::from_ref(&output));
    let rows = stdout(&output).lines().filter(|line| !line.starts_with('#'));
    let names: Vec<_> = rows.filter_map(|row| row.split_whitespace().last()).collect();
    assert_eq!(names, ["switch", "direct", "ring"]);
}
