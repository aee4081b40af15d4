//! What the ranks of `switchsum reduce`, `bench` and `demo` do, and the tensor files that they read.
//!
//! ```
//! use switchsum::{Config, Group};
//! use switchsum_workloads::demo;
//!
//! let mut group = Group::join(Config::new(0, 1))?;
//! let outcome = demo::sum(&mut group, 1000)?;
//! assert_eq!(outcome.wrong, 0);
//! # Ok::<(), switchsum_workloads::Error>(())
//! ```

pub mod bench;
pub mod demo;
mod error;
mod file;
pub mod memory;
pub mod reduce;
mod together;

pub use error::Error;
pub use file::{FileError, Output};
pub use together::join_only_to_abort;
