//! `switch --port`, between hosts on veth pairs.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::time::Duration;

use switchsum_protocol::control::Reply;

use crate::network::{ADDRESS, Host, isolated, job_on, run};
use crate::rank::{Rank, send_batches, sum_round};
use crate::{DEADLINE, Switch, assert_fails_with, eventually, switchsum};

pub fn transfer(from: &Host, to: &Host, bytes: usize) {
    let sent: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
    let listener = to.enter(|| TcpListener::bind((to.ip(), 0)).unwrap());
    let address = listener.local_addr().unwrap();
    let mut sender = from.enter(|| TcpStream::connect_timeout(&address, DEADLINE).unwrap());
    let (mut receiver, mut received) = (listener.accept().unwrap().0, vec![0; bytes]);
    receiver.set_read_timeout(Some(DEADLINE)).unwrap();
    sender.set_write_timeout(Some(DEADLINE)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| sender.write_all(&sent).unwrap());
        receiver.read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
}

/// Returns how many frames the switch forwarded for a transfer of 2,900 full packets.
fn sums_and_switches(driver: &str, hosts: &[Host; 3]) -> u64 {
    let switch = Switch::start(&format!("--port p0 p1 p2 {ADDRESS} --driver {driver}"));
    let mut ranks = job_on(hosts, &switch);
    (0..3).for_each(|round| sum_round(&mut ranks, round));
    hosts[0].enter(|| {
        ["10.0.0.2", "10.0.0.254"].map(|to| run(&format!("ping -c 1 -s 1472 -w 20 {to}")))
    });
    transfer(&hosts[0], &hosts[1], 4 << 20);
    let counters = hosts[2].enter(|| switch.status()).switches.remove(0).counters;
    assert_eq!([counters.packets["add_in"], counters.packets["result_out"]], [3 * 3 * 48; 2]);
    // A transfer at full speed may overflow a socket, which TCP makes good.
    let faults = counters
        .drops
        .iter()
        .filter(|(reason, _)| !["kernel", "queue_full"].contains(&reason.as_str()));
    assert_eq!(faults.map(|(_, count)| count).sum::<u64>(), 0, "{counters:?}");
    counters.packets["forwarded"]
}

#[test]
fn default_driver_sums_answers_ping_and_forwards_offloaded_frames_whole() {
    isolated(&["ping"], || assert!(sums_and_switches("auto", &Host::many()) < 2900));
}

#[test]
fn driver_for_old_kernels_does_the_same() {
    isolated(&["ping"], || assert!(sums_and_switches("batch", &Host::many()) < 2900));
}

#[test]
fn portable_driver_does_it_packet_by_packet() {
    isolated(&["ping", "ethtool"], || {
        let hosts = Host::many();
        for host in &hosts {
            // Neither end may leave a checksum unfinished, nor take one on trust.
            host.enter(|| run("ethtool --offload eth0 tx off rx off"));
        }
        assert!(sums_and_switches("portable", &hosts) > 2900);
    });
}

#[test]
fn results_cut_up_by_the_kernel_have_right_checksums() {
    isolated(&["ethtool"], || {
        let hosts = Host::many::<2>();
        run("ethtool --offload p0 tx off");
        hosts[0].enter(|| run("ethtool --offload eth0 tx off rx off"));
        let switch = Switch::start(&format!("--port p0 p1 {ADDRESS}"));
        sum_round(&mut job_on(&hosts, &switch), 0);
    });
}

#[test]
fn batches_that_a_port_chains_under_rx_gro_list_are_summed_and_forwarded() {
    isolated(&["ethtool"], || {
        let hosts = Host::many::<2>();
        for host in &hosts {
            // As on a cable: single packets with finished checksums, which the port merges.
            host.enter(|| run("ethtool --offload eth0 tx off rx off"));
            run(&format!("ethtool --offload p{} gro on rx-gro-list on", host.number));
        }
        let switch = Switch::start(&format!("--port p0 p1 {ADDRESS}"));
        let mut ranks = job_on(&hosts, &switch);
        (0..3).for_each(|round| sum_round(&mut ranks, round));
        transfer(&hosts[0], &hosts[1], 1 << 20);

        let [from, to] =
            hosts.each_ref().map(|host| host.enter(|| UdpSocket::bind((host.ip(), 9)).unwrap()));
        let contents: Vec<u8> = (0..40).flat_map(|packet| [packet; 1000]).collect();
        send_batches(&from, to.local_addr().unwrap(), &contents, 1000);
        to.set_read_timeout(Some(DEADLINE)).unwrap();
        for packet in contents.chunks(1000) {
            let mut received = [0; 2000];
            let length = to.recv(&mut received).unwrap();
            assert_eq!(&received[..length], packet);
        }
    });
}

#[test]
fn full_port_holds_up_no_other_and_recovers() {
    isolated(&["tc"], || {
        let hosts = Host::many::<3>();
        let switch = Switch::start(&format!("--port p0 p1 p2 {ADDRESS}"));
        let mut ranks = job_on(&hosts[..2], &switch);
        transfer(&hosts[0], &hosts[2], 1);
        run("tc qdisc add dev p2 root tbf rate 8kbit burst 4kb limit 1gb");
        let flood = hosts[0].enter(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        eventually(|| {
            (0..1000).for_each(|_| drop(flood.send_to(&[0; 1400], (hosts[2].ip(), 9))));
            (hosts[1].enter(|| switch.dropped("queue_full")) > 0).then_some(())
        });
        sum_round(&mut ranks, 0);
        run("tc qdisc delete dev p2 root");
        transfer(&hosts[0], &hosts[2], 1 << 20);
    });
}

#[test]
fn port_that_goes_away_ends_nothing_else_and_an_idle_switch_sleeps() {
    isolated(&[], || {
        let hosts = Host::many::<3>();
        let switch = Switch::start(&format!("--port p0 p1 p2 {ADDRESS}"));
        run("ip link delete p2");
        sum_round(&mut job_on(&hosts[..2], &switch), 0);
        eventually(|| hosts[0].enter(|| switch.status()).jobs.is_empty().then_some(()));
        let activity = || {
            ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|it| switch.accounted(it))
        };
        let time =
            || std::fs::read_to_string(format!("/proc/{}/schedstat", switch.process.id())).ok();
        eventually(|| {
            let before = (activity(), time());
            std::thread::sleep(Duration::from_millis(500));
            (before == (activity(), time())).then_some(())
        });
    });
}

#[test]
fn more_ranks_than_a_switch_sums_can_connect_at_once() {
    isolated(&[], || {
        let [host] = Host::many();
        let switch = Switch::start(&format!("--port p0 {ADDRESS}"));
        let join = |number: u16| {
            Rank::join(switch.address, &format!("job {}", number / 50), number % 50, 50)
        };
        let mut ranks: Vec<Rank> = host.enter(|| (0..200).map(join).collect());
        assert!(ranks.iter_mut().all(|rank| matches!(rank.reply(), Reply::Grant(_))));
        // This status is larger than the connection's send buffer.
        let status = host.enter(|| switch.status());
        assert_eq!(status.jobs.iter().map(|job| job.ranks.len()).collect::<Vec<_>>(), [50; 4]);
    });
}

#[test]
fn leaf_may_start_before_its_spine_and_sums_through_it() {
    isolated(&[], || {
        let hosts = Host::many::<3>();
        run("ip link add north type veth peer name south");
        run("ip link set north up");
        run("ip link set south up");
        let (leaf, spine) = std::thread::scope(|scope| {
            let flags = "--port p0 p1 north --address 10.0.0.253/24 --parent 10.0.0.254";
            let leaf = scope.spawn(|| Switch::start(flags));
            std::thread::sleep(Duration::from_millis(300));
            let spine = Switch::start(&format!("--port p2 south {ADDRESS}"));
            (leaf.join().unwrap(), spine)
        });
        let join = |host: &Host, at: &Switch| {
            host.enter(|| Rank::join(at.address, "job", host.number.into(), 3))
        };
        let mut ranks = [join(&hosts[0], &leaf), join(&hosts[1], &leaf), join(&hosts[2], &spine)];
        (0..3).for_each(|round| sum_round(&mut ranks, round));
        transfer(&hosts[0], &hosts[2], 1 << 20);
        // The leaf counts as one sender.
        let status = hosts[0].enter(|| leaf.status());
        assert_eq!(status.switches[0].counters.packets["add_in"], 2 * 3 * 48);
    });
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_fix() {
    isolated(&["setpriv"], || {
        run("ip link add p0 type veth peer name p1");
        run("ip link set p0 up");
        run("ip address add 10.0.0.9/24 dev p0");
        for (flags, message) in [
            ("--port nope --address 10.0.0.254/24", "no interface \"nope\"; this host has lo"),
            ("--port p0 p0 --address 10.0.0.254/24", "the port p0 is given twice"),
            ("--port p1 --address 10.0.0.254/24", "ip link set p1 up"),
            ("--port lo --address 10.0.0.254/24", "use --listen"),
            ("--port p0 --address 10.0.0.9/24", "belongs to this host's interface p0"),
            ("--port p0 --address 10.0.0.255/24", "not a host's address"),
            ("--port p0 --address 10.0.0.254/33", "must be 1 to 31 bits"),
            ("--port p0 --address 10.0.0.254", "and its prefix"),
            ("--port p0 --address 10.0.0.254/24 --parent 10.0.1.1", "outside 10.0.0.254/24"),
            ("--port p0 --address 10.0.0.254/24 --parent 10.0.0.254", "this switch itself"),
            ("--port p0 --address 10.0.0.254/24 --parent 10.0.0.7", "answers ARP"),
            ("--port p0", "--address"),
        ] {
            assert_fails_with(&mut switchsum(&format!("switch {flags}")), message);
        }
        let mut unprivileged = Command::new("setpriv");
        unprivileged.args(["--bounding-set=-net_raw", env!("CARGO_BIN_EXE_switchsum")]);
        assert_fails_with(
            unprivileged.args(["switch", "--port=p0", "--address=10.0.0.254/24"]),
            "setcap cap_net_raw",
        );
    });
}
