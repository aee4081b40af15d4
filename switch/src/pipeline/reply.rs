//! Stage `reply`: sends the result to all, an answer to one, or a partial sum up the tree.

use std::slice;

use switchsum_protocol::Sender;
use switchsum_protocol::slot::SlotCopy;
use switchsum_protocol::wire::{Header, Kind, Packet};

use super::bitmap::Response;
use super::job_table::{Job, Peer};
use super::lanes::Content;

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

/// A [`Reply`] that may be compact, and that may be for only some of the senders.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Output<'a> {
    /// Whom it is for, but for those that it leaves out.
    pub destination: Destination,
    /// The packet, with its lanes straight from the registers.
    pub packet: Packet<'a>,
    candidates: &'a [Peer],
    /// The bitmap of the candidates that get it.
    pub(crate) chosen: u64,
}

impl<'a> Output<'a> {
    /// Where it goes.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        let all = self.candidates.iter().enumerate();
        all.filter(|(index, _)| self.chosen >> index & 1 == 1).map(|(_, peer)| *peer)
    }

    /// Itself, in a job whose packets are never compact.
    pub(super) fn reply(self) -> Reply<'a> {
        let Packet { header, chunk, .. } = self.packet;
        Reply { destination: self.destination, peers: self.candidates, header, chunk }
    }
}

#[inline]
pub(super) fn apply<const BITS: u32>(
    job: &Job,
    (copy, content): (&SlotCopy<BITS>, &Content),
    received: &Header,
    response: Response,
    lanes: &[u8],
    mut send: impl FnMut(Output<'_>),
) {
    let mut reply = |kind: Kind, destination| {
        let mut header = Header { kind, check: copy.check(), ..*received };
        let (candidates, all, declined) = match (destination, &job.parent) {
            (Destination::All, _) => (&job.senders[..], job.full, content.declined),
            (Destination::Sender(one), _) => (
                slice::from_ref(&job.senders[usize::from(one.0)]),
                1,
                content.declined >> one.0 & 1,
            ),
            (Destination::Parent, Some((parent, own))) => {
                header.sender = *own;
                (slice::from_ref(parent), 1, 0)
            }
            (Destination::Parent, None) => return,
        };
        match kind {
            Kind::Result => header.sender = Sender(0),
            Kind::Counted | Kind::Missing => header.check = received.check,
            Kind::Add | Kind::Max | Kind::Probe => {}
        }
        let mut packet = Packet::new(header, &[]);
        let wanting = if kind.has_chunk() && !lanes.is_empty() { all & !declined } else { 0 };
        packet.declines = kind.combine().is_some() && content.declined == job.full;
        if wanting != all {
            send(Output { destination, packet, candidates, chosen: all & !wanting });
        }
        if wanting != 0 {
            (packet.encoding, packet.chunk) = (content.encoding.unwrap_or_default(), lanes);
            send(Output { destination, packet, candidates, chosen: wanting });
        }
    };
    let sender = Destination::Sender(received.sender);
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
