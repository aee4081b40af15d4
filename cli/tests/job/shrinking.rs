//! Groups that go on without a rank.

use rustix::process::Signal;
use switchsum::{Algorithm, ErrorKind, Op};

use crate::actor::{Process, Stage, assert_all_fail};
use crate::world::{direct_config, job};

/// Ranks that sum until one is lost, and then shrink and run `rest`.
fn busy_ranks(stage: &Stage, world: usize, algorithm: &str, rest: &str) -> Vec<Process> {
    let script = format!("sum 1, until-broken 200000, shrink, {rest}");
    let start = |rank| {
        Process::start(stage.command(rank, world, &script).env("SWITCHSUM_ALGORITHM", algorithm))
    };
    let mut ranks: Vec<_> = (0..world).map(start).collect();
    ranks.iter_mut().for_each(|rank| drop(rank.line("> ")));
    ranks
}

#[test]
fn survivors_go_on_in_their_old_order_whoever_dies() {
    Stage::both(|stage| {
        for (victim, algorithm) in [(0, "auto"), (2, "auto"), (0, "ring")] {
            let mut ranks = busy_ranks(&stage, 4, algorithm, "sum 50000");
            ranks.remove(victim).signal(Signal::KILL);
            let survivors: Vec<_> = (0..4).filter(|it| *it != victim).collect();
            for (place, rank) in ranks.iter_mut().enumerate() {
                assert_eq!(rank.line("shrunk to "), format!("{place} of {survivors:?}"));
            }
            let sums: Vec<_> = ranks.iter_mut().map(|rank| rank.line("> ")).collect();
            assert!(
                sums[0].contains(" 50000 ") && sums.iter().all(|it| *it == sums[0]),
                "{sums:?}"
            );
            ranks.iter_mut().for_each(|rank| drop(rank.assert_succeeds()));
        }
    });
}

#[test]
fn a_shrunk_group_gets_back_on_the_switch_and_can_shrink_again() {
    let stage = Stage::switch();
    let rest = "until-switch 1000, sum 2, until-broken 1000, shrink, until-switch 1000";
    let mut ranks = busy_ranks(&stage, 4, &Algorithm::Auto.to_string(), rest);
    ranks.remove(1).signal(Signal::KILL);
    ranks.iter_mut().for_each(|rank| drop(rank.line("> switch 2 ")));
    ranks.remove(0).signal(Signal::KILL);
    assert_eq!(ranks[1].line("shrunk to "), "1 of [1, 2]");
    ranks.iter_mut().for_each(|rank| drop(rank.assert_succeeds()));
}

#[test]
fn exactly_half_goes_on_only_if_the_controller_admits_it() {
    Stage::both(|stage| {
        for victim in [0, 1] {
            let mut ranks = busy_ranks(&stage, 2, "auto", "sum 9");
            ranks.remove(victim).signal(Signal::KILL);
            match stage.switch.is_some() || victim == 1 {
                true => drop(ranks[0].assert_succeeds()),
                false => assert_all_fail(
                    &mut ranks,
                    &["RankLost: shrink of job", "left with rank 1 of 2"],
                ),
            }
        }
    });
}

#[test]
fn a_rank_that_was_taken_for_dead_is_left_out() {
    let stage = Stage::switch();
    let start = |rank| {
        let script = "sum 1, until-broken 1000, shrink, sum 9";
        Process::start(stage.command(rank, 3, script).env("SWITCHSUM_HEARTBEAT_TIMEOUT", "3"))
    };
    let mut ranks = [0, 1, 2].map(start);
    ranks.iter_mut().for_each(|rank| drop(rank.line("> ")));
    ranks[0].signal(Signal::STOP);
    ranks[1..].iter_mut().for_each(|rank| drop(rank.assert_succeeds()));
    ranks[0].signal(Signal::CONT);
    assert_all_fail(&mut ranks[..1], &["left with rank 0 of 3"]);
}

#[test]
fn a_rank_that_aborts_is_not_waited_for_and_the_old_group_takes_no_calls() {
    job(&direct_config(3), |group| {
        if group.rank() == 1 {
            group.abort("enough");
            return assert_eq!(group.shrink().unwrap_err().kind(), ErrorKind::Aborted);
        }
        assert!(group.barrier().unwrap_err().to_string().contains("rank 1 gave up: enough"));
        let mut smaller = group.shrink().unwrap();
        assert!(group.barrier().unwrap_err().to_string().contains("has shrunk"));
        let mut ranks = [group.rank() as i32];
        smaller.all_reduce(&mut ranks, Op::Sum).unwrap();
        assert_eq!((ranks, smaller.rank(), smaller.world_size()), ([2], group.rank() / 2, 2));
    });
}
