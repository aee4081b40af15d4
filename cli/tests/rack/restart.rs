//! `--restart-switch`.

use std::os::unix::fs::symlink;

use crate::privileges::{cannot_forbid, forbidden};
use crate::support::{Background, eventually, lacks_namespaces, script};

const IDLE: &str = "echo; exec sleep 600";

fn kill_switch(rack: &Background, host: &str) {
    rack.exec(host, "kill -9 $SWITCHSUM_SWITCH_PID").lines();
}

/// Whether a job of one rank can sum through `switch`.
fn sums(rack: &Background, host: &str, switch: &str) -> bool {
    let variables = format!("RANK=0 WORLD_SIZE=1 SWITCHSUM_JOB=a SWITCHSUM_SWITCH={switch}");
    let bench = format!("{variables} SWITCHSUM_ALGORITHM=switch switchsum bench -b 4K -e 4K");
    rack.exec(host, &bench).code == Some(0)
}

#[test]
fn a_leaf_and_the_spine_come_back_at_their_addresses_and_spare_their_captures() {
    if lacks_namespaces() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let mut command = script("run -n 2 --racks 2 --restart-switch --pcap sum.pcap", IDLE);
    let mut rack = Background::start(command.current_dir(&directory), 2);
    let neighbour =
        |rack: &Background| rack.exec("rank1", "grep '^10.77.0.3 ' /proc/net/arp").stdout;
    assert!(sums(&rack, "rank1", "leaf1"));
    let mac = neighbour(&rack);
    for switch in ["leaf1", "spine"] {
        kill_switch(&rack, switch);
        rack.wait_for_message(&format!("the switch {switch} was killed by SIGKILL"));
        rack.wait_for_message(&format!("the switch {switch} was restarted"));
        eventually("the tree sums again", || sums(&rack, "rank1", "leaf1"));
    }
    assert!(!mac.is_empty() && neighbour(&rack) == mac);
    for name in ["sum.pcap", "sum.1.pcap", "sum.leaf1.pcap", "sum.leaf1.1.pcap"] {
        assert!(std::fs::read(directory.path().join(name)).unwrap().len() > 4096, "{name}");
    }
}

#[test]
fn on_loopback_the_switch_comes_back_at_its_port() {
    if lacks_namespaces() || cannot_forbid() {
        return;
    }
    let ranks = r#"switchsum exec --shell switch 'kill -9 $SWITCHSUM_SWITCH_PID'
        for try in $(seq 100); do switchsum bench -b 4K -e 4K && exit; sleep 0.1; done; exit 1"#;
    let mut command = forbidden(script("run -n 1 --restart-switch --algorithm switch", ranks));
    let ran = Background::start(&mut command, 0).wait();
    assert!(ran.code == Some(0) && ran.stderr.contains("the switch was restarted"), "{ran:#?}");
}

#[test]
fn a_switch_that_cannot_start_again_is_given_up_with_its_reason() {
    let directory = tempfile::tempdir().unwrap();
    symlink("/no/such/directory/x", directory.path().join("sum.1.pcap")).unwrap();
    let mut command = script("run -n 1 --restart-switch --pcap sum.pcap", IDLE);
    let mut rack = Background::start(command.current_dir(&directory), 1);
    kill_switch(&rack, "switch");
    let message = rack.wait_for_message("the switch will not be restarted");
    assert!(message.contains("30 times in a row") && message.contains("sum.1.pcap"), "{message}");
    assert_eq!(rack.exec("switch", "echo ${SWITCHSUM_SWITCH_PID-none}").lines(), ["none"]);
}
