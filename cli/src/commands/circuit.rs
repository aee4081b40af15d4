use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use switchsum_accelerator::{Chip, Circuit, Inputs};
use switchsum_trainer::{Model, Options, Sample};

use super::Outcome;
use super::model_options::ModelOptions;
use super::predict::{Source, say};

pub const CHIP_HELP: &str =
    "The circuit's chip: vu9p, zynq-7020, ecp5-85, or a TOML file of your own [default: ecp5-85]";
/// The rows that choose the formats, and that the test bench runs.
const SAMPLE_ROWS: usize = 100;

/// Plan an FPGA accelerator for a model's gradient, and write its Verilog
///
/// The folder gets the Verilog in rtl/, the program, a self-checking test bench, and a report with the
/// plans considered and a picture of the mapping. This needs no other tool.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  switchsum circuit logistic.model --data train.csv --output circuit
  switchsum circuit network.model --data train.csv --set hidden=784 --chip vu9p --output circuit")]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The folder to write. Files of an earlier circuit in it are replaced
    #[arg(long, value_name = "DIR")]
    output: PathBuf,
    #[arg(long, value_name = "NAME", help = CHIP_HELP)]
    chip: Option<PathBuf>,
    /// Rows that the chip takes in a step, between reading the model and writing the gradients
    #[arg(long, value_name = "ROWS", default_value_t = 1024)]
    batch: usize,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelOptions,
}

pub fn find_chip(name: &Option<PathBuf>) -> switchsum_accelerator::Result<Chip> {
    Chip::find(name.as_deref().unwrap_or(Chip::DEFAULT.as_ref()))
}

impl Args {
    pub fn run(self) -> Outcome {
        let (model, chip) = (Model::read(&self.source.model)?, find_chip(&self.chip)?);
        let mut options = Options::new(self.source.data(), PathBuf::new());
        self.model.apply(&mut options);
        options.holdout = Some(0.0);
        let sample = Sample::take(model, &options, SAMPLE_ROWS.min(self.batch))?;
        sample.notes.iter().for_each(say);

        let inputs = Inputs::new(sample.rows, &sample.fields, &sample.weights);
        let circuit = Circuit::plan(&sample.graph, &chip, self.batch, inputs)?;
        circuit.warning().iter().for_each(say);
        circuit.write(&self.output)?;
        let report = circuit.report();
        let text = if self.json { serde_json::to_string(&report)? } else { report.to_string() };
        match writeln!(std::io::stdout(), "{text}") {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(format!("cannot print the report: {error}").into());
            }
            _ => say(format_args!("the circuit is in {}", self.output.display())),
        }
        Ok(0)
    }
}
