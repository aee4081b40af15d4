use std::io::{self, Write};

use super::Outcome;
use super::switch_options::SwitchOptions;

/// End a job: its ranks fail with no failover, and its row and slots are freed at once
///
/// A job that has a key takes that key, or the switch's admin key. With no --switch or --rack it
/// asks the switch in SWITCHSUM_SWITCH, or else that of your one running rack.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum cancel resnet
  switchsum cancel resnet --switch 10.0.0.254 --admin-key \"$(cat admin.key)\"")]
pub struct Args {
    /// The job's name, as `status` shows it
    job: String,
    #[command(flatten)]
    switch: SwitchOptions,
    /// The job's key
    #[arg(long, env = "SWITCHSUM_KEY", hide_env_values = true)]
    key: Option<String>,
    /// The key that the switch was started with
    #[arg(long, value_name = "KEY", env = "SWITCHSUM_ADMIN_KEY", hide_env_values = true)]
    admin_key: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let (job, (stream, whom)) = (&self.job, self.switch.connect()?);
        let [key, admin_key] = [&self.key, &self.admin_key]
            .map(|key| key.as_deref().map(str::trim).filter(|key| !key.is_empty()));
        switchsum::admin::cancel(stream, job, key, admin_key)
            .map_err(|why| format!("cannot cancel job {job:?} at {whom}: {why}"))?;
        match self.json {
            true => writeln!(io::stdout(), "{}", serde_json::json!({ "cancelled": job }))?,
            false => writeln!(io::stdout(), "cancelled job {job:?}")?,
        }
        Ok(0)
    }
}
