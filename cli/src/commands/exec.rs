use std::ffi::{OsStr, OsString};

use switchsum_testbed::RunningRack;

use super::Outcome;

/// Run a command on one host of a running rack, without the rank variables
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum exec rank0 -- ping -c 3 rank1
  switchsum exec --rack 4242 switch -- tcpdump -i rank0
  switchsum exec --shell switch 'kill -9 $SWITCHSUM_SWITCH_PID'
  switchsum exec rank0 -- mpirun --mca plm_rsh_agent 'switchsum exec --shell' -H rank0,rank1 hostname")]
pub struct Args {
    /// The rack: the process id of its `run` [default: SWITCHSUM_RACK, else your only rack]
    #[arg(long, value_name = "ID")]
    rack: Option<String>,
    /// Join the command's words and give them to sh, as ssh does; a launch agent needs this
    #[arg(long)]
    shell: bool,
    /// rankN or switch; in a tree also spine or leafN; under --hosts also hostN; under --servers also serverN
    host: String,
    /// The command
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> Outcome {
        let command = match self.shell {
            true => vec!["/bin/sh".into(), "-c".into(), self.command.join(OsStr::new(" "))],
            false => self.command,
        };
        Ok(RunningRack::find(self.rack.as_deref())?.exec(&self.host, command)?.code())
    }
}
