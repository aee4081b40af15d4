//! How a running job ends, and what its ranks are told.

use switchsum_protocol::Rank;
use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_protocol::control::{JobState, Progress, Reply, Request};
use switchsum_protocol::failure::ErrorKind::{Aborted, Mismatch, RankLost};
use switchsum_protocol::failure::Failure;

use crate::harness::{ROOT, Rack, SLOT, capacity, join, seconds, sum};

fn in_call(number: u64, call: Call) -> Request {
    Request::Progress(Progress { started: number, finished: number - 1, call: Some(call) })
}

#[test]
fn death_is_named_at_once_and_only_to_its_job() {
    let mut rack = Rack::roomy();
    let ([zero, one, two], others) = (rack.start("a"), rack.start::<2>("b"));
    rack.kill(one);
    rack.kill(two);
    rack.assert_stopped(zero, None, RankLost, "rank 1 (pid 101 on 10.0.0.1) died");
    rack.assert_running(&others);
}

#[test]
fn silent_rank_is_named_after_seven_seconds() {
    let mut rack = Rack::roomy();
    let [zero, one] = rack.start("a");
    rack.mute(one);
    rack.wait(seconds(6.9));
    rack.assert_running(&[zero]);
    rack.wait(seconds(0.2));
    rack.assert_stopped(zero, None, RankLost, "rank 1 (pid 101 on 10.0.0.1) has been silent");
}

#[test]
fn controller_that_was_itself_stopped_blames_nobody() {
    let mut rack = Rack::roomy();
    let ranks = rack.start::<2>("a");
    rack.now += seconds(60.0);
    rack.switches[ROOT].controller.handle_timeout(rack.now);
    rack.wait(seconds(10.0));
    rack.assert_running(&ranks);
}

#[test]
fn late_rank_is_waited_for_and_named_and_hears_a_heartbeat_each_second() {
    let mut rack = Rack::roomy();
    let [zero, one] = rack.start("a");
    rack.say(zero, in_call(1, sum(5)));
    rack.wait(seconds(30.0));
    rack.assert_running(&[zero, one]);
    assert!(rack.replies(zero).contains(&Reply::Waiting { number: 1, late: vec![Rank(1)] }));
    assert_eq!(rack.replies(one).iter().filter(|it| **it == Reply::Heartbeat).count(), 30);
}

#[test]
fn exit_stops_only_later_calls_and_an_earlier_exit_tightens_that() {
    let mut rack = Rack::roomy();
    let [zero, one, two, three] = rack.start("a");
    rack.leave(one, 5);
    assert_eq!(rack.replies(one).last(), Some(&Reply::Bye));
    rack.leave(two, 6);
    rack.assert_stopped(zero, Some(5), RankLost, "rank 1 exited after 5 calls");
    let failure = Failure::new(Aborted, "no data");
    rack.say(three, Request::Leave { finished: 3, failure: Some(failure.clone()) });
    let stop = rack.stops(zero).pop().unwrap();
    assert_eq!((stop.last_call, stop.failure), (Some(3), failure));
}

#[test]
fn mismatch_names_the_difference_as_soon_as_all_have_spoken() {
    let reduce = |root| Call { collective: Collective::Reduce, root: Some(Rank(root)), ..sum(256) };
    for (usual, odd, words) in [
        (sum(256), sum(255), "the length\n  ranks 0, 1: 256 x f32\n  rank 2:     255 x f32"),
        (sum(0), sum(1), "the length\n  ranks 0, 1: 0 x f32\n  rank 2:     1 x f32"),
        (sum(1), Call { data_type: DataType::I32, ..sum(1) }, "type\n  ranks 0, 1: 1 x f32"),
        (
            sum(1),
            sum(1).reducing(Op::Max.into()),
            "operation\n  ranks 0, 1: sum\n  rank 2:     max",
        ),
        (sum(1), sum(1).reducing(Op::Sum.precise()), "rank 2:     sum, precise"),
        (sum(256), reduce(0), "collective\n  ranks 0, 1: all_reduce\n  rank 2:     reduce"),
        (reduce(0), reduce(1), "root\n  ranks 0, 1: root 0\n  rank 2:     root 1"),
    ] {
        let mut rack = Rack::roomy();
        let ranks = rack.start::<3>("a");
        for (rank, call) in ranks.into_iter().zip([usual, usual, odd]) {
            rack.assert_running(&ranks);
            rack.say(rank, Request::Mismatch { number: 12, call });
        }
        ranks.into_iter().for_each(|it| rack.assert_stopped(it, Some(11), Mismatch, words));
    }
}

#[test]
fn mismatch_takes_a_quiet_rank_s_call_from_its_heartbeat() {
    let mut rack = Rack::roomy();
    let [zero, one] = rack.start("a");
    rack.say(one, in_call(3, sum(7)));
    rack.say(zero, Request::Mismatch { number: 3, call: sum(8) });
    rack.wait(seconds(2.0));
    rack.assert_stopped(one, Some(2), Mismatch, "rank 0: 8 x f32\n  rank 1: 7 x f32");
}

#[test]
fn status_follows_a_job_through_its_life() {
    let mut rack = Rack::roomy();
    let zero = rack.join(join("a", 0, 2));
    let job = rack.status(ROOT).jobs.remove(0);
    assert_eq!(
        (job.state, job.algorithm, job.waiting_for),
        (JobState::Forming, None, vec![Rank(1)])
    );

    let one = rack.join(join("a", 1, 2));
    rack.say(one, in_call(4, sum(9)));
    let status = rack.status(ROOT);
    let job = &status.jobs[0];
    assert_eq!((job.state, job.algorithm), (JobState::Running, Some(Algorithm::Switch)));
    assert_eq!((&job.name[..], job.world_size, job.slots, job.lanes), ("a", 2, 10, 8));
    assert_eq!((&job.waiting_for[..], status.switches[0].memory_used), (&[Rank(0)][..], 10 * SLOT));
    let rank = &job.ranks[1];
    assert_eq!((rank.pid, rank.started, rank.finished, rank.call), (101, 4, 3, Some(sum(9))));

    rack.leave(zero, 4);
    assert_eq!(rack.status(ROOT).jobs[0].state, JobState::Ending);
    rack.leave(one, 4);
    assert_eq!(rack.status(ROOT).jobs, []);
    assert_eq!(rack.switches[ROOT].controller.poll_timeout(), None);
}

#[test]
fn control_characters_reach_neither_other_ranks_nor_the_status() {
    let mut rack = Rack::roomy();
    rack.add_leaf(ROOT, "leaf\x07", capacity(100));
    let [zero, one] = rack.start("a\n\u{202e}");
    let failure = Some(Failure::new(Aborted, "why\x1b[2J"));
    rack.say(one, Request::Leave { finished: 0, failure });
    rack.assert_stopped(zero, Some(0), Aborted, r"why\u{1b}[2J");
    let status = rack.status(ROOT);
    assert_eq!([&status.jobs[0].name, &status.switches[1].name], [r"a\n\u{202e}", r"leaf\u{7}"]);
}
