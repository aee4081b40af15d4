//! `switch --listen`, on loopback.

use std::net::{SocketAddrV4, TcpListener, UdpSocket};

use rustix::process::Signal;
use switchsum_protocol::control::Reply;
use switchsum_protocol::failure::ErrorKind;
use switchsum_protocol::wire::{Header, Kind};

use crate::network::isolated;
use crate::rank::{Rank, job, sum_round};
use crate::{Switch, assert_fails_with, eventually, limited, switchsum};

#[test]
fn two_jobs_get_their_own_sums_and_probes_are_answered() {
    let switch = Switch::start("--listen 127.0.0.1:0");
    let (mut three, mut two) =
        (job("three", &[switch.address; 3]), job("two", &[switch.address; 2]));
    for round in 0..3 {
        three.iter_mut().chain(&mut two).for_each(|rank| rank.send_round(round));
        three.iter_mut().for_each(|rank| rank.expect_round(round, 3));
        two.iter_mut().for_each(|rank| rank.expect_round(round, 2));
    }
    let probe = Header { kind: Kind::Probe, ..two[1].header(3, 7) };
    two[1].udp.send(&probe.to_bytes()).unwrap();
    assert_eq!(two[1].receive(), (Header { kind: Kind::Missing, ..probe }, vec![]));
    three[0].udp.send(&probe.to_bytes()).unwrap();
    eventually(|| (switch.dropped("wrong_source") == 1).then_some(()));
}

#[test]
fn switch_on_all_addresses_answers_from_the_one_that_each_rank_used() {
    isolated(&[], || {
        let switch = Switch::start("--listen 0.0.0.0");
        let at = |last| SocketAddrV4::new([127, 0, 0, last].into(), 7786);
        assert_eq!(switch.address.port(), 7786);
        sum_round(&mut job("job", &[at(1), at(2), at(3)]), 0);
    });
}

#[test]
fn datagrams_that_overflow_the_socket_are_counted_as_kernel_drops() {
    let switch = Switch::start("--listen 127.0.0.1:0");
    switch.signal(Signal::STOP);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..1000 {
        socket.send_to(&[0; 60_000], switch.address).unwrap();
    }
    switch.signal(Signal::CONT);
    eventually(|| (switch.dropped("kernel") + switch.dropped("malformed") == 1000).then_some(()));
    assert!(switch.dropped("kernel") > 0);
}

#[test]
fn leaf_that_loses_its_parent_tells_its_ranks_and_exits() {
    let spine = Switch::start("--listen 127.0.0.1:0");
    let leaf =
        Switch::start(&format!("--listen 127.0.0.1:0 --name left --parent {}", spine.address));
    let mut ranks = job("job", &[leaf.address, leaf.address, spine.address]);
    (0..3).for_each(|round| sum_round(&mut ranks, round));
    let cause = format!("switch \"left\" lost its parent: the switch at {}", spine.address);
    drop(spine);
    assert!(
        matches!(ranks[0].reply(), Reply::Refused(failure) if failure.message.contains(&cause))
    );
    drop(ranks);
    assert!(leaf.error().contains(&cause));
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_fix() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    for (flags, message) in [
        (String::new(), "--listen"),
        (format!("--listen {taken}"), "the port is in use"),
        ("--listen 192.0.2.1".into(), "this host has no such address"),
        ("--listen 7786".into(), "give HOST[:PORT]"),
        ("--listen [::1]:7786".into(), "with an IPv4 host"),
        ("--listen 127.0.0.1:0 --switch-memory 3G".into(), "past the limit of 2G"),
        ("--listen 127.0.0.1:0 --switch-memory lots".into(), "K, M or G"),
        ("--listen 127.0.0.1:1:0".into(), "give HOST[:PORT]"),
        ("--listen 127.0.0.1:0 --jobs-per-host 0".into(), "at least 1"),
        ("--listen 127.0.0.1:0 --name=".into(), "1 to 128 bytes"),
        ("--listen 127.0.0.1:0 --pcap /dev/null/x".into(), "cannot write the capture /dev/null/x"),
        (format!("--listen 127.0.0.1:0 --metrics {taken}"), "cannot serve metrics on"),
    ] {
        assert_fails_with(&mut switchsum(&format!("switch {flags}")), message);
    }
}

#[test]
fn memory_that_the_system_will_not_give_is_refused() {
    let start = |memory| {
        limited("-v 1000000", &format!("switch --listen 127.0.0.1:0 --switch-memory {memory}"))
    };
    assert_fails_with(&mut start("2G"), "lower --switch-memory, or raise `ulimit -v`");
    let switch = Switch::spawn(&mut start("512M"));
    sum_round(&mut job("job", &[switch.address; 2]), 0);
}

#[test]
fn switch_out_of_file_descriptors_says_so_and_serves_again_when_some_return() {
    let mut switch = Switch::spawn(&mut limited("-n 32", "switch --listen 127.0.0.1:0"));
    let mut running = job("running", &[switch.address; 2]);
    let mut crowd: Vec<_> =
        (0..32).map(|rank| Rank::join(switch.address, "large", rank, 64)).collect();
    let cause = "out of file descriptors: its process may open 32 files";
    crowd[31].assert_refused(ErrorKind::Refused, cause);
    assert!(switch.logged().contains(cause));
    sum_round(&mut running, 0);
    drop(crowd);
    let status = format!("status --switch {}", switch.address);
    eventually(|| switchsum(&status).output().unwrap().status.success().then_some(()));
}
