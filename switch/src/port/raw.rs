//! The Linux port: a packet socket that keeps the kernel's offloads in both directions.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use pnet_datalink::NetworkInterface;

use super::{BUFFER_BYTES, BURST, Inbox, PacketSocket, Port, linux};
use crate::DropReason;
use crate::ethernet::{ETHERNET_BYTES, Frame, Offload, TCP, Transport};

/// Bytes to read from one port before the next has its turn. They are summed while still in the cache.
const TURN_BYTES: usize = 256 << 10;

pub struct Raw {
    /// Sends with offload headers, and receives with them unless there is a `plain` socket.
    socket: PacketSocket,
    /// A kernel that cannot describe a batch of UDP packets in an offload header drops the batch,
    /// so there the port receives without such headers.
    plain: Option<PacketSocket>,
    registry: Arc<Registry>,
    token: Token,
    mtu: usize,
    /// Frames to ask for next.
    burst: usize,
    /// Frames that the kernel took back because it could not describe them.
    unreadable: u64,
}

/// Tries on loopback if it is up, else on `port`.
pub fn kernel_segments_udp(port: &NetworkInterface) -> io::Result<bool> {
    let all = pnet_datalink::interfaces();
    let interface = all.iter().find(|it| it.is_loopback() && it.is_up()).unwrap_or(port);
    super::kernel_segments_udp(&interface.name)
}

impl Raw {
    pub fn open(
        interface: &NetworkInterface,
        offload: bool,
        registry: Arc<Registry>,
        token: Token,
    ) -> io::Result<Self> {
        let socket = PacketSocket::open(&interface.name, true)?;
        let plain = (!offload).then(|| PacketSocket::open(&interface.name, false)).transpose()?;
        let receiver = plain.as_ref().unwrap_or(&socket);
        linux::enable(&receiver.socket, libc::PACKET_AUXDATA)?;
        receiver.listen()?;
        for socket in plain.iter().chain([&socket]) {
            registry.register(
                &mut SourceFd(&socket.as_fd().as_raw_fd()),
                token,
                Interest::READABLE,
            )?;
        }
        let mtu = linux::mtu(&socket.socket, &interface.name)?;
        Ok(Self { socket, plain, registry, token, mtu, burst: BURST, unreadable: 0 })
    }
}

impl Port for Raw {
    fn receive(&mut self, inbox: &mut Inbox) -> bool {
        let Inbox { buffers, arrivals } = inbox;
        arrivals.clear();
        let mut largest = 1;
        let buffers = buffers.chunks_exact_mut(BUFFER_BYTES).take(self.burst);
        let socket = self.plain.as_ref().unwrap_or(&self.socket);
        let outcome = linux::receive(&socket.socket, buffers, |bytes, length, status| {
            largest = largest.max(length);
            arrivals.push(match bytes.first_chunk() {
                _ if length > bytes.len() => Err(DropReason::TooBig),
                // The kernel has taken the tag off, so the frame would leave on the wrong VLAN.
                _ if status & libc::TP_STATUS_VLAN_VALID != 0 => Err(DropReason::Filtered),
                _ if self.plain.is_some() => Ok((infer(bytes, status, self.mtu), 0..length)),
                Some(header) => Ok((Offload::from_bytes(header), Offload::BYTES..length)),
                None => Err(DropReason::BadFrame),
            });
        });
        match outcome {
            Ok(count) => {
                let filled = count == self.burst;
                self.burst = (TURN_BYTES / largest).clamp(1, BURST);
                filled
            }
            Err(error) => {
                // Each error is reported once, such as a link going down, so reading on ends.
                self.unreadable += u64::from(error.kind() == ErrorKind::InvalidInput);
                error.kind() != ErrorKind::WouldBlock
            }
        }
    }

    fn send(&mut self, frames: &[Frame<'_>]) -> io::Result<usize> {
        self.socket.send_burst(frames)
    }

    fn watch_for_room(&mut self, watch: bool) {
        // Always watching would wake the switch for every frame that leaves.
        let interest =
            if watch { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        let _ = self.registry.reregister(
            &mut SourceFd(&self.socket.as_fd().as_raw_fd()),
            self.token,
            interest,
        );
    }

    fn take_lost(&mut self) -> u64 {
        let socket = self.plain.as_ref().unwrap_or(&self.socket);
        socket.take_drops() + std::mem::take(&mut self.unreadable)
    }

    fn segments_udp(&self) -> bool {
        self.plain.is_none()
    }

    fn mtu(&self) -> usize {
        self.mtu
    }
}

/// Works out the offload header of a frame that came without one. The size of a UDP batch's
/// packets stays unknown: only its job's row tells that.
fn infer(frame: &[u8], status: u32, mtu: usize) -> Offload {
    let mut offload = Offload::default();
    if status & libc::TP_STATUS_CSUM_VALID != 0 {
        offload.flags = Offload::CHECKSUM_VALID;
    }
    let Some(transport) = Transport::find(frame) else { return offload };
    if status & libc::TP_STATUS_CSUMNOTREADY != 0 {
        offload.flags = Offload::NEEDS_CHECKSUM;
        offload.checksum_start = transport.start as u16;
        offload.checksum_offset = transport.checksum_offset() as u16;
    }
    let largest = ETHERNET_BYTES + mtu;
    if transport.protocol == TCP && frame.len() > largest {
        offload.segmentation =
            if transport.is_ipv4 { Offload::TCP_V4_SEGMENTS } else { Offload::TCP_V6_SEGMENTS };
        offload.segment_bytes = largest.saturating_sub(transport.payload) as u16;
    }
    offload
}
