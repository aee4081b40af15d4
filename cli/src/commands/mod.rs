//! One module a command.

mod bench;
mod cancel;
mod circuit;
mod completions;
mod conform;
mod demo;
mod exec;
mod model_options;
mod predict;
mod rack_options;
mod reduce;
mod run;
mod settings;
mod status;
mod switch;
mod switch_options;
mod switch_p4;
mod train;

use std::ffi::OsString;

/// A command's exit status, or the error to print.
pub type Outcome = Result<u8, Box<dyn std::error::Error>>;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Run(run::Args),
    Exec(exec::Args),
    Switch(switch::Args),
    Conform(conform::Args),
    Status(status::Args),
    Cancel(cancel::Args),
    Reduce(reduce::Args),
    Bench(bench::Args),
    Train(train::Args),
    Predict(predict::Args),
    Circuit(circuit::Args),
    Completions(completions::Args),
    #[command(name = switchsum_testbed::INIT_COMMAND, hide = true)]
    RackInit,
    #[command(name = demo::RANK_COMMAND, hide = true)]
    DemoRank(demo::RankArgs),
}

impl Command {
    pub fn run(self, launcher: &[OsString]) -> Outcome {
        match self {
            Self::Demo(args) => args.run(launcher),
            Self::DemoRank(args) => args.run(),
            Self::Run(args) => args.run(launcher),
            Self::Exec(args) => args.run(),
            Self::RackInit => Ok(switchsum_testbed::init().map(|()| 0)?),
            Self::Switch(args) => args.run(),
            Self::Conform(args) => args.run(launcher),
            Self::Status(args) => args.run(),
            Self::Cancel(args) => args.run(),
            Self::Reduce(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Train(args) => args.run(),
            Self::Predict(args) => args.run(),
            Self::Circuit(args) => args.run(),
            Self::Completions(args) => args.run(),
        }
    }
}
