//! Whatever dies, stops or comes back, and whenever: the reference bits, or an error that names the
//! cause in time.

use switchsum_protocol::call::{Call, Path};
use switchsum_sim::{Harm, Outcome, Trial, Violation};

use crate::seeds::{chosen_seeds, replayable};

fn run(seed: u64, trace: bool) -> (Trial, Outcome) {
    let mut trial = Trial::draw(seed);
    trial.scenario.trace = trace;
    let outcome = replayable(seed, "every_trial", || trial.run());
    (trial, outcome)
}

fn warns(outcome: &Outcome, words: &str) -> bool {
    outcome.endings.iter().flat_map(|it| &it.warnings).any(|it| it.1.contains(words))
}

#[test]
fn every_trial_gives_the_reference_bits_or_names_the_cause_in_time() {
    if let Some(seeds) = chosen_seeds() {
        let trace = seeds.end - seeds.start == 1;
        // A long sweep goes on past a failure, which has printed its own replay command.
        let failed: Vec<_> =
            seeds.filter(|&seed| std::panic::catch_unwind(|| run(seed, trace)).is_err()).collect();
        return assert_eq!(failed, [0; 0]);
    }
    let runs: Vec<_> = (0..10_000).map(|seed| run(seed, false)).collect();
    // A sweep that no longer reaches these would pass for nothing.
    let reached = |what: &str, least: usize, holds: &dyn Fn(&Trial, &Outcome) -> bool| {
        let seeds = runs.iter().filter(|(trial, outcome)| holds(trial, outcome)).count();
        println!("{what}: {seeds} seeds");
        assert!(seeds >= least, "only {seeds} seeds have {what}");
    };
    let survived = |it: &Outcome| {
        warns(it, "go on directly") && it.endings.iter().all(|it| it.error.is_none())
    };
    reached("a job that outlived its switch", 1000, &|_, it| survived(it));
    reached("that, after some ranks had left the call", 200, &|_, it| {
        survived(it) && it.split_a_call
    });
    reached("that, with no other path", 20, &|trial, it| survived(it) && trial.is_switch_only_path);
    reached("that, with a leaf killed", 100, &|trial, it| {
        survived(it) && matches!(trial.incidents[0].harm, Harm::KillSwitch { switch: 1.., .. })
    });
    reached("that, with hosts of several ranks", 100, &|trial, it| {
        survived(it) && trial.hosts.iter().enumerate().any(|(rank, &host)| host != rank)
    });
    reached("that, with a packed call", 100, &|trial, it| {
        survived(it)
            && trial.scenario.jobs[0].calls.iter().any(|it| Call::packed_bits(it).is_some())
    });
    reached("that, with one of several servers lost", 100, &|trial, it| {
        survived(it) && trial.servers.len() > 1
    });
    let takes = |it: &Outcome, path| it.endings.iter().any(|it| it.paths.contains(&path));
    reached("a job in shared memory", 100, &|_, it| takes(it, Path::SharedMemory));
    reached("calls on and off a live switch", 20, &|_, it| {
        takes(it, Path::Switch) && takes(it, Path::Direct) && !warns(it, "directly")
    });
    reached("a return to the switch", 30, &|_, it| warns(it, "on the switch from here on"));
    reached("harm during a recovery", 100, &|_, outcome| {
        let mut warnings = outcome.endings.iter().flat_map(|it| &it.warnings);
        outcome
            .struck_at
            .get(1)
            .is_some_and(|at| warnings.any(|it| it.1.contains("go on directly") && it.0 >= *at))
    });
    reached("an error", 1000, &|_, it| it.endings.iter().any(|it| it.error.is_some()));
    reached("a group that lost ranks and went on", 100, &|trial, it| {
        let world = trial.scenario.jobs[0].homes.len();
        it.endings.iter().any(|it| matches!(&it.shrunk, Some(Ok(members)) if members.len() < world))
    });
    reached("a rank that was left out", 20, &|_, it| {
        it.endings.iter().any(|it| matches!(it.shrunk, Some(Err(_))))
    });
}

#[test]
fn a_trial_replays_exactly() {
    for seed in 0..50 {
        assert_eq!(run(seed, false).1, run(seed, false).1);
    }
}

#[test]
fn the_sweep_finds_a_broken_hand_over() {
    let violations = (0..1000).filter_map(|seed| {
        let mut trial = Trial::draw(seed);
        trial.retains_results = false;
        trial.run().err()
    });
    let violations: Vec<Violation> = violations.collect();
    assert!(violations.len() >= 20, "{violations:#?}");
}
