//! `switch --tofino`, against a BF Runtime server of the tests' own.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use switchsum_protocol::Rank;
use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{Decoder, Grant, Join, Reply, Request, encode};
use switchsum_protocol::wire::VERSION;

use crate::bf_runtime::{Entries, Server, schema};
use crate::{Ran, Scratch};

/// The ranks' host is on this port, and the controller's on one of another pipe.
const RANK_PORT: u64 = 132;
const SLOTS: usize = 1500;

/// A controller's address and its hosts file. The port is fixed, so each has an address of its own.
pub struct Site {
    scratch: Scratch,
    address: SocketAddrV4,
}

/// Killed when it is dropped.
pub struct Controller(Child);

impl Drop for Controller {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Controller {
    pub fn failure(mut self) -> String {
        let said = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        assert_eq!(self.0.wait().unwrap().code(), Some(1), "{said}");
        said
    }
}

/// The control connections of a job's ranks.
pub struct Job(Vec<TcpStream>);

impl Site {
    pub fn new() -> Self {
        static SITES: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let own = Ipv4Addr::new(127, high, low, SITES.fetch_add(1, Ordering::Relaxed));
        let site = Self { scratch: Scratch::new(), address: SocketAddrV4::new(own, 7786) };
        site.list(&format!("127.0.0.1 02:00:00:00:00:01 {RANK_PORT}"));
        site
    }

    fn list(&self, hosts: &str) {
        let own = format!("{} 02:00:00:00:00:fe 320", self.address.ip());
        self.scratch.write("hosts", &format!("{own}\n{hosts}\n"));
    }

    pub fn command(&self, target: &str) -> Command {
        self.scratch.command(&format!("switch {target} --hosts hosts --listen {}", self.address))
    }

    pub fn start(&self, target: &str) -> Controller {
        let mut command = self.command(target);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut controller = Controller(command.spawn().unwrap());
        let mut line = String::new();
        BufReader::new(controller.0.stdout.take().unwrap()).read_line(&mut line).unwrap();
        if line.is_empty() {
            panic!("{}", controller.failure());
        }
        controller
    }

    /// Joins two ranks, whose UDP ports are 5000 and 5001.
    pub fn join(&self, name: &str) -> (Job, Result<Grant, String>) {
        let join = |rank| {
            let mut stream = TcpStream::connect(self.address).unwrap();
            let join = Join {
                version: VERSION,
                job: name.into(),
                key: None,
                rank: Rank(rank),
                world_size: 2,
                pid: 1,
                algorithm: Algorithm::Switch,
                slots: SLOTS,
                lanes: 360,
                max_lanes: 360,
                udp_port: 5000 + rank,
                ring_port: 0,
            };
            stream.write_all(&encode(&Request::Join(join))).unwrap();
            stream
        };
        let mut job = Job([0, 1].map(join).into());
        let (mut decoder, mut buffer) = (Decoder::new(1 << 20), [0; 4096]);
        loop {
            match decoder.next().unwrap() {
                Some(Reply::Grant(grant)) => return (job, Ok(grant)),
                Some(Reply::Refused(failure)) => return (job, Err(failure.message)),
                Some(_) => {}
                None => match job.0[0].read(&mut buffer).unwrap_or(0) {
                    0 => return (job, Err("the controller closed the connection".into())),
                    length => decoder.push(&buffer[..length]),
                },
            }
        }
    }
}

fn tofino(server: &Server) -> String {
    format!("--tofino {}", server.address)
}

fn until(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_so() {
        assert!(Instant::now() < deadline, "never {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// All but the registers, which hold no job's state once its rows are gone.
fn rows(server: &Server) -> BTreeMap<String, Entries> {
    let mut all = server.state().tables.entries.clone();
    all.retain(|name, it| {
        !it.is_empty() && !name.ends_with("rounds") && !name.ends_with("bitmaps")
    });
    all
}

fn fields<const N: usize>(pairs: [(&str, u64); N]) -> BTreeMap<String, Vec<u64>> {
    pairs.map(|(name, value)| (name.into(), vec![value])).into()
}

fn assert_installed(server: &Server, grant: &Grant) {
    let tables = server.state().tables.entries.clone();
    let of = |name: &str, key: &[u64]| tables[&format!("pipe.{name}")][key].clone();
    let (job, epoch) = (grant.job.0.into(), grant.epoch.0.into());
    assert_eq!((grant.slots, grant.lanes), (SLOTS, 39));
    let nodes = &tables["$pre.mgid"][&vec![job + 1]]["$MULTICAST_NODE_ID"];
    for (sender, own_bit, other_bits) in [(0, 1, 2), (1, 2, 1)] {
        let member = of("SumIngress.job_table.senders", &[job, epoch, sender]);
        assert_eq!(member, fields([("own_bit", own_bit), ("other_bits", other_bits)]));
        let (address, udp_port) = (0x7f00_0001, 5000 + sender);
        let source = [job, sender, RANK_PORT, address, udp_port];
        assert_eq!(of("SumIngress.job_table.sources", &source), fields([]));
        let node = &tables["$pre.node"][&vec![nodes[sender as usize]]];
        assert_eq!(node["$DEV_PORT"], [RANK_PORT]);
        assert_eq!(
            of("SumEgress.reply.receivers", &[job, node["$MULTICAST_RID"][0]]),
            fields([("mac", 0x0200_0000_0001), ("address", address), ("udp_port", udp_port)])
        );
    }
    for (parity, seed) in [(0, 0xffff_fffe), (1, 0xffff_ffff)] {
        let first = of("SumIngress.index_check.pools", &[job, parity])["first_copy"][0];
        for copy in first..first + SLOTS as u64 {
            let values = |name| of(name, &[copy]).into_values().flatten().collect::<Vec<_>>();
            assert_eq!(values("SumIngress.round_tag.rounds"), [seed]);
            assert_eq!(values("SumIngress.bitmap.bitmaps"), [seed, 0]);
        }
    }
}

/// Jobs are installed, counted and removed, and a successor removes what a killed controller left.
pub fn serves_jobs(program: Value) {
    let (server, site) = (Server::start(program), Site::new());
    // Another program's group, and its node.
    let group = fields([("$MULTICAST_NODE_ID", 1 << 20)]);
    server.state().tables.of("$pre.node").insert(vec![1 << 20], fields([]));
    server.state().tables.of("$pre.mgid").insert(vec![0x8000], group);
    let controller = site.start(&tofino(&server));
    let idle = rows(&server);
    let hosts = &idle["pipe.SumIngress.forward.hosts"];
    assert_eq!(hosts[&vec![0x0200_0000_0001]], fields([("port", RANK_PORT)]));
    assert!(idle["$pre.mgid"].contains_key(&vec![0x8000]) && idle["$pre.node"].len() == 3);

    server.state().batches.clear();
    let (first, grant) = site.join("first");
    assert_installed(&server, &grant.unwrap());
    // Four cells a slot, eight rows, two nodes and a group.
    assert_eq!(server.state().batches, [4096, 4 * SLOTS + 11 - 4096]);
    drop(first);
    until("removed the job", || rows(&server) == idle);

    let counts = [
        ("SumIngress.outcomes", 1, 1 << 40),
        ("SumIngress.outcomes", 14, 3),
        ("SumEgress.sent", 4, 9),
    ];
    for (counter, index, count) in counts {
        let count = fields([("$COUNTER_SPEC_PKTS", count)]);
        server.state().tables.of(&format!("pipe.{counter}")).insert(vec![index], count);
    }
    let status = site.scratch.run(&format!("status --json --switch {}", site.address)).exits(0);
    for count in [r#""add_in":1099511627776"#, r#""stale_round":3"#, r#""result_out":9"#] {
        assert!(status.stdout.replace(' ', "").contains(count), "no {count} in {status:?}");
    }

    let jobs = [site.join("second"), site.join("third")];
    jobs.iter().for_each(|(_, grant)| assert_installed(&server, grant.as_ref().unwrap()));
    drop(controller);
    until("saw the controller go", || server.state().client.is_none());
    assert_eq!(rows(&server)["pipe.SumIngress.job_table.senders"].len(), 4);
    let _successor = site.start(&tofino(&server));
    assert_eq!(rows(&server), idle);
}

#[test]
fn jobs_are_installed_counted_and_removed_and_a_successor_cleans_up() {
    serves_jobs(schema::program());
}

#[test]
fn program_that_lacks_something_is_refused_before_any_write() {
    let lacks = [
        ("pipe.SumIngress.index_check.pools", "a table pipe.SumIngress.index_check.pools"),
        ("pipe.SumEgress.sent", "a table pipe.SumEgress.sent"),
        (
            "SumEgress.reply.deliver",
            "an action SumEgress.reply.deliver in the table pipe.SumEgress",
        ),
        ("other_bits", "a field other_bits that can hold"),
        ("lane38", "just 39 lanes"),
        ("pipe.", r#"none of the switch's programs, ["other", "summing"], has the table"#),
    ];
    for (name, complaint) in lacks {
        let program = schema::program().to_string().replace(name, "renamed");
        let server = Server::start(program.parse().unwrap());
        Ran::of(&mut Site::new().command(&tofino(&server))).exits(1).complains(complaint);
        assert!(server.state().batches.is_empty());
    }
}

#[test]
fn second_controller_is_refused_and_changes_nothing() {
    let (server, site) = (Server::start(schema::program()), Site::new());
    let _first = site.start(&tofino(&server));
    let writes = server.state().batches.len();
    Ran::of(&mut site.command(&tofino(&server))).exits(1).complains("no other controller runs");
    let elsewhere = Ran::of(&mut Site::new().command(&tofino(&server)));
    elsewhere.exits(1).complains("is another controller running?");
    assert_eq!(server.state().batches.len(), writes);
}

#[test]
fn lost_connection_and_refused_write_end_the_controller_by_name() {
    let (server, site) = (Server::start(schema::program()), Site::new());
    let controller = site.start(&tofino(&server));
    server.state().refusal = Some("the table is full");
    assert!(site.join("job").1.is_err());
    let said = controller.failure();
    assert!(said.contains("refused a write: the table is full"), "{said}");

    let server = Server::start(schema::program());
    let (controller, address, target) =
        (site.start(&tofino(&server)), server.address, tofino(&server));
    drop(server);
    let said = controller.failure();
    assert!(said.contains(&format!("lost its connection to BF Runtime at {address}")), "{said}");
    Ran::of(&mut site.command(&target)).exits(1).complains("is bf_switchd running there?");
}

#[test]
fn job_on_an_unlisted_host_is_refused_and_the_controller_goes_on() {
    let (server, site) = (Server::start(schema::program()), Site::new());
    site.list("");
    let _controller = site.start(&tofino(&server));
    for job in ["first", "second"] {
        let why = site.join(job).1.unwrap_err();
        assert!(why.contains("has no port for the host 127.0.0.1"), "{why}");
    }
}

#[test]
fn wrong_hosts_or_flags_are_refused_before_connecting() {
    let site = Site::new();
    let refused = |flags: &str, code, complaint: &str| {
        site.scratch.run(&format!("switch {flags}")).exits(code).complains(complaint);
    };
    let bmv2 = "--bmv2 127.0.0.1:1";
    refused(&format!("{bmv2} --listen 127.0.0.1"), 2, "--hosts");
    refused("--hosts hosts --listen 127.0.0.1", 2, "--tofino");
    refused(&format!("{bmv2} --hosts hosts --listen 127.0.0.1 --pcap a"), 2, "cannot be used with");
    refused(&format!("{bmv2} --hosts absent --listen 127.0.0.1"), 1, "read the hosts file absent");
    refused(&format!("{bmv2} --hosts hosts --listen 0.0.0.0"), 1, "has no line for 0.0.0.0");
    refused(&format!("{bmv2} --hosts hosts --listen 127.0.0.1:9"), 1, "only at port 7786");
    site.list("127.0.0.1 02:00:00:00:00:01 100");
    Ran::of(&mut site.command("--tofino 127.0.0.1:1")).exits(1).complains("Tofino has no port 100");
}
