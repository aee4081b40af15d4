mod draw;

use std::io::{self, ErrorKind, Write};

use super::Outcome;
use super::switch_options::SwitchOptions;

/// Show a switch's jobs, ranks, slots, counters and drops, and whom each job waits for
///
/// With no flag it asks the switch in SWITCHSUM_SWITCH, or else that of your one running rack. Any
/// switch of a tree reports the whole tree.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum status
  switchsum status --switch 10.0.0.254
  switchsum status --json | jq '.jobs[] | {name, waiting_for}'")]
pub struct Args {
    #[command(flatten)]
    switch: SwitchOptions,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (stream, whom) = self.switch.connect()?;
        let status = switchsum::admin::status(stream)
            .map_err(|why| format!("no status from {whom}: {why}"))?;
        let text = match self.json {
            true => serde_json::to_string(&status)? + "\n",
            false => draw::status(&status),
        };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(0),
        }
    }
}
