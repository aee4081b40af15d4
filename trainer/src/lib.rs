//! A small model language and its distributed trainer.
//!
//! A [`Model`] compiles to a [`graph`], which the [`cpu`] back end runs a mini-batch at a time.
//! [`train`] is one rank of a run, and [`predict`] applies its checkpoint.
//!
//! ```
//! use switchsum_trainer::{Model, Sizes, cpu::Machine};
//!
//! let source = "version 1\n input x[2]\n output y\n param w[2]\n loss = (sum[i](w[i] * x[i]) - y)^2";
//! let graph = Model::parse("example", source)?.compile(&Sizes::new())?;
//!
//! let (fields, params) = ([vec![1.0, 2.0], vec![4.0]], [vec![1.0, 1.0]]);
//! let mut machine = Machine::<f32>::new(&graph, 1)?;
//! assert_eq!(machine.pass(1, &fields, &params).value(graph.params[0].gradient), [-2.0, -4.0]);
//! # Ok::<(), switchsum_trainer::Error>(())
//! ```

mod checkpoint;
pub mod cpu;
mod data;
mod error;
pub mod graph;
mod language;
pub mod limits;
mod predict;
mod random;
mod score;
mod train;

pub use data::{DataFile, Decimal};
pub use error::{Error, Result};
pub use language::{Model, ModelError, Sizes};
pub use predict::{Predictions, predict};
pub use score::Score;
pub use train::{Epoch, Event, Existing, Optimizer, Options, Sample, device, train, train_on};
