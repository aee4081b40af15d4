//! A job's own heartbeat timeout.

use std::time::Duration;

use switchsum_protocol::control::{Connection, Introduction, Reply};
use switchsum_protocol::failure::ErrorKind::{RankLost, SwitchLost};
use switchsum_protocol::limits::MAX_HEARTBEAT_TIMEOUT;

use crate::harness::{ROOT, Rack, capacity, join, modern, seconds, with};

const LEAF: usize = 1;

fn claim(job: &str, rank: u16, timeout: f64) -> Introduction {
    with(modern(job, rank, 2), |it| it.heartbeat_timeout = seconds(timeout))
}

/// A job whose rank 1 is at `home`, and whose ranks have just spoken.
fn start(timeouts: [f64; 2], home: usize) -> (Rack, [Connection; 2]) {
    let mut rack = Rack::roomy();
    rack.interval = seconds(0.25);
    rack.add_leaf(ROOT, "leaf", capacity(100));
    rack.wait(seconds(1.0));
    let zero = rack.join(claim("a", 0, timeouts[0]));
    let one = rack.join_at(home, claim("a", 1, timeouts[1]));
    rack.wait(seconds(3.0));
    (rack, [zero, one])
}

#[test]
fn largest_timeout_holds_for_every_rank_on_the_root_and_on_a_leaf() {
    for (timeouts, home) in
        [([60.0, 1.0], ROOT), ([60.0, 1.0], LEAF), ([1.5, 1.0], ROOT), ([1.5, 1.0], LEAF)]
    {
        let (mut rack, [zero, one]) = start(timeouts, home);
        assert_eq!(rack.admission(one).heartbeat_timeout, seconds(timeouts[0]));
        rack.mute(one);
        rack.wait(seconds(timeouts[0] - 0.01));
        rack.assert_running(&[zero]);
        rack.wait(seconds(0.02));
        rack.assert_stopped(zero, None, RankLost, &format!("silent for {} s", timeouts[0]));
    }
}

#[test]
fn both_ends_of_an_uplink_wait_as_long_as_the_job_chose() {
    for timeout in [1.0, 60.0] {
        let (mut rack, [zero, one]) = start([timeout; 2], LEAF);
        rack.mute(rack.switches[LEAF].uplink);
        rack.wait(seconds(timeout * 0.7));
        rack.assert_running(&[zero, one]);
        rack.wait(seconds(timeout * 0.31));
        let words = format!("silent for {timeout} s");
        rack.assert_stopped(zero, None, SwitchLost, &words);
        rack.assert_refused(one, SwitchLost, &words);
    }
}

#[test]
fn uplink_takes_the_longest_timeout_of_its_jobs_for_as_long_as_that_job_lives() {
    for (leaves, words) in [(false, "silent for 60 s"), (true, "silent for 7 s")] {
        let (mut rack, patient) = start([60.0; 2], LEAF);
        let zero = rack.join(join("b", 0, 2));
        rack.join_at(LEAF, join("b", 1, 2));
        patient.into_iter().filter(|_| leaves).for_each(|it| rack.leave(it, 0));
        rack.mute(rack.switches[LEAF].uplink);
        rack.wait(seconds(61.0));
        rack.assert_stopped(zero, None, SwitchLost, words);
    }
}

#[test]
fn own_timeout_holds_while_the_job_forms_and_the_default_once_a_released_rank_is_in_it() {
    let mut rack = Rack::roomy();
    let zero = rack.join(claim("a", 0, 60.0));
    rack.mute(zero);
    rack.wait(seconds(50.0));
    let one = rack.join(join("a", 1, 2));
    rack.wait(seconds(6.9));
    rack.assert_running(&[one]);
    rack.wait(seconds(0.2));
    rack.assert_stopped(one, None, RankLost, "silent for 7 s");
}

#[test]
fn controller_speaks_four_times_in_a_short_timeout_and_blames_nobody_for_its_own_stop() {
    let (mut rack, ranks) = start([1.0; 2], ROOT);
    assert_eq!(rack.replies(ranks[0]).iter().filter(|it| **it == Reply::Heartbeat).count(), 12);
    rack.now += seconds(2.0);
    rack.switches[ROOT].controller.handle_timeout(rack.now);
    rack.wait(seconds(5.0));
    rack.assert_running(&ranks);
}

#[test]
fn timeout_is_brought_within_its_limits() {
    for (asked, granted) in [(Duration::ZERO, seconds(1.0)), (Duration::MAX, MAX_HEARTBEAT_TIMEOUT)]
    {
        let mut rack = Rack::roomy();
        let rank = rack.join(with(modern("a", 0, 1), |it| it.heartbeat_timeout = asked));
        rack.wait(seconds(0.5));
        assert_eq!(rack.admission(rank).heartbeat_timeout, granted);
    }
}
