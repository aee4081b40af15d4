//! No wrong bit and no stall, whatever the seed.

use std::ops::Range;
use std::panic::{UnwindSafe, catch_unwind};
use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_sim::{Job, Link, Report, Scenario, Trial, Violation};
use switchsum_switch::DropReason;

/// `SWITCHSUM_SEEDS` is one seed, which is traced, or a range such as `0..1000000`.
pub fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SWITCHSUM_SEEDS").ok()?;
    let parse = |it: &str| it.parse::<u64>().expect("SWITCHSUM_SEEDS must be SEED or FIRST..END");
    let seeds = match text.split_once("..") {
        Some((first, end)) => parse(first)..parse(end),
        None => parse(&text)..parse(&text).saturating_add(1),
    };
    assert!(!seeds.is_empty(), "SWITCHSUM_SEEDS={text} names no seed");
    Some(seeds)
}

fn run(seed: u64, trace: bool) -> Report {
    let mut trial = Trial::draw_unharmed(seed);
    trial.scenario.trace = trace;
    replayable(seed, "every_seed", || trial.run()).report
}

/// What `run` gives, or a panic that says how to replay it as part of `test`.
pub fn replayable<T>(
    seed: u64,
    test: &str,
    run: impl FnOnce() -> Result<T, Violation> + UnwindSafe,
) -> T {
    let cause = match catch_unwind(run) {
        Ok(Ok(report)) => return report,
        Ok(Err(violation)) => violation.to_string(),
        Err(_) => "a panic".into(),
    };
    panic!(
        "seed {seed}: {cause}\nreplay it with a trace:\n  \
         SWITCHSUM_SEEDS={seed} cargo test -p switchsum-sim --test sim {test} -- --nocapture"
    );
}

#[test]
fn every_seed_gives_the_reference_bits_and_never_stalls() {
    if let Some(seeds) = chosen_seeds() {
        let trace = seeds.end - seeds.start == 1;
        return seeds.for_each(|seed| _ = run(seed, trace));
    }
    let reports: Vec<_> = (0..10_000).map(|seed| run(seed, false)).collect();
    // A sweep that no longer reaches these paths would pass for nothing.
    let reached = |what: &str, count: &dyn Fn(&Report) -> u64| {
        let seeds = reports.iter().filter(|it| count(it) > 0).count();
        println!("{what}: {} in {seeds} seeds", reports.iter().map(count).sum::<u64>());
        assert!(seeds >= 100, "only {seeds} seeds have {what}");
    };
    reached("checked results", &|it| it.checked);
    reached("mismatches", &|it| it.mismatched);
    reached("fallbacks", &|it| it.fallbacks);
    reached("retransmits", &|it| it.traffic.retransmits);
    reached("packets of past rounds", &|it| it.counters.dropped(DropReason::StaleRound));
    reached("packets of past jobs", &|it| it.counters.dropped(DropReason::UnknownJob));
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..50 {
        assert_eq!(run(seed, false), run(seed, false));
    }
}

#[test]
fn one_bit_tag_gives_wrong_sums_when_packets_are_delayed() {
    let outcome = |seed| Scenario::draw(seed).run_with_tag_width::<1>();
    assert!((0..1000).any(|seed| matches!(outcome(seed), Err(Violation::Wrong(_)))));
}

#[test]
fn one_bit_tag_is_enough_when_links_keep_their_order() {
    for seed in 0..500 {
        let mut scenario = Scenario::draw(seed);
        scenario.link.hold = Duration::ZERO;
        assert_eq!(scenario.run_with_tag_width::<1>().err(), None, "seed {seed}");
    }
}

const FAULTY: Link = Link {
    rate: Some(1_000_000_000),
    latency: Duration::from_micros(20),
    loss: 0.02,
    duplicate: 0.02,
    reorder: 0.05,
    hold: Duration::from_millis(100),
};

/// The sweep's calls are too short for this: a segment of a 64-bit min or max has 2²⁰ elements.
#[test]
fn long_calls_cross_their_segments() {
    let call = |collective, data_type, op: Op, count| {
        Call::new(collective, data_type, count).reducing(op.into())
    };
    let calls = vec![
        call(Collective::AllReduce, DataType::I64, Op::Min, (1 << 20) + 1),
        call(Collective::ReduceScatter, DataType::F32, Op::Avg, 1 << 20),
        call(Collective::ReduceScatter, DataType::F64, Op::Max, (1 << 20) + 1000),
    ];
    for (algorithm, slots, lanes) in [(Algorithm::Switch, 64, 360), (Algorithm::Ring, 256, 4096)] {
        let job = Job { algorithm, ..Job::new(2, slots, lanes, calls.clone()) };
        assert_eq!(Scenario::new(FAULTY, job).run().map(|it| it.checked), Ok(6));
    }
}

#[test]
fn tree_sums_more_ranks_than_one_switch_takes() {
    let call = Call::new(Collective::AllReduce, DataType::F32, 700).reducing(Op::Sum.into());
    let homes = (0..200).map(|rank| rank / 60).collect();
    let job = Job { homes, ..Job::new(200, 8, 32, vec![call]) };
    let scenario = Scenario { parents: vec![0, 0, 1], ..Scenario::new(FAULTY, job) };
    assert_eq!(scenario.run().map(|it| it.checked), Ok(200));
}
