//! Ranks that share a host, and so memory.

use rustix::process::Signal;
use switchsum::{Op, Path};

use crate::actor::{Process, Stage, assert_all_fail};
use crate::racks::{sums, tensors_on_links};
use crate::support::lacks_namespaces;
use crate::world::{LocalSwitch, assert_is_sum, direct_config, gradients, job};

#[test]
fn a_job_on_one_host_goes_through_memory_even_if_it_has_a_switch() {
    let switch = LocalSwitch::new();
    for mut config in [switch.config(3), direct_config(3)] {
        config.shm = true;
        job(&config, |group| {
            let mut data = gradients(group.rank(), 500_000);
            group.all_reduce(&mut data, Op::Sum).unwrap();
            assert_is_sum(&data, 3);
            assert_eq!((group.info().path, group.info().hosts), (Path::SharedMemory, 1));
        });
    }
}

#[test]
fn a_host_sends_once_for_all_its_ranks_with_the_same_bits() {
    if lacks_namespaces() {
        return;
    }
    let script = "sum 3, sum 1000000";
    let apart = sums(6, "", "switch", script);
    assert_eq!(sums(6, "--hosts 4 --loss 0.02", "switch", script), apart);
    // With no switch, each of three hosts sends two thirds of the tensor twice.
    for (options, algorithm, tensors) in
        [("", "switch", 1.0), ("--target bridge", "ring", 4.0 / 3.0)]
    {
        let (results, loads) =
            tensors_on_links(6, &format!("--hosts 3 {options}"), algorithm, script);
        assert_eq!((&results, loads.len()), (&apart, 6));
        assert!(
            loads.iter().all(|it| (tensors..1.2 * tensors).contains(it)),
            "{options}: {loads:?}"
        );
    }
}

#[test]
fn a_killed_rank_is_named_and_its_shared_memory_has_no_name_to_leave_behind() {
    Stage::both(|stage| {
        let start = |rank| {
            let mut command = stage.command(rank, 3, "sum 1, forever 300000");
            Process::start(command.env_remove("SWITCHSUM_SHM"))
        };
        let mut ranks = [0, 1, 2].map(start);
        ranks.iter_mut().for_each(|it| drop(it.line("> ")));
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", ranks[1].id())).unwrap();
        let shared: Vec<_> = maps.lines().filter(|it| it.contains(" rw-s ")).collect();
        assert!(shared.len() == 2 && shared.iter().all(|it| it.ends_with("(deleted)")), "{maps}");
        ranks[1].signal(Signal::KILL);
        let [first, _, last] = ranks;
        assert_all_fail(&mut [first, last], &["RankLost", "rank 1 "]);
    });
}
