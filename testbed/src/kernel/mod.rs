//! The kernel's interfaces. All of the crate's `unsafe` is here.

#[allow(unsafe_code)]
pub mod clone;
#[allow(unsafe_code)]
pub mod ethtool;
#[allow(unsafe_code)]
pub mod namespace;
pub mod netlink;
pub mod processes;
#[allow(unsafe_code)]
pub mod signal;
