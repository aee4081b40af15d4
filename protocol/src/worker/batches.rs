//! Packets between ranks, many to a frame. Each has a big-endian 32-bit length in front, and no padding.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::mesh::{Channel, Frame, Head, MAX_PAYLOAD_BYTES, Mesh};
use crate::outbox::Receipt;
use crate::wire::{HEADER_BYTES, Packet};

const PREFIX: usize = size_of::<u32>();

/// The packets that wait to be sent on one channel.
pub struct Batches {
    pub channel: Channel,
    /// By rank, in order.
    frames: BTreeMap<usize, Vec<Frame>>,
    receipt: Receipt,
}

impl Batches {
    pub fn new(channel: Channel) -> Self {
        Self { channel, frames: BTreeMap::new(), receipt: Receipt::default() }
    }

    pub fn push(&mut self, rank: usize, packet: &Packet<'_>) {
        let (frames, length) =
            (self.frames.entry(rank).or_default(), HEADER_BYTES + packet.chunk.len());
        if frames.last().is_none_or(|it| it.payload_bytes() + PREFIX + length > MAX_PAYLOAD_BYTES) {
            frames.push(Frame::new(&Head::Packets(self.channel), MAX_PAYLOAD_BYTES));
        }
        let frame = frames.last_mut().expect("there is one with room");
        frame.push(&(length as u32).to_be_bytes());
        frame.push(&packet.head());
        frame.push(packet.chunk);
    }

    pub fn flush(&mut self, mesh: &mut Mesh) {
        for (rank, frames) in std::mem::take(&mut self.frames) {
            for frame in frames {
                mesh.send_frame(rank, frame.finish(), Some(&self.receipt));
            }
        }
    }

    pub fn is_written(&self) -> bool {
        self.frames.is_empty() && self.receipt.is_written()
    }
}

/// The payloads that have come on each channel, with their senders. Those of a pool that this rank
/// has yet to reach wait here.
#[derive(Default)]
pub struct Frames(BTreeMap<Channel, Vec<(usize, Bytes)>>);

impl Frames {
    pub fn push(&mut self, channel: Channel, from: usize, payload: Bytes) {
        self.0.entry(channel).or_default().push((from, payload));
    }

    pub fn take(&mut self, channel: Channel) -> Vec<(usize, Bytes)> {
        self.0.remove(&channel).unwrap_or_default()
    }
}

/// The packets in a payload, up to any that is not one.
pub fn packets(mut payload: &[u8]) -> impl Iterator<Item = Packet<'_>> {
    std::iter::from_fn(move || {
        let (prefix, rest) = payload.split_first_chunk::<PREFIX>()?;
        let packet;
        (packet, payload) = rest.split_at_checked(u32::from_be_bytes(*prefix) as usize)?;
        Packet::parse(packet).ok()
    })
}
