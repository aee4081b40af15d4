//! The IP and TCP or UDP headers of a frame.

use std::ops::Range;

use super::{ETHERNET_BYTES, IPV4, IPV6, TCP, UDP, UDP_BYTES, checksum, set_word, word};

const IP: usize = ETHERNET_BYTES;
/// Where the checksum lies in each header.
pub(super) const UDP_CHECKSUM: usize = 6;
pub(super) const TCP_CHECKSUM: usize = 16;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

/// Where a frame's TCP or UDP header lies.
pub struct Transport {
    pub is_ipv4: bool,
    pub protocol: u8,
    pub start: usize,
    pub payload: usize,
    addresses: Range<usize>,
}

impl Transport {
    pub fn find(frame: &[u8]) -> Option<Self> {
        let fixed = frame.get(..IP + 20)?;
        let (is_ipv4, protocol, start, addresses) = match word(fixed, 12) {
            IPV4 => (true, fixed[IP + 9], IP + 4 * usize::from(fixed[IP] & 15), IP + 12..IP + 20),
            IPV6 => (false, fixed[IP + 6], IP + 40, IP + 8..IP + 40),
            _ => return None,
        };
        let length = match protocol {
            TCP => (4 * usize::from(frame.get(start + 12)? >> 4)).max(20),
            UDP => UDP_BYTES,
            _ => return None,
        };
        let payload = start + length;
        (addresses.end <= start && payload <= frame.len()).then_some(Self {
            is_ipv4,
            protocol,
            start,
            payload,
            addresses,
        })
    }

    /// Where the checksum lies within the header.
    pub fn checksum_offset(&self) -> usize {
        if self.protocol == TCP { TCP_CHECKSUM } else { UDP_CHECKSUM }
    }

    /// Makes a copy of an offloaded frame's `headers` fit a part of it: `bytes` of payload, from the
    /// packet `first` on, where packets have `segment_bytes` each. The checksum is unfinished.
    #[inline]
    pub fn rewrite(
        &self,
        headers: &mut [u8],
        first: usize,
        segment_bytes: usize,
        bytes: usize,
        reaches_end: bool,
    ) {
        let (start, size) = (self.start, self.payload + bytes);
        if self.is_ipv4 {
            set_word(headers, IP + 2, (size - IP) as u16);
            set_word(headers, IP + 4, word(headers, IP + 4).wrapping_add(first as u16));
            set_word(headers, IP + 10, 0);
            set_word(headers, IP + 10, !checksum::sum(0, &headers[IP..start]));
        } else {
            set_word(headers, IP + 4, (size - start) as u16);
        }
        if self.protocol == TCP {
            let sequence =
                u32::from(word(headers, start + 4)) << 16 | u32::from(word(headers, start + 6));
            let sequence = sequence.wrapping_add((first * segment_bytes) as u32);
            headers[start + 4..start + 8].copy_from_slice(&sequence.to_be_bytes());
            // FIN and PSH belong to the last segment, CWR to the first.
            headers[start + 13] &=
                !(if reaches_end { 0 } else { TCP_FIN_PSH } | if first > 0 { TCP_CWR } else { 0 });
        } else {
            set_word(headers, start + 4, (size - start) as u16);
        }
        self.clear_checksum(headers, size);
    }

    /// Leaves the pseudo-header's sum where the checksum goes, as the kernel's own senders do, in the
    /// `headers` of a frame of `size` bytes.
    #[inline]
    pub fn clear_checksum(&self, headers: &mut [u8], size: usize) {
        let (start, addresses) = (self.start, &headers[self.addresses.clone()]);
        let pseudo_header = checksum::pseudo_header(addresses, self.protocol, size - start);
        set_word(headers, start + self.checksum_offset(), pseudo_header);
    }
}
