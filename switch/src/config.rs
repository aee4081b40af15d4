//! What a switch is asked to be.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use switchsum_protocol::control::Pipes;
use switchsum_protocol::failure::printable;
use switchsum_protocol::limits::MAX_NAME_BYTES;

use crate::Error;

/// Bytes of lane registers unless [`Config::memory`] says otherwise.
pub const DEFAULT_MEMORY: usize = 32 << 20;
/// Jobs that one host may be in unless [`Config::jobs_per_host`] says otherwise.
pub const DEFAULT_JOBS_PER_HOST: usize = 128;
/// The most bytes of lane registers.
pub const MAX_MEMORY: usize = 1 << 31;
/// The most ports.
pub const MAX_PORTS: usize = 256;
/// The most threads.
pub const MAX_THREADS: usize = 32;

/// How frames reach a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// The first of the others that this system has.
    #[default]
    Auto,
    /// Linux raw sockets that read and write many packets as one frame. Needs Linux 6.2.
    Offload,
    /// Linux raw sockets that write batches of single frames.
    Batch,
    /// pnet, one frame a system call, and a thread to read each port.
    Portable,
}

/// How the switch meets the network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// As an Ethernet switch between interfaces, with an IP stack of its own.
    Ports {
        /// The interfaces' names.
        interfaces: Vec<String>,
        /// The switch's address, which the kernel must not have.
        address: Ipv4Addr,
        /// Bits in the network's prefix.
        prefix: u8,
        /// How frames reach a port.
        driver: Driver,
    },
    /// As a host, on a UDP and a TCP socket with one port number. Port 0 picks a free one.
    Listen(SocketAddrV4),
}

/// A switch's settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How it meets the network.
    pub attachment: Attachment,
    /// Bytes of lane registers, shared by all jobs.
    pub memory: usize,
    /// The switch above this one in a tree.
    pub parent: Option<SocketAddrV4>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
    /// Where to write a capture.
    pub pcap: Option<PathBuf>,
    /// Its name in `status` and in errors. The default is its address.
    pub name: Option<String>,
    /// A secret with which any job can be cancelled. In a tree, the root's holds.
    pub admin_key: Option<String>,
    /// The most jobs in which one host may have ranks. In a tree, the root's holds.
    pub jobs_per_host: usize,
    /// Threads that move and sum packets. A switch with ports uses at most one for each.
    pub threads: usize,
    /// Whether a switch with ports has the kernel replicate its results, where that is allowed.
    pub replication: bool,
    /// For a data plane that knows only some hosts: a job gets slots only within one pipe.
    pub pipes: Option<Pipes>,
}

impl Config {
    /// A lone switch with the default memory.
    pub fn new(attachment: Attachment) -> Self {
        Self {
            attachment,
            memory: DEFAULT_MEMORY,
            parent: None,
            metrics: None,
            pcap: None,
            name: None,
            admin_key: None,
            jobs_per_host: DEFAULT_JOBS_PER_HOST,
            threads: 1,
            replication: true,
            pipes: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.memory > MAX_MEMORY {
            let (asked, most) = (self.memory, MAX_MEMORY >> 30);
            return Err(Error::Config(format!(
                "{asked} bytes of switch memory is past the limit of {most}G"
            )));
        }
        let is_bad = |name: &String| {
            !(1..=MAX_NAME_BYTES).contains(&name.len()) || printable(name) != **name
        };
        if self.name.as_ref().is_some_and(is_bad) {
            return Err(Error::Config(format!(
                "a switch's name must be 1 to {MAX_NAME_BYTES} bytes, with no control characters"
            )));
        }
        if !(1..=MAX_THREADS).contains(&self.threads) {
            return Err(Error::Config(format!("--threads must be from 1 to {MAX_THREADS}")));
        }
        if self.jobs_per_host == 0 {
            return Err(Error::Config("--jobs-per-host must be at least 1".into()));
        }
        Ok(())
    }
}
