//! Gathers one pass's replies into batches: runs of equal-sized packets for the same peers.
//!
//! A batch is written once, and then handed to the kernel once per peer as a single large frame.

use switchsum_protocol::JobId;
use switchsum_protocol::wire::{HEADER_BYTES, IP_UDP_BYTES};

use crate::{Counters, Destination, Output, Peer};

/// A batch is one UDP datagram until it is segmented.
const MAX_BATCH_BYTES: usize = u16::MAX as usize - IP_UDP_BYTES;
/// The most segments that every kernel with UDP segmentation takes.
const MAX_BATCH_PACKETS: usize = 64;
/// Batches between two flushes. More would save few system calls, and leave the cache.
const BATCHES: usize = 8;

pub(crate) struct Batch {
    job: JobId,
    destination: Destination,
    chosen: u64,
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
            chosen: 0,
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
        output: Output<'_>,
        counters: &mut Counters,
        send: impl FnOnce(&[Batch], &mut Counters),
    ) {
        let Output { destination, packet, chosen, .. } = output;
        counters.add_sent(packet.header.kind, chosen.count_ones() as usize);
        let (job, packet_bytes) = (packet.header.job, HEADER_BYTES + packet.chunk.len());
        let limit = MAX_BATCH_BYTES.min(MAX_BATCH_PACKETS * packet_bytes);
        let is_alike = |it: &Batch| (it.chosen, it.packet_bytes) == (chosen, packet_bytes);
        // A rank takes a result that others overtake for lost, so each peer's keep their order.
        let is_ahead = |it: &Batch| destination == Destination::All && it.chosen & chosen != 0;
        let open = self.batches[..self.used]
            .iter()
            .rposition(|it| {
                (it.job, it.destination) == (job, destination) && (is_alike(it) || is_ahead(it))
            })
            .filter(|&index| is_alike(&self.batches[index]))
            .filter(|&index| self.batches[index].payload.len() + packet_bytes <= limit);
        let index = open.unwrap_or_else(|| {
            if self.used == BATCHES {
                send(self.take(), counters);
            }
            let batch = &mut self.batches[self.used];
            (batch.job, batch.destination) = (job, destination);
            (batch.chosen, batch.packet_bytes) = (chosen, packet_bytes);
            batch.peers.clear();
            batch.peers.extend(output.peers());
            batch.payload.clear();
            self.used += 1;
            self.used - 1
        });
        let payload = &mut self.batches[index].payload;
        payload.extend_from_slice(&packet.head());
        payload.extend_from_slice(packet.chunk);
    }

    /// The batches so far, which the caller must send.
    pub fn take(&mut self) -> &[Batch] {
        &self.batches[..std::mem::take(&mut self.used)]
    }
}
