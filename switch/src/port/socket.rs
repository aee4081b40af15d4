//! A packet socket, whose frames keep the kernel's offloads.

use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};

use socket2::{Domain, Socket, Type};

use super::{BURST, enlarge_buffers, linux};
use crate::ethernet::{Frame, Offload, mac_of};

/// No protocol yet: with one, frames from all interfaces would pour in until the bind.
pub(super) fn unbound() -> io::Result<Socket> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    enlarge_buffers(&socket);
    Ok(socket)
}

/// Sends on one interface of the network namespace in which it was opened.
pub struct PacketSocket {
    pub(super) socket: Socket,
    pub(super) interface: u32,
}

impl PacketSocket {
    /// With `offload`, every frame in either direction has an [`Offload`] in front.
    pub fn open(interface: &str, offload: bool) -> io::Result<Self> {
        let socket = unbound()?;
        if offload {
            linux::enable(&socket, libc::PACKET_VNET_HDR)?;
        }
        let interface = rustix::net::netdevice::name_to_index(&socket, interface)?;
        linux::bind(&socket, interface, 0)?;
        Ok(Self { socket, interface })
    }

    /// Starts to receive all that comes in on the interface.
    pub fn listen(&self) -> io::Result<()> {
        // What this host's own stack sends out of the interface has not come in.
        linux::enable(&self.socket, libc::PACKET_IGNORE_OUTGOING)?;
        linux::set_promiscuous(&self.socket, self.interface)?;
        linux::bind(&self.socket, self.interface, libc::ETH_P_ALL as u16)
    }

    /// Frames that did not fit the receive buffer, since the last call.
    pub fn take_drops(&self) -> u64 {
        linux::take_packet_drops(&self.socket)
    }

    /// Sends `parts` as one frame, and waits for room if need be.
    pub fn send_parts(&self, parts: &[IoSlice<'_>]) -> io::Result<()> {
        Ok(rustix::io::retry_on_intr(|| rustix::io::writev(self, parts)).map(drop)?)
    }

    /// Sends the first of up to [`BURST`] frames without waiting, and says how many.
    pub(super) fn send_burst(&self, frames: &[Frame<'_>]) -> io::Result<usize> {
        let mut headers = [[0; Offload::BYTES]; BURST];
        for (header, frame) in headers.iter_mut().zip(frames) {
            *header = frame.offload.to_bytes();
        }
        let parts = headers.iter().zip(frames).map(|(header, frame)| {
            let [head, body] = frame.parts();
            [header, head, body]
        });
        linux::send(&self.socket, parts)
    }
}

impl AsFd for PacketSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Whether packet sockets carry a batch of UDP packets as one frame, as they do from Linux 6.2. It
/// tries a batch of two, addressed to nobody, on `interface`.
pub fn kernel_segments_udp(interface: &str) -> io::Result<bool> {
    let nobody = (mac_of(Ipv4Addr::UNSPECIFIED), SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 9));
    let batch = Frame::udp(nobody, nobody, &[0; 2], 1);
    let sent = PacketSocket::open(interface, true)?.send_burst(&[batch]);
    Ok(!sent.is_err_and(|error| error.kind() == ErrorKind::InvalidInput))
}
