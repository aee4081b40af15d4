use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use switchsum_testbed::{Launch, LinkCounters};
use switchsum_workloads::Output;

use super::Outcome;
use super::rack_options::{self, RackOptions, say};
use super::settings::{AlgorithmSetting, JobSettings};

const COUNTERS_VERSION: u32 = 1;

/// Build a rack, run a command once for each rank, and remove everything
///
/// By default each rank is a host of its own, rankN. It has RANK, WORLD_SIZE, SWITCHSUM_SWITCH and
/// PyTorch's variables set. The exit status is that of the first rank that fails.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum run -n 4 -- python train.py
  switchsum run -n 4 --rate 1gbit --loss 0.01 -- switchsum bench -b 1M -e 64M
  switchsum run -n 16 --racks 4 --rate 1gbit --rate 3=100mbit -- switchsum bench")]
pub struct Args {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N")]
    ranks: usize,
    /// Write what each link carried to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    counters: Option<PathBuf>,
    /// Leave the other ranks running when one dies; exit with 0 if the survivors do
    #[arg(long)]
    keep_going: bool,
    /// The command for every rank
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    rack: RackOptions,
    #[command(flatten)]
    job: JobSettings,
    #[command(flatten)]
    algorithm: AlgorithmSetting,
}

impl Args {
    pub fn run(self, launcher: &[OsString]) -> Outcome {
        let unwritable =
            |path: &Path, error: io::Error| format!("cannot write {}: {error}", path.display());
        let check = |path| {
            Output::check(path)
                .map(|output| (path, output))
                .map_err(|error| unwritable(path, error))
        };
        let counters = self.counters.as_deref().map(check).transpose()?;
        let mut launch = Launch::new(self.command);
        launch.keep_going = self.keep_going;
        launch.variables = rack_options::checked_variables(
            [self.job.variables(), self.algorithm.variables()].concat(),
        )?;
        let mut rack = rack_options::start(&self.rack.spec(self.ranks), launcher)?;
        if let (Some(why), Some(_)) = (rack.fallback(), &self.counters) {
            return Err(switchsum_testbed::Error::NeedsNamespaces {
                option: "--counters".into(),
                why: why.into(),
            }
            .into());
        }
        if io::stderr().is_terminal() {
            say(format_args!("rack {} is up", rack.id()));
        }
        let ending = rack.run(launch, say)?;
        let links = rack.links();
        rack_options::warn_of_overflow(links.as_deref().unwrap_or_default());
        if let Some((path, output)) = counters {
            write_counters(output, &links?).map_err(|error| unwritable(path, error))?;
        }
        Ok(rack_options::finish(rack, ending))
    }
}

fn write_counters(mut output: Output, links: &[LinkCounters]) -> io::Result<()> {
    let counters = serde_json::json!({ "version": COUNTERS_VERSION, "links": links });
    output.stage(&[format!("{counters:#}\n").as_bytes()])?;
    output.commit()
}
