//! Jobs that outlive their switch.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use switchsum::{Algorithm, Config, DataType, Group, Op, Path};

use crate::actor::{Process, in_rack};
use crate::support::{Background, Ran, eventually, lacks_namespaces, script, skip, switchsum};
use crate::world::{
    LocalSwitch, Notices, assert_is_sum, elements, free_address, gradients, job, patient,
};

fn listen(address: &str) -> Process {
    let mut switch = Process::start(&mut switchsum(&format!("switch --listen {address}")));
    switch.line("listening on ");
    switch
}

/// Call number `index` of a mix of collectives, types and lengths. Gives a hash of its result.
fn mixed_call(group: &mut Group, inputs: &[Vec<u8>], index: usize) -> u64 {
    let (kind, root) = (index % DataType::ALL.len(), index % 4);
    let (data_type, count) =
        (DataType::ALL[kind], [4, 1000, 7000, 60_000, 200_000, 4, 1028][index % 7]);
    let mut data = inputs[kind][index % 100 * 8..][..count * data_type.size()].to_vec();
    let mut floats = gradients(group.rank(), count.min(60_000));
    match index % 11 {
        0 => group.all_gather(&data.clone()[..count / 4], &mut data[..count]),
        1 => group.broadcast(&mut data, root),
        2 => group.reduce(&mut floats, Op::Sum, root),
        3 => group.reduce_scatter(&floats.clone(), &mut floats[..count.min(60_000) / 4], Op::Avg),
        4 => group.all_to_all(&data.clone(), &mut data),
        5 => group.all_reduce_bytes(&mut data, data_type, Op::Max),
        6 => {
            let queued = group.all_reduce_async(std::mem::take(&mut floats), Op::Sum);
            group.barrier().and_then(|()| queued.wait()).map(|sums| floats = sums)
        }
        _ => group.all_reduce_bytes(&mut data, data_type, Op::Sum),
    }
    .unwrap();
    let mut hasher = std::hash::DefaultHasher::new();
    std::hash::Hash::hash(&(data, crate::world::fingerprint(&floats)), &mut hasher);
    std::hash::Hasher::finish(&hasher)
}

#[test]
fn two_thousand_calls_keep_their_bits_while_the_switch_is_killed_twenty_times() {
    const CALLS: usize = 2000;
    const KILLS: usize = 20;
    let (address, mut config) = (free_address(), patient(4));
    config.switch = Some(address.clone());
    let inputs =
        |rank| DataType::ALL.iter().map(|&it| elements(it, rank, 201_000)).collect::<Vec<_>>();
    let mut switch = listen(&address);
    let undisturbed = job(&config, |group| {
        let inputs = inputs(group.rank());
        (0..CALLS).map(|index| mixed_call(group, &inputs, index)).collect::<Vec<_>>()
    });

    let (on_switch, off_switch, is_over) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let (longest_call, mut longest_return) = (Mutex::new(Duration::ZERO), Duration::ZERO);
    let await_calls = |what: &str, calls: &AtomicUsize, more: usize| {
        let before = calls.load(Ordering::SeqCst);
        eventually(what, || calls.load(Ordering::SeqCst) >= before + more);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            job(&config, |group| {
                let (inputs, mut stop) = (inputs(group.rank()), [false]);
                // The same calls go round again until the last kill.
                for index in 0.. {
                    let start = Instant::now();
                    let hash = mixed_call(group, &inputs, index % CALLS);
                    assert_eq!(hash, undisturbed[group.rank()][index % CALLS], "call {index}");
                    let mut longest = longest_call.lock().unwrap();
                    *longest = start.elapsed().max(*longest);
                    drop(longest);
                    let calls =
                        if group.info().path == Path::Switch { &on_switch } else { &off_switch };
                    calls.fetch_add(usize::from(group.rank() == 0), Ordering::SeqCst);
                    if index >= CALLS && index % 50 == 0 {
                        stop = [is_over.load(Ordering::SeqCst)];
                        group.all_reduce(&mut stop, Op::Max).unwrap();
                    }
                    if stop[0] {
                        break;
                    }
                }
            })
        });
        let killer = scope.spawn(|| {
            await_calls("the job starts", &on_switch, 1);
            for kill in 0..KILLS {
                await_calls("the job is on the switch", &on_switch, 10 + kill);
                switch.signal(Signal::KILL);
                await_calls("the job goes on", &off_switch, 3);
                switch = listen(&address);
                let back = Instant::now();
                await_calls("the job returns", &on_switch, 1);
                longest_return = longest_return.max(back.elapsed());
            }
        });
        let outcome = killer.join();
        is_over.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
    println!("{on_switch:?} calls on the switch and {off_switch:?} off it");
    println!("the longest call took {longest_call:?}, and the slowest return {longest_return:?}");
}

fn sum(group: &mut Group) {
    let mut data = gradients(group.rank(), 30_000);
    group.all_reduce(&mut data, Op::Sum).unwrap();
    assert_is_sum(&data, group.world_size());
}

#[test]
fn a_switch_lost_between_calls_costs_a_warning_and_none_if_the_job_has_no_slots() {
    for (algorithm, direct, warnings) in
        [(Algorithm::Auto, false, 2), (Algorithm::Ring, true, 0), (Algorithm::Ring, false, 0)]
    {
        let (address, mut config) = (free_address(), patient(2));
        (config.switch, config.algorithm, config.direct) =
            (Some(address.clone()), algorithm, direct);
        let (switch, notices) = (Mutex::new(Some(listen(&address))), Notices::of(&mut config));
        job(&config, |group| {
            sum(group);
            group.barrier().unwrap();
            drop(switch.lock().unwrap().take());
            (0..20).for_each(|_| sum(group));
            assert_eq!(group.info().algorithm, Algorithm::Ring);
        });
        let notices = notices.all();
        assert_eq!(notices.len(), warnings, "{notices:?}");
        assert!(
            notices.iter().all(|it| it.contains(&format!("the switch at {address} died"))),
            "{notices:?}"
        );
    }
}

#[test]
fn a_job_moves_to_the_switch_when_that_finds_room() {
    // Room for two slots of 256 lanes: one job.
    let switch = LocalSwitch::with_memory(4096);
    let config = |name: &str, world| {
        let mut config: Config = switch.config(world);
        (config.job, config.lanes) = (name.into(), Some(256));
        config
    };
    let tenant = Mutex::new(Some(Group::join(config("tenant", 1)).unwrap()));
    job(&config("second", 3), |group| {
        sum(group);
        assert_eq!(group.info().path, Path::Direct);
        group.barrier().unwrap();
        drop(tenant.lock().unwrap().take());
        eventually("the job is on the switch", || {
            sum(group);
            group.info().path == Path::Switch
        });
        sum(group);
        assert_eq!((group.info().slots, &group.info().fallback), (2, &None));
    });
}

#[test]
fn a_job_waits_for_a_switch_that_is_its_only_path() {
    if lacks_namespaces() {
        return;
    }
    for (options, victim) in [("", "switch"), ("--racks 2", "leaf1"), ("--racks 2", "switch")] {
        let options = format!("-n 4 --restart-switch {options}");
        // The test harness prints two lines, and a sum two more.
        let mut rack = Background::start(
            &mut in_rack(&options, "sum 1, leave-and-return 100000, sum 5000"),
            16,
        );
        assert_eq!(rack.exec(victim, "kill -9 $SWITCHSUM_SWITCH_PID").code, Some(0));
        let ran = rack.wait();
        assert_eq!(
            (ran.code, ran.stdout.matches("> switch 5000").count()),
            (Some(0), 4),
            "{ran:#?}"
        );
        assert_eq!(ran.stderr.matches("the ranks go on directly").count(), 4, "{ran:#?}");
    }
}

#[test]
fn ranks_that_can_reach_only_the_switch_stay_on_it_and_say_so() {
    if lacks_namespaces() {
        return;
    }
    if std::process::Command::new("nft").arg("-v").output().is_err() {
        return skip("nft", "`nft` is not installed");
    }
    let firewall = r#"nft 'add table ip f; add chain ip f in { type filter hook input priority 0; }
        add rule ip f in tcp flags syn / syn,ack drop' && exec "$@""#;
    let run = |calls| {
        let mut command = script("run -n 3", firewall);
        Ran::of(
            command.arg("sh").args(in_rack("", "").get_args().skip(2)).env("ACTOR_SCRIPT", calls),
        )
    };
    let ran = run("sum 5, sum 100000");
    assert_eq!((ran.code, ran.stdout.matches("> switch").count()), (Some(0), 6), "{ran:#?}");
    assert_eq!(ran.stderr.matches("has no failover").count(), 3, "{ran:#?}");
    let ran = run("sum 5, all-to-all 3");
    assert!(
        ran.code != Some(0)
            && ran.stderr.contains("error: Network: all_to_all #2")
            && ran.stderr.contains("check firewalls"),
        "{ran:#?}"
    );
}
