//! Ethernet frames as a kernel with offloads hands them over: checksums unfinished, and many
//! packets under one set of headers.
//!
//! It is public for the testbed's fault relay, and no part of this crate's stable interface.

pub mod checksum;
mod segment;
mod transport;

use std::net::SocketAddrV4;

pub use self::segment::segment;
pub use self::transport::Transport;

pub type Mac = [u8; 6];

pub const BROADCAST: Mac = [0xff; 6];
pub const ETHERNET_BYTES: usize = 14;
pub const IPV4_BYTES: usize = 20;
pub const UDP_BYTES: usize = 8;
/// The headers in front of a UDP payload that the switch sends.
pub const HEAD_BYTES: usize = ETHERNET_BYTES + IPV4_BYTES + UDP_BYTES;

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86dd;
pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// The big-endian 16 bits at `at`.
#[inline]
pub fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

#[inline]
pub fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// Work that is left to do on a frame: the fields of Linux's `virtio_net_hdr`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offload {
    pub flags: u8,
    /// What kind of segments the frame is to be split into; 0 for none.
    pub segmentation: u8,
    /// Payload bytes in each segment.
    pub segment_bytes: u16,
    /// Where the bytes under the unfinished checksum start.
    pub checksum_start: u16,
    /// Where the checksum goes, from there.
    pub checksum_offset: u16,
}

impl Offload {
    /// The checksum field holds only the pseudo-header's sum. Such a frame has crossed no wire.
    pub const NEEDS_CHECKSUM: u8 = 1;
    /// The network card has verified the checksum.
    pub const CHECKSUM_VALID: u8 = 2;
    pub const TCP_V4_SEGMENTS: u8 = 1;
    pub const TCP_V6_SEGMENTS: u8 = 4;
    pub const UDP_SEGMENTS: u8 = 5;
    /// The length of the header that a packet socket puts in front of each frame.
    pub const BYTES: usize = 10;

    #[inline]
    pub fn from_bytes(header: &[u8; Self::BYTES]) -> Self {
        let field = |at: usize| u16::from_ne_bytes([header[at], header[at + 1]]);
        Self {
            flags: header[0],
            segmentation: header[1],
            segment_bytes: field(4),
            checksum_start: field(6),
            checksum_offset: field(8),
        }
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let kinds = [self.flags & Self::NEEDS_CHECKSUM, self.segmentation];
        // The header length stays 0: the kernel then keeps just the headers in one piece, and the
        // rest in pages, which are cheaper to come by.
        let [size, start, offset] =
            [self.segment_bytes, self.checksum_start, self.checksum_offset].map(u16::to_ne_bytes);
        std::array::from_fn(|index| [kinds, [0; 2], size, start, offset][index / 2][index % 2])
    }

    /// Marks the checksum of `transport` as unfinished.
    pub fn leave_checksum(&mut self, transport: &Transport) {
        self.flags = Self::NEEDS_CHECKSUM;
        self.checksum_start = transport.start as u16;
        self.checksum_offset = transport.checksum_offset() as u16;
    }

    pub fn needs_checksum(self) -> bool {
        self.flags & Self::NEEDS_CHECKSUM != 0
    }

    /// Whether the kernel answers for the transport checksum.
    pub fn is_vouched_for(self) -> bool {
        self.flags & (Self::NEEDS_CHECKSUM | Self::CHECKSUM_VALID) != 0
    }

    /// Payload bytes in each segment, if the frame is several.
    pub fn segments(self) -> Option<usize> {
        (self.segmentation != 0 && self.segment_bytes != 0).then_some(self.segment_bytes.into())
    }
}

/// A frame on its way out: perhaps a head of its own, then bytes that other frames may share.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub offload: Offload,
    head: Option<[u8; HEAD_BYTES]>,
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn whole(offload: Offload, bytes: &'a [u8]) -> Self {
        Self { offload, head: None, body: bytes }
    }

    /// UDP packets of `packet_bytes` each, as one frame.
    pub fn udp(
        (from_mac, from): (Mac, SocketAddrV4),
        (to_mac, to): (Mac, SocketAddrV4),
        payload: &'a [u8],
        packet_bytes: usize,
    ) -> Self {
        let udp_length = UDP_BYTES + payload.len();
        let mut head = [0; HEAD_BYTES];
        head[..ETHERNET_BYTES].copy_from_slice(&header(to_mac, from_mac, IPV4));
        let (ip, udp) = head[ETHERNET_BYTES..].split_at_mut(IPV4_BYTES);
        // Version 4 with no options; don't fragment; 64 hops.
        ip[..10].copy_from_slice(&[0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, UDP]);
        set_word(ip, 2, (IPV4_BYTES + udp_length) as u16);
        ip[12..16].copy_from_slice(&from.ip().octets());
        ip[16..20].copy_from_slice(&to.ip().octets());
        set_word(ip, 10, !checksum::sum(0, ip));
        set_word(udp, 0, from.port());
        set_word(udp, 2, to.port());
        set_word(udp, 4, udp_length as u16);
        set_word(udp, 6, checksum::pseudo_header(&ip[12..20], UDP, udp_length));
        let is_batch = payload.len() > packet_bytes;
        let offload = Offload {
            flags: Offload::NEEDS_CHECKSUM,
            segmentation: if is_batch { Offload::UDP_SEGMENTS } else { 0 },
            segment_bytes: if is_batch { packet_bytes as u16 } else { 0 },
            checksum_start: (ETHERNET_BYTES + IPV4_BYTES) as u16,
            checksum_offset: 6,
        };
        Self { offload, head: Some(head), body: payload }
    }

    pub fn parts(&self) -> [&[u8]; 2] {
        [self.head.as_ref().map_or(&[], |head| head), self.body]
    }

    /// How many packets the frame is on a wire.
    pub fn packets(&self) -> u64 {
        let Some(segment) = self.offload.segments() else { return 1 };
        let headers = match self.head {
            Some(_) => 0,
            None => Transport::find(self.body).map_or(0, |transport| transport.payload),
        };
        (self.body.len() - headers).div_ceil(segment) as u64
    }
}

pub fn header(to: Mac, from: Mac, ethertype: u16) -> [u8; ETHERNET_BYTES] {
    let mut header = [0; ETHERNET_BYTES];
    header[..6].copy_from_slice(&to);
    header[6..12].copy_from_slice(&from);
    set_word(&mut header, 12, ethertype);
    header
}

/// The MAC address of the switch at `ip`. It is the same after a restart, so hosts' ARP caches stay true.
pub fn mac_of(ip: std::net::Ipv4Addr) -> Mac {
    let [a, b, c, d] = ip.octets();
    [0x02, b'S', a, b, c, d]
}
