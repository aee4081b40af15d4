//! Hosts in network namespaces, made with `ip` so that these tests do not lean on the testbed.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, Stdio};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::rank::Rank;
use crate::{Switch, have, skip, stdout, test_name};

const INSIDE: &str = "SWITCHSUM_TEST_ISOLATED";

pub const ADDRESS: &str = "--address 10.0.0.254/24";

/// Runs the calling test again in a user and a network namespace of its own, and there runs `test`.
pub fn isolated(programs: &[&str], test: impl FnOnce()) {
    unshared(&["--user", "--map-root-user", "--net"], programs, test);
}

/// The same in a network namespace alone, since no user namespace may load a BPF program.
pub fn isolated_as_root(programs: &[&str], test: impl FnOnce()) {
    let read = |file| std::fs::read_to_string(file).unwrap();
    let release = read("/proc/sys/kernel/osrelease");
    let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
    let may_unshare = Command::new("unshare").args(["--net", "true"]).output();
    let is_root = read("/proc/self/uid_map").split_whitespace().eq(["0", "0", "4294967295"])
        && may_unshare.is_ok_and(|it| it.status.success());
    match is_root && version >= vec![6, 6] {
        true => unshared(&["--net"], programs, test),
        false => skip("root", "it needs root, on Linux 6.6 or later"),
    }
}

fn unshared(namespaces: &[&str], programs: &[&str], test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        run("ip link set lo up");
        return test();
    }
    if !have(&["unshare", "ip"]) || !have(programs) {
        return;
    }
    let unshare = |program| {
        let mut command = Command::new("unshare");
        command.args(namespaces).arg(program).env(INSIDE, "1");
        command
    };
    let probe = unshare("true".into()).env("LC_ALL", "C").output().unwrap();
    if !probe.status.success() {
        let why = String::from_utf8_lossy(&probe.stderr);
        let refusals = ["not permitted", "Permission denied", "No space left", "Invalid argument"];
        assert!(refusals.iter().any(|refusal| why.contains(refusal)), "unshare is broken: {why}");
        return skip("namespaces", "user namespaces are forbidden here");
    }
    let test =
        unshare(std::env::current_exe().unwrap()).args(["--exact", &test_name()]).output().unwrap();
    let report = String::from_utf8_lossy(&test.stdout);
    assert!(test.status.success() && report.contains("1 passed"), "{report}");
}

pub fn run(line: &str) -> String {
    let mut words = line.split_whitespace();
    stdout(Command::new(words.next().unwrap()).args(words))
}

/// Host n has the address 10.0.0.(n + 1) on `eth0`, whose other end is `p<n>` out here.
pub struct Host {
    /// Holds the namespace until its input closes.
    holder: Child,
    pub number: u8,
}

impl Host {
    pub fn many<const N: usize>() -> [Self; N] {
        std::array::from_fn(|number| Self::new(number as u8))
    }

    fn new(number: u8) -> Self {
        let mut command = Command::new("unshare");
        let mut holder = command
            .args(["--net", "cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        // An echo shows that the namespace exists.
        holder.stdin.as_mut().unwrap().write_all(b"?").unwrap();
        holder.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        run(&format!("ip link add p{number} type veth peer name eth0 netns {}", holder.id()));
        run(&format!("ip link set p{number} up"));
        let host = Self { holder, number };
        host.enter(|| {
            let mac = host.mac().map(|byte| format!("{byte:02x}")).join(":");
            // With no IPv6 address the host sends nothing of its own accord.
            run(&format!("ip link set eth0 address {mac} addrgenmode none"));
            run(&format!("ip address add {}/24 dev eth0", host.ip()));
            run("ip link set eth0 up");
        });
        host
    }

    pub fn ip(&self) -> std::net::Ipv4Addr {
        [10, 0, 0, self.number + 1].into()
    }

    pub fn mac(&self) -> [u8; 6] {
        [2, 0, 0, 0, 0, self.number + 1]
    }

    /// Runs `work` on this host. Sockets that it opens stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(format!("/proc/{}/ns/net", self.holder.id())).unwrap();
        let inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}

/// A job with one rank on each host.
pub fn job_on(hosts: &[Host], switch: &Switch) -> Vec<Rank> {
    let join = |(number, host): (u16, &Host)| {
        host.enter(|| Rank::join(switch.address, "job", number, hosts.len()))
    };
    (0..).zip(hosts).map(join).collect()
}
