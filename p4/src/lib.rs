//! The switchsum pipeline in P4, and the writes with which a controller programs it.
//!
//! [`bmv2`] compiles the v1model program and drives a running `simple_switch`. [`tofino`] gives the
//! same writes in the terms of BF Runtime, and with the feature `tofino` sends them:
//!
//! ```
//! use switchsum_p4::{Host, Wiring, tofino};
//!
//! let rank = Host { address: "10.0.0.2".parse()?, mac: [2, 0, 0, 0, 0, 2], port: 4 };
//! let wiring = Wiring { address: "10.0.0.1:7786".parse()?, hosts: vec![rank] };
//! let updates = tofino::start(&wiring);
//! assert!(updates.iter().any(|update| update.table == "pipe.SumIngress.forward.hosts"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
pub mod bmv2;
mod codes;
mod error;
mod hosts;
mod json;
mod sources;
pub mod tofino;
mod writes;

pub use backend::{Connection, DataPlane};
pub use error::Error;
pub use writes::{Host, Wiring};
