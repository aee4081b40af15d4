//! A rank that sums through a switch, over a link that may lose, repeat and reorder packets.

use std::time::Duration;

use super::batches::Frames;
use super::host::Host;
use super::recovery::{Recovery, Silence};
use super::schedule::Schedule;
use super::{Dialect, Tensors, Traffic};
use crate::control::Grant;
use crate::mesh::{Channel, Mesh};
use crate::wire::{HEADER_BYTES, Header, Kind, Packet, packet_bytes};
use crate::{Rank, Sender};

/// The state machine of one rank of a job on a switch.
pub struct SwitchWorker {
    /// The rank's calls.
    pub schedule: Schedule,
    /// What it has sent and received.
    pub traffic: Traffic,
    pub(crate) host: Host,
    recovery: Recovery,
    sender: Sender,
    packet_bytes: usize,
}

impl SwitchWorker {
    /// A worker with no calls.
    pub fn new(grant: &Grant, sender: Sender, rank: Rank, world: usize) -> Self {
        let schedule = Schedule::new(grant, rank, world, Dialect::Released);
        Self::of(schedule, grant, sender, vec![rank.0.into()])
    }

    /// The worker of one of a host's `members`. Only the first of them sends packets.
    pub(crate) fn of(
        schedule: Schedule,
        grant: &Grant,
        sender: Sender,
        members: Vec<usize>,
    ) -> Self {
        let is_compact = schedule.shape().dialect >= Dialect::Compact;
        Self {
            host: Host::new(&schedule, members, Channel::of(Some(grant.epoch)), is_compact),
            schedule,
            traffic: Traffic::default(),
            recovery: Recovery::new(grant.slots),
            sender,
            packet_bytes: packet_bytes(grant.lanes),
        }
    }

    /// Bytes in each packet that carries a chunk.
    pub fn packet_bytes(&self) -> usize {
        self.packet_bytes
    }

    /// Fills `packet`, which has [`SwitchWorker::packet_bytes`], if there is a chunk to send.
    pub fn poll_chunk(
        &mut self,
        now: Duration,
        tensors: &mut dyn Tensors,
        packet: &mut [u8],
    ) -> bool {
        self.poll_packet(now, tensors, packet).is_some()
    }

    /// [`SwitchWorker::poll_chunk`] for the worker of a session, whose packet may be a header alone.
    /// Gives its length.
    pub fn poll_packet(
        &mut self,
        now: Duration,
        tensors: &mut dyn Tensors,
        packet: &mut [u8],
    ) -> Option<usize> {
        let Self { schedule, host, .. } = self;
        let resend = self.recovery.next_resend();
        let slot = resend.or_else(|| host.is_leader().then(|| host.next(schedule, tensors))?)?;
        let (chunk, (head, body)) = (schedule.chunk(slot)?, packet.split_at_mut(HEADER_BYTES));
        let mut contribution = match schedule.encode_floats(slot, tensors, body) {
            Some(encoding) => Packet {
                header: chunk.header,
                encoding,
                declines: host.declines(&chunk),
                chunk: body,
            },
            None => host.contribute(schedule, &chunk, tensors, body),
        };
        contribution.header.sender = self.sender;
        head.copy_from_slice(&contribution.head());
        let length = HEADER_BYTES + contribution.chunk.len();
        self.recovery.chunk_sent(now, slot);
        self.traffic.retransmits += u64::from(resend.is_some());
        self.traffic.packets_sent += 1;
        self.traffic.bytes_sent += length as u64;
        Some(length)
    }

    /// Trades chunks and results with the other ranks of its host.
    pub(crate) fn exchange(
        &mut self,
        frames: &mut Frames,
        mesh: &mut Mesh,
        tensors: &mut dyn Tensors,
    ) {
        self.host.exchange(&mut self.schedule, frames, mesh, tensors);
    }

    /// The next probe to send. It must leave after the chunks polled before it.
    pub fn poll_probe(&mut self) -> Option<[u8; HEADER_BYTES]> {
        let header = self.schedule.chunk(self.recovery.next_probe()?)?.header;
        self.traffic.probes += 1;
        Some(Header { kind: Kind::Probe, sender: self.sender, ..header }.to_bytes())
    }

    /// Takes a packet from the switch. Anything that is not awaited is ignored.
    pub fn handle_packet(&mut self, now: Duration, packet: &[u8], tensors: &mut dyn Tensors) {
        let Ok(parsed @ Packet { header, .. }) = Packet::parse(packet) else { return };
        self.traffic.packets_received += u64::from(header.kind == Kind::Result);
        if !self.schedule.awaits(&header) || !self.recovery.is_outstanding(header.slot) {
            return;
        }
        let is_credit =
            parsed.chunk.is_empty() && self.schedule.shape().dialect >= Dialect::Compact;
        match header.kind {
            Kind::Result if packet.len() == self.packet_bytes || is_credit => {
                self.recovery.result(now, header.slot);
                self.host.complete(&mut self.schedule, parsed, tensors);
            }
            Kind::Counted => self.recovery.counted(header.slot),
            Kind::Missing => self.recovery.missing(header.slot),
            _ => {}
        }
    }

    /// When to call [`SwitchWorker::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.recovery.deadline()
    }

    /// The time may have come to probe.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.recovery.handle_timeout(now);
    }

    /// Chunks that are sent and have no result yet.
    pub fn in_flight(&self) -> usize {
        self.recovery.outstanding
    }

    /// What the switch has said since the last result, which tells a dead path's direction.
    pub fn silence(&self) -> Silence {
        self.recovery.silence
    }

    /// Stops backing off: the job is ending, and results that are not fetched soon count as lost.
    pub fn hurry(&mut self) {
        self.recovery.hurry();
    }
}
