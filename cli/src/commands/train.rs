use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use indicatif::ProgressBar;
use switchsum::{Algorithm, Config, Group};
use switchsum_accelerator::Simulation;
use switchsum_trainer::{Epoch, Event, Existing, Model, Optimizer, Options};

use super::Outcome;
use super::circuit::{CHIP_HELP, find_chip};
use super::model_options::ModelOptions;
use super::predict::{DATA, Files, say};
use super::settings::RankSettings;

const TRAINING: &str = "Training";
/// Lines of text for a whole run, at most. With `--json` every epoch has one.
const LINES: u64 = 20;

/// Train a model, alone or as one rank of several
///
/// Each rank keeps its own shard of the data, and ranks average through the switch. With {rank} in the
/// data's path, each reads a file of its own. Rank 0 prints, and writes the checkpoint.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  switchsum train logistic.model --data train.csv
  switchsum run -n 4 -- switchsum train network.model --data train.csv --test test.csv --set hidden=64
  switchsum train network.model --data train-images-idx3-ubyte.gz --resume
  switchsum run -n 4 -- switchsum train logistic.model --data train.csv --device circuit")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Go on from the checkpoint, with its settings; start afresh if there is none yet
    #[arg(long)]
    resume: bool,
    /// Replace the checkpoint even if it holds an unfinished run, or something else
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,
    /// Print one JSON object for each epoch
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    model: ModelOptions,
    /// Held-out data to score after each epoch
    #[arg(long, value_name = "FILE", help_heading = DATA)]
    test: Option<PathBuf>,
    /// The labels of IDX held-out data
    #[arg(long, value_name = "FILE", requires = "test", help_heading = DATA)]
    test_labels: Option<PathBuf>,
    /// The share of rows to hold out and score [default: 0.1, or 0 with --test]
    #[arg(long, value_name = "FRACTION", conflicts_with = "test", help_heading = DATA)]
    holdout: Option<f64>,

    /// Passes over the data [default: 10, or enough for 2000 steps]
    #[arg(long, value_name = "N", help_heading = TRAINING)]
    epochs: Option<u64>,
    /// Rows in a step, over all ranks [default: 64]
    #[arg(long, value_name = "ROWS", help_heading = TRAINING)]
    batch: Option<usize>,
    /// adam or sgd [default: adam]
    #[arg(long, value_name = "NAME", help_heading = TRAINING)]
    optimizer: Option<Optimizer>,
    /// The first step's learning rate [default: 0.01]
    #[arg(long, value_name = "R", help_heading = TRAINING)]
    rate: Option<f64>,
    /// Step t has the rate R / (1 + D * t) [default: 0.002]
    #[arg(long, value_name = "D", help_heading = TRAINING)]
    decay: Option<f64>,
    /// Average the model every N steps, instead of the gradients at every step [default: 1]
    #[arg(long, value_name = "N", help_heading = TRAINING)]
    local_steps: Option<u64>,
    /// Fixes the first weights, the rows held out and their order [default: 0]
    #[arg(long, value_name = "S", help_heading = TRAINING)]
    seed: Option<u64>,
    /// Where gradients are computed
    #[arg(long, value_name = "NAME", default_value = "cpu", help_heading = TRAINING)]
    device: Device,
    #[arg(long, value_name = "NAME", help = CHIP_HELP, help_heading = TRAINING)]
    chip: Option<PathBuf>,

    #[command(flatten)]
    rank: RankSettings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Device {
    /// In 32-bit floats
    Cpu,
    /// In fixed point, on the Verilog that `switchsum circuit` writes, simulated by Verilator
    Circuit,
}

/// The rank's settings; or, if neither a flag nor a launcher gives it a place, those of a world of one.
fn config(mut settings: RankSettings) -> switchsum::Result<Config> {
    if !Config::is_launched() && settings.place.rank.or(settings.place.world_size).is_none() {
        (settings.place.rank, settings.place.world_size) = (Some(0), Some(1));
    }
    let mut config = settings.config()?;
    if config.world_size == 1 && config.switch.is_none() && config.algorithm == Algorithm::Auto {
        // With nothing to send, having no switch is not worth a warning.
        config.algorithm = Algorithm::Ring;
    }
    Ok(config)
}

impl Args {
    fn options(&self) -> Options {
        let mut options = Options::new(self.files.source.data(), self.files.weights());
        options.test =
            self.test.as_ref().map(|test| self.files.source.file(test, &self.test_labels));
        options.existing = match (self.resume, self.overwrite) {
            (true, _) => Existing::Resume,
            (_, true) => Existing::Overwrite,
            _ => Existing::ReplaceFinished,
        };
        self.model.apply(&mut options);
        options.holdout = self.holdout;
        (options.epochs, options.batch, options.local_steps) =
            (self.epochs, self.batch, self.local_steps);
        (options.optimizer, options.rate, options.decay) = (self.optimizer, self.rate, self.decay);
        options.seed = self.seed;
        options
    }

    fn simulation(&self) -> Result<Option<Simulation>, Box<dyn std::error::Error>> {
        match (self.device, &self.chip) {
            (Device::Cpu, None) => Ok(None),
            (Device::Cpu, Some(_)) => Err("--chip goes with --device circuit".into()),
            (Device::Circuit, chip) => Ok(Some(Simulation::new(find_chip(chip)?))),
        }
    }

    pub fn run(self) -> Outcome {
        let (model, options) = (Model::read(&self.files.source.model)?, self.options());
        let mut simulation = self.simulation()?;
        let mut group = Group::join(config(self.rank)?)?;
        let leads = group.rank() == 0;
        let mut report =
            Report { json: self.json, epochs: 0, bar: ProgressBar::hidden(), failure: None };
        let device = simulation.as_mut().map(|it| it as _);
        let outcome =
            switchsum_trainer::train_on(device, model, &options, &mut group, &mut |event| {
                if leads {
                    report.hear(event);
                }
            });
        report.bar.finish_and_clear();
        outcome?;
        if leads {
            say(format_args!("the weights are in {}", options.weights.display()));
        }
        report
            .failure
            .map_or(Ok(0), |error| Err(format!("cannot print the epochs: {error}").into()))
    }
}

struct Report {
    json: bool,
    epochs: u64,
    bar: ProgressBar,
    /// Training goes on without its output: the checkpoint is what matters.
    failure: Option<std::io::Error>,
}

impl Report {
    fn hear(&mut self, event: Event) {
        match event {
            Event::Note(note) => say(note),
            Event::Started { done, epochs, steps } => {
                self.bar = crate::progress::bar(0, "training", (epochs - done) * steps);
                self.epochs = epochs;
            }
            Event::Step => self.bar.inc(1),
            Event::Epoch(epoch) => self.epoch(epoch),
            _ => {}
        }
    }

    fn epoch(&mut self, epoch: &Epoch) {
        let loss = epoch.loss.map_or(String::new(), |loss| format!("  loss {loss:.4}"));
        let held_out = epoch.held_out.map_or(String::new(), |score| format!("  held out: {score}"));
        let text = format!("epoch {}/{}{loss}", epoch.epoch, self.epochs);
        self.bar.set_message(text.clone());
        let line = if self.json {
            serde_json::to_string(epoch).expect("an epoch is plain numbers")
        } else if epoch.epoch == self.epochs
            || epoch.epoch.is_multiple_of(self.epochs.div_ceil(LINES))
        {
            text + &held_out + &epoch.cycles.map_or(String::new(), |it| format!("  {it} cycles"))
        } else {
            return;
        };
        let printed = self.bar.suspend(|| writeln!(std::io::stdout(), "{line}"));
        self.failure = self
            .failure
            .take()
            .or(printed.err().filter(|error| error.kind() != ErrorKind::BrokenPipe));
    }
}
