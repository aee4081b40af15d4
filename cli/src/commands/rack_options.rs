//! The options that describe a rack, shared by every command that builds one.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use switchsum_testbed::{Delay, Ending, PerLink, Probability, Rack, RackSpec, Rate, Target};
use switchsum_workloads::bench::parse_size;

use super::settings::Variables;
use super::switch::metrics_address;

#[derive(clap::Args)]
#[command(next_help_heading = "Rack options")]
pub struct RackOptions {
    /// What does the switching; a bridge sums nothing, so ranks use the ring
    /// [default: emulator, or bridge with --servers]
    #[arg(long, value_parser = targets())]
    target: Option<Target>,
    /// Add K reduction servers to a bridge: hosts, serverN, that run `switch --listen`
    #[arg(long, value_name = "K", default_value_t = 0)]
    servers: usize,
    /// With --target bmv2: run this P4 program in place of the built-in one
    #[arg(long, value_name = "FILE.p4")]
    program: Option<PathBuf>,
    /// Spread the ranks over K leaf switches under a spine
    #[arg(long, value_name = "K", default_value_t = 1)]
    racks: usize,
    /// Spread the ranks over H hosts, neighbours together [default: one for each rank]
    #[arg(long, value_name = "H")]
    hosts: Option<usize>,
    /// Start a switch again when it dies
    #[arg(long)]
    restart_switch: bool,
    /// Each switch's slot memory, in bytes, K, M or G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    switch_memory: Option<usize>,
    /// Each switch's threads [default: 1]
    #[arg(long, value_name = "N")]
    switch_threads: Option<usize>,
    /// Every link's MTU, from 576 to 9000 [default: 1500]
    #[arg(long, value_name = "BYTES")]
    mtu: Option<u32>,
    /// Carry wire packets only: the kernel segments offloaded frames and fills in checksums
    #[arg(long)]
    no_offload: bool,
    /// The seed of the links' faults
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Capture the switch's packets; leaves write FILE with their name before its extension
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Serve the switch's Prometheus metrics at IP:PORT, or at a PORT on loopback; leaves take the next ports
    #[arg(long, value_name = "ADDR", value_parser = metrics_address)]
    metrics: Option<SocketAddr>,
    /// Limit each direction of every link (1gbit), of one rank's (3=100mbit), of one server's
    /// (server0=50mbit) or of all servers' (servers=10gbit)
    #[arg(long, value_name = "[LINK=]RATE")]
    rate: Vec<LinkValue<Rate>>,
    /// What may wait in each direction of a link with a --rate, in bytes, K, M or G [default: 16M]
    #[arg(long, value_name = "[LINK=]SIZE")]
    queue: Vec<LinkValue<Size>>,
    /// Delay each direction, such as 5ms
    #[arg(long, value_name = "[LINK=]TIME")]
    delay: Vec<LinkValue<Delay>>,
    /// Lose this fraction of wire packets in each direction, such as 0.01
    #[arg(long, value_name = "[LINK=]P")]
    loss: Vec<LinkValue<Probability>>,
    /// Deliver this fraction of wire packets twice
    #[arg(long, value_name = "[LINK=]P")]
    duplicate: Vec<LinkValue<Probability>>,
    /// Let this fraction of wire packets be overtaken
    #[arg(long, value_name = "[LINK=]P")]
    reorder: Vec<LinkValue<Probability>>,
}

/// One value of a link option.
#[derive(Clone)]
enum LinkValue<T> {
    Any(PerLink<T>),
    Server(PerLink<T>),
}

impl<T: FromStr<Err = String>> FromStr for LinkValue<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((server, value)) = text.strip_prefix("server").and_then(|it| it.split_once('='))
        else {
            return text.parse().map(Self::Any);
        };
        let unknown = |_| format!("\"server{server}\" before the = is neither serverN nor servers");
        let rank = (server != "s").then(|| server.parse()).transpose().map_err(unknown)?;
        Ok(Self::Server(PerLink { rank, value: value.parse()? }))
    }
}

/// Parts an option's values into those for any link and those for servers' links.
fn part<T: Into<U>, U>(values: Vec<LinkValue<T>>) -> (Vec<PerLink<U>>, Vec<PerLink<U>>) {
    let (mut any, mut servers) = (Vec::new(), Vec::new());
    for given in values {
        let (list, PerLink { rank, value }) = match given {
            LinkValue::Any(given) => (&mut any, given),
            LinkValue::Server(given) => (&mut servers, given),
        };
        list.push(PerLink { rank, value: value.into() });
    }
    (any, servers)
}

#[derive(Clone)]
struct Size(usize);

impl From<Size> for usize {
    fn from(size: Size) -> Self {
        size.0
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_size(text).map(Self).map_err(|error| error.to_string())
    }
}

fn targets() -> impl TypedValueParser<Value = Target> {
    PossibleValuesParser::new(Target::ALL.iter().map(|target| target.name()))
        .try_map(|name| name.parse::<Target>())
}

impl RackOptions {
    pub fn spec(self, ranks: usize) -> RackSpec {
        let mut spec = RackSpec::new(ranks);
        spec.target =
            self.target.unwrap_or(if self.servers > 0 { Target::Bridge } else { spec.target });
        spec.servers = self.servers;
        spec.program = self.program.map(Into::into);
        spec.racks = self.racks;
        spec.hosts = self.hosts;
        spec.restart_switch = self.restart_switch;
        spec.switch_memory = self.switch_memory;
        spec.switch_threads = self.switch_threads;
        spec.mtu = self.mtu;
        spec.offload = !self.no_offload;
        spec.seed = self.seed;
        spec.pcap = self.pcap.map(Into::into);
        spec.metrics = self.metrics;
        (spec.links.rate, spec.server_links.rate) = part(self.rate);
        (spec.links.queue, spec.server_links.queue) = part(self.queue);
        (spec.links.delay, spec.server_links.delay) = part(self.delay);
        (spec.links.loss, spec.server_links.loss) = part(self.loss);
        (spec.links.duplicate, spec.server_links.duplicate) = part(self.duplicate);
        (spec.links.reorder, spec.server_links.reorder) = part(self.reorder);
        spec
    }
}

/// The ranks' settings for a launch. A bad one is refused here once, and not by every rank.
pub fn checked_variables(settings: Variables) -> switchsum::Result<Vec<(OsString, OsString)>> {
    let lone_rank = [("RANK", "0".to_owned()), ("WORLD_SIZE", "1".to_owned())];
    switchsum::Config::from_vars(|name| {
        settings
            .iter()
            .chain(&lone_rank)
            .find(|setting| setting.0 == name)
            .map(|setting| setting.1.clone())
    })?;
    Ok(settings.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
}

/// Builds a rack, and tells the user what they could not know of it.
pub fn start(spec: &RackSpec, launcher: &[OsString]) -> switchsum_testbed::Result<Rack> {
    let progress = match spec.target {
        Target::Bmv2 => ProgressBar::new_spinner().with_message("compiling the P4 program"),
        _ => ProgressBar::hidden(),
    };
    progress.enable_steady_tick(Duration::from_millis(100));
    let rack = Rack::start(spec, launcher);
    progress.finish_and_clear();
    let rack = rack?;
    if let Some(warnings) = rack.compiler_warnings() {
        say(format_args!("the P4 compiler warns:\n{warnings}"));
    }
    if let Some(why) = rack.fallback() {
        say(format_args!("running over loopback, unshaped, because {why}"));
    }
    for (switch, address) in rack.metrics() {
        say(format_args!("metrics of {switch} at http://{address}/metrics"));
    }
    Ok(rack)
}

/// Takes the rack down, so that no rank's output follows ours, and gives the status to exit with.
pub fn finish(rack: Rack, ending: Ending) -> u8 {
    drop(rack);
    if ending != Ending::Success {
        say(ending);
    }
    ending.exit_code()
}

/// Warns if links lost more than they were asked to, which would spoil a measurement.
pub fn warn_of_overflow(links: &[switchsum_testbed::LinkCounters]) {
    let frames: u64 = links.iter().map(|link| link.overflowed).sum();
    if frames > 0 {
        say(format_args!(
            "the fault relay fell behind and lost {frames} frames more than asked; \
             lower --rate, or raise net.core.rmem_max"
        ));
    }
}

/// Prints the tool's own message in one write, so that it does not mix with the ranks'.
pub fn say(message: impl Display) {
    let _ = std::io::stderr().write_all(format!("switchsum: {message}\n").as_bytes());
}
