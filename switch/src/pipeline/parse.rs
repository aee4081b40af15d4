//! Stage `parse`: reads the headers, from Ethernet to switchsum's own, and verifies checksums.

use std::net::{Ipv4Addr, SocketAddrV4};

use switchsum_protocol::wire::{COMPACT_VERSION, Header, Packet};

use crate::DropReason::{self, BadChecksum, BadFrame, NotServed};
use crate::ethernet::{
    ARP, BROADCAST, ETHERNET_BYTES, ICMP, IPV4, IPV4_BYTES, Mac, Offload, TCP, UDP, UDP_BYTES,
    checksum, word,
};

/// Reads a packet, and says whether it is compact.
#[inline]
pub(super) fn apply(packet: &[u8]) -> Result<(Packet<'_>, bool), DropReason> {
    let is_compact = packet.first() == Some(&COMPACT_VERSION);
    let parsed = match is_compact {
        true => Packet::parse(packet),
        false => Header::parse(packet).map(|(header, chunk)| Packet::new(header, chunk)),
    };
    parsed.map(|it| (it, is_compact)).map_err(|_| DropReason::Malformed)
}

/// A frame's addresses, and what it holds for the switch.
pub(crate) struct Parsed<'a> {
    pub source: Mac,
    pub destination: Mac,
    pub content: Content<'a>,
}

pub(crate) enum Content<'a> {
    /// One or more packets for the pipeline.
    Packets { from: SocketAddrV4, payload: &'a [u8] },
    /// An IPv4 packet that holds a segment of a control connection.
    Tcp { from: SocketAddrV4, to_port: u16, opens: bool, packet: &'a [u8] },
    /// An IPv4 packet that may be a ping.
    Icmp { from: Ipv4Addr, packet: &'a [u8] },
    /// An ARP message about the switch's address.
    Arp(&'a [u8]),
    /// Nothing: the frame is only passing through.
    Other,
}

/// Reads a frame that reached the switch whose addresses are `mac` and `own`.
#[inline]
pub(crate) fn frame(
    frame: &[u8],
    offload: Offload,
    mac: Mac,
    own: SocketAddrV4,
) -> Result<Parsed<'_>, DropReason> {
    let (header, body) = frame.split_first_chunk::<ETHERNET_BYTES>().ok_or(BadFrame)?;
    let destination: Mac = std::array::from_fn(|index| header[index]);
    let source: Mac = std::array::from_fn(|index| header[6 + index]);
    if source[0] & 1 != 0 || source == [0; 6] {
        return Err(BadFrame);
    }
    if source == mac {
        return Err(DropReason::Spoofed);
    }
    let asks_for_own = || body.get(24..28) == Some(&own.ip().octets());
    let content = match word(header, 12) {
        IPV4 if destination == mac => ipv4(body, offload, own)?,
        ARP if [mac, BROADCAST].contains(&destination) && asks_for_own() => Content::Arp(body),
        _ if destination == mac => return Err(NotServed),
        _ => Content::Other,
    };
    Ok(Parsed { source, destination, content })
}

#[inline]
fn ipv4(body: &[u8], offload: Offload, own: SocketAddrV4) -> Result<Content<'_>, DropReason> {
    let fixed = body.first_chunk::<IPV4_BYTES>().ok_or(BadFrame)?;
    let header_bytes = 4 * usize::from(fixed[0] & 15);
    // Short frames are padded, so the IP length counts, not the frame's.
    let packet = body.get(..word(fixed, 2).into()).ok_or(BadFrame)?;
    let (header, segment) = packet.split_at_checked(header_bytes).ok_or(BadFrame)?;
    if fixed[0] >> 4 != 4 || header_bytes < IPV4_BYTES {
        return Err(BadFrame);
    }
    if checksum::sum(0, header) != 0xffff {
        return Err(BadChecksum);
    }
    if fixed[16..20] != own.ip().octets() {
        return Err(NotServed);
    }
    if word(fixed, 6) & 0x3fff != 0 {
        return Err(DropReason::Fragment);
    }
    let (protocol, source) = (fixed[9], Ipv4Addr::new(fixed[12], fixed[13], fixed[14], fixed[15]));
    let verify = || {
        let start = || checksum::pseudo_header(&fixed[12..20], protocol, segment.len());
        let is_right = offload.is_vouched_for() || checksum::sum(start(), segment) == 0xffff;
        is_right.then_some(SocketAddrV4::new(source, word(segment, 0))).ok_or(BadChecksum)
    };
    match protocol {
        UDP if segment.len() < UDP_BYTES || usize::from(word(segment, 4)) != segment.len() => {
            Err(BadFrame)
        }
        UDP if word(segment, 2) != own.port() => Err(NotServed),
        UDP => {
            // A zero field says that the sender computed no checksum, as P4 switches may not.
            let unchecked = SocketAddrV4::new(source, word(segment, 0));
            let from = if word(segment, 6) == 0 { unchecked } else { verify()? };
            Ok(Content::Packets { from, payload: &segment[UDP_BYTES..] })
        }
        TCP if segment.len() < 20 => Err(BadFrame),
        // SYN alone, of SYN, ACK and RST.
        TCP => {
            let opens = segment[13] & 0x16 == 0x02;
            Ok(Content::Tcp { from: verify()?, to_port: word(segment, 2), opens, packet })
        }
        ICMP if checksum::sum(0, segment) != 0xffff => Err(BadChecksum),
        ICMP => Ok(Content::Icmp { from: source, packet }),
        _ => Err(NotServed),
    }
}
