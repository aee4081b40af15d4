//! Jobs in racks: many ranks, other MTUs, faulty links and trees.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use rustix::process::Signal;

use crate::actor::in_rack;
use crate::faults::assert_within;
use crate::support::{Background, Ran, eventually, lacks_namespaces, skip, switchsum};

const LENGTHS: &str = "sum 0, sum 1, sum 255, sum 256, sum 257, sum 100000";

/// Held by the tests of large racks. Two such racks at once starve their switches of the CPU.
static LARGE_RACK: Mutex<()> = Mutex::new(());

/// Each call's length and the fingerprint of its sum, which all ranks must have got by `algorithm`.
#[track_caller]
pub fn sums(ranks: usize, options: &str, algorithm: &str, script: &str) -> Vec<String> {
    let ran = Ran::of(&mut in_rack(&format!("-n {ranks} {options}"), script));
    let (prefix, mut counts) = (format!("> {algorithm} "), BTreeMap::new());
    for sum in ran.lines().into_iter().filter_map(|line| line.strip_prefix(&prefix)) {
        *counts.entry(sum.to_owned()).or_insert(0) += 1;
    }
    let calls = script.split(',').count();
    assert!(
        counts.len() == calls && counts.values().all(|count| *count == ranks),
        "{options}: {ran:#?}"
    );
    counts.into_keys().collect()
}

/// [`sums`], and how many million `f32` each direction of each link carried.
pub fn tensors_on_links(
    ranks: usize,
    options: &str,
    algorithm: &str,
    script: &str,
) -> (Vec<String>, Vec<f64>) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("links.json");
    let sums = sums(ranks, &format!("{options} --counters {}", file.display()), algorithm, script);
    let counters: serde_json::Value =
        serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let links = counters["links"].as_array().unwrap().iter();
    let loads =
        links.flat_map(|it| ["bytes_up", "bytes_down"].map(|way| it[way].as_f64().unwrap() / 4e6));
    (sums, loads.collect())
}

#[test]
fn sums_are_right_and_the_same_for_many_worlds_mtus_and_paths() {
    if lacks_namespaces() {
        return;
    }
    let _alone = LARGE_RACK.lock();
    for ranks in [1, 2, 3, 10, 32, 33, 64] {
        let on_ring = sums(ranks, "--target bridge --algorithm ring", "ring", LENGTHS);
        assert_eq!(sums(ranks, "--target bridge", "ring", LENGTHS), on_ring, "direct");
        for mtu in [576, 1500, 9000] {
            assert_eq!(sums(ranks, &format!("--mtu {mtu}"), "switch", LENGTHS), on_ring);
        }
    }
}

#[test]
fn a_sum_of_64_mi_elements_is_right() {
    assert_eq!(sums(2, "", "switch", "sum 67108864").len(), 1);
}

#[test]
fn faulty_links_change_no_bit() {
    if lacks_namespaces() {
        return;
    }
    let script = "sum 1, sum 300, sum 1000000";
    let clean = sums(4, "", "switch", script);
    assert_eq!(sums(4, "--loss 0.05 --duplicate 0.05 --reorder 0.1", "switch", script), clean);
    assert_eq!(sums(4, "--loss 2=0.1 --delay 1=20ms --no-offload", "switch", script), clean);
    assert_eq!(sums(4, "--loss 0.01 --duplicate 0.05 --target bridge", "ring", script), clean);
}

#[test]
fn a_slow_link_does_not_make_a_rank_look_dead() {
    if lacks_namespaces() {
        return;
    }
    // The shaper's burst passes at once, and the rest would queue for more than 8 s.
    std::thread::scope(|scope| {
        scope.spawn(|| sums(2, "--rate 256kbit --target bridge", "ring", "sum 160000"));
        assert_eq!(sums(2, "--rate 256kbit", "switch", "sum 160000").len(), 1);
    });
}

#[test]
fn a_root_that_exits_at_once_has_delivered_its_broadcast() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut in_rack("-n 3 --target bridge --rate 10mbit", "last-broadcast 2000000"));
    assert_eq!(ran.code, Some(0), "{ran:#?}");
}

#[test]
fn a_mismatch_with_a_late_rank_on_a_long_link_is_still_explained() {
    if lacks_namespaces() {
        return;
    }
    let script = r#"[ $RANK = 0 ] || ACTOR_SCRIPT="sleep 5, sum 255"; exec "$@""#;
    let plain = in_rack("", "sum 256");
    let mut command = crate::support::script("run -n 2 --delay 50ms", script);
    command.arg("sh").args(plain.get_args().skip(2)).env("ACTOR_SCRIPT", "sum 256");
    let ran = Ran::of(&mut command);
    assert_eq!(ran.stderr.matches("rank 1: 255 x f32").count(), 2, "{ran:#?}");
}

#[test]
fn trees_give_the_bits_of_one_switch() {
    if lacks_namespaces() {
        return;
    }
    let script = "sum 3, sum 300000";
    let one_switch = sums(16, "", "switch", script);
    for tree in ["--racks 4", "--racks 4 --loss 0.01", "--racks 5 --duplicate 0.05 --reorder 0.1"] {
        assert_eq!(sums(16, tree, "switch", script), one_switch);
    }
}

#[test]
fn a_tree_and_direct_give_the_same_bits_for_128_ranks() {
    if lacks_namespaces() {
        return;
    }
    let _alone = LARGE_RACK.lock();
    let script = "sum 3, sum 40000";
    assert_eq!(
        sums(128, "--heartbeat-timeout 120 --racks 8", "switch", script),
        sums(
            128,
            "--heartbeat-timeout 120 --racks 8 --target bridge --algorithm direct",
            "ring",
            script
        )
    );
}

#[test]
fn every_link_and_uplink_carries_the_tensor_once() {
    if lacks_namespaces() {
        return;
    }
    let (_, loads) = tensors_on_links(4, "--racks 2", "switch", "sum 1000000");
    assert!(loads.len() == 12 && loads.iter().all(|it| (1.0..1.25).contains(it)), "{loads:?}");
}

#[test]
fn a_killed_leaf_is_named_on_all_ranks() {
    if lacks_namespaces() {
        return;
    }
    // The test harness prints two lines, and a sum two more.
    let mut rack = Background::start(&mut in_rack("-n 4 --racks 2", "sum 1, forever 100000"), 16);
    let (leaf, _) =
        rack.processes().into_iter().find(|(_, command)| command.contains("--name leaf1")).unwrap();
    rustix::process::kill_process(leaf, Signal::KILL).unwrap();
    let (at, ran) = (Instant::now(), rack.wait());
    assert_within(10, at);
    let saying = |words: &str| ran.stderr.matches(words).count();
    assert_eq!(
        saying("switch \"leaf1\", which serves ranks 2, 3, has been silent"),
        2,
        "{}",
        ran.stderr
    );
    assert_eq!(saying("switch \"leaf1\" at 10.77.0.3:7786 has been silent"), 2, "{}", ran.stderr);
}

#[test]
fn a_path_mtu_too_small_for_the_packets_is_named_on_all_ranks() {
    if lacks_namespaces() {
        return;
    }
    let asked = Ran::of(in_rack("-n 2 --mtu 576", "sum 1").env("SWITCHSUM_LANES", "256"));
    assert_eq!(asked.stderr.matches("do not fit the MTU of 576").count(), 2, "{asked:#?}");
    if std::process::Command::new("ip").arg("-V").output().is_err() {
        return skip("iproute2", "`ip` is not installed");
    }
    std::thread::scope(|scope| {
        for target in ["emulator", "bridge"] {
            scope.spawn(move || {
                let options = format!("-n 3 --target {target} --no-offload");
                let mut rack =
                    Background::start(&mut in_rack(&options, "sum 1, forever 100000"), 12);
                let mut shrink = switchsum(&format!(
                    "exec --rack {} switch -- ip link set rank1 mtu 600",
                    rack.id()
                ));
                eventually("the port's MTU is lowered", || shrink.status().unwrap().success());
                let (at, ran) = (Instant::now(), rack.wait());
                assert_within(10, at);
                assert_eq!(ran.stderr.matches("path MTU").count(), 3, "{}", ran.stderr);
            });
        }
    });
}
