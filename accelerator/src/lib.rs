//! Turns a model's gradient into an FPGA accelerator, after CoSMIC (Park et al., MICRO 2017).
//!
//! The Verilog in `rtl/` is one template. For a model and a [`Chip`], the planner chooses its
//! parameters and the mapper writes its program: that is a [`Circuit`]. A [`Simulation`] is a device
//! for the trainer, which runs that Verilog under Verilator. `docs/circuit.md` is the guide.
//!
//! ```
//! use switchsum_accelerator::{Chip, Circuit, Inputs};
//! use switchsum_trainer::{Model, Sizes};
//!
//! let source = "version 1\n input x[2]\n output y\n param w[2]\n loss = (sum[i](w[i] * x[i]) - y)^2";
//! let graph = Model::parse("example", source)?.compile(&Sizes::new())?;
//!
//! let (fields, weights) = ([vec![1.0, 2.0], vec![4.0]], [vec![1.0, 1.0]]);
//! let chip = Chip::find("zynq-7020".as_ref())?;
//! let circuit = Circuit::plan(&graph, &chip, 64, Inputs::new(1, &fields, &weights))?;
//! assert!(circuit.report().to_string().contains("cycles a row"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod accuracy;
mod chip;
mod dataflow;
mod design;
mod device;
mod driver;
mod error;
mod formats;
mod instruction;
mod mapper;
mod output;
mod planner;
mod ranges;
mod reference;
mod simulator;
mod table;
#[cfg(test)]
mod tests;
mod verilog;

pub use chip::Chip;
pub use dataflow::Inputs;
pub use device::Simulation;
pub use error::{Error, Result};
pub use output::{Circuit, Report};
