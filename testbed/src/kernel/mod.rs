//! The kernel's interfaces. All of the crate's `unsafe` is here.

#[allow(unsafe_code)]
pub mod clone;
#[allow(unsafe_code)]
pub mod namespace;
pub mod netlink;
#[allow(unsafe_code)]
pub mod packet;
pub mod processes;
#[allow(unsafe_code)]
pub mod signal;
