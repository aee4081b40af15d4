//! Does a network card's work in software, for captures and for ports without offloads.

use super::transport::UDP_CHECKSUM;
use super::{Frame, Transport, checksum, set_word};

/// Hands `emit` the packets that `frame` is on a wire, with finished checksums.
pub fn segment(frame: &Frame<'_>, scratch: &mut Vec<u8>, mut emit: impl FnMut(&[u8])) {
    scratch.clear();
    frame.parts().into_iter().for_each(|part| scratch.extend_from_slice(part));
    let (offload, length) = (frame.offload, scratch.len());
    let (Some(step), Some(transport)) = (offload.segments(), Transport::find(scratch)) else {
        let start = usize::from(offload.checksum_start);
        let field = start + usize::from(offload.checksum_offset);
        if offload.needs_checksum() && field + 2 <= length {
            finish(scratch, start, field);
        }
        return emit(scratch);
    };
    let Transport { start, payload, .. } = transport;
    for (index, offset) in (payload..length).step_by(step).enumerate() {
        // Each packet is built behind the frame, in the same buffer.
        let end = length.min(offset + step);
        scratch.truncate(length);
        scratch.extend_from_within(..payload);
        scratch.extend_from_within(offset..end);
        let packet = &mut scratch[length..];
        transport.rewrite(packet, index, step, end - offset, end == length);
        finish(packet, start, start + transport.checksum_offset());
        emit(packet);
    }
}

/// Completes a checksum whose field holds the pseudo-header's sum.
fn finish(packet: &mut [u8], start: usize, field: usize) {
    // To UDP, zero means that there is no checksum. In TCP, Wireshark calls all ones wrong.
    let value = match !checksum::sum(0, &packet[start..]) {
        0 if field - start == UDP_CHECKSUM => 0xffff,
        value => value,
    };
    set_word(packet, field, value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ethernet::transport::TCP_CHECKSUM;
    use crate::ethernet::{Offload, word};

    /// The finished checksum of a packet whose bytes sum to `0xffff`.
    fn checksum_of_zero(checksum_offset: u16) -> u16 {
        let offload =
            Offload { flags: Offload::NEEDS_CHECKSUM, checksum_offset, ..Offload::default() };
        let mut bytes = [0; 20];
        set_word(&mut bytes, 0, 0xffff);
        let mut finished = None;
        segment(&Frame::whole(offload, &bytes), &mut Vec::new(), |packet| {
            finished = Some(word(packet, checksum_offset.into()));
        });
        finished.unwrap()
    }

    #[test]
    fn checksum_of_zero_is_all_ones_in_udp_alone() {
        assert_eq!([UDP_CHECKSUM, TCP_CHECKSUM].map(|at| checksum_of_zero(at as u16)), [0xffff, 0]);
    }
}
