//! The variables that processes in a rack are given.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use crate::topology::{RANK_INTERFACE, Topology};

/// Names the rack that a process is in.
pub const RACK: &str = "SWITCHSUM_RACK";
/// For a command on a switch's host: the switch's process.
pub const SWITCH_PID: &str = "SWITCHSUM_SWITCH_PID";
const RANK_VARIABLES: [&str; 10] = [
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "GLOO_SOCKET_IFNAME",
    "SWITCHSUM_JOB",
    "SWITCHSUM_SWITCH",
];
/// PyTorch's default. Nothing else listens in a new namespace.
const MASTER_PORT: u16 = 29500;

/// The caller's environment, without what a rack sets for one rank or host.
pub fn inherited() -> Vec<(OsString, OsString)> {
    std::env::vars_os()
        .filter(|(name, _)| name != SWITCH_PID && !RANK_VARIABLES.iter().any(|it| name == it))
        .collect()
}

/// What the ranks of one job are told about their rack.
pub struct RankVariables<'a> {
    topology: &'a Topology,
    switches: &'a [Option<SocketAddr>],
    isolated: bool,
    master: SocketAddr,
    job: String,
}

impl<'a> RankVariables<'a> {
    pub fn new(
        topology: &'a Topology,
        switches: &'a [Option<SocketAddr>],
        isolated: bool,
        job: String,
    ) -> io::Result<Self> {
        let master = if isolated {
            (topology.host_of(0).address, MASTER_PORT).into()
        } else {
            free_port_pair()?
        };
        Ok(Self { topology, switches, isolated, master, job })
    }

    pub fn of(&self, rank: usize) -> impl Iterator<Item = (OsString, OsString)> {
        let (ranks, host) = (self.topology.ranks(), self.topology.host_of(rank));
        // On loopback all ranks share the caller's host.
        let (node, local, interface) = match self.isolated {
            true => (self.topology.node_of(rank), host.ranks.clone(), RANK_INTERFACE),
            false => (0, 0..ranks, "lo"),
        };
        let switches = self.switches[self.topology.switches_of(rank)].iter().flatten();
        let switches: Vec<_> = switches.map(SocketAddr::to_string).collect();
        let values: [_; RANK_VARIABLES.len()] = [
            Some(rank.to_string()),
            Some(ranks.to_string()),
            Some((rank - local.start).to_string()),
            Some(local.len().to_string()),
            Some(node.to_string()),
            Some(self.master.ip().to_string()),
            Some(self.master.port().to_string()),
            Some(interface.to_owned()),
            Some(self.job.clone()),
            (!switches.is_empty()).then(|| switches.join(",")),
        ];
        RANK_VARIABLES
            .into_iter()
            .zip(values)
            .filter_map(|(name, value)| Some((name.into(), value?.into())))
    }
}

/// A free loopback port whose successor, where ranks meet without a switch, is free too.
fn free_port_pair() -> io::Result<SocketAddr> {
    for _ in 0..64 {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        if address
            .port()
            .checked_add(1)
            .is_some_and(|next| TcpListener::bind((address.ip(), next)).is_ok())
        {
            return Ok(address);
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

/// `path`, changed if need be so that `switchsum` is the one beside `launcher`.
pub fn path_with_launcher(path: Option<OsString>, launcher: &Path) -> Option<OsString> {
    let program_in = |directory: &Path| {
        directory.join("switchsum").canonicalize().ok().filter(|file| file.is_file())
    };
    let directory = launcher.parent().filter(|directory| directory.is_absolute())?;
    let ours = program_in(directory)?;
    let path = path.unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut directories: Vec<PathBuf> = std::env::split_paths(&path).collect();
    // The directory goes first only when it must, since its other programs then hide the user's own.
    match directories.iter().find_map(|directory| program_in(directory)) {
        Some(found) if found == ours => return None,
        Some(_) => directories.insert(0, directory.into()),
        None => directories.push(directory.into()),
    }
    std::env::join_paths(directories).ok()
}
