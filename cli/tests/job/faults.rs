//! Every fault ends in an error that names its cause, on every live rank and in the promised time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use switchsum::{Group, Op};

use crate::actor::{Process, Stage, assert_all_fail};
use crate::world::{LocalSwitch, direct_config, each_rank, free_address};

/// Checks a promised time. The second on top is for processes to exit on a loaded machine.
#[track_caller]
pub fn assert_within(seconds: u64, since: Instant) {
    assert!(since.elapsed() < Duration::from_secs(seconds + 1), "it took {:?}", since.elapsed());
}

/// Three ranks that are in the middle of endless calls.
fn busy_ranks(stage: &Stage, algorithm: &str) -> Vec<Process> {
    let start = |rank| {
        Process::start(
            stage.command(rank, 3, "sum 1, forever 1000000").env("SWITCHSUM_ALGORITHM", algorithm),
        )
    };
    let mut ranks: Vec<_> = (0..3).map(start).collect();
    ranks.iter_mut().for_each(|rank| drop(rank.line("> ")));
    ranks
}

#[test]
fn no_switch_at_the_address_is_an_error_and_never_a_fallback() {
    let (address, start) = (free_address(), Instant::now());
    let mut rank =
        Process::start(Stage::ring().command(0, 1, "sum 1").env("SWITCHSUM_SWITCH", &address));
    assert_all_fail(std::slice::from_mut(&mut rank), &[&format!("no switch answers at {address}")]);
    assert_within(10, start);
}

#[test]
fn a_killed_or_stopped_switch_is_named_to_a_job_that_insists_on_it() {
    for (signal, fate) in [(Signal::KILL, "died"), (Signal::STOP, "has been silent")] {
        let stage = Stage::switch();
        let mut ranks = busy_ranks(&stage, "switch");
        let at = stage.switch.as_ref().unwrap().signal(signal);
        assert_all_fail(
            &mut ranks,
            &["SwitchLost", &format!("the switch at {} {fate}", stage.address)],
        );
        assert_within(10, at);
    }
}

#[test]
fn a_rank_killed_mid_call_is_named_and_the_job_restarts_at_once() {
    Stage::both(|stage| {
        for (victim, algorithm) in [(0, "auto"), (1, "auto"), (2, "auto"), (0, "ring"), (1, "ring")]
        {
            let mut ranks = busy_ranks(&stage, algorithm);
            let at = ranks.remove(victim).signal(Signal::KILL);
            assert_all_fail(&mut ranks, &["RankLost", &format!(": rank {victim} ("), "died"]);
            assert_within(2, at);
        }
    });
}

#[test]
fn a_silent_rank_is_named() {
    std::thread::scope(|scope| {
        for victim in [0, 2] {
            scope.spawn(move || {
                Stage::both(|stage| {
                    let mut ranks = busy_ranks(&stage, "auto");
                    let stopped = ranks.remove(victim);
                    let at = stopped.signal(Signal::STOP);
                    assert_all_fail(
                        &mut ranks,
                        &[&format!(": rank {victim} ("), "has been silent"],
                    );
                    assert_within(10, at);
                });
            });
        }
    });
}

#[test]
fn a_rank_that_never_starts_is_named_in_a_warning_and_at_the_timeout() {
    Stage::both(|stage| {
        for absent in [0, 2] {
            let start = |rank| {
                Process::start(stage.command(rank, 3, "sum 1").env("SWITCHSUM_TIMEOUT", "3"))
            };
            let mut ranks: Vec<_> = (0..3).filter(|rank| *rank != absent).map(start).collect();
            let warning = format!(" s for rank {absent}, not yet");
            assert_all_fail(
                &mut ranks,
                &[&warning, &format!("timed out after 3 s waiting for rank {absent},")],
            );
        }
    });
}

#[test]
fn a_late_rank_is_named_in_a_warning_and_at_the_timeout() {
    Stage::both(|stage| {
        let _late = stage.rank(1, 3, "sum 1, sleep 60");
        let start = |rank| {
            Process::start(stage.command(rank, 3, "sum 1, sum 9000").env("SWITCHSUM_TIMEOUT", "4"))
        };
        let error = "timed out after 4 s waiting for rank 1, which has not begun this call";
        assert_all_fail(
            &mut [0, 2].map(start),
            &["all_reduce #2 has waited 2 s for rank 1", error],
        );
    });
}

#[test]
fn a_rank_that_computes_for_30_s_is_no_error() {
    Stage::both(|stage| {
        let mut ranks = stage.ranks(&["sum 1, sum 900000", "sum 1, sleep 30, sum 900000"]);
        assert!(ranks[0].assert_succeeds().contains("has waited 15 s for rank 1"));
        ranks[1].assert_succeeds();
    });
}

#[test]
fn a_rank_that_exits_before_its_last_call_is_named() {
    Stage::both(|stage| {
        for (script, fate) in [("sum 5", "exited after 1 call"), ("last-sum 5", "died")] {
            for early in [0, 1] {
                let mut scripts = ["sum 5, sum 5"; 3];
                scripts[early] = script;
                let mut ranks = stage.ranks(&scripts);
                ranks.remove(early).assert_succeeds();
                let at = Instant::now();
                assert_all_fail(&mut ranks, &["all_reduce #2", &format!(": rank {early} "), fate]);
                assert_within(2, at);
            }
        }
    });
}

#[test]
fn a_rank_that_finishes_and_exits_at_once_takes_no_result_away() {
    Stage::both(|stage| {
        for _ in 0..5 {
            let mut ranks = stage.ranks(&["last-sum 2000000"; 4]);
            ranks.iter_mut().for_each(|rank| drop(rank.assert_succeeds()));
        }
    });
}

#[test]
fn two_processes_with_one_rank_are_named_on_all() {
    Stage::both(|stage| {
        for (claims, twice) in [([0, 1, 1], 1), ([0, 0, 2], 0)] {
            let mut ranks = claims.map(|rank| stage.rank(rank, 3, "sum 1"));
            assert_all_fail(
                &mut ranks,
                &["Mismatch", &format!("two processes claim rank {twice}: pid ")],
            );
        }
        stage.ranks(&["sum 1"; 3]).iter_mut().for_each(|rank| drop(rank.assert_succeeds()));
    });
}

#[test]
fn world_sizes_that_differ_are_named_on_all() {
    Stage::both(|stage| {
        let mut ranks =
            [(0, 3), (1, 3), (2, 4)].map(|(rank, world)| stage.rank(rank, world, "sum 1"));
        assert_all_fail(
            &mut ranks,
            &["disagree on the world size", "\n  ranks 0, 1: 3\n  rank 2:     4"],
        );
    });
}

#[test]
fn calls_that_differ_are_named_on_all() {
    Stage::both(|stage| {
        for (most, odd, what, most_say, odd_says) in [
            ("sum 256", "sum 255", "length", "256 x f32", "255 x f32"),
            ("sum 1", "sum 0", "length", "1 x f32", "0 x f32"),
            ("sum 3000000", "sum 3", "length", "3000000 x f32", "3 x f32"),
            ("sum 3000000", "sum 3000001", "length", "3000000 x f32", "3000001 x f32"),
            ("sum 500000", "ints 500000", "type", "500000 x f32", "500000 x i32"),
            ("sum 256", "max 256", "operation", "sum", "max"),
            ("sum 0", "barrier", "collective", "all_reduce", "barrier"),
        ] {
            let (most, odd) = (format!("sum 70000, {most}"), format!("sum 70000, {odd}"));
            let words = format!(
                "#2 of job \"default\": ranks disagree on the {what}\n  ranks 0, 1, 3: {most_say}\n  rank 2:        {odd_says}\n"
            );
            assert_all_fail(&mut stage.ranks(&[&most, &most, &odd, &most]), &["Mismatch", &words]);
        }
    });
}

#[test]
fn ctrl_c_stops_a_blocked_rank() {
    let stage = Stage::switch();
    let mut ranks = stage.ranks(&["sum 1, sum 1", "sum 1, sleep 60"]);
    ranks[0].line("> ");
    let at = ranks[0].signal(Signal::INT);
    assert!(!ranks[0].end().0);
    assert_within(1, at);
}

#[test]
fn a_rank_whose_hook_blocks_inside_a_call_is_only_late() {
    let switch = LocalSwitch::new();
    let run = |config: switchsum::Config| {
        each_rank(&config, |mut config| {
            // With this, ranks that are all in a call blame the network after 5 s.
            config.heartbeat_timeout = Duration::from_secs(3);
            let (notices, is_armed) =
                (crate::world::Notices::of(&mut config), Arc::new(AtomicBool::new(false)));
            let handler = is_armed.clone();
            config.interrupt = Some(Arc::new(move || {
                if handler.swap(false, Ordering::SeqCst) {
                    std::thread::sleep(Duration::from_secs(10));
                }
                false
            }));
            let mut group = Group::join(config).unwrap();
            is_armed.store(group.rank() == 0, Ordering::SeqCst);
            std::thread::sleep(Duration::from_secs(group.rank() as u64));
            let mut data = vec![1f32; 3 << 20];
            group.all_reduce(&mut data, Op::Sum).unwrap();
            assert!(data.iter().all(|it| *it == 2.0));
            assert_eq!(
                notices.all().iter().any(|it| it.contains("s for rank 0")),
                group.rank() == 1
            );
        })
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run(direct_config(2)));
        run(switch.config(2));
    });
}

#[test]
fn one_ranks_heartbeat_timeout_lets_a_debugger_stop_another() {
    Stage::both(|stage| {
        let start = |(rank, seconds)| {
            Process::start(
                stage
                    .command(rank, 2, "sum 1, sleep 1, sum 9000")
                    .env("SWITCHSUM_HEARTBEAT_TIMEOUT", seconds),
            )
        };
        let mut ranks = [(0, "7"), (1, "60")].map(start);
        ranks[0].line("> ");
        ranks[0].signal(Signal::STOP);
        std::thread::sleep(Duration::from_secs(10));
        ranks[0].signal(Signal::CONT);
        ranks.iter_mut().for_each(|rank| drop(rank.assert_succeeds()));
    });
}

#[test]
fn a_rendezvous_port_that_another_program_has_is_named() {
    let stage = Stage::ring();
    let _neighbour = std::net::TcpListener::bind(&stage.address).unwrap();
    let mut rank =
        Process::start(stage.command(0, 2, "sum 1").env("SWITCHSUM_HEARTBEAT_TIMEOUT", "1"));
    assert_all_fail(
        std::slice::from_mut(&mut rank),
        &["cannot meet at", "already in use", "SWITCHSUM_RENDEZVOUS"],
    );
}

#[test]
fn ranks_listen_only_on_the_ports_given() {
    let stage = Stage::switch();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let mut rank = Process::start(
        stage.command(0, 1, "sum 1").env("SWITCHSUM_PORTS", format!("{port}-{port}")),
    );
    assert_all_fail(
        std::slice::from_mut(&mut rank),
        &[&format!("ports {port} to {port} are all taken")],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn kernel_drops_can_still_be_read_after_an_error() {
    let switch = LocalSwitch::new();
    let address: std::net::SocketAddrV4 = switch.address.parse().unwrap();
    let mut group = Group::join(switch.config(1)).unwrap();
    let table = std::fs::read_to_string("/proc/net/udp").unwrap();
    let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let row = rows.find(|row| row[2].ends_with(&format!(":{:04X}", address.port()))).unwrap();
    let port = u16::from_str_radix(&row[1][9..], 16).unwrap();
    group.all_reduce(&mut [1], Op::Avg).unwrap_err();
    // In the switch's place, with more than the rank's socket holds.
    drop(switch);
    let mut socket = None;
    crate::support::eventually("the switch's port is free", || {
        socket = std::net::UdpSocket::bind(address).ok();
        socket.is_some()
    });
    (0..1000).for_each(|_| _ = socket.as_ref().unwrap().send_to(&[0; 60_000], ("127.0.0.1", port)));
    assert!(group.stats().kernel_drops > 0);
}
