//! `switch --threads`.

use crate::network::{ADDRESS, Host, isolated, job_on};
use crate::ports::transfer;
use crate::rank::{Rank, SLOTS, job};
use crate::{Switch, assert_fails_with, eventually, switchsum};

const ROUNDS: u32 = 40;

/// The ranks send at once, and each must get every sum, in the order of the slots.
fn sum_at_once(ranks: &mut [Rank]) {
    let world_size = ranks.len();
    std::thread::scope(|scope| {
        for rank in ranks {
            scope.spawn(move || {
                for round in 0..ROUNDS {
                    rank.send_round(round);
                    rank.expect_round(round, world_size);
                }
            });
        }
    });
}

/// How often the switch's second thread has been given a core.
fn turns_of_second_thread(switch: &Switch) -> u64 {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", switch.process.id())).unwrap();
    let status = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status")).ok();
    let mut statuses = tasks.flatten().filter_map(status);
    let status = statuses.find(|it| it.starts_with("Name:\tswitch-1")).expect("a second thread");
    let counts = status.lines().filter(|line| line.contains("ctxt_switches"));
    counts.map(|line| line.rsplit('\t').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn threads_on_one_address_share_the_ranks_and_keep_results_in_order() {
    let switch = Switch::start("--listen 127.0.0.1:0 --threads 3");
    sum_at_once(&mut job("job", &[switch.address; 5]));
    let added = || switch.status().switches[0].counters.packets["add_in"];
    eventually(|| (added() == u64::from(5 * ROUNDS * u32::from(SLOTS))).then_some(()));
    assert!(turns_of_second_thread(&switch) > u64::from(ROUNDS / 4));
}

#[test]
fn threads_on_ports_do_the_same_and_forward_between_each_others_ports() {
    isolated(&[], || {
        let hosts = Host::many::<3>();
        let switch = Switch::start(&format!("--port p0 p1 p2 {ADDRESS} --threads 2"));
        sum_at_once(&mut job_on(&hosts, &switch));
        transfer(&hosts[0], &hosts[1], 1 << 20);
        assert!(turns_of_second_thread(&switch) > u64::from(ROUNDS / 4));
    });
}

#[test]
fn a_number_of_threads_past_the_limits_is_refused() {
    for threads in [0, 33] {
        let words = format!("switch --listen 127.0.0.1:0 --threads {threads}");
        assert_fails_with(&mut switchsum(&words), "--threads must be from 1 to 32");
    }
}
