//! Which senders a P4 switch can sum for.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

/// The pipe of each host that a switch has a port for. Pipes share no registers.
pub type Pipes = BTreeMap<Ipv4Addr, u16>;

/// Says why these senders cannot share a slot, in words that follow the switch's name.
pub(super) fn check(pipes: &Pipes, senders: &[SocketAddrV4]) -> Result<(), String> {
    let mut first = None;
    for host in senders.iter().map(SocketAddrV4::ip) {
        let unknown = || format!("has no port for the host {host}; add it to the --hosts file");
        let pipe = pipes.get(host).ok_or_else(unknown)?;
        let (other, other_pipe) = *first.get_or_insert((host, pipe));
        if other_pipe != pipe {
            return Err(format!(
                "has {other} on pipe {other_pipe} and {host} on pipe {pipe}, and pipes share no \
                 registers; plug a job's hosts into one pipe"
            ));
        }
    }
    Ok(())
}
