//! Speed in virtual time, on links of 1 Gbit/s. Hosts and switches take no time here.

use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_sim::{Job, Link, Report, Scenario};

const RATE: u64 = 1_000_000_000;
const LATENCY: Duration = Duration::from_micros(50);
const SLOTS: usize = 700;
const LANES: usize = 360;
/// Lanes, our header, UDP, IPv4 and Ethernet.
const FRAME_BYTES: usize = 4 * LANES + 20 + 8 + 20 + 14;
const MIB: usize = 1 << 20;

fn link(loss: f64) -> Link {
    Link { rate: Some(RATE), latency: LATENCY, loss, ..Link::default() }
}

fn sum(bytes: usize) -> Call {
    Call::new(Collective::AllReduce, DataType::F32, bytes / 4).reducing(Op::Sum.into())
}

fn run(link: Link, job: Job) -> Report {
    Scenario::new(link, job).run().unwrap()
}

fn four_ranks(calls: Vec<Call>) -> Job {
    Job::new(4, SLOTS, LANES, calls)
}

fn on_the_wire(bytes: usize) -> Duration {
    Duration::from_secs_f64(8.0 * bytes as f64 / RATE as f64)
}

/// How much of the run a link would need for so many bytes of elements, in full frames.
fn share_of_link(bytes: usize, report: &Report) -> f64 {
    on_the_wire(bytes / (4 * LANES) * FRAME_BYTES).div_duration_f64(report.elapsed)
}

#[test]
fn goodput_against_loss() {
    for (loss, least) in [(0.0, 0.99), (0.001, 0.97), (0.01, 0.90)] {
        let report = run(link(loss), four_ranks(vec![sum(64 * MIB)]));
        let share = share_of_link(64 * MIB, &report);
        println!("loss {loss}: {:.1}% of the link, {:?}", 100.0 * share, report.traffic);
        assert!(share >= least, "{share} of the link at a loss of {loss}");
        // A needless probe fetches a second copy of a result, which takes the link from new ones.
        let (sent, received) = (report.traffic.packets_sent, report.traffic.packets_received);
        assert!(received < sent + sent / 10, "{received} results for {sent} chunks");
    }
}

#[test]
fn only_the_rank_that_lost_a_chunk_sends_it_again() {
    let traffic = run(link(0.01), Job::new(64, 64, 8, vec![sum(32 * 1024)])).traffic;
    let resent = traffic.retransmits as f64 / traffic.packets_sent as f64;
    assert!((0.007..0.013).contains(&resent), "{traffic:?}");
}

#[test]
fn lossless_run_sends_no_retransmit_however_late_the_ranks() {
    for seed in 0..300 {
        let mut scenario = Scenario::draw(seed);
        scenario.link = Link { loss: 0.0, duplicate: 0.0, reorder: 0.0, ..scenario.link };
        assert_eq!(scenario.run().unwrap().traffic.retransmits, 0, "seed {seed}");
    }
}

#[test]
fn lossless_run_in_step_sends_no_probe() {
    // Ranks start as their connections to each other are made, so a barrier puts them in step.
    let calls = vec![Call::new(Collective::Barrier, DataType::U8, 0), sum(4 * MIB)];
    assert_eq!(run(link(0.0), Job { blocking: 1.0, ..four_ranks(calls) }).traffic.probes, 0);
}

#[test]
fn small_call_takes_one_round_trip_and_a_larger_one_two() {
    let barrier = Call::new(Collective::Barrier, DataType::U8, 0);
    let unshaped = Link { rate: None, ..link(0.0) };
    for (call, round_trips) in [(barrier, 1), (sum(4), 1), (sum(4096), 1), (sum(4100), 2)] {
        let elapsed = run(unshaped, four_ranks(vec![call])).elapsed;
        assert_eq!(elapsed, round_trips * 2 * LATENCY, "{call:?}");
    }
}

#[test]
fn back_to_back_calls_keep_a_long_link_full() {
    // A round trip is half the pool: a pause of one between calls would show at once.
    let long = Link { latency: Duration::from_millis(2), ..link(0.0) };
    for bytes in [64 * 1024, MIB] {
        let calls = vec![sum(bytes); 16 * MIB / bytes];
        let report = run(long, four_ranks(calls));
        let frames = report.traffic.packets_sent as usize / 4;
        let idle = report.elapsed - on_the_wire(frames * FRAME_BYTES);
        println!("calls of {bytes} bytes: idle for {idle:?} of {:?}", report.elapsed);
        // The first scales take one round trip, and the last results another.
        assert!(idle < 9 * long.latency / 2, "calls of {bytes} bytes: idle for {idle:?}");
    }
}

#[test]
fn a_reduce_scatter_and_an_all_gather_fill_opposite_directions() {
    let scatter =
        Call::new(Collective::ReduceScatter, DataType::I32, 4 * MIB).reducing(Op::Sum.into());
    let gather = Call::new(Collective::AllGather, DataType::I32, MIB);
    let elapsed = |calls| run(link(0.0), four_ranks(calls)).elapsed;
    let apart = elapsed(vec![scatter]) + elapsed(vec![gather]);
    // Each has three quarters of its bytes one way and a quarter the other.
    for calls in [vec![scatter, gather], vec![gather, scatter]] {
        let share = elapsed(calls).div_duration_f64(apart);
        assert!(share < 0.72, "together they took {share} of their time apart");
    }
}

#[test]
fn ring_keeps_its_links_full() {
    let job = Job { algorithm: Algorithm::Ring, ..Job::new(4, 256, 4096, vec![sum(16 * MIB)]) };
    // Where the streams cut the frames is drawn, and moves a single run by some 2%.
    let scenarios = (0..3).map(|seed| Scenario { seed, ..Scenario::new(link(0.0), job.clone()) });
    let elapsed = scenarios.map(|it| it.run().unwrap().elapsed).sum::<Duration>() / 3;
    // Each link of a ring of four carries the tensor one and a half times.
    let share = on_the_wire(24 * MIB).div_duration_f64(elapsed);
    assert!(share > 0.95, "{share} of the link");
}
