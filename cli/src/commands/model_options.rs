use switchsum_trainer::Options;

use super::predict::DATA;

/// What settles a model's graph beside its files. `train` and `circuit` both take it.
#[derive(clap::Args)]
pub struct ModelOptions {
    /// Give a const of the model another value; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = constant)]
    set: Vec<(String, f64)>,
    /// The column to predict, by name or number; repeat it for several [default: target, label or the last]
    #[arg(long, value_name = "COLUMN", help_heading = DATA)]
    target: Option<Vec<String>>,
    /// A column to leave out, by name or number; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = DATA)]
    ignore: Option<Vec<String>>,
    /// Use numbers as they are, instead of bringing each column to mean 0 and deviation 1
    #[arg(long, help_heading = DATA)]
    no_standardize: bool,
}

fn constant(text: &str) -> Result<(String, f64), String> {
    let pair = text
        .split_once('=')
        .and_then(|(name, value)| Some((name.trim().to_owned(), value.trim().parse().ok()?)));
    pair.ok_or_else(|| "expected a name and a number, such as hidden=64".to_owned())
}

impl ModelOptions {
    pub fn apply(&self, options: &mut Options) {
        options.constants = self.set.clone();
        (options.target, options.ignore) = (self.target.clone(), self.ignore.clone());
        options.standardize = self.no_standardize.then_some(false);
    }
}
