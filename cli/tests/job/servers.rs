//! Several switches that share one job.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use switchsum::{Config, ErrorKind, Group, Op};

use crate::actor::Stage;
use crate::support::{Ran, eventually, switchsum};
use crate::world::{
    Notices, direct_config, each_rank, fingerprint, free_address, gradients, job, patient,
};

const COUNT: usize = 400_000;

fn listing(addresses: &[&str]) -> Config {
    let mut config = patient(3);
    config.switch = Some(addresses.join(", "));
    config
}

fn sum(group: &mut Group) -> u64 {
    let mut data = gradients(group.rank(), COUNT);
    group.all_reduce(&mut data, Op::Sum).unwrap();
    fingerprint(&data)
}

#[test]
fn shares_move_from_dead_switches_to_the_rest_and_back_with_the_same_bits() {
    let expected = job(&direct_config(3), sum)[0];
    let stages = [(); 3].map(|()| Stage::switch());
    let addresses = stages.each_ref().map(|it| it.address.as_str());
    let (mut config, is_over) = (listing(&addresses), AtomicBool::new(false));
    let notices = Notices::of(&mut config);
    let await_shares = |live: &[&str]| {
        eventually(&format!("just {live:?} have shares"), || {
            let mut status = switchsum("status");
            let text = Ran::of(status.env("SWITCHSUM_SWITCH", addresses.join(","))).stdout;
            let has_share = |it: &&str| {
                text.lines()
                    .any(|line| line.ends_with(&format!("%  {it}")) && !line.contains(" 0%"))
            };
            addresses.iter().all(|it| has_share(it) == live.contains(it))
        })
    };
    let kill = |index: usize| _ = stages[index].switch.as_ref().unwrap().signal(Signal::KILL);
    std::thread::scope(|scope| {
        let faults = scope.spawn(|| {
            await_shares(&addresses);
            kill(1);
            await_shares(&[addresses[0], addresses[2]]);
            kill(0);
            await_shares(&addresses[2..]);
            let mut again = crate::actor::Process::start(&mut switchsum(&format!(
                "switch --listen {}",
                addresses[1]
            )));
            again.line("listening on ");
            await_shares(&addresses[1..]);
        });
        scope.spawn(|| {
            job(&config, |group| {
                let mut stop = [false];
                while !stop[0] {
                    assert_eq!(sum(group), expected);
                    stop = [is_over.load(Ordering::SeqCst)];
                    group.all_reduce(&mut stop, Op::Max).unwrap();
                }
            })
        });
        let outcome = faults.join();
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
    for dead in &addresses[..2] {
        let says_so = |it: &&String| {
            it.contains(&format!("at {dead} died")) && it.contains("switches that answer")
        };
        assert!(notices.all().iter().filter(says_so).count() >= 3, "{:#?}", notices.all());
    }
}

#[test]
fn a_listed_switch_that_does_not_answer_at_the_start_is_named() {
    let (stage, absent) = (Stage::switch(), free_address());
    let outcomes = each_rank(&listing(&[&stage.address, &absent]), |it| Group::join(it)?.barrier());
    for error in outcomes.into_iter().map(Result::unwrap_err) {
        assert!(error.to_string().contains(&format!("no switch answers at {absent}")), "{error}");
    }
}

#[test]
fn ranks_with_different_lists_are_told_so() {
    let [first, second] = [(); 2].map(|()| Stage::switch());
    let errors = each_rank(&listing(&[&first.address, &second.address]), |mut config| {
        config.heartbeat_timeout = Duration::from_secs(2);
        if config.rank == 2 {
            config.switch = Some(first.address.clone());
        }
        Group::join(config).and_then(|mut it| it.barrier()).unwrap_err()
    });
    for error in errors {
        let says_so = error.to_string().contains("all must have the same SWITCHSUM_SWITCH");
        assert!(says_so && error.kind() == ErrorKind::Settings, "{error}");
    }
}
