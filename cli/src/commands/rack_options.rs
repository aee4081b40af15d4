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
    #[arg(long, default_value_t, value_parser = targets())]
    target: Target,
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
    /// Limit each direction of every link (1gbit), or of one rank's (3=100mbit)
    #[arg(long, value_name = "[RANK=]RATE")]
    rate: Vec<PerLink<Rate>>,
    /// What may wait in each direction of a link with a --rate, in bytes, K, M or G [default: 16M]
    #[arg(long, value_name = "[RANK=]SIZE")]
    queue: Vec<PerLink<Size>>,
    /// Delay each direction, such as 5ms
    #[arg(long, value_name = "[RANK=]TIME")]
    delay: Vec<PerLink<Delay>>,
    /// Lose this fraction of wire packets in each direction, such as 0.01
    #[arg(long, value_name = "[RANK=]P")]
    loss: Vec<PerLink<Probability>>,
    /// Deliver this fraction of wire packets twice
    #[arg(long, value_name = "[RANK=]P")]
    duplicate: Vec<PerLink<Probability>>,
    /// Let this fraction of wire packets be overtaken
    #[arg(long, value_name = "[RANK=]P")]
    reorder: Vec<PerLink<Probability>>,
}

#[derive(Clone)]
struct Size(usize);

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
        spec.target = self.target;
        spec.program = self.program.map(Into::into);
        spec.racks = self.racks;
        spec.hosts = self.hosts;
        spec.restart_switch = self.restart_switch;
        spec.switch_memory = self.switch_memory;
        spec.mtu = self.mtu;
        spec.offload = !self.no_offload;
        spec.seed = self.seed;
        spec.pcap = self.pcap.map(Into::into);
        spec.metrics = self.metrics;
        spec.links.rate = self.rate;
        let in_bytes = |PerLink { rank, value: Size(value) }| PerLink { rank, value };
        spec.links.queue = self.queue.into_iter().map(in_bytes).collect();
        spec.links.delay = self.delay;
        spec.links.loss = self.loss;
        spec.links.duplicate = self.duplicate;
        spec.links.reorder = self.reorder;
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
