//! `send` and `recv` over the mesh.
//!
//! A short message goes at once, and waits at its receiver. A long one is offered first, and goes
//! when its `recv` is there, so a rank never holds more than a little of what it has not asked for.

use std::collections::VecDeque;

use bytes::Bytes;

use super::Tensors;
use super::layout::store_bytes;
use crate::failure::{ErrorKind, Failure};
use crate::mesh::{Head, MAX_PAYLOAD_BYTES, Mesh, Offer, encode};
use crate::outbox::Receipt;
use crate::work::Message;

/// Bytes of short messages that may wait at one receiver.
const UNDELIVERED_BYTES: usize = 1 << 20;
/// What a waiting message counts for beyond its elements.
const OVERHEAD_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    Offered,
    /// So many bytes have been cut into frames.
    Sending(usize),
}

struct Outgoing {
    ticket: u64,
    to: usize,
    message: Message,
    stage: Stage,
    receipt: Receipt,
}

impl Outgoing {
    fn is_framed(&self) -> bool {
        self.stage == Stage::Sending(self.message.bytes())
    }
}

struct Incoming {
    ticket: u64,
    from: Option<usize>,
    message: Message,
    /// Once it has met its message: the sender's ticket, and the bytes that have come.
    progress: Option<(u64, usize)>,
}

/// A `send` or a `recv` that has not ended.
pub struct Waiting {
    pub is_send: bool,
    /// `None` for a `recv` from any rank.
    pub peer: Option<usize>,
    pub tag: u64,
    /// It is a `send` that needs nothing more from its peer.
    pub is_framed: bool,
}

pub struct Messages {
    outgoing: Vec<Outgoing>,
    incoming: Vec<Incoming>,
    /// Each with its sender and its payload, in the order that they came.
    offers: VecDeque<(usize, Offer, Bytes)>,
    bodies: VecDeque<(usize, u64, Bytes)>,
    /// By rank: bytes of short messages that wait there, and bytes of its own that no longer wait here.
    undelivered: Vec<(usize, usize)>,
}

impl Messages {
    pub fn new(world: usize) -> Self {
        let (outgoing, incoming, offers, bodies) = Default::default();
        Self { outgoing, incoming, offers, bodies, undelivered: vec![(0, 0); world] }
    }

    pub fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && self.incoming.is_empty()
    }

    pub fn is_busy(&self) -> bool {
        !self.outgoing.is_empty() || self.incoming.iter().any(|it| it.progress.is_some())
    }

    pub fn waiting(&self) -> impl Iterator<Item = Waiting> {
        let receives = self.incoming.iter().map(|it| Waiting {
            is_send: false,
            peer: it.from,
            tag: it.message.tag,
            is_framed: false,
        });
        receives.chain(self.outgoing.iter().map(|it| Waiting {
            is_send: true,
            peer: Some(it.to),
            tag: it.message.tag,
            is_framed: it.is_framed(),
        }))
    }

    pub fn send(&mut self, ticket: u64, to: usize, message: Message) {
        let receipt = Receipt::default();
        self.outgoing.push(Outgoing { ticket, to, message, stage: Stage::New, receipt });
    }

    pub fn post(&mut self, ticket: u64, from: Option<usize>, message: Message) {
        self.incoming.push(Incoming { ticket, from, message, progress: None });
    }

    pub fn receive(&mut self, from: usize, head: &Head, payload: Bytes) {
        match *head {
            Head::Offer(offer) => self.offers.push_back((from, offer, payload)),
            Head::Body(ticket) => self.bodies.push_back((from, ticket, payload)),
            Head::Delivered(bytes) => {
                self.undelivered[from].0 = self.undelivered[from].0.saturating_sub(bytes);
            }
            Head::Accept(ticket) => {
                let is_it = |it: &&mut Outgoing| {
                    (it.ticket, it.to, it.stage) == (ticket, from, Stage::Offered)
                };
                if let Some(outgoing) = self.outgoing.iter_mut().find(is_it) {
                    outgoing.stage = Stage::Sending(0);
                }
            }
            _ => {}
        }
    }

    /// Does all that can be done, and gives `finish` the ticket and the peer of what has ended.
    pub fn advance(
        &mut self,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
        mut finish: impl FnMut(u64, usize),
    ) -> Result<(), Failure> {
        self.send_frames(mesh, tensors);
        self.match_offers(mesh)?;
        while let Some((from, ticket, piece)) = self.bodies.pop_front() {
            let is_it = |it: &&mut Incoming| {
                it.from == Some(from) && it.progress.is_some_and(|it| it.0 == ticket)
            };
            let stored = self.incoming.iter_mut().find(is_it).and_then(|incoming| {
                let (_, filled) = incoming.progress.as_mut()?;
                let output =
                    tensors.get(incoming.ticket).output()[*filled..].get_mut(..piece.len())?;
                store_bytes(incoming.message.data_type, output, &piece);
                *filled += piece.len();
                Some(())
            });
            let garbled = || format!("rank {from} sent more of a message than it announced");
            stored.ok_or_else(|| Failure::new(ErrorKind::Network, garbled()))?;
        }
        let is_sent = |it: &mut Outgoing| it.is_framed() && it.receipt.is_written();
        self.outgoing.extract_if(.., is_sent).for_each(|it| finish(it.ticket, it.to));
        let is_full =
            |it: &mut Incoming| it.progress.is_some_and(|(_, filled)| filled == it.message.bytes());
        self.incoming
            .extract_if(.., is_full)
            .for_each(|it| finish(it.ticket, it.from.unwrap_or(0)));
        Ok(())
    }

    fn send_frames(&mut self, mesh: &mut Mesh, tensors: &mut dyn Tensors) {
        for Outgoing { ticket, to, message, stage, receipt } in &mut self.outgoing {
            let (bytes, is_local) = (message.bytes(), *to == mesh.rank);
            if *stage == Stage::New && (is_local || mesh.peers[*to].is_member()) {
                let offer = Offer {
                    number: *ticket,
                    tag: message.tag,
                    data_type: message.data_type,
                    bytes,
                };
                let (input, undelivered) =
                    (tensors.get(*ticket).input(), &mut self.undelivered[*to].0);
                *stage = Stage::Sending(bytes);
                if is_local {
                    self.offers.push_back((*to, offer, input.to_vec().into()));
                } else if bytes == 0
                    || (bytes <= MAX_PAYLOAD_BYTES && *undelivered < UNDELIVERED_BYTES)
                {
                    *undelivered += bytes + OVERHEAD_BYTES;
                    mesh.send_frame(*to, encode(&Head::Offer(offer), &[input]), Some(receipt));
                } else {
                    *stage = Stage::Offered;
                    mesh.send(*to, &Head::Offer(offer));
                }
            }
            while let Stage::Sending(sent) = stage
                && *sent < bytes
                && mesh.has_room(*to)
            {
                let piece =
                    &tensors.get(*ticket).input()[*sent..bytes.min(*sent + MAX_PAYLOAD_BYTES)];
                mesh.send_frame(*to, encode(&Head::Body(*ticket), &[piece]), Some(receipt));
                *sent += piece.len();
            }
        }
    }

    fn match_offers(&mut self, mesh: &mut Mesh) -> Result<(), Failure> {
        for incoming in self.incoming.iter_mut().filter(|it| it.progress.is_none()) {
            let Message { tag, data_type, count } = incoming.message;
            let is_wanted = |from: usize| incoming.from.is_none_or(|it| it == from);
            let index = self.offers.iter().position(|it| is_wanted(it.0) && it.1.tag == tag);
            let Some((from, offer, payload)) = index.and_then(|it| self.offers.remove(it)) else {
                continue;
            };
            if (offer.data_type, offer.bytes) != (data_type, incoming.message.bytes()) {
                let (theirs, sent) = (offer.data_type, offer.bytes / offer.data_type.size());
                let message = format!(
                    "rank {from} sends {sent} x {theirs} with tag {tag}, and rank {} expects {count} \
                     x {data_type}; give both the same length and type",
                    mesh.rank
                );
                return Err(Failure::new(ErrorKind::Mismatch, message));
            }
            (incoming.from, incoming.progress) = (Some(from), Some((offer.number, 0)));
            if payload.len() < offer.bytes {
                mesh.send(from, &Head::Accept(offer.number));
                continue;
            }
            self.bodies.push_back((from, offer.number, payload));
            let delivered = &mut self.undelivered[from].1;
            *delivered += offer.bytes + OVERHEAD_BYTES;
            if *delivered >= UNDELIVERED_BYTES / 4 {
                mesh.send(from, &Head::Delivered(std::mem::take(delivered)));
            }
        }
        Ok(())
    }
}
