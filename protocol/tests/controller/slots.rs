//! What a job is granted, and when it returns.

use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{Connection, Join, Route};
use switchsum_protocol::failure::ErrorKind::NoRoom;
use switchsum_protocol::job::Capacity;

use crate::harness::{ROOT, Rack, SLOT, address, capacity, join, modern, seconds, with};

fn greedy(job: &str) -> Join {
    Join { slots: 1000, ..join(job, 0, 1) }
}

#[test]
fn four_greedy_jobs_fill_the_switch_and_a_fifth_takes_the_ring_or_fails() {
    let mut rack = Rack::new(capacity(80));
    let full = ["a", "b", "c", "d"].map(|job| rack.join(greedy(job)));
    assert_eq!(full.map(|it| rack.grant(it).unwrap().slots), [20; 4]);
    let bases: Vec<_> = rack.switches[ROOT].table.values().map(|it| it.base / SLOT).collect();
    assert_eq!(bases, [0, 20, 40, 60]);

    let [zero, one] = rack.start("e");
    for (rank, successor) in [(zero, one), (one, zero)] {
        let Route::Ring { next, fallback } = rack.grant(rank).unwrap().route else { panic!() };
        assert_eq!(next, address(successor, 6000));
        assert!(fallback.unwrap().contains("has no room"));
    }
    let insistent = rack.join(Join { algorithm: Algorithm::Switch, ..greedy("f") });
    rack.assert_refused(insistent, NoRoom, "--switch-memory");

    rack.kill(full[1]);
    let heir = rack.join(greedy("g"));
    let heir = rack.grant(heir).unwrap();
    assert_eq!((heir.slots, rack.switches[ROOT].table[&heir.job].base), (20, 20 * SLOT));
}

#[test]
fn slots_stay_until_the_last_rank_goes_however_each_goes() {
    let mut rack = Rack::roomy();
    let [zero, one, two] = rack.start("a");
    rack.leave(zero, 1);
    rack.kill(one);
    rack.wait(seconds(20.0));
    assert_eq!(rack.switches[ROOT].table.len(), 1);
    rack.mute(two);
    rack.wait(seconds(7.0));
    assert_eq!(
        (rack.switches[ROOT].table.len(), rack.status(ROOT).switches[0].memory_used),
        (0, 0)
    );
}

#[test]
fn job_that_asks_for_the_ring_holds_no_slots_and_is_no_fallback() {
    let mut rack = Rack::roomy();
    let auto = rack.join(join("a", 0, 2));
    rack.join(Join { algorithm: Algorithm::Ring, ..join("a", 1, 2) });
    assert!(matches!(rack.grant(auto).unwrap().route, Route::Ring { fallback: None, .. }));
    assert_eq!(rack.status(ROOT).switches[0].memory_used, 0);
}

#[test]
fn job_gets_the_least_that_any_rank_asks_for() {
    let mut rack = Rack::roomy();
    let rank = rack.join(Join { slots: 5, lanes: 100, ..join("a", 0, 2) });
    rack.join(Join { slots: 50, lanes: 16, ..join("a", 1, 2) });
    assert_eq!(rack.grant(rank).map(|it| (it.slots, it.lanes)), Some((5, 16)));
}

#[test]
fn switch_with_one_chunk_size_imposes_it_if_the_mtu_allows() {
    let mut rack = Rack::new(Capacity { min_lanes: 32, max_lanes: 32, ..capacity(1000) });
    let [fits] = rack.start("a");
    assert_eq!(rack.grant(fits).unwrap().lanes, 32);
    let narrow = rack.join(Join { max_lanes: 31, algorithm: Algorithm::Switch, ..join("b", 0, 1) });
    rack.assert_refused(narrow, NoRoom, "the MTU of rank 0 holds 31");
}

/// A switch of 80 slots, of which `free` are left and four one-rank jobs hold the rest.
fn nearly_full(free: usize) -> (Rack, [Connection; 4]) {
    let mut rack = Rack::new(capacity(80));
    let holders = [("a", 20), ("b", 20), ("c", 20), ("d", 20 - free)];
    let holders = holders.map(|(job, slots)| rack.join(Join { slots, ..greedy(job) }));
    (rack, holders)
}

#[test]
fn auto_takes_half_of_its_pool_but_no_less_and_switch_takes_the_rest_with_a_warning() {
    let (mut rack, _) = nearly_full(10);
    let half = rack.join(greedy("e"));
    assert_eq!((rack.admission(half).grant.slots, rack.admission(half).warning), (10, None));

    let (mut rack, _) = nearly_full(9);
    let auto = rack.join(greedy("e"));
    let Route::Ring { fallback, .. } = rack.grant(auto).unwrap().route else { panic!() };
    assert!(fallback.unwrap().contains("only 9 of the 20 slots"));
    let insistent = rack.join(Join { algorithm: Algorithm::Switch, ..greedy("f") });
    let admission = rack.admission(insistent);
    assert_eq!(admission.grant.slots, 9);
    assert!(admission.warning.unwrap().contains("only 9 of the 20 slots"));
}

#[test]
fn freed_memory_goes_to_a_running_job_that_wants_it_and_can_move() {
    let (mut rack, holders) = nearly_full(0);
    let released = rack.join(join("released", 0, 1));
    let ring = rack.join(with(modern("ring", 0, 1), |it| it.join.algorithm = Algorithm::Ring));
    let ranks = [0, 1].map(|rank| rack.join(modern("waits", rank, 2)));
    rack.kill(holders[0]);
    for rank in ranks {
        let [first, second] = &rack.admissions(rank)[..] else { panic!() };
        assert!(matches!(first.grant.route, Route::Ring { fallback: Some(_), .. }));
        assert!(matches!(second.grant.route, Route::Switch { .. }));
        assert_eq!((second.instance, &second.peers), (first.instance, &first.peers));
        assert_ne!(second.grant.epoch, first.grant.epoch);
        assert_eq!(rack.switches[ROOT].table[&second.grant.job].epoch, second.grant.epoch);
    }
    rack.kill(holders[1]);
    assert_eq!([released, ring, ranks[0]].map(|it| rack.admissions(it).len()), [1, 1, 2]);
    ranks.into_iter().for_each(|it| rack.leave(it, 0));
    assert_eq!(rack.switches[ROOT].table.len(), 2);
}
