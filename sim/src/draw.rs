//! Draws a scenario from a seed. Sizes lean small and to edges: many short runs find more than a
//! few long ones.

use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use switchsum_protocol::call::{
    Algorithm, Bits, Call, Collective, DataType, Op, Pattern, Reduction,
};
use switchsum_protocol::job::slot_bytes;
use switchsum_protocol::number::BLOCK;
use switchsum_protocol::wire::LANE_BYTES;
use switchsum_protocol::{Rank, Round};

use crate::{Harm, Incident, Job, Link, Mismatch, Moment, Scenario, Server, Transfer, Trial};

/// About the most chunks that all ranks together send in one call.
const CHUNK_BUDGET: usize = 1600;

pub fn pick<T: Copy>(rng: &mut SmallRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

/// A time of at most `longest`, as likely to be of one order of magnitude as of another.
pub fn up_to(rng: &mut SmallRng, longest: Duration) -> Duration {
    let nanos = longest.as_nanos() as u64 >> rng.random_range(0..16);
    Duration::from_nanos(rng.random_range(0..=nanos))
}

impl Scenario {
    /// The scenario that `seed` stands for.
    pub fn draw(seed: u64) -> Self {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let leaves = pick(rng, &[0, 0, 0, 1, 2, 3, 4]);
        let parents = (0..leaves).map(|leaf: usize| rng.random_range(0..=leaf.min(2))).collect();
        let link = Link {
            rate: pick(rng, &[None, Some(10_000_000), Some(1_000_000_000)]),
            latency: Duration::from_micros(pick(rng, &[2, 50, 50, 5000])),
            loss: pick(rng, &[0.0, 0.001, 0.01, 0.05, 0.1, 0.3]),
            duplicate: pick(rng, &[0.0, 0.02, 0.1, 0.3]),
            reorder: pick(rng, &[0.0, 0.02, 0.1, 0.5]),
            hold: Duration::from_millis(pick(rng, &[1, 30, 1000, 20_000])),
        };
        let mut jobs: Vec<_> =
            (0..pick(rng, &[1, 1, 1, 1, 2, 3])).map(|_| draw_job(rng, leaves + 1)).collect();
        let largest = jobs.iter().map(|it| it.slots * slot_bytes(it.lanes)).max().unwrap_or(0);
        let is_tight = rng.random_bool(0.1);
        // An ending job still holds its slots when its restart asks for some.
        let memory = if is_tight { rng.random_range(0..=2 * largest) } else { 12 * largest };
        for job in jobs.iter_mut().filter(|it| is_tight && it.algorithm == Algorithm::Switch) {
            job.algorithm = Algorithm::Auto;
        }
        let below_wrap = Round(0).minus(rng.random_range(1..12));
        let first_round = pick(rng, &[Round(0), below_wrap, below_wrap.plus(1 << 31), below_wrap]);
        Self { seed, parents, memory, first_round, link, jobs, trace: false }
    }
}

impl Trial {
    /// [`Scenario::draw`], on hosts and switches of any kind.
    pub fn draw_unharmed(seed: u64) -> Self {
        Self::new(Scenario::draw(seed)).vary(&mut SmallRng::seed_from_u64(seed ^ 0x4057))
    }

    /// May put ranks of the first job on one host, make switches plain or servers, and make calls packed.
    fn vary(mut self, rng: &mut SmallRng) -> Self {
        let (job, switches) = (&mut self.scenario.jobs[0], 0..=self.scenario.parents.len());
        let (world, sharing) = (job.homes.len(), pick(rng, &[0.0, 0.0, 0.3, 0.6]));
        for rank in 0..world {
            let shares = rank > 0 && rng.random_bool(sharing);
            self.hosts.push(if shares { self.hosts[rng.random_range(0..rank)] } else { rank });
            job.homes[rank] = job.homes[self.hosts[rank]];
        }
        self.plain_switches = switches.filter(|_| rng.random_bool(0.15)).collect();
        // Past the length at which a sum is always precise.
        if job.mismatch.is_none() && world <= 8 && rng.random_bool(0.25) {
            let count = rng.random_range(1025..1400usize).next_multiple_of(world);
            let collective =
                pick(rng, &[Collective::AllReduce, Collective::ReduceScatter, Collective::Reduce]);
            let data_type = pick(rng, &[DataType::F32, DataType::F16, DataType::Bf16]);
            let reduction = pick(rng, &[Op::Sum, Op::Avg]).with_bits(pick(rng, Bits::ALL));
            let root =
                (collective == Collective::Reduce).then(|| Rank(rng.random_range(0..world as u16)));
            let index = rng.random_range(0..job.calls.len());
            job.calls[index] =
                Call { root, ..Call::new(collective, data_type, count).reducing(reduction) };
        }
        if self.scenario.parents.is_empty() && rng.random_bool(0.4) {
            let server =
                |_| Server { rate: pick(rng, &[None, None, Some(5_000_000)]), queue: None };
            self.servers = (0..1 + self.scenario.seed % 4).map(server).collect();
            self.is_switch_only_path = false;
            for Incident { harm, .. } in &mut self.incidents {
                if let Harm::KillSwitch { switch, .. } | Harm::StopSwitch { switch, .. } = harm {
                    *switch = rng.random_range(0..self.servers.len());
                }
            }
        }
        self
    }

    /// The trial that `seed` stands for: one short job, and harm that may come at any moment.
    pub fn draw(seed: u64) -> Self {
        let rng = &mut SmallRng::seed_from_u64(seed ^ 0x5eed);
        let (world, leaves) = (pick(rng, &[2, 2, 3, 3, 3, 4, 4, 5]), pick(rng, &[0, 0, 0, 1, 2]));
        // Past nine ranks, not all exchange heartbeats.
        let world = if rng.random_ratio(1, 300) { 12 } else { world };
        let lanes = pick(rng, &[4, 8, 32, 100]);
        let short_call = |rng: &mut SmallRng| loop {
            let call = draw_call(rng, world, lanes);
            if call.count * world <= 120 * lanes {
                break call;
            }
        };
        let calls: Vec<_> = (0..rng.random_range(1..=5)).map(|_| short_call(rng)).collect();
        let job = Job {
            homes: (0..world).map(|_| rng.random_range(0..=leaves)).collect(),
            algorithm: pick(
                rng,
                &[[Algorithm::Auto; 8].as_slice(), &[Algorithm::Switch, Algorithm::Ring]].concat(),
            ),
            blocking: pick(rng, &[0.0, 0.5, 1.0]),
            pause: Duration::from_millis(pick(rng, &[0, 0, 1, 20, 4000])),
            ..Job::new(world, pick(rng, &[2, 3, 4, 7, 32]), lanes, calls)
        };
        let link = Link {
            rate: pick(rng, &[None, Some(100_000_000)]),
            latency: Duration::from_micros(pick(rng, &[2, 50, 5000])),
            loss: pick(rng, &[0.0, 0.02, 0.1]),
            duplicate: pick(rng, &[0.0, 0.05]),
            reorder: pick(rng, &[0.0, 0.1]),
            hold: Duration::from_millis(pick(rng, &[1, 30])),
        };
        let transfers = (0..pick(rng, &[0, 0, 1, 2]))
            .map(|_| (rng.random_range(0..=job.calls.len()), draw_transfer(rng, world)));
        let transfers = transfers.collect();
        let is_ring = job.algorithm == Algorithm::Ring;
        let scenario = Scenario {
            seed,
            parents: (0..leaves).map(|leaf| rng.random_range(0..=leaf)).collect(),
            memory: 8 * slot_bytes(lanes) * job.slots,
            first_round: Round(0).minus(rng.random_range(0..4)),
            ..Scenario::new(link, job)
        };
        Self {
            transfers,
            direct: is_ring && rng.random_bool(0.7),
            incidents: (0..pick(rng, &[1, 1, 1, 2, 2, 3]))
                .map(|_| draw_incident(rng, world, leaves + 1))
                .collect(),
            is_switch_only_path: rng.random_bool(0.25),
            shrinks: rng.random_bool(0.2),
            heartbeat_timeout: Duration::from_secs(pick(rng, &[4, 4, 7])),
            timeout: Duration::from_secs(60),
            ..Self::new(scenario)
        }
        .vary(rng)
    }
}

fn draw_transfer(rng: &mut SmallRng, world: usize) -> Transfer {
    let (data_type, most) = (pick(rng, DataType::ALL), pick(rng, &[1, 10, 10, 10, 3000]));
    let [from, to] = [(); 2].map(|()| rng.random_range(0..world));
    match rng.random_bool(0.4) && from != to {
        true => Transfer::Message {
            from,
            to,
            data_type,
            count: rng.random_range(0..=4 * most),
            names_sender: rng.random(),
        },
        false => {
            Transfer::Exchange { pattern: pick(rng, Pattern::ALL), root: from, data_type, most }
        }
    }
}

fn draw_incident(rng: &mut SmallRng, world: usize, switches: usize) -> Incident {
    let (rank, switch) = (rng.random_range(0..world), rng.random_range(0..switches));
    let spell = Duration::from_millis(pick(rng, &[1, 100, 100, 1500, 1500, 2700, 9000]));
    let (is_silent, restart) = (rng.random_bool(0.25), rng.random_bool(0.6).then_some(spell));
    let harm = match rng.random_range(0..20) {
        0..10 => Harm::KillSwitch { switch, is_silent, restart },
        10..12 => Harm::StopSwitch { switch, spell },
        12..16 => {
            Harm::KillRank { rank, is_silent, restart: restart.filter(|_| rng.random_bool(0.1)) }
        }
        16 | 17 => Harm::StopRank { rank, spell },
        18 => Harm::HoldUpRank { rank, spell },
        _ => Harm::Partition {
            ranks: rng.random_range(1..(1 << world) - 1),
            keeps_switch: rng.random(),
        },
    };
    let moment = match rng.random_range(0..4) {
        0 => Moment::FirstToFinish,
        _ => Moment::Events(rng.random_range(0..400) >> rng.random_range(0..4)),
    };
    Incident { moment, harm }
}

fn draw_job(rng: &mut SmallRng, switches: usize) -> Job {
    let world = match rng.random_range(0..200) {
        0 => pick(rng, &[17, 33, 64]),
        _ => pick(rng, &[1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 8]),
    };
    let lanes = pick(rng, &[4, 4, 4, 5, 6, 7, 8, 13, 32, 100, 256, 360]);
    let calls: Vec<_> =
        (0..rng.random_range(1..=6)).map(|_| draw_call(rng, world, lanes)).collect();
    let mismatch =
        (world > 1 && rng.random_bool(0.15)).then(|| draw_mismatch(rng, &calls, world, lanes));
    let restarts = (0..pick(rng, &[0, 0, 0, 0, 1, 2])).map(|_| rng.random_range(0..40)).collect();
    // Seconds of heartbeats cost more than all the rest of a run.
    let longest_pause = if world <= 4 && rng.random_bool(0.25) { 30_000 } else { 100 };
    Job {
        homes: (0..world).map(|_| rng.random_range(0..switches)).collect(),
        algorithm: pick(
            rng,
            &[Algorithm::Switch, Algorithm::Switch, Algorithm::Auto, Algorithm::Ring],
        ),
        slots: pick(rng, &[2, 2, 3, 4, 7, 16, 32, 50]),
        lanes,
        calls,
        mismatch,
        blocking: pick(rng, &[0.0, 0.0, 0.5, 1.0]),
        pause: Duration::from_millis(pick(rng, &[0, 1, 1, 100, longest_pause])),
        restarts,
    }
}

fn draw_reduction(rng: &mut SmallRng, data_type: DataType) -> Reduction {
    let op = pick(rng, &[Op::Sum, Op::Sum, Op::Avg, Op::Min, Op::Max]);
    let op = if op == Op::Avg && !data_type.is_float() { Op::Sum } else { op };
    Reduction::new(op, rng.random_bool(0.3))
}

/// A valid call.
pub fn draw_call(rng: &mut SmallRng, world: usize, lanes: usize) -> Call {
    let collective =
        if rng.random_bool(0.3) { Collective::AllReduce } else { pick(rng, Collective::ALL) };
    let data_type = pick(rng, DataType::ALL);
    let count = draw_count(rng, world, lanes, data_type.size());
    let call = Call::new(collective, data_type, count);
    let root = Some(Rank(rng.random_range(0..world as u16)));
    let reduction = draw_reduction(rng, data_type);
    match collective {
        Collective::AllReduce => call.reducing(reduction),
        Collective::Reduce => Call { root, ..call.reducing(reduction) },
        Collective::ReduceScatter => {
            Call { count: count.next_multiple_of(world), ..call.reducing(reduction) }
        }
        Collective::Broadcast => Call { root, ..call },
        Collective::AllGather => {
            Call { count: count.div_ceil(pick(rng, &[1, world, world])), ..call }
        }
        Collective::Barrier => Call::new(collective, DataType::U8, 0),
    }
}

/// A length at or beside an edge at which a call is cut differently.
fn draw_count(rng: &mut SmallRng, world: usize, lanes: usize, size: usize) -> usize {
    let chunk_bytes = lanes * LANE_BYTES;
    loop {
        let edge = match rng.random_range(0..8) {
            0 => 1,
            1 => lanes / rng.random_range(1..=4) * rng.random_range(1..=8),
            2 => chunk_bytes / size * rng.random_range(1..=3),
            3 => BLOCK * rng.random_range(1..=3),
            // A segment: the blocks whose scales fit in one chunk.
            4 => (lanes - 1) * BLOCK * rng.random_range(1..=2),
            // The largest small call.
            5 => (12 * chunk_bytes).min(16 * 1024) / (world * size),
            _ => rng.random_range(0..20 * lanes),
        };
        let count = (edge + rng.random_range(0..3)).saturating_sub(1);
        if count * world <= CHUNK_BUDGET * lanes.min(16) {
            return count;
        }
    }
}

fn draw_mismatch(rng: &mut SmallRng, calls: &[Call], world: usize, lanes: usize) -> Mismatch {
    let index = rng.random_range(0..calls.len());
    let usual = calls[index];
    let step = if usual.collective == Collective::ReduceScatter { world } else { 1 };
    let call = loop {
        let call = match (rng.random_range(0..5), usual.reduction, usual.root) {
            (0, ..) if usual.collective != Collective::Barrier => {
                Call { count: usual.count + step, ..usual }
            }
            (1, Some(_), _) => usual.reducing(draw_reduction(rng, usual.data_type)),
            (2, _, Some(root)) => Call { root: Some(Rank((root.0 + 1) % world as u16)), ..usual },
            (3, Some(reduction), _) => {
                Call { data_type: DataType::F32, ..usual }.reducing(reduction)
            }
            _ => draw_call(rng, world, lanes),
        };
        if call.precise_if_short() != usual.precise_if_short() {
            break call;
        }
    };
    let first = rng.random_range(0..world);
    let ranks = (0..rng.random_range(1..world)).map(|step| (first + step) % world).collect();
    Mismatch { index, ranks, call }
}
