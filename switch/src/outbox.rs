//! Gathers one pass's replies into batches: runs of equal-sized packets for the same peers.
//!
//! A batch is written once, and then handed to the kernel as a single large frame.

use switchsum_protocol::wire::{HEADER_BYTES, IP_UDP_BYTES};
use switchsum_protocol::{Epoch, JobId};

use crate::{Destination, Output, Peer};

/// A batch is one UDP datagram until it is segmented.
const MAX_BATCH_BYTES: usize = u16::MAX as usize - IP_UDP_BYTES;
/// The most segments that every kernel with UDP segmentation takes.
pub(crate) const MAX_BATCH_PACKETS: usize = 64;
/// Batches between two flushes. More would save few system calls, and leave the cache.
const BATCHES: usize = 8;

/// Packets of one size, back to back.
#[derive(Default)]
pub struct Batch {
    /// Batches with the same key go to the same peers, or to some of them.
    key: Option<(JobId, Epoch, Destination)>,
    chosen: u64,
    /// Each of them gets all the packets.
    pub peers: Vec<Peer>,
    /// The size of each packet.
    pub packet_bytes: usize,
    /// The packets.
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Outbox {
    batches: Vec<Batch>,
    used: usize,
}

impl Outbox {
    #[inline]
    pub fn push(&mut self, output: Output<'_>) {
        let Output { destination, packet, chosen, .. } = output;
        let key = Some((packet.header.job, packet.header.epoch, destination));
        let packet_bytes = HEADER_BYTES + packet.chunk.len();
        let limit = MAX_BATCH_BYTES.min(MAX_BATCH_PACKETS * packet_bytes);
        let is_alike = |it: &Batch| (it.chosen, it.packet_bytes) == (chosen, packet_bytes);
        // A rank takes a result that others overtake for lost, so each peer's keep their order.
        let is_ahead = |it: &Batch| destination == Destination::All && it.chosen & chosen != 0;
        let open = self
            .batches()
            .iter()
            .rposition(|it| it.key == key && (is_alike(it) || is_ahead(it)))
            .filter(|&index| is_alike(&self.batches[index]))
            .filter(|&index| self.batches[index].payload.len() + packet_bytes <= limit);
        let index = open.unwrap_or_else(|| {
            if self.used == self.batches.len() {
                self.batches.push(Batch::default());
            }
            let batch = &mut self.batches[self.used];
            (batch.key, batch.chosen, batch.packet_bytes) = (key, chosen, packet_bytes);
            batch.peers.clear();
            batch.peers.extend(output.peers());
            batch.payload.clear();
            batch.payload.reserve_exact(limit);
            self.used += 1;
            self.used - 1
        });
        let payload = &mut self.batches[index].payload;
        payload.extend_from_slice(&packet.head());
        payload.extend_from_slice(packet.chunk);
    }

    /// Whether it should be sent now. It takes more all the same.
    pub fn is_full(&self) -> bool {
        self.used >= BATCHES
    }

    pub fn batches(&self) -> &[Batch] {
        &self.batches[..self.used]
    }

    pub fn clear(&mut self) {
        self.used = 0;
        self.batches.truncate(2 * BATCHES);
    }
}
