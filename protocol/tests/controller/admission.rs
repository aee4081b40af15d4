//! Who gets into a job.

use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{Join, Reply, Route};
use switchsum_protocol::failure::ErrorKind::{Mismatch, RankLost, Refused};
use switchsum_protocol::{Rank, Sender};

use crate::harness::{ROOT, Rack, address, join, seconds};

#[test]
fn job_starts_with_its_last_rank_and_until_then_names_the_absent() {
    let mut rack = Rack::roomy();
    let [two, zero] = [2, 0].map(|rank| rack.join(join("a", rank, 3)));
    rack.wait(seconds(600.0));
    assert_eq!(rack.grant(two), None);
    assert!(rack.replies(two).contains(&Reply::Waiting { number: 0, late: vec![Rank(1)] }));
    let ranks = [zero, rack.join(join("a", 1, 3)), two];
    let entry = rack.switches[ROOT].table.values().next().unwrap();
    assert_eq!(entry.senders, ranks.map(|it| address(it, 5000)));
    for (index, rank) in ranks.into_iter().enumerate() {
        let grant = rack.grant(rank).unwrap();
        assert_eq!(
            (grant.job, grant.epoch, grant.slots, grant.lanes),
            (entry.job, entry.epoch, 10, 8)
        );
        assert!(
            matches!(grant.route, Route::Switch { sender, .. } if sender == Sender(index as u16))
        );
    }
}

#[test]
fn two_processes_with_one_rank_fail_all_and_so_does_a_straggler() {
    let mut rack = Rack::roomy();
    let claims = [join("a", 0, 3), join("a", 1, 3), Join { pid: 7, ..join("a", 1, 3) }];
    let claims = claims.map(|it| rack.join(it));
    rack.wait(seconds(2.0));
    let words = "two processes claim rank 1: pid 101 on 10.0.0.1 and pid 7 on 10.0.0.2";
    claims.into_iter().for_each(|it| rack.assert_refused(it, Mismatch, words));
    let straggler = rack.join(join("a", 2, 3));
    rack.wait(seconds(3.0));
    rack.assert_refused(straggler, Mismatch, words);
}

#[test]
fn contested_job_does_not_start_though_it_is_whole() {
    let mut rack = Rack::roomy();
    let claims = [0, 0, 1].map(|rank| rack.join(join("a", rank, 2)));
    rack.wait(seconds(2.0));
    for claim in claims {
        assert_eq!(rack.grant(claim), None);
        rack.assert_refused(claim, Mismatch, "claim rank 0");
    }
}

#[test]
fn world_sizes_that_differ_are_tabulated_for_all() {
    let mut rack = Rack::roomy();
    let claims = [(0, 3), (1, 3), (2, 4)].map(|(rank, world)| rack.join(join("a", rank, world)));
    rack.wait(seconds(2.0));
    for claim in claims {
        rack.assert_refused(claim, Mismatch, "WORLD_SIZE\n  ranks 0, 1: 3\n  rank 2:     4");
    }
}

#[test]
fn corrected_job_is_not_told_the_old_rejection_however_slowly_it_starts() {
    for order in [[0, 1], [1, 0]] {
        let mut rack = Rack::roomy();
        let _ = [(0, 2), (1, 3)].map(|(rank, world)| rack.join(join("a", rank, world)));
        rack.wait(seconds(2.0));
        let ranks = order.map(|rank| {
            let connection = rack.join(join("a", rank, 2));
            rack.wait(seconds(4.0));
            connection
        });
        rack.assert_running(&ranks);
    }
}

#[test]
fn rejection_is_not_told_to_a_job_with_another_key() {
    let mut rack = Rack::roomy();
    let _ = [0, 0].map(|rank| rack.join(Join { key: Some("k".into()), ..join("a", rank, 2) }));
    rack.wait(seconds(2.0));
    let early = rack.join(join("a", 1, 2));
    rack.wait(seconds(4.0));
    let late = rack.join(join("a", 0, 2));
    rack.assert_running(&[early, late]);
}

#[test]
fn newcomer_to_a_running_job_is_turned_away_alone() {
    let mut rack = Rack::roomy();
    let ranks = rack.start::<2>("a");
    let newcomer = rack.join(join("a", 1, 2));
    rack.wait(seconds(2.0));
    rack.assert_refused(newcomer, Mismatch, "already running, and two processes claim rank 1");
    rack.assert_running(&ranks);
}

#[test]
fn process_without_the_key_neither_joins_nor_disturbs() {
    let mut rack = Rack::roomy();
    let with = |key: Option<&str>, rank| Join { key: key.map(Into::into), ..join("a", rank, 2) };
    let first = rack.join(with(Some("right"), 0));
    let outsiders = [with(Some("wrong"), 1), with(None, 1), with(None, 0)].map(|it| rack.join(it));
    rack.wait(seconds(2.0));
    outsiders.into_iter().for_each(|it| rack.assert_refused(it, Refused, "SWITCHSUM_KEY"));
    rack.join(with(None, 1));
    let second = rack.join(with(Some("right"), 1));
    rack.assert_running(&[first, second]);
}

#[test]
fn ranks_that_insist_on_different_algorithms_are_told() {
    let mut rack = Rack::roomy();
    let claims = [(0, Algorithm::Switch), (1, Algorithm::Ring)]
        .map(|(rank, algorithm)| rack.join(Join { algorithm, ..join("a", rank, 2) }));
    claims.into_iter().for_each(|it| rack.assert_refused(it, Mismatch, "SWITCHSUM_ALGORITHM"));
}

#[test]
fn death_while_the_job_forms_is_named_at_once() {
    let mut rack = Rack::roomy();
    let [zero, one] = [0, 1].map(|rank| rack.join(join("a", rank, 3)));
    rack.kill(one);
    rack.assert_refused(zero, RankLost, "rank 1 (pid 101 on 10.0.0.1) died");
    assert_eq!(rack.status(ROOT).jobs, []);
}

#[test]
fn restart_that_overtakes_the_news_of_the_deaths_starts_when_it_comes() {
    let mut rack = Rack::roomy();
    let old = rack.start::<2>("a");
    old.into_iter().for_each(|it| rack.mute(it));
    let new = rack.start::<2>("a");
    rack.wait(seconds(3.0));
    rack.kill(old[1]);
    rack.assert_running(&new);
    let [old, new] = [old[0], new[0]].map(|it| rack.grant(it).unwrap());
    assert!(old.epoch != new.epoch && old.job != new.job);
}

#[test]
fn restart_outwaits_an_old_job_that_only_falls_silent() {
    let mut rack = Rack::roomy();
    rack.start::<2>("a").into_iter().for_each(|it| rack.mute(it));
    let new = rack.start::<3>("a");
    rack.wait(seconds(7.5));
    rack.assert_running(&new);
    assert_eq!(rack.status(ROOT).jobs.len(), 1);
}

#[test]
fn restart_of_a_job_that_was_still_forming_takes_over_its_ranks() {
    let mut rack = Rack::roomy();
    let old = [0, 1].map(|rank| rack.join(join("a", rank, 3)));
    let new = rack.start::<3>("a");
    old.into_iter().for_each(|it| rack.kill(it));
    rack.assert_running(&new);
}
