//! The environment, as it applies to one communicator.

use switchsum::{Config, Result, Vars, environment};

pub struct Settings {
    pub config: Config,
    pub min_bytes: usize,
    pub is_fixed_point: bool,
    pub has_timeout: bool,
}

pub fn wants_report() -> Result<bool> {
    Ok(Vars(&environment).switch("SWITCHSUM_MPI_REPORT")?.unwrap_or_default())
}

impl Settings {
    /// For this `rank` of a communicator of that `size`, in a program of `world_size` processes.
    pub fn read((rank, size): (usize, usize), world_size: usize) -> Result<Self> {
        let vars = Vars(&environment);
        let config = Config::from_vars(|name| match name {
            "RANK" => Some(rank.to_string()),
            "WORLD_SIZE" => Some(size.to_string()),
            // The launcher's count of ranks on this host says nothing of a smaller communicator.
            "LOCAL_WORLD_SIZE" if size != world_size => Some("0".into()),
            "SWITCHSUM_JOB" => vars.text(name).or(Some("mpi".into())),
            _ => environment(name),
        })?;
        wants_report()?;
        Ok(Self {
            config,
            min_bytes: vars.number("SWITCHSUM_MPI_MIN_BYTES")?.unwrap_or_default(),
            is_fixed_point: vars.switch("SWITCHSUM_MPI_FIXED_POINT")?.unwrap_or_default(),
            has_timeout: vars.has("SWITCHSUM_TIMEOUT"),
        })
    }
}
