//! Collective operations that let the switch do the adding.
//!
//! Each rank of a job joins a [`Group`] and makes the same calls in the same order. Every rank gets
//! the same bits, or an [`Error`] that names the cause.
//!
//! ```no_run
//! use switchsum::{Group, Op};
//!
//! let mut group = Group::from_env()?;
//! let mut gradients = vec![0.5f32; 1 << 20];
//! group.all_reduce(&mut gradients, Op::Sum)?;
//!
//! // Or in the background, while this thread computes:
//! let handle = group.all_reduce_async(gradients, Op::Avg);
//! let gradients = handle.wait()?;
//! # Ok::<(), switchsum::Error>(())
//! ```

pub mod admin;
mod agent;
mod collectives;
mod config;
mod driver;
mod element;
mod error;
mod exchanges;
mod group;
mod handle;
mod info;
mod keeper;
mod operation;
mod rendezvous;
#[doc(hidden)]
pub mod server;
mod shm;
mod socket;
mod streams;
mod sync;
mod task;
mod transfer;
mod udp;

pub use half::{bf16, f16};
pub use switchsum_protocol::call::{
    Algorithm, Bits, Collective, DataType, Op, Path, Reduction, UnknownName,
};
pub use switchsum_protocol::failure::ErrorKind;
pub use switchsum_protocol::worker::Tensor;

pub use self::config::{Address, Config, InterruptHook, NoticeHook, ProgressHook};
#[doc(hidden)]
pub use self::config::{Vars, environment};
#[doc(hidden)]
pub use self::element::add_floats;
pub use self::element::{Element, Float};
pub use self::error::{Error, Result};
pub use self::group::Group;
pub use self::handle::Handle;
pub use self::info::{Info, Stats};
pub use self::keeper::Aborter;
pub use self::operation::Operation;
pub use self::rendezvous::Rendezvous;
pub use self::streams::Descriptors;
pub use self::transfer::Transfer;
