use std::io::Write;
use std::path::PathBuf;

use switchsum::{Group, Op, Reduction};
use switchsum_workloads::join_only_to_abort;
use switchsum_workloads::reduce::Task;

use super::Outcome;
use super::settings::RankSettings;
use crate::progress;

/// Reduce a .npy or .safetensors file over all ranks, as one of them
///
/// Every rank's file must hold the same names, types and shapes. Every rank writes the same bytes,
/// with the metadata of rank 0's file. If any rank cannot read its input, no rank writes an output.
/// With avg, a tensor of integers must be equal on all ranks, and is kept as it is.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  switchsum run -n 4 -- switchsum reduce --input 'grad-{rank}.safetensors' --output sum.safetensors
  mpirun -n 8 switchsum reduce --switch 10.0.0.1 --op avg --input model.npy --output mean.npy")]
pub struct Args {
    /// The file to read; {rank} stands for this rank's number
    #[arg(long, value_name = "PATH")]
    input: PathBuf,
    /// The file to write, in the input's format; {rank} stands for this rank's number
    #[arg(long, value_name = "PATH")]
    output: PathBuf,
    /// sum, avg, min or max
    #[arg(long, default_value = "sum")]
    op: Op,
    /// Sum floats with the error bound of f64, for three times the traffic
    #[arg(long)]
    precise: bool,
    #[command(flatten)]
    settings: RankSettings,
}

impl Args {
    pub fn run(self) -> Outcome {
        let config = self.settings.config()?;
        let reduction = Reduction::new(self.op, self.precise);
        let task = match Task::prepare(&self.input, &self.output, config.rank, reduction) {
            Ok(task) => task,
            Err(error) => {
                // The user hears first: telling the other ranks means waiting for all of them.
                let _ = std::io::stderr().write_all(format!("error: {error}\n").as_bytes());
                join_only_to_abort(config, &error);
                return Ok(1);
            }
        };
        let mut group = Group::join(config)?;
        let bar = progress::bar(group.rank(), "reducing", task.bytes());
        // The bar shows at once, and not only when the first result is back.
        bar.tick();
        let mut log = progress::Log::new(group.rank());
        task.run(&mut group, |bytes| {
            bar.inc(bytes);
            log.update(&bar);
        })?;
        Ok(0)
    }
}
