//! Several jobs on one switch.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use switchsum::{Algorithm, Config, ErrorKind, Group, Op};

use crate::actor::{Process, Stage, assert_all_fail};
use crate::support::eventually;
use crate::world::{LocalSwitch, Notices, assert_is_sum, each_rank, gradients, job};

fn named(mut config: Config, name: &str) -> Config {
    config.job = name.into();
    config
}

fn sum(group: &mut Group, count: usize) {
    let mut data = gradients(group.rank(), count);
    group.all_reduce(&mut data, Op::Sum).unwrap();
    assert_is_sum(&data, group.world_size());
}

#[test]
fn eight_jobs_get_right_sums_while_one_is_killed_again_and_again() {
    let (stage, is_over) = (Stage::switch(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for index in 1..8 {
            let mut config = named(Config::new(0, 2 + index % 2), &format!("steady-{index}"));
            config.switch = Some(stage.address.clone());
            config.algorithm = Algorithm::Switch;
            let is_over = &is_over;
            scope.spawn(move || {
                job(&config, |group| {
                    let mut stop = [false];
                    while !stop[0] {
                        sum(group, 10_000 * index);
                        std::thread::sleep(std::time::Duration::from_millis(10));
                        stop = [is_over.load(Ordering::SeqCst)];
                        group.all_reduce(&mut stop, Op::Max).unwrap();
                    }
                })
            });
        }
        let restarts = scope.spawn(|| {
            for _ in 0..25 {
                let start = |rank| {
                    Process::start(
                        stage
                            .command(rank, 2, "sum 50000, forever 50000")
                            .env("SWITCHSUM_ALGORITHM", "switch"),
                    )
                };
                let mut ranks = [0, 1].map(start);
                ranks
                    .iter_mut()
                    .for_each(|rank| assert!(rank.line("> ").starts_with("switch 50000")));
                ranks.iter().for_each(|rank| _ = rank.signal(Signal::KILL));
            }
        });
        let outcome = restarts.join();
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
}

#[test]
fn a_job_with_no_room_uses_the_ring_and_says_so_or_fails_and_slots_return() {
    // Room for two slots of 256 lanes: one job.
    let switch = LocalSwitch::with_memory(4096);
    let config = |name, algorithm, world| {
        let mut config = named(switch.config(world), name);
        (config.lanes, config.algorithm) = (Some(256), algorithm);
        config
    };
    let tenant = Group::join(config("tenant", Algorithm::Switch, 1)).unwrap();
    assert_eq!((tenant.info().slots, tenant.info().lanes), (2, 256));

    let mut second = config("second", Algorithm::Auto, 2);
    let notices = Notices::of(&mut second);
    job(&second, |group| {
        assert_eq!(group.info().algorithm, Algorithm::Ring);
        sum(group, 10_000);
    });
    let notices = notices.all();
    assert!(
        notices.len() == 2
            && notices.iter().all(|it| it.contains("using the ring") && it.contains("no room"))
    );

    let insists = config("third", Algorithm::Switch, 2);
    assert_eq!(
        each_rank(&insists, |it| Group::join(it).unwrap_err().kind()),
        [ErrorKind::NoRoom; 2]
    );
    drop(tenant);
    job(&insists, |group| sum(group, 10_000));
}

#[test]
fn a_process_without_the_key_is_turned_away_and_the_job_goes_on() {
    let stage = Stage::switch();
    let with_key =
        |rank, key| Process::start(stage.command(rank, 2, "sum 100").env("SWITCHSUM_KEY", key));
    let mut first = with_key(0, "right");
    let status = || {
        crate::support::Ran::of(&mut crate::support::switchsum(&format!(
            "status --json --switch {}",
            stage.address
        )))
    };
    eventually("rank 0 has joined", || status().stdout.contains("forming"));
    assert_all_fail(
        &mut [with_key(1, "wrong"), stage.rank(1, 2, "sum 100")],
        &["Refused", "SWITCHSUM_KEY"],
    );
    with_key(1, "right").assert_succeeds();
    first.assert_succeeds();
}

#[test]
fn a_second_job_of_the_same_name_is_turned_away_and_the_first_goes_on() {
    let switch = LocalSwitch::new();
    let mut first = Group::join(switch.config(1)).unwrap();
    let error = Group::join(switch.config(1)).unwrap_err().to_string();
    assert!(error.contains("already running") && error.contains("SWITCHSUM_JOB"), "{error}");
    sum(&mut first, 10_000);
}

#[test]
fn a_process_can_join_the_same_job_again_and_again() {
    let switch = LocalSwitch::new();
    for config in [switch.config(3), crate::world::ring_config(3), crate::world::direct_config(3)] {
        each_rank(&config, |config| {
            (0..20).for_each(|count| sum(&mut Group::join(config.clone()).unwrap(), count))
        });
    }
}
