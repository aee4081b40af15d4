//! Jobs that span switches.

use switchsum_protocol::Sender;
use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{Connection, Join, Route, UplinkState};
use switchsum_protocol::failure::ErrorKind::{RankLost, SwitchLost};
use switchsum_protocol::job::JobEntry;
use switchsum_protocol::limits::MAX_RANKS;

use crate::harness::{ROOT, Rack, SLOT, address, capacity, join, modern, seconds};

const WEST: usize = 1;
const EAST: usize = 2;
const BELOW_EAST: usize = 3;

fn tree() -> Rack {
    let mut rack = Rack::roomy();
    rack.add_leaf(ROOT, "west", capacity(24));
    rack.add_leaf(ROOT, "east", capacity(1000));
    rack.add_leaf(EAST, "below", capacity(1000));
    rack
}

fn start<const N: usize>(rack: &mut Rack, job: &str, homes: [usize; N]) -> [Connection; N] {
    std::array::from_fn(|rank| rack.join_at(homes[rank], join(job, rank as u16, N)))
}

fn rows(rack: &Rack) -> Vec<usize> {
    rack.switches.iter().map(|it| it.table.len()).collect()
}

#[test]
fn each_leaf_is_one_sender_to_its_parent_and_the_smallest_switch_sets_the_pool() {
    let mut rack = tree();
    let ranks = start(&mut rack, "a", [WEST, BELOW_EAST, ROOT, WEST]);
    let row = |switch: usize| -> &JobEntry { rack.switches[switch].table.values().next().unwrap() };
    let leaf = |switch: usize| address(rack.switches[switch].uplink, 7786);
    let rank = |rank: usize| address(ranks[rank], 5000);
    assert_eq!(row(ROOT).senders, [leaf(WEST), leaf(EAST), rank(2)]);
    assert_eq!(row(WEST).senders, [rank(0), rank(3)]);
    assert_eq!(row(EAST).senders, [leaf(BELOW_EAST)]);
    let switches = [ROOT, WEST, EAST, BELOW_EAST];
    let places = switches.map(|it| row(it).parent.map(|up| up.sender.0));
    assert_eq!(places, [None, Some(0), Some(1), Some(0)]);
    assert_eq!(switches.map(|it| row(it).slots), [6; 4]);
    assert!(matches!(rack.grant(ranks[3]).unwrap().route, Route::Switch { sender: Sender(1), .. }));
    ranks.into_iter().for_each(|it| rack.leave(it, 0));
    assert_eq!(rows(&rack), [0; 4]);
}

#[test]
fn job_uses_no_switch_above_the_lowest_that_joins_its_ranks() {
    let mut rack = tree();
    start(&mut rack, "a", [BELOW_EAST, EAST]);
    assert_eq!(rows(&rack), [0, 0, 1, 1]);
    assert_eq!(rack.switches[EAST].table.values().next().unwrap().parent, None);
}

#[test]
fn full_leaf_sends_the_job_round_the_ring_and_nothing_stays_reserved() {
    let mut rack = tree();
    let _ = ["a", "b", "c", "d"].map(|job| start(&mut rack, job, [WEST]));
    let [rank, _] = start(&mut rack, "e", [EAST, WEST]);
    let Route::Ring { fallback, .. } = rack.grant(rank).unwrap().route else { panic!() };
    assert!(fallback.unwrap().contains("switch \"west\" has no room"));
    let used: Vec<_> = rack.status(ROOT).switches.iter().map(|it| it.memory_used).collect();
    assert_eq!(used, [0, 24 * SLOT, 0, 0]);
}

#[test]
fn death_behind_one_leaf_is_named_behind_another() {
    let mut rack = tree();
    let [zero, one] = start(&mut rack, "a", [WEST, BELOW_EAST]);
    rack.kill(one);
    rack.assert_stopped(zero, None, RankLost, "rank 1 (pid 101 on 10.0.0.4) died");
}

#[test]
fn lost_leaf_is_named_with_its_ranks_and_other_jobs_go_on() {
    let mut rack = tree();
    let [zero, ..] = start(&mut rack, "a", [WEST, EAST, BELOW_EAST]);
    let others = start(&mut rack, "b", [WEST, ROOT]);
    rack.kill(rack.switches[EAST].uplink);
    rack.assert_stopped(zero, None, SwitchLost, "switch \"east\", which serves ranks 1, 2, died");
    rack.assert_running(&others);
    rack.leave(zero, 0);
    assert_eq!((&rows(&rack)[..2], rack.status(ROOT).switches.len()), (&[1, 1][..], 2));
}

#[test]
fn cut_uplink_is_explained_on_both_sides_within_ten_seconds() {
    let mut rack = tree();
    let [zero, one, two] = start(&mut rack, "a", [WEST, EAST, BELOW_EAST]);
    rack.wait(seconds(30.0));
    rack.assert_running(&[zero, one, two]);
    rack.mute(rack.switches[EAST].uplink);
    rack.wait(seconds(9.0));
    rack.assert_stopped(
        zero,
        None,
        SwitchLost,
        "\"east\", which serves ranks 1, 2, has been silent",
    );
    let latecomer = rack.join_at(EAST, join("b", 0, 1));
    for rank in [one, two, latecomer] {
        rack.assert_refused(rank, SwitchLost, "switch \"east\" lost its parent");
    }
    assert!(matches!(rack.switches[BELOW_EAST].controller.uplink_state(), UplinkState::Lost(_)));
}

#[test]
fn status_at_a_leaf_shows_the_whole_tree_with_each_switch_s_counters() {
    let mut rack = tree();
    start(&mut rack, "a", [BELOW_EAST, EAST]);
    rack.wait(seconds(1.0));
    let status = rack.status(BELOW_EAST);
    let shown =
        status.switches.iter().map(|it| (&it.name[..], it.parent, it.counters.packets["switch"]));
    let due =
        [("root", None, 0), ("west", Some(0), 1), ("east", Some(0), 2), ("below", Some(2), 3)];
    assert_eq!(shown.collect::<Vec<_>>(), due);
    assert_eq!((&status.jobs[0].tree[..], status.jobs[0].ranks[0].switch), (&[2, 3][..], 3));
}

#[test]
fn largest_job_fits_a_tree() {
    let mut rack = Rack::roomy();
    let leaves: Vec<_> = (0..16).map(|_| rack.add_leaf(ROOT, "leaf", capacity(100))).collect();
    let ranks: [_; MAX_RANKS] =
        start(&mut rack, "a", std::array::from_fn(|rank| leaves[rank % 16]));
    rack.assert_running(&ranks);
    assert_eq!(rows(&rack), [1; 17]);
}

#[test]
fn loopback_address_is_given_only_to_ranks_on_the_same_host() {
    let mut rack = tree();
    let homes = [WEST, WEST, EAST, ROOT];
    let ranks = [0, 1, 2, 3].map(|rank| {
        rack.next_address = Some("127.0.0.1:1".parse().unwrap());
        rack.join_at(homes[rank], modern("a", rank as u16, 4))
    });
    let [west, east] = [WEST, EAST].map(|it| address(rack.switches[it].uplink, 6000));
    let [local, root] = ["127.0.0.1:6000", "10.9.9.0:6000"].map(|it| it.parse().unwrap());
    assert_eq!(rack.admission(ranks[1]).peers, [local, local, east, root]);
    assert_eq!(rack.admission(ranks[2]).peers, [west, west, local, root]);
    assert_eq!(rack.admission(ranks[3]).peers, [west, west, east, local]);

    let ranks = [(0, WEST), (1, EAST)].map(|(rank, home)| {
        rack.next_address = Some("127.0.0.1:1".parse().unwrap());
        rack.join_at(home, Join { algorithm: Algorithm::Ring, ..join("b", rank, 2) })
    });
    assert_eq!(rack.grant(ranks[0]).unwrap().route, Route::Ring { next: east, fallback: None });
}

#[test]
fn switch_that_is_stopped_says_so_to_every_rank_of_the_tree() {
    let mut rack = tree();
    let [zero, one, two] = start(&mut rack, "a", [WEST, EAST, BELOW_EAST]);
    rack.shut_down(EAST, "was stopped by SIGTERM");
    rack.assert_stopped(zero, None, SwitchLost, "serves ranks 1, 2, was stopped by SIGTERM");
    let latecomer = rack.open(EAST);
    for rank in [one, two, latecomer] {
        rack.assert_refused(rank, SwitchLost, "switch \"east\" was stopped by SIGTERM");
    }
    rack.shut_down(ROOT, "was stopped by SIGINT");
    rack.assert_refused(zero, SwitchLost, "switch \"root\" was stopped by SIGINT");
}
