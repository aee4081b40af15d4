//! The switches of a rack, seen from outside it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use switchsum_testbed::{Rack, RackSpec, RunningRack};

use crate::support::{Background, Ran, SWITCHSUM, lacks_namespaces, script, switchsum};

#[test]
fn a_dead_switch_is_named_and_the_ranks_go_on() {
    if lacks_namespaces() {
        return;
    }
    let mut rack = Background::idle(2, "--racks 2");
    let (leaf, _) =
        rack.processes().into_iter().find(|(_, command)| command.contains("--name leaf1")).unwrap();
    rustix::process::kill_process(leaf, Signal::KILL).unwrap();
    while rack.message() != "switchsum: the switch leaf1 was killed by SIGKILL\n" {
        assert_ne!(rack.processes(), []);
    }
    assert_eq!(
        Ran::of(&mut script(&format!("exec --rack {} rank1", rack.id()), "echo alive")).lines(),
        ["alive"]
    );
    assert_eq!(
        rack.processes().iter().filter(|(_, command)| !command.contains("switchsum")).count(),
        2
    );
}

#[test]
fn each_switchs_metrics_are_served_on_the_callers_loopback() {
    if lacks_namespaces() {
        return;
    }
    let mut rack = Background::idle(2, "--racks 2 --metrics 0");
    for switch in ["spine", "leaf0", "leaf1"] {
        let prefix = format!("switchsum: metrics of {switch} at http://");
        let message = std::iter::repeat_with(|| rack.message())
            .take(20)
            .find(|line| line.starts_with(&prefix))
            .unwrap();
        let mut stream =
            TcpStream::connect(message[prefix.len()..].trim_end_matches("/metrics\n")).unwrap();
        stream
            .write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).unwrap();
        assert!(page.contains(" 200 ") && page.contains("# TYPE switchsum_"), "{page}");
    }
}

#[test]
fn a_switch_on_several_threads_gives_the_rings_bits_under_faults() {
    if lacks_namespaces() {
        return;
    }
    let faults = "--rate 30mbit --loss 0.01 --duplicate 0.01 --reorder 0.01";
    for switches in ["-n 4 --racks 2", "-n 3 --servers 1"] {
        let ran = Ran::of(&mut switchsum(&format!("demo {switches} --switch-threads 2 {faults}")));
        assert!(ran.stdout.contains("Both sums are right, with the same bits"), "{ran:#?}");
    }
}

#[test]
fn a_metrics_port_that_is_taken_is_an_error() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let ran = Ran::of(&mut script(&format!("run -n 1 --metrics {address}"), "true"));
    ran.assert_failed(1, &format!("cannot serve the metrics of switch on {address}"));
}

#[test]
fn each_switch_of_a_tree_writes_its_own_capture() {
    if lacks_namespaces() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    Ran::of(script("run -n 2 --racks 2 --pcap sum.pcap", "true").current_dir(&directory)).lines();
    for name in ["sum.pcap", "sum.leaf0.pcap", "sum.leaf1.pcap"] {
        // The leaves' control connections have crossed every switch, so each file has more than its header.
        assert!(std::fs::read(directory.path().join(name)).unwrap().len() > 24, "{name}");
    }
}

#[test]
fn a_running_rack_is_listed_and_hands_out_a_connection_to_its_controller() {
    if lacks_namespaces() {
        return;
    }
    let rack = Background::idle(2, "--racks 2 --loss 0=1");
    let id = rack.id().to_string();
    let listed = RunningRack::list().unwrap().into_iter().find(|listed| listed.id() == id).unwrap();
    assert_eq!(
        listed.connect_to_controller().unwrap().peer_addr().unwrap().to_string(),
        "10.77.0.1:7786"
    );
}

#[test]
fn the_blocking_calls_work_on_a_thread_of_the_callers_own_runtime() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let rack = Rack::start(&RackSpec::new(2), &[SWITCHSUM.into()]).unwrap();
        assert_eq!(rack.links().unwrap().len(), if rack.fallback().is_some() { 0 } else { 2 });
    });
}
