//! The ranks' settings as flags. Each flag stands for a variable, which the host agent validates.

use switchsum::{Bits, Config};

const HEADING: &str = "Rank settings (each overrides its variable)";

/// Variables by name.
pub type Variables = Vec<(&'static str, String)>;

/// All settings of a command that is one rank.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct RankSettings {
    #[command(flatten)]
    pub place: PlaceSettings,
    #[command(flatten)]
    pub job: JobSettings,
    #[command(flatten)]
    pub algorithm: AlgorithmSetting,
}

/// Who a rank is and where it finds the others. In a rack, `run` decides these.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct PlaceSettings {
    /// This rank, from 0 [RANK]
    #[arg(long, value_name = "R", help_heading = HEADING)]
    pub rank: Option<usize>,
    /// The number of ranks [WORLD_SIZE]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub world_size: Option<usize>,
    /// The switch; with none, ranks use the ring [SWITCHSUM_SWITCH]
    #[arg(long, value_name = "HOST[:PORT]", help_heading = HEADING)]
    pub switch: Option<String>,
    /// Where ranks meet when there is no switch [SWITCHSUM_RENDEZVOUS]
    #[arg(long, value_name = "HOST:PORT", help_heading = HEADING)]
    pub rendezvous: Option<String>,
    /// The device or label whose address to use [SWITCHSUM_IFNAME]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub ifname: Option<String>,
}

/// What all ranks of a job share, the algorithm aside.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct JobSettings {
    /// The job's name; by default derived from the launcher's variables [SWITCHSUM_JOB]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    pub job: Option<String>,
    /// The width of an element in float sums: 32, 16 or 8; 32 by default [SWITCHSUM_BITS]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub bits: Option<Bits>,
    /// Whether ranks on one host share memory: 1 or 0; 1 by default [SWITCHSUM_SHM]
    #[arg(long, value_name = "1|0", help_heading = HEADING)]
    pub shm: Option<String>,
    /// Slots to ask the switch for; by default chosen for the link [SWITCHSUM_SLOTS]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub slots: Option<usize>,
    /// Lanes in a chunk to ask for; by default chosen for the link [SWITCHSUM_LANES]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub lanes: Option<usize>,
    /// How long to wait for a late rank; 600 by default [SWITCHSUM_TIMEOUT]
    #[arg(long, value_name = "SECONDS", help_heading = HEADING)]
    pub timeout: Option<f64>,
    /// How long to wait for a silent rank, link or switch; 7 by default [SWITCHSUM_HEARTBEAT_TIMEOUT]
    #[arg(long, value_name = "SECONDS", help_heading = HEADING)]
    pub heartbeat_timeout: Option<f64>,
    /// The TCP ports on which ranks listen for each other; by default any [SWITCHSUM_PORTS]
    #[arg(long, value_name = "LOW-HIGH", help_heading = HEADING)]
    pub ports: Option<String>,
    /// A key that every rank must give to join the job [SWITCHSUM_KEY]
    #[arg(long, help_heading = HEADING)]
    pub key: Option<String>,
}

/// Apart from [`JobSettings`], because `bench` takes a list under the same flag.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct AlgorithmSetting {
    /// auto, switch, ring or direct; auto takes the fastest path for each call [SWITCHSUM_ALGORITHM]
    #[arg(long, value_name = "NAME", value_parser = algorithm_name, help_heading = HEADING)]
    pub algorithm: Option<String>,
}

/// Checks a value of `--algorithm`.
pub fn algorithm_name(name: &str) -> switchsum::Result<String> {
    Config::new(0, 1).set_algorithm(name).map(|()| name.to_owned())
}

impl RankSettings {
    /// The variables that the given flags stand for.
    pub fn variables(&self) -> Variables {
        [self.place.variables(), self.job.variables(), self.algorithm.variables()].concat()
    }

    /// The settings from the flags and, for those not given, from the environment.
    pub fn config(&self) -> switchsum::Result<Config> {
        let flags = self.variables();
        Config::from_vars(|name| match flags.iter().find(|flag| flag.0 == name) {
            Some((_, value)) => Some(value.clone()),
            None => std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()),
        })
    }
}

impl PlaceSettings {
    /// The variables that the given flags stand for.
    pub fn variables(&self) -> Variables {
        given([
            variable("RANK", &self.rank),
            variable("WORLD_SIZE", &self.world_size),
            variable("SWITCHSUM_SWITCH", &self.switch),
            variable("SWITCHSUM_RENDEZVOUS", &self.rendezvous),
            variable("SWITCHSUM_IFNAME", &self.ifname),
        ])
    }
}

impl JobSettings {
    /// The variables that the given flags stand for.
    pub fn variables(&self) -> Variables {
        given([
            variable("SWITCHSUM_JOB", &self.job),
            variable("SWITCHSUM_BITS", &self.bits),
            variable("SWITCHSUM_SHM", &self.shm),
            variable("SWITCHSUM_SLOTS", &self.slots),
            variable("SWITCHSUM_LANES", &self.lanes),
            variable("SWITCHSUM_TIMEOUT", &self.timeout),
            variable("SWITCHSUM_HEARTBEAT_TIMEOUT", &self.heartbeat_timeout),
            variable("SWITCHSUM_PORTS", &self.ports),
            variable("SWITCHSUM_KEY", &self.key),
        ])
    }
}

impl AlgorithmSetting {
    /// The variable that the flag stands for, if it was given.
    pub fn variables(&self) -> Variables {
        given([variable("SWITCHSUM_ALGORITHM", &self.algorithm)])
    }
}

fn variable(name: &'static str, value: &Option<impl ToString>) -> Option<(&'static str, String)> {
    value.as_ref().map(|value| (name, value.to_string()))
}

fn given<const N: usize>(variables: [Option<(&'static str, String)>; N]) -> Variables {
    variables.into_iter().flatten().collect()
}
