use super::*;

fn read(vars: &str) -> Result<Config> {
    Config::from_vars(|name| {
        vars.split(' ').find_map(|it| Some(it.strip_prefix(name)?.strip_prefix('=')?.into()))
    })
}

#[test]
fn each_launcher_gives_the_rank_and_the_job() {
    for (vars, job) in [
        ("RANK=2 WORLD_SIZE=3 SLURM_PROCID=0 SLURM_NTASKS=1 SWITCHSUM_JOB=a", "a"),
        ("RANK=2 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=none MASTER_PORT=7", "port-7"),
        ("RANK=2 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=r TORCHELASTIC_RESTART_COUNT=1", "r"),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_NAMESPACE=99", "99"),
        ("SLURM_PROCID=2 SLURM_NTASKS=3 SLURM_JOB_ID=5 SLURM_STEP_ID=0 RANK=", "5.0"),
    ] {
        let config = read(vars).unwrap();
        assert_eq!((config.rank, config.world_size, config.job.as_str()), (2, 3, job), "{vars}");
    }
}

#[test]
fn rendezvous_is_one_port_above_the_master() {
    let config = read("RANK=0 WORLD_SIZE=2 MASTER_ADDR=node0 MASTER_PORT=4000").unwrap();
    assert_eq!(config.rendezvous.as_deref(), Some("node0:4001"));
}

#[test]
fn bad_settings_are_named() {
    let long_name = format!("SWITCHSUM_JOB={}", "x".repeat(129));
    for (vars, expected) in [
        ("RANK=4", "RANK is 4, and must be from 0 to 3"),
        ("RANK=-1", "RANK is \"-1\", and must be a whole number"),
        ("WORLD_SIZE=0", "WORLD_SIZE is 0, and must be from 1 to 1024"),
        ("WORLD_SIZE=1025", "WORLD_SIZE is 1025"),
        ("WORLD_SIZE=", "WORLD_SIZE is not"),
        ("SWITCHSUM_SLOTS=1", "SWITCHSUM_SLOTS is 1"),
        ("SWITCHSUM_LANES=9999", "SWITCHSUM_LANES is 9999"),
        ("SWITCHSUM_TIMEOUT=nan", "a number of seconds"),
        ("SWITCHSUM_HEARTBEAT_TIMEOUT=0.5", "is 0.5, and must be from 1 to"),
        ("SWITCHSUM_PORTS=9-3", "SWITCHSUM_PORTS is 9-3"),
        ("SWITCHSUM_PORTS=0-3", "SWITCHSUM_PORTS is 0-3"),
        ("SWITCHSUM_PORTS=1-65536", "must be LOW-HIGH"),
        ("SWITCHSUM_TIMEOUT=0", "more than 0"),
        ("SWITCHSUM_ALGORITHM=tree", "use one of auto, switch, ring, direct"),
        ("SWITCHSUM_SWITCH=host:99999", "HOST or HOST:PORT"),
        ("SWITCHSUM_SWITCH=a,,b", "or a list of such"),
        ("SWITCHSUM_SWITCH=a,b,a:7786", "not list a:7786 twice"),
        ("SWITCHSUM_RENDEZVOUS=a,b", "HOST or HOST:PORT"),
        ("MASTER_ADDR=a MASTER_PORT=65535", "a port below 65535"),
        (&long_name, "from 1 to 128"),
    ] {
        let error = read(&format!("{vars} RANK=0 WORLD_SIZE=4")).unwrap_err().to_string();
        assert!(error.contains(expected), "{vars}: {error}");
    }
}

#[test]
fn debug_output_hides_the_key() {
    let config = read("RANK=0 WORLD_SIZE=1 SWITCHSUM_KEY=hunter2").unwrap();
    assert!(!format!("{config:?}").contains("hunter2"));
}

/// A rank of two, with a switch.
fn on_switch(vars: &str) -> Config {
    read(&format!("{vars} RANK=0 WORLD_SIZE=2 SWITCHSUM_SWITCH=127.0.0.1")).unwrap()
}

#[test]
fn heartbeat_timeout_ports_and_direct_are_read() {
    let plain = on_switch("");
    assert_eq!((plain.heartbeat_timeout.as_secs(), plain.ports, plain.direct), (7, None, false));
    let it = on_switch(
        "SWITCHSUM_HEARTBEAT_TIMEOUT=1.5 SWITCHSUM_PORTS=4000-4009 SWITCHSUM_ALGORITHM=direct",
    );
    assert_eq!((it.heartbeat_timeout.as_millis(), it.ports), (1500, Some(4000..=4009)));
    assert_eq!((it.algorithm, it.direct), (Algorithm::Ring, true));
}

#[test]
fn a_name_that_other_jobs_may_have_is_qualified_by_the_master() {
    let step = "SLURM_JOB_ID=5 SLURM_STEP_ID=0";
    for (vars, job) in [
        ("", "port-7@10.0.0.1"),
        ("MASTER_ADDR=10.0.0.2", "port-7@10.0.0.2"),
        ("MASTER_ADDR=10.2", "port-7@10.0.0.2"),
        ("MASTER_ADDR=FD00::1", "port-7@fd00::1"),
        ("TORCHELASTIC_RUN_ID=r TORCHELASTIC_RESTART_COUNT=3", "r@10.0.0.1:7"),
        ("SLURM_JOB_ID=5 SLURM_NTASKS=2", "5@10.0.0.1:7"),
        (&format!("{step} SLURM_STEP_NUM_TASKS=1"), "5.0@10.0.0.1:7"),
        (&format!("{step} SLURM_STEP_NUM_TASKS=2"), "5.0"),
        ("PMIX_NAMESPACE=99 OMPI_COMM_WORLD_SIZE=2", "99"),
        ("PMI_RANK=0 I_MPI_HYDRA_UUID=ab-cd", "port-7@ab-cd"),
        ("SWITCHSUM_JOB=mine", "mine"),
    ] {
        let config = on_switch(&format!("{vars} MASTER_ADDR=10.0.0.1 MASTER_PORT=7"));
        assert_eq!((config.job.as_str(), config.unnamed_warning()), (job, None), "{vars}");
    }
}

#[test]
fn all_spellings_of_loopback_give_one_name() {
    let names = ["localhost", "127.0.0.1", "127.0.1.1", "0.0.0.0", "::1"]
        .map(|master| on_switch(&format!("MASTER_ADDR={master} MASTER_PORT=7")).job);
    assert!(names.iter().all(|it| *it == names[0] && it.starts_with("port-7@")), "{names:?}");
}

#[test]
fn long_names_fit_and_still_differ() {
    let id = "é".repeat(62);
    let [a, b] = [1, 2]
        .map(|host| on_switch(&format!("TORCHELASTIC_RUN_ID={id} MASTER_ADDR=10.0.0.{host}")).job);
    assert!(a != b && a.len() <= 128, "{a} {b}");
}

#[test]
fn a_job_with_no_name_of_its_own_gets_a_warning() {
    for mut config in [on_switch(""), on_switch("MASTER_PORT=7"), Config::new(0, 2)] {
        assert!(config.unnamed_warning().unwrap().contains("set SWITCHSUM_JOB"));
        config.job = "mine".into();
        assert_eq!(config.unnamed_warning(), None);
    }
}

#[test]
fn a_slurm_script_is_not_a_rank_of_many() {
    let script = "SLURM_JOB_ID=5 SLURM_PROCID=0 SLURM_NTASKS=4";
    for more in ["", "WORLD_SIZE=4", "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4"] {
        let error = read(&format!("{more} {script}")).unwrap_err().to_string();
        assert!(error.contains("put `srun` before"), "{more}: {error}");
    }
    assert_eq!(read(&format!("SLURM_NTASKS=1 {script}")).unwrap().world_size, 1);
    assert_eq!(read(&format!("RANK=3 {script}")).unwrap().world_size, 4);
}

#[test]
fn each_launcher_says_whether_all_ranks_are_on_one_host() {
    for (vars, expected) in [
        ("", false),
        ("LOCAL_WORLD_SIZE=2", true),
        ("LOCAL_WORLD_SIZE=2 GROUP_WORLD_SIZE=2", false),
        ("LOCAL_WORLD_SIZE=1 SLURM_STEP_TASKS_PER_NODE=2", false),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=2", true),
        ("MPI_LOCALNRANKS=2", true),
        ("SLURM_STEP_TASKS_PER_NODE=2", true),
        ("SLURM_STEP_TASKS_PER_NODE=2(x2)", false),
    ] {
        assert_eq!(on_switch(vars).is_one_host, expected, "{vars}");
    }
}
