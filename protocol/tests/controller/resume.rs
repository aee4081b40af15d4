//! Ranks of a running job that join again.

use switchsum_protocol::control::{Connection, Introduction, JobState, Resume};
use switchsum_protocol::failure::ErrorKind::Refused;
use switchsum_protocol::limits::MAX_REMEMBERED_JOBS;

use crate::harness::{ROOT, Rack, modern, seconds, with};

pub fn resuming(rank: u16, instance: u64, half_of: Option<u64>) -> Introduction {
    with(modern("a", rank, 2), |it| it.resume = Some(Resume::new(instance, half_of)))
}

fn start<const N: usize>(rack: &mut Rack) -> ([Connection; N], u64) {
    let ranks = std::array::from_fn(|rank| rack.join(modern("a", rank as u16, N)));
    (ranks, rack.admission(ranks[0]).instance)
}

#[test]
fn ranks_that_resume_meet_only_those_of_their_instance_and_key() {
    let mut rack = Rack::roomy();
    let zero = rack.join(resuming(0, 7, None));
    let strangers = [
        modern("a", 1, 2),
        resuming(1, 8, None),
        with(resuming(1, 7, None), |it| it.join.key = Some("k".into())),
    ];
    let strangers = strangers.map(|claim| rack.join(claim));
    rack.wait(seconds(20.0));
    assert!(
        strangers.iter().chain([&zero]).all(|&it| rack.grant(it).is_none() && !rack.is_closed(it))
    );
    let one = rack.join(resuming(1, 7, None));
    rack.assert_running(&[zero, one]);
    assert_eq!(rack.admission(zero).instance, 7);
}

#[test]
fn resumed_job_does_not_wait_for_its_old_connections_whose_slots_return_as_they_go() {
    let mut rack = Rack::roomy();
    let (old, instance) = start::<2>(&mut rack);
    old.into_iter().for_each(|it| rack.mute(it));
    for _ in 0..2 {
        let new = [0, 1].map(|rank| rack.join(resuming(rank, instance, None)));
        rack.assert_running(&new);
        let jobs = rack.status(ROOT).jobs;
        assert_eq!(jobs.iter().filter(|it| it.state == JobState::Ending).count(), 1);
        rack.wait(seconds(7.0));
        rack.assert_running(&new);
        assert_eq!(rack.switches[ROOT].table.len(), 1);
        new.into_iter().for_each(|it| rack.mute(it));
    }
}

#[test]
fn rank_may_try_again_while_the_others_wait_to_resume() {
    let mut rack = Rack::roomy();
    let claim = |rank| with(resuming(rank, 7, None), |it| it.join.world_size = 3);
    let [zero, broken] = [0, 1].map(|rank| rack.join(claim(rank)));
    rack.kill(broken);
    let [stale, one, two] = [1, 1, 2].map(|rank| rack.join(claim(rank)));
    rack.assert_refused(stale, Refused, "joined again");
    rack.assert_running(&[zero, one, two]);
}

#[test]
fn only_one_half_of_a_job_goes_on_even_if_both_ask_at_once() {
    let mut rack = Rack::roomy();
    let (old, whole) = start::<4>(&mut rack);
    old.into_iter().for_each(|it| rack.kill(it));
    let claims = [(0, 8), (0, 7), (1, 7), (1, 8)];
    let [b0, a0, a1, b1] = claims.map(|(rank, half)| rack.join(resuming(rank, half, Some(whole))));
    rack.assert_running(&[a0, a1]);
    rack.assert_refused(b1, Refused, "has let the other half go on");
    rack.assert_refused(b0, Refused, "has let the other half go on");
    let again = [0, 1].map(|rank| rack.join(resuming(rank, 7, Some(whole))));
    rack.assert_running(&again);
}

#[test]
fn half_of_a_job_that_the_controller_has_not_granted_or_has_forgotten_is_refused() {
    let mut rack = Rack::roomy();
    let (_, running) = start::<4>(&mut rack);
    let mut run_and_end = || {
        let rank = rack.join(modern("b", 0, 1));
        rack.leave(rank, 0);
        rack.admission(rank).instance
    };
    let ended: Vec<_> = (0..MAX_REMEMBERED_JOBS).map(|_| run_and_end()).collect();
    for (half, whole, is_known) in
        [(1, 9, false), (2, ended[0], false), (3, ended[1], true), (4, running, true)]
    {
        let rank = rack.join(resuming(0, half, Some(whole)));
        match is_known {
            true => assert!(!rack.is_closed(rank)),
            false => rack.assert_refused(rank, Refused, "has no record of the job"),
        }
    }
}
