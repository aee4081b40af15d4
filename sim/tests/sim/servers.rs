//! Reduction servers and the window, in virtual time. Every host has one link of 500 Mbit/s.

use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_sim::{Harm, Incident, Job, Link, Moment, Outcome, Scenario, Server, Trial};

const RATE: u64 = 500_000_000;
const BYTES: usize = 16 << 20;
const CALLS: usize = 3;

fn trial(servers: Vec<Server>) -> Trial {
    let link = Link { rate: Some(RATE), latency: Duration::from_micros(50), ..Link::default() };
    let sum = Call::new(Collective::AllReduce, DataType::F32, BYTES / 4).reducing(Op::Sum.into());
    let job = Job {
        algorithm: Algorithm::Auto,
        blocking: 1.0,
        ..Job::new(4, 700, 360, vec![sum; CALLS])
    };
    let mut trial = Trial::new(Scenario::new(link, job));
    (trial.servers, trial.window) = (servers, 2 << 20);
    trial
}

fn equal(count: usize) -> Vec<Server> {
    vec![Server::default(); count]
}

/// The last call's speed over that of an ideal ring with TCP's headers.
fn gain(outcome: &Outcome) -> f64 {
    let [.., before, last] = outcome.endings[0].finished_at[..] else { panic!("{outcome:?}") };
    let ring = 1.5 * 8.0 * BYTES as f64 / RATE as f64 * 1514.0 / 1448.0;
    let gain = ring / (last - before).as_secs_f64();
    println!("{gain:.3} times a ring, {:?}", outcome.report.traffic);
    gain
}

#[test]
fn each_server_adds_what_its_link_carries() {
    for (count, ideal) in [(1, 1.125), (2, 1.25), (4, 1.5)] {
        let gain = gain(&trial(equal(count)).run().unwrap());
        assert!(gain > 0.93 * ideal, "{count} servers gain {gain}");
    }
}

#[test]
fn a_slow_server_gets_less_and_a_fast_one_more() {
    for (count, rate, ideal) in [(4, RATE / 10, 1.38), (1, 4 * RATE, 1.5)] {
        let mut servers = equal(count);
        servers[0].rate = Some(rate);
        let gain = gain(&trial(servers).run().unwrap());
        assert!(gain > 0.88 * ideal, "{count} servers gain {gain}");
    }
}

#[test]
fn the_share_of_a_dead_server_moves_to_the_rest() {
    for switch in [0, 2] {
        let mut trial = trial(equal(4));
        let kill = Harm::KillSwitch { switch, is_silent: false, restart: None };
        trial.incidents = vec![Incident::new(Moment::After(Duration::from_millis(50)), kill)];
        let gain = gain(&trial.run().unwrap());
        assert!(gain > 0.93 * 1.375, "without server {switch} the rest gain {gain}");
    }
}

#[test]
fn the_window_backs_off_at_a_short_queue() {
    let mut servers = equal(1);
    servers[0].queue = Some(256_000);
    let mut trial = trial(servers);
    trial.scenario.jobs[0].algorithm = Algorithm::Switch;
    let outcome = trial.run().unwrap();
    let traffic = outcome.report.traffic;
    assert!(
        gain(&outcome) > 0.9 * 0.375 && 50 * traffic.retransmits < traffic.packets_sent,
        "{traffic:?}"
    );
}

#[test]
fn the_window_grows_to_fill_a_long_link() {
    let mut trial = trial(Vec::new());
    (trial.scenario.link.latency, trial.scenario.memory) = (Duration::from_millis(15), 32 << 20);
    trial.scenario.jobs[0].slots = 2900;
    // Each call also waits two round trips, for its first scales and its last results.
    let gain = gain(&trial.run().unwrap());
    assert!(gain > 0.75 * 1.5, "{gain}");
}
