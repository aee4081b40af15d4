//! What ranks and switches of different versions settle on, and what a forming job is told.

use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{
    Connection, Features, FromController, Introduction, Join, Request, Route,
};
use switchsum_protocol::failure::ErrorKind::{Mismatch, Refused};
use switchsum_protocol::limits::MAX_MESH_RANKS;
use switchsum_protocol::wire::VERSION;

use crate::harness::{ROOT, Rack, address, capacity, join, modern, seconds, with};

fn asking(algorithm: Algorithm, job: &str, rank: u16) -> Introduction {
    with(modern(job, rank, 2), |it| it.join.algorithm = algorithm)
}

fn direct(job: &str, rank: u16) -> Introduction {
    with(asking(Algorithm::Ring, job, rank), |it| it.direct = true)
}

#[test]
fn job_has_the_features_that_all_its_ranks_and_the_controller_share() {
    let mut rack = Rack::roomy();
    let leaf = rack.add_leaf(ROOT, "leaf", capacity(100));
    let future = |it: &mut Introduction| it.features = [Features::MESH, "x"].into_iter().collect();
    let ranks = [0, 1]
        .map(|rank| rack.join_at([ROOT, leaf][rank], with(modern("a", rank as u16, 2), future)));
    let admission = rack.admission(ranks[1]);
    assert_eq!(
        (admission.features, admission.older),
        (Some([Features::MESH].into_iter().collect()), None)
    );
    assert_eq!(admission.peers, ranks.map(|it| address(it, 6000)));

    let new = rack.join(modern("b", 0, 2));
    rack.join(join("b", 1, 2));
    let mixed = rack.admission(new);
    assert_eq!((mixed.features, mixed.older), (Some(Features::default()), Some("rank 1".into())));
    assert!(mixed.peers.is_empty() && mixed.instance != admission.instance);
}

#[test]
fn released_switch_on_the_way_leaves_a_job_with_no_features() {
    let mut rack = Rack::roomy();
    let leaf = rack.add_leaf(ROOT, "leaf", capacity(100));
    rack.downgrade(leaf);
    let (near, far) = (rack.join(direct("a", 0)), rack.join_at(leaf, direct("a", 1)));
    rack.wait(seconds(20.0));
    rack.assert_running(&[near, far]);
    assert_eq!(rack.admission(far).features, None);
    let near = rack.admission(near);
    assert_eq!((near.features, near.direct), (Some(Features::default()), false));
    assert_eq!(near.older.unwrap(), "rank 1 (or a leaf switch that serves it)");
}

#[test]
fn job_too_large_for_a_mesh_keeps_its_other_features() {
    // This controller has not announced compact packets.
    let all = Features::all().without(Features::COMPACT_PACKETS);
    for (world, features) in
        [(MAX_MESH_RANKS, all.clone()), (MAX_MESH_RANKS + 1, all.without(Features::MESH))]
    {
        let mut rack = Rack::roomy();
        let ranks: Vec<_> = (0..world).map(|it| rack.join(modern("a", it as u16, world))).collect();
        let admission = rack.admission(ranks[0]);
        assert_eq!((admission.features, admission.older), (Some(features), None));
    }
}

#[test]
fn direct_wins_over_auto_and_conflicts_with_the_switch_and_the_ring() {
    let mut rack = Rack::roomy();
    let auto = rack.join(modern("a", 0, 2));
    rack.join(direct("a", 1));
    let admission = rack.admission(auto);
    assert!(
        admission.direct && matches!(admission.grant.route, Route::Ring { fallback: None, .. })
    );
    for other in [Algorithm::Switch, Algorithm::Ring] {
        let zero = rack.join(direct("b", 0));
        rack.join(asking(other, "b", 1));
        let table = format!("SWITCHSUM_ALGORITHM\n  rank 0: direct\n  rank 1: {other}");
        rack.assert_refused(zero, Mismatch, &table);
    }
}

#[test]
fn status_names_each_job_s_path_also_through_a_leaf() {
    let mut rack = Rack::roomy();
    let leaf = rack.add_leaf(ROOT, "leaf", capacity(100));
    for rank in [0, 1] {
        for claim in [
            modern("a", rank, 2),
            asking(Algorithm::Ring, "b", rank),
            direct("c", rank),
            modern("d", rank, 3),
        ] {
            rack.join(claim);
        }
    }
    let asker = rack.open(leaf);
    rack.say(asker, Request::Status { version: VERSION });
    let [FromController::Status(report)] = rack.messages(asker) else { panic!() };
    let paths: Vec<_> = report.jobs.iter().map(|it| it.path.as_deref()).collect();
    assert_eq!(paths, [Some("switch"), Some("ring"), Some("direct"), None]);
}

fn notes(rack: &Rack, rank: Connection) -> String {
    let last = rack.messages(rank).iter().rev().find_map(|message| match message {
        FromController::Waiting { notes, .. } => Some(notes.join("\n")),
        _ => None,
    });
    last.unwrap()
}

#[test]
fn forming_job_is_told_of_a_process_that_was_refused_for_its_key() {
    let mut rack = Rack::roomy();
    let zero = rack.join(modern("a", 0, 2));
    let stranger = rack.join(Join { key: Some("k".into()), ..join("a", 1, 2) });
    assert_eq!(notes(&rack, zero), "");
    rack.wait(seconds(3.0));
    rack.assert_refused(stranger, Refused, "another key");
    assert!(
        notes(&rack, zero)
            .contains("rank 1 (pid 101 on 10.0.0.1) was refused because it has another key")
    );
}

#[test]
fn forming_job_is_told_of_others_with_the_same_stem() {
    for (name, other, is_similar) in [
        ("port-29500@10.0.0.1", "port-29500", true),
        ("port-29500@10.0.0.1", "port-29500@10.0.0.2", true),
        ("run@10.0.0.1", "run.0", true),
        ("port-29500@10.0.0.1", "port-29501@10.0.0.1", false),
        ("run@10.0.0.1", "run.x", false),
    ] {
        let mut rack = Rack::roomy();
        let rank = rack.join(modern(name, 0, 2));
        rack.join(join(other, 1, 2));
        rack.wait(seconds(1.0));
        let notes = notes(&rack, rank);
        assert_eq!(
            notes.contains(&format!("{other:?}")) && notes.contains("SWITCHSUM_JOB"),
            is_similar,
            "{other}"
        );
    }
}
