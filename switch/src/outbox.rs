//! Gathers one pass's replies into batches: runs of equal-sized packets for the same peers.
//!
//! A batch is written once, and then handed to the kernel once per peer as a single large frame.

use switchsum_protocol::JobId;
use switchsum_protocol::wire::{HEADER_BYTES, IP_UDP_BYTES};

use crate::{Counters, Destination, Peer, Reply};

/// A batch is one UDP datagram until it is segmented.
const MAX_BATCH_BYTES: usize = u16::MAX as usize - IP_UDP_BYTES;
/// The most segments that every kernel with UDP segmentation takes.
const MAX_BATCH_PACKETS: usize = 64;
/// Batches between two flushes. More would save few system calls, and leave the cache.
const BATCHES: usize = 8;

pub(crate) struct Batch {
    job: JobId,
    destination: Destination,
    pub peers: Vec<Peer>,
    pub packet_bytes: usize,
    pub payload: Vec<u8>,
}

pub(crate) struct Outbox {
    batches: Vec<Batch>,
    used: usize,
}

impl Outbox {
    pub fn new() -> Self {
        let empty = |_| Batch {
            job: JobId(0),
            destination: Destination::All,
            peers: Vec::new(),
            packet_bytes: 0,
            payload: Vec::with_capacity(MAX_BATCH_BYTES),
        };
        Self { batches: (0..BATCHES).map(empty).collect(), used: 0 }
    }

    /// Adds a reply. If there is no room, `send` gets the batches so far first.
    ///
    /// The job table must not change between this and the next flush.
    #[inline]
    pub fn push(
        &mut self,
        reply: Reply<'_>,
        counters: &mut Counters,
        send: impl FnOnce(&[Batch], &mut Counters),
    ) {
        counters.add_sent(reply.header.kind, reply.peers.len());
        let packet_bytes = HEADER_BYTES + reply.chunk.len();
        let key = (reply.header.job, reply.destination, packet_bytes);
        let limit = MAX_BATCH_BYTES.min(MAX_BATCH_PACKETS * packet_bytes);
        let open = self.batches[..self.used]
            .iter()
            .rposition(|batch| (batch.job, batch.destination, batch.packet_bytes) == key)
            .filter(|&index| self.batches[index].payload.len() + packet_bytes <= limit);
        let index = open.unwrap_or_else(|| {
            if self.used == BATCHES {
                send(self.take(), counters);
            }
            let batch = &mut self.batches[self.used];
            (batch.job, batch.destination, batch.packet_bytes) = key;
            reply.peers.clone_into(&mut batch.peers);
            batch.payload.clear();
            self.used += 1;
            self.used - 1
        });
        let payload = &mut self.batches[index].payload;
        payload.extend_from_slice(&reply.header.to_bytes());
        payload.extend_from_slice(reply.chunk);
    }

    /// The batches so far, which the caller must send.
    pub fn take(&mut self) -> &[Batch] {
        &self.batches[..std::mem::take(&mut self.used)]
    }
}
