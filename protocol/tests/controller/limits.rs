//! Each limit admits its last value and refuses the next, at once.

use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{Connection, Join, Loss, Request, UplinkState, encode};
use switchsum_protocol::failure::ErrorKind::{NoRoom, RankLost, Refused};
use switchsum_protocol::limits::*;

use crate::harness::{ROOT, Rack, capacity, join, seconds};

#[test]
fn join_past_a_limit_is_refused() {
    let alone = || join("a", 0, 1);
    let text = |bytes| "x".repeat(bytes);
    let key = |bytes| Join { key: Some(text(bytes)), ..alone() };
    for (last, next, words) in [
        (join("a", 0, MAX_RANKS), join("a", 0, MAX_RANKS + 1), "at most 1024 ranks"),
        (join("a", 3, 4), join("a", 4, 4), "rank 4 is outside a world of 4"),
        (alone(), join("a", 0, 0), "outside a world of 0"),
        (join(&text(MAX_NAME_BYTES), 0, 1), join(&text(MAX_NAME_BYTES + 1), 0, 1), "128 bytes"),
        (key(MAX_NAME_BYTES), key(MAX_NAME_BYTES + 1), "128 bytes"),
        (Join { slots: MIN_SLOTS, ..alone() }, Join { slots: MIN_SLOTS - 1, ..alone() }, "2 slots"),
        (Join { lanes: MIN_LANES, ..alone() }, Join { lanes: MIN_LANES - 1, ..alone() }, "4 lanes"),
        (alone(), Join { version: 200, ..alone() }, "not 200"),
    ] {
        let mut rack = Rack::roomy();
        let (next, last) = (rack.join(next), rack.join(last));
        rack.assert_refused(next, Refused, words);
        assert!(!rack.is_closed(last), "{words}");
    }
}

#[test]
fn pool_and_chunk_are_cut_to_the_largest() {
    let mut rack = Rack::new(capacity(1 << 25));
    let all = usize::MAX;
    let rank = rack.join(Join { slots: all, lanes: all, max_lanes: all, ..join("a", 0, 1) });
    assert_eq!(rack.grant(rank).map(|it| (it.slots, it.lanes)), Some((MAX_SLOTS, MAX_LANES)));
}

#[test]
fn one_switch_takes_64_senders() {
    let mut rack = Rack::roomy();
    let mut start = |job, world| {
        let claim = |rank| Join { algorithm: Algorithm::Switch, ..join(job, rank, world) };
        (0..world as u16).map(|rank| rack.join(claim(rank))).collect::<Vec<_>>()
    };
    let (fits, too_many) = (start("a", MAX_SENDERS), start("b", MAX_SENDERS + 1));
    rack.assert_running(&fits);
    rack.assert_refused(too_many[0], NoRoom, "at most 64 senders");
}

#[test]
fn job_past_the_limit_is_refused_until_one_ends() {
    let mut rack = Rack::roomy();
    let jobs: Vec<_> = (0..=MAX_JOBS).map(|it| rack.join(join(&it.to_string(), 0, 1))).collect();
    rack.assert_running(&jobs[..MAX_JOBS]);
    rack.assert_refused(jobs[MAX_JOBS], Refused, "limit of 256 jobs");
    rack.leave(jobs[7], 0);
    let heir = rack.start::<1>("heir");
    rack.assert_running(&heir);
}

#[test]
fn long_message_is_refused_on_its_length_alone() {
    let mut rack = Rack::roomy();
    let (fits, too_long) = (rack.open(ROOT), rack.open(ROOT));
    let mut body = encode(&Request::Join(join("a", 0, 1)))[4..].to_vec();
    body.resize(MAX_REQUEST_BYTES, b' ');
    rack.write(fits, &(MAX_REQUEST_BYTES as u32).to_be_bytes());
    body.chunks(7).for_each(|piece| rack.write(fits, piece));
    rack.assert_running(&[fits]);
    rack.write(too_long, &(MAX_REQUEST_BYTES as u32 + 1).to_be_bytes());
    rack.assert_refused(too_long, Refused, "limit of 16384");
}

#[test]
fn leaf_gives_up_on_a_parent_that_sends_too_much() {
    let mut rack = Rack::roomy();
    let leaf = rack.add_leaf(ROOT, "leaf", capacity(100));
    let leaf = &mut rack.switches[leaf];
    let length = (MAX_REPLY_BYTES as u32 + 1).to_be_bytes();
    leaf.controller.handle_bytes(rack.now, leaf.uplink, &length);
    assert!(
        matches!(leaf.controller.uplink_state(), UplinkState::Lost(why) if why.contains("limit"))
    );
}

#[test]
fn what_is_not_the_protocol_ends_the_connection_and_its_job() {
    let as_leaf = encode(&Request::Lost { path: vec![Connection(1)], how: Loss::Closed });
    for (bytes, words) in [
        (&b"GET / HTTP/1.1\r\n"[..], "past the limit"),
        (b"\0\0\0\x02{}", "not valid"),
        (&as_leaf, "only a switch"),
    ] {
        let mut rack = Rack::roomy();
        let [zero, one] = rack.start("a");
        rack.write(one, bytes);
        rack.assert_refused(one, Refused, words);
        rack.assert_stopped(zero, None, RankLost, "rank 1");
    }
}

#[test]
fn connection_that_never_says_who_it_is_goes_though_it_trickles() {
    let mut rack = Rack::roomy();
    let idle = rack.open(ROOT);
    for &byte in &encode(&Request::Join(join("a", 0, 1)))[..8] {
        assert!(!rack.is_closed(idle));
        rack.write(idle, &[byte]);
        rack.wait(IDLE_CONNECTION / 8);
    }
    rack.assert_refused(idle, Refused, "within 8 s");
}

#[test]
fn idle_connections_cannot_lock_a_rank_out() {
    let mut rack = Rack::roomy();
    let idle: Vec<_> = (0..MAX_IDLE_CONNECTIONS).map(|_| rack.open(ROOT)).collect();
    assert!(!rack.is_closed(idle[0]));
    let rank = rack.start::<1>("a");
    rack.assert_running(&rank);
    rack.assert_refused(idle[0], Refused, "more than 256");
    assert!(!rack.is_closed(idle[1]));
}

#[test]
fn connection_past_the_limit_is_refused() {
    let mut rack = Rack::roomy();
    let claim = |index: usize| join(&(index / 64).to_string(), (index % 64) as u16, 64);
    let ranks: Vec<_> = (0..MAX_CONNECTIONS).map(|index| rack.join(claim(index))).collect();
    let extra = rack.open(ROOT);
    rack.assert_refused(extra, Refused, "limit of 4096 connections");
    rack.wait(seconds(1.0));
    rack.assert_running(&ranks);
}

#[test]
fn tree_is_limited_in_depth_in_size_and_in_names() {
    let is_attached = |rack: &Rack, leaf: usize| {
        rack.switches[leaf].controller.uplink_state() == UplinkState::Attached
    };
    let mut rack = Rack::roomy();
    for depth in 1..=MAX_TREE_DEPTH + 1 {
        let leaf = rack.add_leaf(depth - 1, "deep", capacity(100));
        assert_eq!(is_attached(&rack, leaf), depth <= MAX_TREE_DEPTH, "depth {depth}");
    }
    let verbose = rack.add_leaf(ROOT, &"x".repeat(MAX_NAME_BYTES + 1), capacity(100));
    assert!(!is_attached(&rack, verbose));
    for count in MAX_TREE_DEPTH + 2..=MAX_SWITCHES + 1 {
        let leaf = rack.add_leaf(ROOT, "wide", capacity(100));
        assert_eq!(is_attached(&rack, leaf), count <= MAX_SWITCHES, "switch {count}");
    }
}

#[test]
fn host_at_its_limit_of_jobs_may_fill_them_and_keeps_no_other_host_out() {
    let mut rack = Rack::roomy();
    rack.switches[ROOT].controller.set_jobs_per_host(2);
    let [a0, b0, c0, a1] = [("a", 0), ("b", 0), ("c", 0), ("a", 1)].map(|(job, rank)| {
        rack.next_address = Some("10.1.1.1:1".parse().unwrap());
        rack.join(join(job, rank, 2))
    });
    rack.assert_refused(c0, Refused, "host 10.1.1.1 is at the switch's limit of 2 jobs a host");
    let others = rack.start::<2>("c");
    rack.assert_running(&[a0, a1, others[0]]);
    assert!(!rack.is_closed(b0));
}
