//! The switchsum emulator: an Ethernet switch in user space that sums packets as they pass.
//!
//! [`Switch`] runs one on raw sockets or on UDP. [`Pipeline`] is the part that sums; it does no I/O,
//! so tests and simulations drive it directly:
//!
//! ```
//! use switchsum_protocol::job::JobEntry;
//! use switchsum_protocol::wire::{Header, Kind};
//! use switchsum_protocol::{Epoch, JobId, Round, Sender, SlotIndex};
//! use switchsum_switch::Pipeline;
//!
//! let senders = vec!["10.0.0.1:5000".parse()?, "10.0.0.2:5000".parse()?];
//! let (job, epoch, round) = (JobId(0), Epoch(7), Round(0));
//! let entry =
//!     JobEntry { job, epoch, base: 0, slots: 1, lanes: 1, first_round: round, senders, parent: None };
//! let mut switch = Pipeline::new(1024);
//! switch.install(&entry)?;
//!
//! let mut sums = Vec::new();
//! for (index, lane) in [20i32, 22].into_iter().enumerate() {
//!     let sender = Sender(index as u16);
//!     let header = Header { kind: Kind::Add, job, epoch, sender, slot: SlotIndex(0), round, check: 1 };
//!     let packet = [&header.to_bytes()[..], &lane.to_be_bytes()].concat();
//!     let outcome = switch.receive(entry.senders[index], &packet, |reply| sums.push(reply.chunk.to_vec()));
//!     assert_eq!(outcome, Ok(Kind::Add));
//! }
//! assert_eq!(sums, [42i32.to_be_bytes()]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backlog;
mod bind;
mod capture;
mod config;
mod control;
mod counters;
mod engine;
mod error;
#[doc(hidden)]
pub mod ethernet;
mod fabric;
mod listen;
mod metrics;
mod outbox;
mod pipeline;
#[doc(hidden)]
pub mod port;
mod stack;
#[doc(hidden)]
pub mod summing;
mod switch;
mod threads;
mod waiter;

pub use config::{
    Attachment, Config, DEFAULT_JOBS_PER_HOST, DEFAULT_MEMORY, Driver, MAX_MEMORY, MAX_PORTS,
    MAX_THREADS,
};
pub use control::Backend;
pub use counters::{Counters, DropReason};
pub use error::Error;
pub use ethernet::mac_of;
pub use pipeline::{Destination, InstallError, Link, Output, Peer, Pipeline, Reply};
pub use switch::{Stopper, Switch};
