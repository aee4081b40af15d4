//! When each failure is named, in virtual time.

use std::ops::RangeInclusive;
use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_protocol::failure::ErrorKind;
use switchsum_sim::{Ending, Harm, Incident, Job, Link, Moment, Outcome, Scenario, Trial};

const SECOND: Duration = Duration::from_secs(1);
/// How often a rank that is in a call speaks to the controller, which answers. So the last word
/// before a fault is up to this much older than the fault.
const BUSY_BEAT: Duration = Duration::from_millis(250);
/// What the news itself takes on these links: a few hops, behind a window of data.
const HOPS: Duration = Duration::from_millis(60);

/// Four ranks in a call of about 3 s, and `harm` a second into it.
fn trial(algorithm: Algorithm, heartbeat_seconds: u32, harm: Harm) -> Trial {
    let link =
        Link { rate: Some(1_000_000), latency: Duration::from_micros(50), ..Link::default() };
    let sum = Call::new(Collective::AllReduce, DataType::F32, 90_000).reducing(Op::Sum.into());
    let mut trial =
        Trial::new(Scenario::new(link, Job { algorithm, ..Job::new(4, 4, 360, vec![sum]) }));
    trial.heartbeat_timeout = heartbeat_seconds * SECOND;
    trial.incidents = vec![Incident::new(Moment::After(SECOND), harm)];
    trial
}

fn survivors(outcome: &Outcome) -> impl Iterator<Item = &Ending> {
    outcome.endings.iter().filter(|it| !it.was_killed)
}

#[track_caller]
fn assert_all_fail(trial: &Trial, kind: ErrorKind, words: &str, after: RangeInclusive<Duration>) {
    let outcome = trial.run().unwrap();
    for ending in survivors(&outcome) {
        let (at, failure) = ending.error.as_ref().expect("an error");
        assert!(failure.kind == kind && failure.message.contains(words), "{failure:?}");
        assert!(
            after.contains(&(*at - outcome.struck_at[0])),
            "{at:?} is not {after:?} after {:?}",
            outcome.struck_at
        );
    }
}

#[track_caller]
fn assert_all_finish(trial: &Trial) -> Outcome {
    let outcome = trial.run().unwrap();
    assert!(
        survivors(&outcome).all(|it| it.finished == 1 && it.error.is_none()),
        "{:#?}",
        outcome.endings
    );
    outcome
}

#[test]
fn a_dead_rank_is_named_at_once() {
    let kill = Harm::KillRank { rank: 2, is_silent: false, restart: None };
    for algorithm in [Algorithm::Auto, Algorithm::Switch, Algorithm::Ring] {
        assert_all_fail(
            &trial(algorithm, 7, kill),
            ErrorKind::RankLost,
            "rank 2 (pid 2",
            Duration::ZERO..=HOPS,
        );
    }
}

#[test]
fn a_silent_rank_is_named_at_the_heartbeat_timeout() {
    let kill = Harm::KillRank { rank: 2, is_silent: true, restart: None };
    for seconds in [2, 7, 40] {
        let (timeout, words) = (seconds * SECOND, format!("has been silent for {seconds} s"));
        let trial = trial(Algorithm::Auto, seconds, kill);
        assert_all_fail(&trial, ErrorKind::RankLost, &words, timeout - BUSY_BEAT..=timeout + HOPS);
    }
}

#[test]
fn a_rank_may_be_stopped_for_a_heartbeat_less_than_the_timeout() {
    for seconds in [7, 40] {
        let spell = (seconds - 1) * SECOND - HOPS;
        assert_all_finish(&trial(Algorithm::Auto, seconds, Harm::StopRank { rank: 0, spell }));
    }
}

#[test]
fn a_held_up_rank_is_late_and_named_at_5_15_and_45_s_and_the_timeout() {
    let mut trial = trial(Algorithm::Auto, 7, Harm::HoldUpRank { rank: 3, spell: 59 * SECOND });
    trial.timeout = 60 * SECOND;
    let outcome = assert_all_finish(&trial);
    let warnings = &outcome.endings[0].warnings;
    let stalled = warnings[0].0 - 5 * SECOND;
    let due = [5, 15, 45]
        .map(|it| (stalled + it * SECOND, format!("all_reduce #1 has waited {it} s for rank 3")));
    assert_eq!(warnings, &due);
    assert!(stalled - outcome.struck_at[0] < HOPS);

    trial.incidents[0].harm = Harm::HoldUpRank { rank: 3, spell: 100 * SECOND };
    let (at, failure) = trial.run().unwrap().endings[0].error.clone().unwrap();
    assert!(failure.message.contains("timed out after 60 s waiting for rank 3,"), "{failure:?}");
    assert!((60 * SECOND..60 * SECOND + HOPS).contains(&(at - stalled)), "{at:?}");
}

#[test]
fn a_job_leaves_a_dead_switch_at_once_and_a_silent_one_at_half_the_timeout() {
    for (is_silent, wait) in [(false, Duration::ZERO), (true, 7 * SECOND / 2)] {
        let harm = Harm::KillSwitch { switch: 0, is_silent, restart: None };
        let outcome = assert_all_finish(&trial(Algorithm::Auto, 7, harm));
        for Ending { warnings, .. } in &outcome.endings {
            let [(at, words)] = &warnings[..] else { panic!("{warnings:?}") };
            assert!(words.contains("the ranks go on directly"), "{words}");
            assert!(
                (wait.saturating_sub(BUSY_BEAT)..=wait + HOPS)
                    .contains(&(*at - outcome.struck_at[0])),
                "{at:?}"
            );
        }
    }
}

#[test]
fn a_job_that_cannot_fail_over_names_its_switch() {
    for is_silent in [false, true] {
        let harm = Harm::KillSwitch { switch: 0, is_silent, restart: None };
        let [insists, mut is_older, mut is_walled] =
            [Algorithm::Switch, Algorithm::Auto, Algorithm::Auto].map(|it| trial(it, 7, harm));
        (is_older.older_ranks, is_walled.has_firewall) = (vec![1], true);
        let wait = if is_silent { 7 * SECOND } else { Duration::ZERO };
        // Connections that are not yet made get a second more.
        let grace = if is_silent { Duration::ZERO } else { SECOND };
        for (trial, wait) in [(insists, wait), (is_older, wait), (is_walled, wait + grace)] {
            assert_all_fail(
                &trial,
                ErrorKind::SwitchLost,
                "the switch",
                wait.saturating_sub(BUSY_BEAT)..=wait + HOPS,
            );
        }
    }
}

#[test]
fn a_switch_that_is_the_only_path_may_be_away_for_the_heartbeat_timeout() {
    for seconds in [7, 20] {
        let (timeout, harm) =
            (seconds * SECOND, |restart| Harm::KillSwitch { switch: 0, is_silent: true, restart });
        let mut trial = trial(Algorithm::Auto, seconds, harm(Some(timeout - SECOND / 2)));
        trial.is_switch_only_path = true;
        assert_all_finish(&trial);
        trial.incidents[0].harm = harm(None);
        assert_all_fail(
            &trial,
            ErrorKind::SwitchLost,
            "the switch",
            timeout..=timeout + 2 * SECOND,
        );
    }
}

#[test]
fn of_two_equal_halves_that_both_reach_the_switch_exactly_one_goes_on() {
    let mut trial =
        trial(Algorithm::Ring, 7, Harm::Partition { ranks: 0b0011, keeps_switch: true });
    (trial.direct, trial.shrinks) = (true, true);
    let outcome = trial.run().unwrap();
    let groups: Vec<_> = outcome.endings.iter().filter_map(|it| it.shrunk.clone()?.ok()).collect();
    assert!(groups == [[0, 1], [0, 1]] || groups == [[2, 3], [2, 3]], "{:#?}", outcome.endings);
}
