//! Sees an offloaded frame as its wire packets, and makes frames of any choice of them without
//! copying their payloads.

use std::io::IoSlice;
use std::ops::Range;

use switchsum_switch::ethernet::{ARP, ETHERNET_BYTES, Offload, TCP, Transport};

const IP: usize = Offload::BYTES + ETHERNET_BYTES;
/// IP and TCP headers are at most 60 bytes each.
const MAX_HEADER_BYTES: usize = IP + 120;

/// What is known of a frame that is several packets.
struct Layout {
    offload: Offload,
    transport: Transport,
    /// Where the payload starts, counting the offload header.
    payload: usize,
    segment: usize,
}

impl Layout {
    fn of(bytes: &[u8]) -> Option<Self> {
        let (header, frame) = bytes.split_first_chunk()?;
        let offload = Offload::from_bytes(header);
        let (segment, transport) = (offload.segments()?, Transport::find(frame)?);
        let payload = Offload::BYTES + transport.payload;
        (payload < bytes.len()).then_some(Self { offload, transport, payload, segment })
    }

    /// The offload header for `bytes` of the frame's payload, whose checksum is left to the kernel.
    fn offload_for(&self, bytes: usize) -> Offload {
        Offload {
            flags: Offload::NEEDS_CHECKSUM,
            checksum_start: self.transport.start as u16,
            checksum_offset: self.transport.checksum_offset() as u16,
            ..if bytes > self.segment { self.offload } else { Offload::default() }
        }
    }
}

/// A frame as a raw socket reads it, behind its `virtio_net_hdr`.
pub struct Frame<'a> {
    bytes: &'a [u8],
    layout: Option<Layout>,
}

impl<'a> Frame<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, layout: Layout::of(bytes) }
    }

    pub fn is_arp(&self) -> bool {
        self.bytes.get(IP - 2..IP) == Some(&ARP.to_be_bytes())
    }

    /// The packets that it would be on a wire.
    pub fn packets(&self) -> usize {
        self.layout
            .as_ref()
            .map_or(1, |layout| (self.bytes.len() - layout.payload).div_ceil(layout.segment))
    }

    /// Emits the `chosen` packets, in that order, in as few frames as can hold them.
    pub fn select(&self, mut chosen: &[usize], emit: &mut impl FnMut(&[IoSlice<'_>])) {
        let Some(layout) = &self.layout else {
            return chosen.iter().for_each(|_| emit(&[IoSlice::new(self.bytes)]));
        };
        let last = self.packets() - 1;
        while !chosen.is_empty() {
            // TCP's packets must follow on from each other. UDP's need not, but only a frame's last
            // may be short, and no frame may outgrow the one that the kernel let through.
            let joins = |at: usize| match layout.transport.protocol == TCP {
                true => chosen[at] == chosen[at - 1] + 1,
                false => {
                    chosen[at - 1] != last && (at < last || (at == last && chosen[at] == last))
                }
            };
            let (group, rest) =
                chosen.split_at((1..chosen.len()).find(|&at| !joins(at)).unwrap_or(chosen.len()));
            self.emit_group(layout, group, emit);
            chosen = rest;
        }
    }

    fn emit_group(&self, layout: &Layout, group: &[usize], emit: &mut impl FnMut(&[IoSlice<'_>])) {
        let payload = &self.bytes[layout.payload..];
        let span = |run: &[usize]| -> Range<usize> {
            run[0] * layout.segment..payload.len().min((run[run.len() - 1] + 1) * layout.segment)
        };
        let runs = || group.chunk_by(|a, b| a + 1 == *b).map(span);
        let mut headers = [0; MAX_HEADER_BYTES];
        let headers = &mut headers[..layout.payload];
        headers.copy_from_slice(&self.bytes[..layout.payload]);
        let (bytes, reaches_end) =
            (runs().map(|run| run.len()).sum(), span(group).end == payload.len());
        let (offload, frame) = headers.split_at_mut(Offload::BYTES);
        offload.copy_from_slice(&layout.offload_for(bytes).to_bytes());
        layout.transport.rewrite(frame, group[0], layout.segment, bytes, reaches_end);
        let parts: Vec<_> = [&*headers]
            .into_iter()
            .chain(runs().map(|run| &payload[run]))
            .map(IoSlice::new)
            .collect();
        emit(&parts);
    }
}

/// An offloaded UDP frame to nobody: its addresses and ports are zero.
#[cfg(test)]
pub fn offloaded_udp(payload: &[u8], segment: usize) -> Vec<u8> {
    let nobody = ([0; 6], std::net::SocketAddrV4::new(0.into(), 0));
    let frame = switchsum_switch::ethernet::Frame::udp(nobody, nobody, payload, segment);
    [&frame.offload.to_bytes()[..], &frame.parts().concat()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GSO_TYPE: usize = 1;
    const GSO_TCP: u8 = 1;
    const GSO_UDP: u8 = 5;

    fn select(bytes: &[u8], chosen: &[usize]) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        Frame::new(bytes).select(chosen, &mut |parts| {
            frames.push(parts.iter().flat_map(|p| p.to_vec()).collect())
        });
        frames
    }

    fn payloads(frames: &[Vec<u8>], from: usize) -> Vec<&str> {
        frames.iter().map(|frame| std::str::from_utf8(&frame[from..]).unwrap()).collect()
    }

    #[test]
    fn udp_survivors_stay_in_one_offloaded_frame_with_right_lengths_and_sums() {
        let mut bytes = offloaded_udp(b"aabbccdde", 2);
        bytes[IP + 12..IP + 20].copy_from_slice(&[10, 0, 0, 1, 10, 0, 0, 2]);
        let frames = select(&bytes, &[0, 2, 4]);
        assert_eq!(payloads(&frames, IP + 28), ["aacce"]);
        assert_eq!(frames[0][GSO_TYPE], GSO_UDP);
        // 0x4500 + 33 + 0x4000 + 0x4011 + 0x0a01 + 0x0a02 = 0xd935, and 0x0a01 + 0x0a02 + 17 + 13 = 0x1421.
        assert_eq!(frames[0][IP..IP + 12], [0x45, 0, 0, 33, 0, 0, 0x40, 0, 64, 17, !0xd9, !0x35]);
        assert_eq!(frames[0][IP + 24..IP + 28], [0, 13, 0x14, 0x21]);
    }

    #[test]
    fn a_lone_survivor_is_a_plain_frame() {
        let frames = select(&offloaded_udp(b"aabbc", 2), &[1]);
        assert_eq!((payloads(&frames, IP + 28), frames[0][GSO_TYPE]), (vec!["bb"], 0));
    }

    #[test]
    fn duplicates_neither_follow_a_short_packet_nor_outgrow_the_frame() {
        let frames = select(&offloaded_udp(b"aabbc", 2), &[0, 0, 1, 2, 2]);
        assert_eq!(payloads(&frames, IP + 28), ["aaaa", "bbc", "c"]);
    }

    #[test]
    fn tcp_is_split_at_each_gap_with_its_sequence_numbers_and_flags_in_place() {
        let mut bytes = offloaded_udp(&[0; 12], 2);
        bytes.extend(b"aabbccdde");
        let tcp = IP + 20;
        (bytes[GSO_TYPE], bytes[IP + 9], bytes[tcp + 12], bytes[tcp + 13]) =
            (GSO_TCP, 6, 0x50, 0x99);
        bytes[tcp + 4..tcp + 8].copy_from_slice(&(u32::MAX - 1).to_be_bytes());
        let frames = select(&bytes, &[0, 1, 3, 4]);
        assert_eq!(payloads(&frames, tcp + 20), ["aabb", "dde"]);
        assert_eq!(
            (&frames[0][tcp + 4..tcp + 8], frames[0][tcp + 13]),
            (&[255, 255, 255, 254][..], 0x90)
        );
        assert_eq!((&frames[1][tcp + 4..tcp + 8], frames[1][tcp + 13]), (&[0, 0, 0, 4][..], 0x19));
    }

    #[test]
    fn a_frame_cut_short_anywhere_in_its_headers_is_one_packet() {
        let bytes = offloaded_udp(b"aabb", 2);
        for length in 0..=IP + 28 {
            assert_eq!(select(&bytes[..length], &[0]), [&bytes[..length]]);
        }
    }
}
