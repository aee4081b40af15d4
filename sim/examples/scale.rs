//! The simulated goodput of large jobs on links of 100 Gbit/s. Hosts and switches take no time here.
//!
//! `cargo run -p switchsum-sim --example scale` takes some minutes and 8 GB.

use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_sim::{Job, Link, Scenario, Server, Trial};

const RATE: u64 = 100_000_000_000;
const LEAF_RANKS: usize = 64;

/// So many sums of so many bytes, after a barrier that puts the ranks in step.
fn trial(world: usize, sums: usize, bytes: usize) -> Trial {
    let sum = Call::new(Collective::AllReduce, DataType::F32, bytes / 4).reducing(Op::Sum.into());
    let calls = [vec![Call::new(Collective::Barrier, DataType::U8, 0)], vec![sum; sums]].concat();
    let job = Job { algorithm: Algorithm::Auto, blocking: 1.0, ..Job::new(world, 700, 360, calls) };
    let link = Link { rate: Some(RATE), latency: Duration::from_micros(1), ..Link::default() };
    let mut trial = Trial::new(Scenario::new(link, job));
    trial.window = 2 << 20;
    trial
}

fn tree(world: usize) -> Trial {
    let mut trial = trial(world, 1, 2 << 20);
    trial.scenario.parents = vec![0; world / LEAF_RANKS];
    trial.scenario.jobs[0].homes = (0..world).map(|rank| 1 + rank / LEAF_RANKS).collect();
    trial
}

fn with_servers(mut trial: Trial, count: usize) -> Trial {
    trial.servers = vec![Server::default(); count];
    trial
}

fn main() {
    for (name, trial) in [
        ("1,024 ranks, a tree of 17 switches", tree(1024)),
        ("1,024 ranks, a tree of 17 servers", with_servers(tree(1024), 17)),
        ("16 ranks, 16 servers", with_servers(trial(16, 2, 48 << 20), 16)),
    ] {
        let outcome = trial.run().expect("no promise is broken");
        let ends = |back: usize| {
            outcome.endings.iter().filter_map(|it| it.finished_at.iter().nth_back(back)).max()
        };
        let seconds =
            ends(0).zip(ends(1)).map_or(0.0, |(last, before)| (*last - *before).as_secs_f64());
        let bits = trial.scenario.jobs[0].calls.last().map_or(0, |it| 32 * it.count);
        println!("{name}: {:.1} Gbit/s, simulated", bits as f64 / seconds / 1e9);
    }
}
