//! The Linux port: a packet socket that keeps the kernel's offloads in both directions.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
    burst: AtomicUsize,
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
        Ok(Self { socket, plain, registry, token, mtu, burst: BURST.into() })
    }
}

impl Port for Raw {
    fn receive(&self, inbox: &mut Inbox) -> bool {
        let Inbox { buffers, arrivals } = inbox;
        arrivals.clear();
        let (burst, mut largest) = (self.burst.load(Relaxed), 1);
        let offered = buffers.chunks_exact_mut(BUFFER_BYTES).take(burst);
        let socket = self.plain.as_ref().unwrap_or(&self.socket);
        let outcome = linux::receive(&socket.socket, offered, |bytes, length, status| {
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
                self.burst.store((TURN_BYTES / largest).clamp(1, BURST), Relaxed);
                for (arrival, buffer) in
                    arrivals.iter_mut().zip(buffers.chunks_exact_mut(BUFFER_BYTES))
                {
                    if let Ok((offload, range)) = arrival {
                        reopen_checksum(offload, &mut buffer[range.clone()], self.mtu);
                    }
                }
                count == burst
            }
            Err(error) => {
                // The kernel takes back a frame that it cannot describe.
                if error.kind() == ErrorKind::InvalidInput {
                    arrivals.push(Err(DropReason::Kernel));
                }
                // Each error is reported once, such as a link going down, so reading on ends.
                error.kind() != ErrorKind::WouldBlock
            }
        }
    }

    fn send(&self, frames: &[Frame<'_>]) -> io::Result<usize> {
        self.socket.send_burst(frames)
    }

    fn watch_for_room(&self, watch: bool) {
        // Always watching would wake the switch for every frame that leaves.
        let interest =
            if watch { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        let _ = self.registry.reregister(
            &mut SourceFd(&self.socket.as_fd().as_raw_fd()),
            self.token,
            interest,
        );
    }

    fn take_lost(&self) -> u64 {
        let socket = self.plain.as_ref().unwrap_or(&self.socket);
        socket.take_drops()
    }

    fn segments_udp(&self) -> bool {
        self.plain.is_none()
    }

    fn mtu(&self) -> usize {
        self.mtu
    }
}

/// Gives a batch that the kernel merely chained, as under `rx-gro-list`, the form of any other.
///
/// The kernel has verified each of its packets, but leaves the first one's checksum in the header,
/// and may not vouch for it. It would refuse to send such a frame on.
fn reopen_checksum(offload: &mut Offload, frame: &mut [u8], mtu: usize) {
    let is_batch = offload.segments().is_some() || frame.len() > ETHERNET_BYTES + mtu;
    if is_batch
        && !offload.needs_checksum()
        && let Some(transport) = Transport::find(frame)
    {
        transport.clear_checksum(frame, frame.len());
        offload.leave_checksum(&transport);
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
        offload.leave_checksum(&transport);
    }
    let largest = ETHERNET_BYTES + mtu;
    if transport.protocol == TCP && frame.len() > largest {
        offload.segmentation =
            if transport.is_ipv4 { Offload::TCP_V4_SEGMENTS } else { Offload::TCP_V6_SEGMENTS };
        offload.segment_bytes = largest.saturating_sub(transport.payload) as u16;
    }
    offload
}
