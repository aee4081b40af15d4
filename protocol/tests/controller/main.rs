//! The controller, driven through its bytes in virtual time.

mod admission;
mod cancel;
mod ending;
mod features;
mod harness;
mod heartbeats;
mod limits;
mod resume;
mod slots;
mod trees;
