//! Whole jobs on real sockets: the library's collectives, and what every fault comes to.

mod actor;
mod bits;
mod collectives;
mod failover;
mod faults;
mod hosts;
mod racks;
mod releases;
mod servers;
mod sharing;
mod shrinking;
#[allow(dead_code)]
#[path = "../rack/support.rs"]
mod support;
mod traffic;
mod transfers;
mod world;
