//! The cases as scripts for Intel's model of Tofino.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;

use switchsum_p4::tofino::CAPACITY;
use switchsum_p4::tofino::model::{self, Datagram, Outcome, Script};
use switchsum_p4::{Host, Wiring};
use switchsum_protocol::control::{Grant, Route};
use switchsum_protocol::job::{JobEntry, slot_bytes};
use switchsum_protocol::wire::DEFAULT_PORT;
use switchsum_protocol::{Epoch, JobId, Round, Sender};
use switchsum_switch::mac_of;

use super::bench::{Bench, Done, Halt, TAKEN};
use super::job::{Job, SLOTS};
use super::{Case, Options, Packet, RANKS, Report, Verdict};
use crate::{Error, Result};

const SWITCH: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 254), DEFAULT_PORT);
const FIRST_UDP_PORT: u16 = 40000;
/// Multiples of it differ in many bits.
const EPOCH_STEP: u32 = 0x9e37_79b9;

/// Writes a script for each of `cases` in `folder`, for the program that p4c compiled into `compiled`.
pub fn write_scripts(
    compiled: &Path,
    folder: &Path,
    cases: &[Case],
    options: &Options,
) -> Result<()> {
    write(compiled, folder, cases, options).map(drop)
}

/// Writes the scripts in `folder`, runs them on the model, and reports each as it ends.
pub fn run_on_model(
    compiled: &Path,
    folder: &Path,
    cases: &[Case],
    options: &Options,
    mut report: impl FnMut(Report),
) -> Result<()> {
    let skips = write(compiled, folder, cases, options)?;
    let names: Vec<_> = cases.iter().map(|case| case.name).collect();
    Ok(model::run(compiled, folder, &names, |index, complaint| {
        let (verdict, reason) = match (complaint, skips[index]) {
            (Some(complaint), _) => (Verdict::Fail, Some(complaint)),
            (None, Some(why)) => (Verdict::Skip, Some(why.into())),
            (None, None) => (Verdict::Pass, None),
        };
        report(Report { name: names[index], verdict, reason, steps: Vec::new() });
    })?)
}

/// Returns why each case is skipped, if it is.
fn write(
    compiled: &Path,
    folder: &Path,
    cases: &[Case],
    options: &Options,
) -> Result<Vec<Option<&'static str>>> {
    let host =
        |rank| Host { address: host(rank), mac: mac_of(host(rank)), port: 4 * rank as u16 + 4 };
    let wiring = Wiring { address: SWITCH, hosts: (0..RANKS).map(host).collect() };
    let script = Script::start(compiled, folder, wiring)?;
    let (pools, seed) = (BTreeMap::new(), options.seed);
    let mut bench = Scripted { script, seed, udp_port: FIRST_UDP_PORT, rows: 0, pools };
    let write = |case: &Case| {
        bench.pools.clear();
        let skip = match (case.body)(&mut bench) {
            Ok(()) => None,
            Err(Halt::Skip(why)) => Some(why),
            Err(Halt::Differs(why) | Halt::Unreachable(why)) => return Err(Error::Failed(why)),
            Err(Halt::Error(error)) => return Err(error),
        };
        bench.script.finish(case.name)?;
        Ok(skip)
    };
    cases.iter().map(write).collect()
}

fn host(rank: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 0, 0, rank as u8 + 1)
}

fn socket(packet: &Packet) -> SocketAddrV4 {
    SocketAddrV4::new(host(packet.rank), packet.port)
}

fn done(written: Result<(), switchsum_p4::Error>) -> Done {
    Ok(written.map_err(Error::from)?)
}

struct Scripted {
    script: Script,
    seed: u64,
    udp_port: u16,
    rows: u16,
    /// The case's jobs, and the number of each one's pool. The next job takes the first that is
    /// free, and so finds there what an earlier one left.
    pools: BTreeMap<JobId, usize>,
}

impl Bench for Scripted {
    fn seed(&self) -> u64 {
        self.seed
    }

    fn bind(&mut self, _: usize, port: u16) -> Result<u16, Halt> {
        self.udp_port += 1;
        Ok(if port == 0 { self.udp_port } else { port })
    }

    fn address(&self, rank: usize) -> Result<Ipv4Addr, Halt> {
        Ok(host(rank))
    }

    fn join_at(&mut self, senders: usize, first_round: Round) -> Result<Job, Halt> {
        let ports = (0..senders).map(|rank| self.bind(rank, 0)).collect::<Result<Vec<_>, _>>()?;
        let (job, slots, lanes) = (JobId(self.rows), SLOTS, CAPACITY.max_lanes);
        self.rows += 1;
        let epoch = Epoch(EPOCH_STEP.wrapping_mul(self.rows.into()));
        let pool = (0..).find(|pool| self.pools.values().all(|held| held != pool)).unwrap_or(0);
        self.pools.insert(job, pool);
        // From the end of the registers, where an index has the most bits to lose.
        let base = CAPACITY.memory - (pool + 1) * slots * slot_bytes(lanes);
        let address = |(rank, &port)| SocketAddrV4::new(host(rank), port);
        let senders = ports.iter().enumerate().map(address).collect();
        let entry = JobEntry { job, epoch, base, slots, lanes, first_round, senders, parent: None };
        done(self.script.install(&entry))?;
        let route = Route::Switch { name: SWITCH.to_string(), sender: Sender(0) };
        let grant = Grant { job, epoch, slots, lanes, first_round, route };
        Ok(Job { grant, ports, takes_compact_packets: false })
    }

    fn leave(&mut self, job: &Job) -> Done {
        self.pools.remove(&job.grant.job);
        done(self.script.remove(job.grant.job))
    }

    fn expect(&mut self, sent: Packet, outcome: &str, replies: Vec<Packet>) -> Done {
        let outcome = if outcome == TAKEN { Outcome::Taken } else { Outcome::Dropped(outcome) };
        let reply = |it: Packet| (host(it.rank), Datagram::new(SWITCH, socket(&it), it.bytes));
        let replies: Vec<_> = replies.into_iter().map(reply).collect();
        done(self.script.send(&Datagram::new(socket(&sent), SWITCH, sent.bytes), outcome, &replies))
    }

    fn forwards(&mut self, sent: Packet, to: SocketAddrV4, copies: Vec<Packet>) -> Done {
        let from = socket(&sent);
        let copy = |it: Packet| (host(it.rank), Datagram::new(from, to, it.bytes));
        let copies: Vec<_> = copies.into_iter().map(copy).collect();
        done(self.script.send(&Datagram::new(from, to, sent.bytes), Outcome::Forwarded, &copies))
    }
}
