//! The words for what a rank finds out by itself.

use std::collections::BTreeMap;
use std::time::Duration;

use super::settings::Meeting;
use crate::Rank;
use crate::control::explain::differing_calls;
use crate::failure::{ErrorKind, Failure, tabulate};
use crate::mesh::{Fault, Loss, Mesh};
use crate::work::Signature;

/// Bytes of a rank's own words that the other ranks are told.
const MAX_REASON_BYTES: usize = 2000;
pub const DIED: &str = "died: its connection closed unexpectedly";
pub const INVALID_GRANT: &str = "the controller granted a pool that is not valid";
pub const TCP_ADVICE: &str =
    "ranks need TCP to each other; check firewalls, SWITCHSUM_PORTS and SWITCHSUM_IFNAME";
pub const TCP_PATH_ADVICE: &str = "a path MTU between two ranks may be too small for their packets, or a \
    firewall may drop them; give every link the same MTU";

/// A failure that began on `rank`, as the other ranks hear it.
pub fn for_others(rank: usize, failure: &Failure) -> Failure {
    let reason = &failure.message[..failure.message.floor_char_boundary(MAX_REASON_BYTES)];
    Failure::new(failure.kind, format!("rank {rank} gave up: {reason}"))
}

pub fn silent_for(timeout: Duration) -> String {
    format!("has been silent for {} s", timeout.as_secs_f64())
}

/// `name` is the switch's own, once it has given one that is not its address.
pub fn lost_controller(meeting: &Meeting, name: Option<&str>, fate: &str) -> Failure {
    match meeting {
        Meeting::Switch(address) => {
            let name = name.map(|name| format!("{name:?} ")).unwrap_or_default();
            Failure::new(ErrorKind::SwitchLost, format!("the switch {name}at {address} {fate}"))
        }
        Meeting::RankZero(address) => Failure::new(
            ErrorKind::RankLost,
            format!("rank 0 (the rendezvous at {address}) {fate}; see that rank's output"),
        ),
    }
}

/// What became of the connection to a rank, when that rank may well be alive.
pub fn lost_connection(mesh: &Mesh, Loss { rank, fault, .. }: &Loss) -> String {
    let (own, address) = (mesh.rank, mesh.peers[*rank].address);
    match fault {
        Fault::Unreachable(_) if *rank > own => {
            format!("rank {rank} did not connect to rank {own}; {TCP_ADVICE}")
        }
        Fault::Unreachable(cause) => {
            format!("rank {own} cannot connect to rank {rank} at {address} ({cause}); {TCP_ADVICE}")
        }
        Fault::Silent(_) | Fault::Dropped => {
            format!(
                "nothing gets through between rank {rank} and rank {own}: a link is down, or {TCP_PATH_ADVICE}"
            )
        }
        Fault::Closed | Fault::Garbled => {
            format!("rank {own}'s connection to rank {rank} has ended; {TCP_ADVICE}")
        }
    }
}

/// What became of a rank, when nobody else can say.
pub fn lost_rank(mesh: &Mesh, loss: &Loss, timeout: Duration) -> Failure {
    let (rank, silent) = (loss.rank, silent_for(timeout));
    let fate = match loss.fault {
        Fault::Unreachable(_) => {
            return Failure::new(ErrorKind::Network, lost_connection(mesh, loss));
        }
        Fault::Dropped => {
            let message = format!(
                "rank {rank} heard nothing from this process for {} s and took it for dead; was it \
                 stopped, or its link down? SWITCHSUM_HEARTBEAT_TIMEOUT sets that time",
                timeout.as_secs_f64()
            );
            return Failure::new(ErrorKind::RankLost, message);
        }
        Fault::Closed if mesh.peers[rank].left_after.is_some() => {
            "had finished, and went before this rank had all that it needed".into()
        }
        Fault::Closed => DIED.into(),
        Fault::Silent(_) => format!("{silent}: it is stopped, or its host or link is down"),
        Fault::Garbled => "sent a frame that is not valid".into(),
    };
    let process = mesh.peers[rank].process();
    Failure::new(
        ErrorKind::RankLost,
        format!("rank {rank} ({process}) {fate}; see that rank's output"),
    )
}

pub fn differing(calls: &BTreeMap<Rank, Signature>) -> Failure {
    let plain = calls.iter().map(|(&rank, it)| Some((rank, it.call()?)));
    plain.collect::<Option<_>>().map(|calls| differing_calls(&calls)).unwrap_or_else(|| {
        let table = tabulate(calls.iter().map(|(&rank, it)| (rank, it.to_string())));
        Failure::new(ErrorKind::Mismatch, format!("ranks disagree on the collective{table}"))
    })
}
