//! What `demo` shows.

use crate::support::{Ran, lacks_namespaces, switchsum};

/// How many tensors `host` sent by each algorithm, from cells such as `32.00 MiB (1.00x)`.
fn tensors_sent(ran: &Ran, host: &str) -> Vec<f64> {
    let row = ran.lines().into_iter().find(|line| line.starts_with(&format!("sent by {host} ")));
    let cells = row.unwrap_or_else(|| panic!("no row for {host}: {ran:#?}")).split('(').skip(1);
    cells.map(|cell| cell.split_once("x)").unwrap().0.parse().unwrap()).collect()
}

/// Headers add up to a tenth, and on a busy machine some packets are sent again.
fn is_about(tensors: f64, least: f64) -> bool {
    (least..least * 1.3).contains(&tensors)
}

#[test]
fn each_rank_sends_its_tensor_once_through_the_switch_and_one_and_a_half_times_round_the_ring() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut switchsum("demo"));
    for rank in 0..4 {
        let sent = tensors_sent(&ran, &format!("rank{rank}"));
        assert!(is_about(sent[0], 1.0) && is_about(sent[1], 1.5), "{}", ran.stdout);
    }
    assert!(ran.stdout.contains("Both sums are right"), "{ran:#?}");
}

#[test]
fn each_uplink_carries_the_tensor_once_however_many_ranks_are_below_it() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut switchsum("demo -n 7 --racks 2 --rate 100mbit"));
    for leaf in ["leaf0", "leaf1"] {
        assert!(is_about(tensors_sent(&ran, leaf)[0], 1.0), "{}", ran.stdout);
    }
}

#[test]
fn on_a_bridge_only_the_ring_runs() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut switchsum("demo -n 2 --target bridge --rate 100mbit"));
    assert!(matches!(tensors_sent(&ran, "rank0")[..], [ring] if is_about(ring, 1.0)), "{ran:#?}");
    assert!(ran.stdout.contains("only the ring ran"), "{ran:#?}");
}

#[test]
fn the_ranks_sum_what_one_server_cannot_carry() {
    if lacks_namespaces() {
        return;
    }
    let ran = Ran::of(&mut switchsum("demo --servers 1 --rate 50mbit"));
    // Alone, the server would send the tensor to each of the four ranks.
    assert!((0.1..3.0).contains(&tensors_sent(&ran, "server0")[0]), "{}", ran.stdout);
    assert!(ran.stdout.contains("Both sums are right"), "{ran:#?}");
}

#[test]
fn a_switch_with_no_room_fails_the_demo_and_is_not_passed_off_as_a_ring() {
    let ran = Ran::of(&mut switchsum("demo -n 2 --switch-memory 0"));
    ran.assert_failed(1, "failed first");
    assert!(!ran.stdout.contains("right"), "{ran:#?}");
}

#[test]
fn a_race_that_the_burst_would_decide_is_called_unfair() {
    if lacks_namespaces() {
        return;
    }
    let warns = |rate| {
        let ran = Ran::of(&mut switchsum(&format!("demo -n 1 --rate {rate}")));
        assert!(!ran.lines().is_empty());
        ran.stderr.contains("these times flatter")
    };
    assert_eq!([warns("1mbit"), warns("10mbit")], [true, false]);
}
