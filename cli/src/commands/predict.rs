use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use switchsum_trainer::{DataFile, Decimal, Model};

use super::Outcome;

/// Apply a trained model to rows of data, and print its predictions as CSV
///
/// Columns are matched to the training data's by name if both files have a header, else by place.
/// If the file has the target too, the score goes to stderr.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  switchsum predict logistic.model --weights logistic.safetensors --data new.csv > predictions.csv
  switchsum predict network.model --data t10k-images-idx3-ubyte.gz --scores")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// After each label, print the model's own numbers, such as probabilities
    #[arg(long)]
    scores: bool,
}

/// The files that `train` and `predict` both take.
#[derive(clap::Args)]
pub struct Files {
    #[command(flatten)]
    pub source: Source,
    /// The checkpoint [default: the model's name with .safetensors, in this folder]
    #[arg(long, value_name = "FILE", alias = "checkpoint")]
    weights: Option<PathBuf>,
}

/// A model and its data.
#[derive(clap::Args)]
pub struct Source {
    /// The model file
    pub model: PathBuf,
    /// CSV, LIBSVM or IDX data, plain or as gzip, bzip2 or xz
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The labels of IDX data [default: the data's name with labels-idx1 for images-idx3]
    #[arg(long, value_name = "FILE", help_heading = DATA)]
    labels: Option<PathBuf>,
    /// The row of a CSV file's header, or 0 for none [default: found from the file]
    #[arg(long, value_name = "ROW", help_heading = DATA)]
    header: Option<usize>,
    /// A CSV file's decimal mark: point or comma [default: found from the file]
    #[arg(long, value_name = "MARK", help_heading = DATA)]
    decimal: Option<Decimal>,
}

pub const DATA: &str = "Data";

impl Source {
    pub fn data(&self) -> DataFile {
        self.file(&self.data, &self.labels)
    }

    /// A file that is laid out as the data is.
    pub fn file(&self, path: &PathBuf, labels: &Option<PathBuf>) -> DataFile {
        let mut file = DataFile::new(path);
        (file.labels, file.header, file.decimal) = (labels.clone(), self.header, self.decimal);
        file
    }
}

impl Files {
    pub fn weights(&self) -> PathBuf {
        let default = || {
            PathBuf::from(self.source.model.file_name().unwrap_or_default())
                .with_extension("safetensors")
        };
        self.weights.clone().unwrap_or_else(default)
    }
}

/// Writes a line to stderr in one piece, so that ranks which share a terminal do not interleave.
pub fn say(line: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

impl Args {
    pub fn run(self) -> Outcome {
        let predictions = switchsum_trainer::predict(
            Model::read(&self.files.source.model)?,
            &self.files.weights(),
            &self.files.source.data(),
        )?;
        predictions.notes.iter().for_each(say);
        match predictions.write_csv(std::io::stdout().lock(), self.scores) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(format!("cannot write the predictions: {error}").into());
            }
            _ => predictions
                .score
                .iter()
                .for_each(|score| say(format_args!("{} rows: {score}", score.rows))),
        }
        Ok(0)
    }
}
