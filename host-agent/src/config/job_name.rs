//! A job's name when the user gives none: the same on all its ranks, and no other job's.
//!
//! It is a *stem*, from the launcher's job id or from `MASTER_PORT`, and where other jobs may have
//! that stem too, `@` and a *qualifier* that says where the job's master is.

use std::net::{Ipv4Addr, Ipv6Addr};

use sha2::{Digest, Sha256};
use switchsum_protocol::limits::MAX_NAME_BYTES;

use super::address::Address;
use super::vars::Vars;
use super::{interface, launcher};

/// The name when there is nothing to derive one from.
pub const DEFAULT: &str = "default";

pub struct JobName {
    pub name: String,
    /// Whether unrelated jobs are likely to have it too.
    pub is_generic: bool,
}

pub fn derive(vars: Vars<'_>, world_size: usize, switch: Option<&Address>) -> JobName {
    // torchrun's id is "none" unless the user gave one, and users copy theirs from tutorials. Its
    // restart count is of no use, as each host counts only the restarts that it caused.
    let run_id = vars.text("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
    let (id, is_unique) = match run_id {
        Some(id) => (Some(id), false),
        None => launcher_id(vars, world_size).map_or((None, false), |it| (Some(it.0), it.1)),
    };
    let port = vars.text("MASTER_PORT");
    let hydra = || {
        let is_hydra = vars.has("PMI_RANK") && !vars.has("TORCHELASTIC_RUN_ID");
        is_hydra.then(|| vars.text("I_MPI_HYDRA_UUID").or_else(launcher::hydra_address))?
    };
    // With no switch, jobs are kept apart by meeting at their masters.
    let master = || {
        let is_one_host = launcher::is_one_host(vars, world_size);
        let host = master_host(&vars.text("MASTER_ADDR")?, switch?, is_one_host);
        Some(match (&id, &port) {
            (Some(_), Some(port)) => format!("{host}:{port}"),
            _ => host,
        })
    };
    let qualifier = if is_unique { None } else { hydra().or_else(master) };
    let is_generic = id.is_none() && qualifier.is_none();
    let stem = id.or(port.map(|port| format!("port-{port}"))).unwrap_or_else(|| DEFAULT.into());
    let name = match qualifier {
        Some(qualifier) => qualified(&stem, &qualifier),
        None => stem,
    };
    JobName { name, is_generic }
}

/// Open MPI's or Slurm's id, and whether its tasks are this job's ranks. If they are not, one task
/// may start several jobs, as a batch script that runs torchrun twice does.
fn launcher_id(vars: Vars<'_>, world_size: usize) -> Option<(String, bool)> {
    let are_ranks = |sizes: &[&str]| {
        let size = sizes.iter().find_map(|name| vars.number(name).ok()?);
        size.is_none_or(|size| size == world_size) && !vars.has("TORCHELASTIC_RUN_ID")
    };
    let slurm_sizes = ["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"];
    if let Some(id) = vars.text("PMIX_NAMESPACE").or_else(|| vars.text("OMPI_MCA_ess_base_jobid")) {
        return Some((id, are_ranks(&["OMPI_COMM_WORLD_SIZE", slurm_sizes[0]])));
    }
    let job = vars.text("SLURM_JOB_ID")?;
    let id = vars.text("SLURM_STEP_ID").map_or(job.clone(), |step| format!("{job}.{step}"));
    Some((id, are_ranks(&slurm_sizes) && !launcher::is_slurm_script(vars)))
}

/// The master as all hosts can agree to call it: by its address, however `master` spells it.
fn master_host(master: &str, switch: &Address, is_one_host: bool) -> String {
    let address = Address::parse(master, 1);
    let ip = address.as_ref().and_then(|it| Some(*it.resolve().ok()?.ip()));
    let means_any_host = address.is_some_and(|it| it.is_always_loopback())
        || ip == Some(Ipv4Addr::UNSPECIFIED)
        || master.parse() == Ok(Ipv6Addr::LOCALHOST);
    let is_own_name = ip.is_some_and(|ip| ip.is_loopback());
    if !means_any_host && !is_own_name {
        let host = ip.map_or_else(|| master.to_ascii_lowercase(), |ip| ip.to_string());
        // Containers on different hosts often have the same private address.
        return if is_one_host { format!("{host}-{}", network_id()) } else { host };
    }
    // The master is this host, and ranks on other hosts know it by one of its other addresses.
    let held = interface::held_addresses().unwrap_or_default();
    let mut outward = held.iter().filter(|it| !it.ip.is_loopback());
    let own = match (is_one_host, means_any_host) {
        (true, _) => None,
        // Only on the switch's own subnet is an address sure to be no other host's.
        (_, true) => {
            switch.resolve().ok().and_then(|to| outward.find(|it| it.is_on_link(*to.ip())))
        }
        (_, false) => outward.next(),
    };
    own.map_or_else(|| format!("localhost-{}", network_id()), |it| it.ip.to_string())
}

/// The same for all processes that share a loopback device, and for no others.
fn network_id() -> String {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = boot.unwrap_or_else(|_| format!("{:?}", rustix::system::uname().nodename()));
    digest(&format!("{boot}{:?}", std::fs::read_link("/proc/thread-self/ns/net").ok()))
}

fn digest(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `stem@qualifier`, with a digest in place of what does not fit in a name.
fn qualified(stem: &str, qualifier: &str) -> String {
    let name = format!("{stem}@{qualifier}");
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let digest = digest(&name);
    format!("{}@{digest}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - 1 - digest.len())])
}
