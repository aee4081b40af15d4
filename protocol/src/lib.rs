//! The switchsum protocol: wire and number formats, and the state machines of a rank, a slot
//! and the controller. Nothing here does I/O or reads a clock, so the host agent, the
//! emulator and the simulator all run the same code.
//!
//! ```
//! use switchsum_protocol::slot::{Arrival, SlotCopy};
//! use switchsum_protocol::wire::Combine;
//! use switchsum_protocol::{Round, Sender};
//!
//! let mut copy = SlotCopy::before(Round(0));
//! assert_eq!(copy.contribute(Round(0), Sender(0), Combine::Add, 7), Arrival::First);
//! assert_eq!(copy.contribute(Round(0), Sender(0), Combine::Add, 7), Arrival::Repeat);
//! ```

mod action;
pub mod call;
pub mod control;
pub mod failure;
mod hash;
mod ids;
pub mod job;
pub mod limits;
mod mesh;
pub mod number;
mod outbox;
pub mod session;
pub mod slot;
mod timer;
pub mod wire;
pub mod work;
pub mod worker;

pub use ids::{Epoch, JobId, Rank, Round, Sender, SlotIndex};
pub use session::Session;
