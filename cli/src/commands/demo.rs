use std::ffi::OsString;
use std::fmt::Write as _;
use std::io::Write;
use std::time::Duration;

use indicatif::{HumanBytes, ProgressBar};
use switchsum::{Algorithm, Config, Group};
use switchsum_testbed::{
    BURST_BYTES, Error, Launch, LinkCounters, Rack, RackSpec, Rate, RunningRack, Target,
};
use switchsum_workloads::demo;

use super::Outcome;
use super::rack_options::{self, RackOptions, say};
use super::settings::JobSettings;

/// The hidden command that is one rank of the demo.
pub const RANK_COMMAND: &str = "demo-rank";
/// Shared among the links by default, so that they are the limit and a laptop's processor is not.
const TOTAL_MBIT: usize = 1000;
/// Over all ranks. bmv2 interprets each packet, and takes a second or two over this much.
const BMV2_BYTES: u64 = 512 << 10;
const BMV2_PURPOSE: &str = "bmv2 interprets the P4 program packet by packet. It shows that the \
    program is right, and its time\nsays nothing of a real switch's. For speed, run `switchsum demo`.";
/// With more links than this, the table gives only the busiest of each kind.
const MAX_ROWS: usize = 20;

/// Sum gradients through a switch and round a ring on the same links, and compare
///
/// It needs no arguments, root or other program. Unless --rate is given, the ranks' links have
/// 1gbit between them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum demo
  switchsum demo -n 8 --rate 1gbit --loss 0.01
  switchsum demo -n 16 --racks 4
  switchsum demo --servers 4
  switchsum demo --target bmv2")]
pub struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", default_value_t = 4)]
    ranks: usize,
    #[command(flatten)]
    rack: RackOptions,
    #[command(flatten)]
    job: JobSettings,
}

impl Args {
    pub fn run(self, launcher: &[OsString]) -> Outcome {
        let variables = rack_options::checked_variables(self.job.variables())?;
        let (spec, mut rack) = start_shaped(self.rack.spec(self.ranks), launcher)?;
        let rates = (0..spec.ranks).map(Some).chain((spec.racks > 1).then_some(None));
        let slowest = rates
            .filter_map(|link| spec.links.rate_of(link))
            .min_by_key(|rate| rate.bits_per_second());
        let mut bytes = tensor_bytes(spec.ranks, slowest);
        if spec.target == Target::Bmv2 {
            bytes = bytes.min(BMV2_BYTES / spec.ranks.next_power_of_two() as u64);
        }
        let uneven = spec.links.rate.iter().any(|rate| rate.rank.is_some());
        let more = if uneven { " or faster" } else { "" };
        let links = slowest.map_or("loopback".into(), |rate| format!("{rate}{more} links"));
        let tree = if spec.racks > 1 { format!(" in {} racks", spec.racks) } else { String::new() };
        let target = match spec.servers {
            0 => spec.target.to_string(),
            servers => format!("{} with {}", spec.target, plural(servers, "server")),
        };
        let size = HumanBytes(bytes);
        writeln!(
            std::io::stdout(),
            "Summing {size} of f32 gradients a rank: {ranks}{tree} on {links}, {target}\n",
            ranks = plural(spec.ranks, "rank")
        )?;

        if bytes < 8 * u64::from(BURST_BYTES) && slowest.is_some() && spec.target != Target::Bmv2 {
            let burst = HumanBytes(BURST_BYTES.into());
            say(format_args!(
                "a link passes its first {burst} at once, so these times flatter both sums; for a \
                 fair race, give --rate 10mbit or more"
            ));
        }

        let command = [RANK_COMMAND.into(), (bytes / 4).to_string().into()];
        let mut launch = Launch::new([launcher, &command].concat());
        launch.command.extend((spec.servers > 0).then(|| "--servers".into()));
        launch.variables = variables;
        let ending = rack.run(launch, say)?;
        rack_options::warn_of_overflow(&rack.links().unwrap_or_default());
        let status = rack_options::finish(rack, ending);
        if status == 0 && spec.target == Target::Bmv2 {
            writeln!(std::io::stdout(), "{BMV2_PURPOSE}")?;
        }
        Ok(status)
    }
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Builds the rack with a default rate, or without one where links cannot be shaped.
fn start_shaped(
    spec: RackSpec,
    launcher: &[OsString],
) -> Result<(RackSpec, Rack), Box<dyn std::error::Error>> {
    let mut shaped = spec.clone();
    // First, so that every rate of the user's wins over it.
    shaped
        .links
        .rate
        .insert(0, format!("{}mbit", (TOTAL_MBIT / spec.ranks.max(1)).max(1)).parse()?);
    Ok(match rack_options::start(&shaped, launcher) {
        Err(Error::NeedsNamespaces { .. }) => (spec.clone(), rack_options::start(&spec, launcher)?),
        rack => (shaped, rack?),
    })
}

/// About a second's worth of the slowest link, and at most 1 GiB over all ranks.
fn tensor_bytes(ranks: usize, slowest: Option<Rate>) -> u64 {
    let most = ((1 << 30) / ranks.next_power_of_two() as u64).min(64 << 20);
    slowest.map_or(most, |rate| (rate.bits_per_second() / 8).next_power_of_two().min(most))
}

#[derive(clap::Args)]
pub struct RankArgs {
    count: usize,
    #[arg(long)]
    servers: bool,
}

impl RankArgs {
    /// Rank 0 reads the links' counters before and after each timed sum, and prints.
    pub fn run(self) -> Outcome {
        let config = Config::from_env()?;
        let rack = (config.rank == 0).then(|| RunningRack::find(None)).transpose()?;
        let progress =
            if rack.is_some() { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        progress.enable_steady_tick(Duration::from_millis(100));
        let mut readings = Vec::new();
        let read = |group: &Group| {
            progress.set_message(format!("summing by the {}", group.info().algorithm));
            readings.extend(rack.as_ref().map(RunningRack::links));
            group.stats().bytes_sent
        };
        let summed = match config.switch {
            Some(_) => {
                let first = if self.servers { Algorithm::Auto } else { Algorithm::Switch };
                demo::race_with(first, &config, self.count, read)
                    .map(|race| vec![race.switch, race.ring])
            }
            None => demo::sum_counting(&mut Group::join(config)?, self.count, read)
                .map(|ring| vec![ring]),
        };
        progress.finish_and_clear();
        let sums = summed?;
        if rack.is_none() {
            return Ok(0);
        }
        let readings = readings.into_iter().collect::<Result<Vec<_>, _>>()?;
        let traffic =
            sums.iter().zip(readings.chunks(2)).map(|(sum, pair)| sent(sum, &pair[0], &pair[1]));
        std::io::stdout()
            .write_all(table(&sums, &traffic.collect::<Vec<_>>(), self.count)?.as_bytes())?;
        writeln!(std::io::stdout(), "\n{}", demo::conclusion(&sums)?)?;
        Ok(0)
    }
}

/// The bytes that each host sent up its link. Loopback has no links, so there the ranks' own counts serve.
fn sent(
    sum: &demo::Outcome,
    before: &[LinkCounters],
    after: &[LinkCounters],
) -> Vec<(String, u64)> {
    if after.is_empty() {
        return sum
            .bytes_sent
            .iter()
            .enumerate()
            .map(|(rank, &bytes)| (format!("rank{rank}"), bytes))
            .collect();
    }
    before
        .iter()
        .zip(after)
        .map(|(before, after)| (after.host.clone(), after.bytes_up - before.bytes_up))
        .collect()
}

/// One column for each sum.
fn table(
    sums: &[demo::Outcome],
    traffic: &[Vec<(String, u64)>],
    count: usize,
) -> Result<String, std::fmt::Error> {
    let tensor = count as f64 * 4.0;
    let mut text = String::new();
    let mut row = |label: &str, cell: &dyn Fn(usize) -> String| {
        let cells: String = (0..sums.len()).map(|column| format!("{:>22}", cell(column))).collect();
        writeln!(text, "{label:<20}{cells}")
    };
    row("", &|column| sums[column].algorithm.to_string())?;
    row("time", &|column| format!("{:.3} s", sums[column].seconds))?;
    row("goodput", &|column| format!("{:.1} Mbit/s", tensor * 8e-6 / sums[column].seconds))?;
    let names: Vec<&str> = traffic[0].iter().map(|(host, _)| host.as_str()).collect();
    let amount = |bytes: u64| format!("{} ({:.2}x)", HumanBytes(bytes), bytes as f64 / tensor);
    if names.len() <= MAX_ROWS {
        for (link, name) in names.iter().enumerate() {
            row(&format!("sent by {name}"), &|column| amount(traffic[column][link].1))?;
        }
    } else {
        for kind in ["rank", "leaf", "server"]
            .into_iter()
            .filter(|kind| names.iter().any(|name| name.starts_with(kind)))
        {
            let of_kind =
                |column: usize| traffic[column].iter().filter(|(host, _)| host.starts_with(kind));
            row(&format!("most sent by a {kind}"), &|column| {
                amount(of_kind(column).fold(0, |most, link| link.1.max(most)))
            })?;
        }
    }
    Ok(text)
}
