//! A rank's settings, and how they are read from its environment.

mod address;
mod interface;
mod job_name;
mod launcher;
#[cfg(test)]
mod tests;
mod vars;

use std::fmt;
use std::io::Write;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Bits};
use switchsum_protocol::limits::{
    MAX_LANES, MAX_LISTED_SWITCHES, MAX_NAME_BYTES, MAX_RANKS, MAX_SLOTS, MIN_LANES, MIN_SLOTS,
};

pub use self::address::Address;
pub(crate) use self::interface::Interface;
#[doc(hidden)]
pub use self::vars::Vars;
use crate::error::{Error, Result};

/// PyTorch's default `MASTER_PORT`, plus one.
const RENDEZVOUS_PORT: u16 = 29501;

/// The name of the algorithm that [`Config::direct`] stands for.
const DIRECT: &str = "direct";

/// The longest is as good as for ever, and still fits 32 bits of milliseconds.
const HEARTBEAT_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(4_000_000);

/// Says whether a blocked call should stop. See [`Config::interrupt`].
pub type InterruptHook = Arc<dyn Fn() -> bool + Send + Sync>;
/// Takes a warning. See [`Config::notice`].
pub type NoticeHook = Arc<dyn Fn(&str) + Send + Sync>;
/// Does a little of the program's own work. See [`Config::progress`].
pub type ProgressHook = Arc<dyn Fn() + Send + Sync>;

/// Who a rank is and how it reaches the others. Each field's variable is in brackets.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// This rank, from 0 (`RANK`, or that of `mpirun` or `srun`).
    pub rank: usize,
    /// Ranks in the job (`WORLD_SIZE`, or that of `mpirun` or `srun`).
    pub world_size: usize,
    /// The switch, as `HOST[:PORT]`, or several with commas between, which share the job's traffic
    /// (`SWITCHSUM_SWITCH`). With none, ranks go direct.
    pub switch: Option<String>,
    /// The job's name (`SWITCHSUM_JOB`, or one derived from the launcher's variables).
    pub job: String,
    /// Where ranks meet when there is no switch: a `HOST[:PORT]` of rank 0
    /// (`SWITCHSUM_RENDEZVOUS`, or `MASTER_ADDR` at `MASTER_PORT` + 1).
    pub rendezvous: Option<String>,
    /// The switch, the ring, or whichever is to be had (`SWITCHSUM_ALGORITHM`).
    pub algorithm: Algorithm,
    /// With [`Algorithm::Ring`]: ranks exchange shares directly (`SWITCHSUM_ALGORITHM=direct`).
    pub direct: bool,
    /// The width of an element in a sum or average of `f32`, `f16` or `bf16` whose call names none
    /// (`SWITCHSUM_BITS`).
    pub bits: Bits,
    /// Whether to share memory with the ranks of this host (`SWITCHSUM_SHM`, 1 or 0).
    pub shm: bool,
    /// The pool to ask the switch for (`SWITCHSUM_SLOTS`). By default, about 1 MiB of chunks.
    pub slots: Option<usize>,
    /// The chunk size to ask the switch for (`SWITCHSUM_LANES`). By default, what the MTU holds.
    pub lanes: Option<usize>,
    /// How long to wait for a rank that is alive but late (`SWITCHSUM_TIMEOUT`, in seconds).
    pub timeout: Duration,
    /// How long to wait for a silent rank, link or switch (`SWITCHSUM_HEARTBEAT_TIMEOUT`, in
    /// seconds). The largest of a job's ranks holds.
    pub heartbeat_timeout: Duration,
    /// The TCP ports on which ranks listen for each other (`SWITCHSUM_PORTS`). By default, any.
    pub ports: Option<RangeInclusive<u16>>,
    /// The device or label whose address to use (`SWITCHSUM_IFNAME`). By default, the routing
    /// table's choice.
    pub ifname: Option<String>,
    /// A secret that keeps other processes out of the job (`SWITCHSUM_KEY`).
    pub key: Option<String>,
    /// Called about 20 times a second by a thread that is blocked in this library. If it returns
    /// true, the call fails with [`crate::ErrorKind::Interrupted`]. For programs that catch Ctrl-C.
    pub interrupt: Option<InterruptHook>,
    /// Takes the warnings about fallbacks and late ranks, which otherwise go to stderr.
    pub notice: Option<NoticeHook>,
    /// Called about every millisecond by a thread that is in a blocking call, for another library
    /// that moves only while it is asked to, as MPI does.
    pub progress: Option<ProgressHook>,
    /// The launcher says that all ranks are on this host.
    pub(crate) is_one_host: bool,
    /// The name that `job` was given for want of a better one.
    generic_job: Option<String>,
}

impl Config {
    /// The defaults, with no switch and no rendezvous.
    pub fn new(rank: usize, world_size: usize) -> Self {
        Self {
            rank,
            world_size,
            switch: None,
            job: job_name::DEFAULT.into(),
            rendezvous: None,
            algorithm: Algorithm::Auto,
            direct: false,
            bits: Bits::Full,
            shm: true,
            slots: None,
            lanes: None,
            timeout: Duration::from_secs(600),
            heartbeat_timeout: Duration::from_secs(7),
            ports: None,
            ifname: None,
            key: None,
            interrupt: None,
            notice: None,
            progress: None,
            is_one_host: false,
            generic_job: Some(job_name::DEFAULT.into()),
        }
    }

    /// Reads the process's environment.
    pub fn from_env() -> Result<Self> {
        Self::from_vars(environment)
    }

    /// Whether the environment gives this process a rank or a world size, for a program that can
    /// also run alone. A Slurm batch script has neither until it runs `srun`.
    pub fn is_launched() -> bool {
        launcher::is_launched(Vars(&environment))
    }

    /// Reads the variables from `lookup`, so that flags or arguments can stand in for some of
    /// them. An empty variable counts as unset.
    pub fn from_vars(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let vars = Vars(&lookup);
        let (rank, world_size) = launcher::identity(vars)?;
        let mut config = Self::new(rank, world_size);
        config.switch = vars.text("SWITCHSUM_SWITCH");
        config.is_one_host = launcher::is_one_host(vars, world_size);
        config.rendezvous = match config.switch {
            Some(_) => vars.text("SWITCHSUM_RENDEZVOUS"),
            None => rendezvous(vars)?,
        };
        if let Some(name) = vars.text("SWITCHSUM_ALGORITHM") {
            let named = |error| Error::settings(format!("SWITCHSUM_ALGORITHM: {error}"));
            config.set_algorithm(&name).map_err(named)?;
        }
        config.bits =
            vars.parse("SWITCHSUM_BITS", "32, 16 or 8", |it| it.parse().ok())?.unwrap_or_default();
        config.shm = vars.switch("SWITCHSUM_SHM")?.unwrap_or(config.shm);
        config.slots = vars.number("SWITCHSUM_SLOTS")?;
        config.lanes = vars.number("SWITCHSUM_LANES")?;
        config.timeout = vars.seconds("SWITCHSUM_TIMEOUT")?.unwrap_or(config.timeout);
        if let Some(timeout) = vars.seconds("SWITCHSUM_HEARTBEAT_TIMEOUT")? {
            config.heartbeat_timeout = timeout.min(*HEARTBEAT_TIMEOUTS.end());
        }
        config.ports = vars.ports("SWITCHSUM_PORTS")?;
        config.ifname = vars.text("SWITCHSUM_IFNAME");
        config.key = vars.text("SWITCHSUM_KEY");
        (config.job, config.generic_job) = match vars.text("SWITCHSUM_JOB") {
            Some(name) => (name, None),
            None => {
                let switch = config.controller_address()?.filter(|_| config.switch.is_some());
                let derived = job_name::derive(vars, world_size, switch.as_ref());
                (derived.name.clone(), derived.is_generic.then_some(derived.name))
            }
        };
        config.validate()?;
        Ok(config)
    }

    /// Sets [`Self::algorithm`] and [`Self::direct`] from `auto`, `switch`, `ring` or `direct`.
    pub fn set_algorithm(&mut self, name: &str) -> Result<()> {
        let direct = name.eq_ignore_ascii_case(DIRECT);
        let algorithm = if direct { Ok(Algorithm::Ring) } else { name.parse() };
        // The error ends in the list of names.
        self.algorithm =
            algorithm.map_err(|error| Error::settings(format!("{error}, {DIRECT}")))?;
        self.direct = direct;
        Ok(())
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let within = |name: &str, value: Option<usize>, range: RangeInclusive<usize>| match value {
            Some(value) if !range.contains(&value) => Err(Error::settings(format!(
                "{name} is {value}, and must be from {} to {}",
                range.start(),
                range.end()
            ))),
            _ => Ok(()),
        };
        within("WORLD_SIZE", Some(self.world_size), 1..=MAX_RANKS)?;
        within("RANK", Some(self.rank), 0..=self.world_size - 1)?;
        within("SWITCHSUM_SLOTS", self.slots, MIN_SLOTS..=MAX_SLOTS)?;
        within("SWITCHSUM_LANES", self.lanes, MIN_LANES..=MAX_LANES)?;
        within("the length of SWITCHSUM_JOB in bytes", Some(self.job.len()), 1..=MAX_NAME_BYTES)?;
        if let Some(reason) = self.bits.refusal(self.world_size) {
            return Err(Error::settings(format!("SWITCHSUM_BITS: {reason}")));
        }
        if self.timeout.is_zero() {
            return Err(Error::settings("SWITCHSUM_TIMEOUT must be more than 0 seconds"));
        }
        if !HEARTBEAT_TIMEOUTS.contains(&self.heartbeat_timeout) {
            return Err(Error::settings(format!(
                "SWITCHSUM_HEARTBEAT_TIMEOUT is {}, and must be from {} to {} seconds",
                self.heartbeat_timeout.as_secs_f64(),
                HEARTBEAT_TIMEOUTS.start().as_secs(),
                HEARTBEAT_TIMEOUTS.end().as_secs()
            )));
        }
        if let Some(ports) = self.ports.as_ref().filter(|it| it.is_empty() || *it.start() == 0) {
            return Err(Error::settings(format!(
                "SWITCHSUM_PORTS is {}-{}, and must be LOW-HIGH, with LOW from 1 to HIGH",
                ports.start(),
                ports.end()
            )));
        }
        self.controller_address().map(drop)
    }

    /// Where the controller is: at the first switch, or else at the rendezvous.
    pub fn controller_address(&self) -> Result<Option<Address>> {
        Ok(self.controller_addresses()?.into_iter().next())
    }

    /// Every switch, or else the rendezvous.
    pub(crate) fn controller_addresses(&self) -> Result<Vec<Address>> {
        let (name, text, port) = match (&self.switch, &self.rendezvous) {
            (Some(text), _) => ("SWITCHSUM_SWITCH", text, switchsum_protocol::wire::DEFAULT_PORT),
            (None, Some(text)) => ("SWITCHSUM_RENDEZVOUS", text, RENDEZVOUS_PORT),
            (None, None) => return Ok(Vec::new()),
        };
        let invalid = |rule: &str| Error::settings(format!("{name} is {text:?}, and must {rule}"));
        let is_list = self.switch.is_some();
        let addresses = Address::parse_list(text, port)
            .filter(|it| is_list || it.len() == 1)
            .ok_or_else(|| {
                let list = if is_list { ", or a list of such with commas between" } else { "" };
                invalid(&format!("be HOST or HOST:PORT, with a name or an IPv4 address{list}"))
            })?;
        if addresses.len() > MAX_LISTED_SWITCHES {
            return Err(invalid(&format!("list at most {MAX_LISTED_SWITCHES} switches")));
        }
        match (1..addresses.len()).find(|&it| addresses[..it].contains(&addresses[it])) {
            Some(repeat) => Err(invalid(&format!("not list {} twice", addresses[repeat]))),
            None => Ok(addresses),
        }
    }

    /// What to bind sockets to, if `ifname` is set. It looks the controller's name up.
    pub(crate) fn interface(&self) -> Result<Option<Interface>, String> {
        let Some(name) = &self.ifname else { return Ok(None) };
        let controller = self.controller_address().ok().flatten();
        let controller = controller.and_then(|it| Some(*it.resolve().ok()?.ip()));
        interface::find(name, controller).map(Some).map_err(|error| {
            format!("cannot use SWITCHSUM_IFNAME {name:?}: {error}; `ip addr` lists the interfaces")
        })
    }

    /// The address that `ifname` stands for, if it is set and has one.
    pub fn source_address(&self) -> Result<Option<Ipv4Addr>> {
        Ok(self.interface().map_err(Error::settings)?.and_then(|it| it.address))
    }

    /// A warning for a job on a shared switch, if nothing gave it a name of its own.
    pub(crate) fn unnamed_warning(&self) -> Option<String> {
        (self.generic_job.as_ref() == Some(&self.job)).then(|| {
            "the job has no name of its own, so the ranks of another unnamed job on this switch \
             could join it; set SWITCHSUM_JOB"
                .into()
        })
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupt.as_ref().is_some_and(|interrupt| interrupt())
    }

    pub(crate) fn warn(&self, what: fmt::Arguments<'_>) {
        let message = format!("rank {} of job {:?}: {what}", self.rank, self.job);
        match &self.notice {
            Some(notice) => notice(&message),
            // One write, so that the lines of ranks that share a terminal do not interleave.
            None => drop(std::io::stderr().write_all(format!("warning: {message}\n").as_bytes())),
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("rank", &self.rank)
            .field("world_size", &self.world_size)
            .field("switch", &self.switch)
            .field("job", &self.job)
            .field("rendezvous", &self.rendezvous)
            .field("algorithm", &self.algorithm)
            .field("direct", &self.direct)
            .field("bits", &self.bits)
            .field("shm", &self.shm)
            .field("slots", &self.slots)
            .field("lanes", &self.lanes)
            .field("timeout", &self.timeout)
            .field("heartbeat_timeout", &self.heartbeat_timeout)
            .field("ports", &self.ports)
            .field("is_one_host", &self.is_one_host)
            .field("ifname", &self.ifname)
            .field("key", &self.key.as_ref().map(|_| "(secret)"))
            .finish_non_exhaustive()
    }
}

fn rendezvous(vars: Vars<'_>) -> Result<Option<String>> {
    if let Some(address) = vars.text("SWITCHSUM_RENDEZVOUS") {
        return Ok(Some(address));
    }
    let Some(host) = vars.text("MASTER_ADDR") else { return Ok(None) };
    let next_port = |text: &str| text.parse::<u16>().ok()?.checked_add(1);
    let port = vars.parse("MASTER_PORT", "a port below 65535", next_port)?;
    Ok(Some(format!("{host}:{}", port.unwrap_or(RENDEZVOUS_PORT))))
}

/// One of the process's variables, as every setting is read.
pub fn environment(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}
