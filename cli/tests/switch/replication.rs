//! Results that the kernel clones.

use crate::network::{ADDRESS, Host, isolated, isolated_as_root, job_on, run};
use crate::rank::{SLOTS, sum_round};
use crate::{Switch, eventually};

fn replicated(switch: &Switch, from: &Host) -> u64 {
    let counters = from.enter(|| switch.status()).switches.remove(0).counters;
    counters.packets.get("replicated").copied().unwrap_or(0)
}

fn bytes_received(host: &Host) -> u64 {
    let link: serde_json::Value =
        serde_json::from_str(&host.enter(|| run("ip -json -stats link show eth0"))).unwrap();
    link[0]["stats64"]["rx"]["bytes"].as_u64().unwrap()
}

#[test]
fn clones_reach_only_the_jobs_hosts_with_right_checksums() {
    isolated_as_root(&["ethtool"], || {
        let hosts = Host::many::<5>();
        // This port's clones are segmented in software, and their checksums verified.
        run("ethtool --offload p1 tx off");
        hosts[1].enter(|| run("ethtool --offload eth0 tx off rx off"));
        let results = 3 * 4 * u64::from(SLOTS);
        for (flags, clones) in [("", results), ("--threads 2", results), ("--no-replication", 0)] {
            let switch = Switch::start(&format!("--port p0 p1 p2 p3 p4 {ADDRESS} {flags}"));
            let mut ranks = job_on(&hosts[..4], &switch);
            (0..3).for_each(|round| sum_round(&mut ranks, round));
            eventually(|| (replicated(&switch, &hosts[0]) == clones).then_some(()));
        }
        // A few broadcasts, against 70,000 bytes for one round's results.
        assert!(bytes_received(&hosts[4]) < 5000);
    });
}

#[test]
fn a_killed_switch_leaves_no_program_and_no_interface() {
    isolated_as_root(&["tc"], || {
        let _hosts = Host::many::<2>();
        let network = || [run("ip -brief link"), run("tc qdisc")];
        let before = network();
        let switch = Switch::start(&format!("--port p0 p1 {ADDRESS}"));
        let files = std::fs::read_dir(format!("/proc/{}/fdinfo", switch.process.id())).unwrap();
        let texts: Vec<_> =
            files.map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap()).collect();
        // A link that is not pinned ends with its last file.
        assert!(texts.iter().any(|text| text.contains("link_type:\ttcx")), "{texts:?}");
        drop(switch);
        assert_eq!(network().map(|it| it.replace("PROMISC,", "")), before);
    });
}

#[test]
fn without_loopback_results_are_copied() {
    isolated_as_root(&[], || {
        let hosts = Host::many::<2>();
        let switch = Switch::start(&format!("--port p0 p1 {ADDRESS}"));
        let mut ranks = job_on(&hosts, &switch);
        run("ip link set lo down");
        sum_round(&mut ranks, 0);
        assert_eq!(replicated(&switch, &hosts[0]), 0);
        drop(switch);
        let mut switch = Switch::start(&format!("--port p0 p1 {ADDRESS}"));
        assert!(switch.logged().contains("ip link set lo up"));
    });
}

#[test]
fn without_the_privilege_the_switch_says_that_it_copies() {
    isolated(&[], || {
        let _hosts = Host::many::<1>();
        let note = Switch::start(&format!("--port p0 {ADDRESS}")).logged();
        assert!(note.contains("results are copied for each port"), "{note}");
    });
}
