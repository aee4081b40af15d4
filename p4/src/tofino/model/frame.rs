//! The frames of a script.

use std::net::{Ipv4Addr, SocketAddrV4};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, EthernetRepr,
    IPV4_HEADER_LEN, IpProtocol, Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket,
};
use switchsum_switch::mac_of;

use crate::Wiring;

/// Without the frame check sequence, which the harness adds.
const MIN_FRAME_BYTES: usize = 60;
/// That of a reply, so that one rule makes the frames of both directions.
const TTL: u8 = 64;

/// A UDP datagram. One for an address that is neither a host's nor the switch's is a broadcast.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Datagram {
    /// Its source.
    pub from: SocketAddrV4,
    /// Its destination.
    pub to: SocketAddrV4,
    /// What it carries.
    pub payload: Vec<u8>,
}

impl Datagram {
    /// A datagram with no UDP checksum.
    pub fn new(from: SocketAddrV4, to: SocketAddrV4, payload: Vec<u8>) -> Self {
        Self { from, to, payload }
    }

    pub(super) fn frame(&self, wiring: &Wiring) -> Vec<u8> {
        let mac = |address: Ipv4Addr| match wiring.hosts.iter().find(|it| it.address == address) {
            Some(host) => EthernetAddress(host.mac),
            None if address == *wiring.address.ip() => EthernetAddress(mac_of(address)),
            None => EthernetAddress::BROADCAST,
        };
        let (src_addr, dst_addr) = (*self.from.ip(), *self.to.ip());
        let payload_len = UDP_HEADER_LEN + self.payload.len();
        let length = ETHERNET_HEADER_LEN + IPV4_HEADER_LEN + payload_len;
        let mut frame = EthernetFrame::new_unchecked(vec![0; length.max(MIN_FRAME_BYTES)]);
        let ethertype = EthernetProtocol::Ipv4;
        EthernetRepr { src_addr: mac(src_addr), dst_addr: mac(dst_addr), ethertype }
            .emit(&mut frame);
        let mut ip = Ipv4Packet::new_unchecked(frame.payload_mut());
        Ipv4Repr { src_addr, dst_addr, next_header: IpProtocol::Udp, payload_len, hop_limit: TTL }
            .emit(&mut ip, &ChecksumCapabilities::default());
        let mut udp = UdpPacket::new_unchecked(ip.payload_mut());
        udp.set_src_port(self.from.port());
        udp.set_dst_port(self.to.port());
        udp.set_len(payload_len as u16);
        udp.payload_mut().copy_from_slice(&self.payload);
        frame.into_inner()
    }
}
