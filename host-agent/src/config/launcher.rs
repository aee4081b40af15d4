//! What torchrun, Open MPI, Hydra (MPICH) and Slurm tell a process about its place in a job.

use super::vars::Vars;
use crate::error::{Error, Result};

// Each launcher's variable, innermost launcher first. The first that is set wins.
const RANK: [&str; 4] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"];
const WORLD_SIZE: [&str; 5] =
    ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];
const LOCAL_WORLD_SIZE: [&str; 4] = [
    "LOCAL_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",
];

/// Slurm's step ids from here up stand for a batch script, `salloc`'s shell and the like.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

fn first_set(vars: Vars<'_>, names: &[&'static str]) -> Option<&'static str> {
    names.iter().copied().find(|name| vars.has(name))
}

/// Whether Slurm started this process as the one script or shell of a job, and not by `srun`. It
/// then still has `SLURM_PROCID` and `SLURM_NTASKS`, though no other task is running.
pub fn is_slurm_script(vars: Vars<'_>) -> bool {
    match vars.text("SLURM_STEP_ID") {
        Some(step) => !step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP),
        None => vars.has("SLURM_JOB_ID") && !vars.has("SLURM_STEP_NUM_TASKS"),
    }
}

/// The variables that give the rank and the world size.
fn identity_variables(vars: Vars<'_>) -> (Option<&'static str>, Option<&'static str>) {
    let (rank, size) = (first_set(vars, &RANK), first_set(vars, &WORLD_SIZE));
    let is_alone = size.and_then(|name| vars.text(name)).is_some_and(|size| size == "1");
    if rank.is_none_or(|name| name == "SLURM_PROCID") && is_slurm_script(vars) && !is_alone {
        return (None, size.filter(|name| !name.starts_with("SLURM_")));
    }
    (rank, size)
}

pub fn is_launched(vars: Vars<'_>) -> bool {
    identity_variables(vars) != (None, None)
}

/// The rank and the world size.
pub fn identity(vars: Vars<'_>) -> Result<(usize, usize)> {
    let (rank, world_size) = identity_variables(vars);
    let number = |name: Option<&str>| name.map_or(Ok(None), |name| vars.number(name));
    Err(Error::settings(match (number(rank)?, number(world_size)?) {
        (Some(rank), Some(world_size)) => return Ok((rank, world_size)),
        (Some(_), None) => "RANK is set, but WORLD_SIZE is not; set both",
        (None, _) if is_slurm_script(vars) => {
            "RANK is not set, and sbatch or salloc starts one process, not the job's ranks; put \
             `srun` before the command, or set RANK and WORLD_SIZE"
        }
        (None, Some(_)) => "WORLD_SIZE is set, but RANK is not; set both",
        (None, None) => {
            "RANK and WORLD_SIZE are not set; start the ranks with `switchsum run -n N -- \
             COMMAND`, torchrun, mpirun or srun, or set both"
        }
    }))
}

/// Whether the launcher says that all `world_size` ranks are on this host.
pub fn is_one_host(vars: Vars<'_>, world_size: usize) -> bool {
    // For several hosts Slurm gives a list, such as `2(x3),1`, which is no number.
    let here = first_set(vars, &LOCAL_WORLD_SIZE).and_then(|name| vars.number(name).ok()?);
    // torchrun counts its hosts, which still holds when an argument replaces the world size.
    here == Some(world_size) && vars.text("GROUP_WORLD_SIZE").is_none_or(|hosts| hosts == "1")
}

/// Where Hydra's `mpiexec` listens, as `HOST:PORT`, if it started this process.
///
/// Hydra puts no job id in the environment. Its PMI socket would give one, but Hydra then kills a
/// job whose ranks exit without `MPI_Finalize`. So this reads the command line of its proxy, which
/// is an ancestor of each rank.
pub fn hydra_address() -> Option<String> {
    let parent = |process: &u32| {
        let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    std::iter::successors(Some(std::process::id()), parent).find_map(|process| {
        let command = std::fs::read_to_string(format!("/proc/{process}/cmdline")).ok()?;
        let mut words = command.split('\0');
        words.find(|word| word.ends_with("hydra_pmi_proxy"))?;
        words.skip_while(|word| *word != "--control-port").nth(1).map(str::to_owned)
    })
}
