//! Stage `reply`: sends the result to all, an answer to one, or a partial sum up the tree.

use std::slice;

use switchsum_protocol::Sender;
use switchsum_protocol::slot::SlotCopy;
use switchsum_protocol::wire::{Header, Kind};

use super::bitmap::Response;
use super::job_table::{Job, Peer};

/// Whom a reply is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// All of the job's senders on this switch.
    All,
    /// One of them.
    Sender(Sender),
    /// The parent switch.
    Parent,
}

/// A packet to send to one peer or several.
#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    /// Whom it is for.
    pub destination: Destination,
    /// Where they are.
    pub peers: &'a [Peer],
    /// The packet's header.
    pub header: Header,
    /// The lanes, straight from the registers. Empty for a header-only kind.
    pub chunk: &'a [u8],
}

impl Reply<'_> {
    /// The UDP payload.
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.to_bytes(), self.chunk].concat()
    }
}

#[inline]
pub(super) fn apply<const BITS: u32>(
    job: &Job,
    copy: &SlotCopy<BITS>,
    packet: &Header,
    response: Response,
    lanes: &[u8],
    mut send: impl FnMut(Reply<'_>),
) {
    let mut reply = |kind: Kind, destination| {
        let mut header = Header { kind, check: copy.check(), ..*packet };
        let peers = match (destination, &job.parent) {
            (Destination::All, _) => &job.senders[..],
            (Destination::Sender(one), _) => slice::from_ref(&job.senders[usize::from(one.0)]),
            (Destination::Parent, Some((parent, own))) => {
                header.sender = *own;
                slice::from_ref(parent)
            }
            (Destination::Parent, None) => return,
        };
        match kind {
            Kind::Result => header.sender = Sender(0),
            Kind::Counted | Kind::Missing => header.check = packet.check,
            Kind::Add | Kind::Max | Kind::Probe => {}
        }
        send(Reply {
            destination,
            peers,
            header,
            chunk: if kind.has_chunk() { lanes } else { &[] },
        });
    };
    let sender = Destination::Sender(packet.sender);
    match response {
        Response::Nothing => {}
        Response::ResultToAll => reply(Kind::Result, Destination::All),
        Response::ResultToSender => reply(Kind::Result, sender),
        Response::SendUp => reply(copy.combine().into(), Destination::Parent),
        Response::Missing => reply(Kind::Missing, sender),
        Response::Counted => reply(Kind::Counted, sender),
        Response::CountedAndProbeParent => {
            reply(Kind::Counted, sender);
            reply(Kind::Probe, Destination::Parent);
        }
    }
}
