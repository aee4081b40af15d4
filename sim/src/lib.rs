//! Runs switchsum's real sessions, controller and pipeline in virtual time, and compares every
//! result with a reference. One seed decides everything, so a failure can be replayed.
//!
//! ```
//! use switchsum_sim::Scenario;
//!
//! let report = Scenario::draw(7).run()?;
//! assert!(report.events > 0);
//! # Ok::<(), switchsum_sim::Violation>(())
//! ```

mod draw;
pub mod fuzz;
mod judge;
mod network;
mod process;
mod program;
mod reference;
mod rounding;
mod scenario;
mod switch;
mod tcp;
mod trial;
mod work;
mod world;

pub use scenario::{Job, Link, Mismatch, Report, Scenario, Violation};
pub use trial::{Ending, Harm, Incident, Moment, Outcome, Server, Transfer, Trial};
