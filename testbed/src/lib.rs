//! Racks of ranks in Linux namespaces, with shaped and faulty links. They need no root and no
//! outside program.
//!
//! A [`Rack`] is a handle on one child process, the rack's *init*, which owns every namespace, link
//! and process, and ends them all when the handle closes. Other processes of the same user reach it
//! as a [`RunningRack`]. Every call blocks, and none needs or minds an async runtime of the caller's.
//!
//! ```no_run
//! use switchsum_testbed::{Launch, Rack, RackSpec};
//!
//! let mut spec = RackSpec::new(4);
//! spec.links.rate.push("1gbit".parse()?);
//! let mut rack = Rack::start(&spec, &["switchsum".into()])?;
//! let ending = rack.run(Launch::new(vec!["hostname".into()]), |notice| eprintln!("{notice}"))?;
//! assert_eq!(ending.exit_code(), 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod channel;
pub mod conform;
mod ending;
mod environment;
mod error;
mod event_loop;
mod init;
mod kernel;
mod launch;
mod link;
mod message;
mod metrics;
mod rack;
mod relay;
mod running;
mod signals;
mod spec;
mod topology;
mod units;

pub use ending::Ending;
pub use error::{Error, Result};
pub use init::{INIT_COMMAND, init};
pub use launch::{Launch, Notice};
pub use link::{BURST_BYTES, LinkCounters, LinkOptions, PerLink};
pub use message::Exit;
pub use rack::Rack;
pub use running::RunningRack;
pub use spec::{RackSpec, Target};
pub use units::{Delay, Probability, Rate};
