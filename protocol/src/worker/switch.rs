//! A rank that sums through switches, over links that may lose, repeat and reorder packets.

use std::time::Duration;

use super::flow::{Flow, Seat};
use super::host::Host;
use super::recovery::Silence;
use super::schedule::Schedule;
use super::sharing::Sharing;
use super::{Dialect, Tensors, Traffic, window};
use crate::control::Grant;
use crate::mesh::Channel;
use crate::wire::{HEADER_BYTES, Header, Kind, Packet, packet_bytes};
use crate::{Epoch, JobId, Rank, Sender, SlotIndex};

/// Bytes in flight to a switch with ports, until the path proves to be longer: enough to keep a link
/// busy while this rank or the switch is not running, and little enough to stay in the cache.
pub const FIRST_WINDOW_BYTES: usize = 1 << 20;

/// The state machine of one rank of a job on a switch.
///
/// The worker of a session may have several switches. Methods that end in `_to` name one by its place
/// in the job's list, and the others are about the first.
pub struct SwitchWorker {
    /// The rank's calls.
    pub schedule: Schedule,
    /// What it has sent and received.
    pub traffic: Traffic,
    pub(crate) host: Host,
    /// By data stream.
    pub(super) flows: Vec<Flow>,
    pub(super) sharing: Option<Sharing>,
    /// The flow that last sent. It goes on while it can, as its packets are alike.
    sending: usize,
    /// The pool by which the schedule knows all slots.
    pub(super) pool: (JobId, Epoch),
    packet_bytes: usize,
}

impl SwitchWorker {
    /// A worker with no calls.
    pub fn new(grant: &Grant, sender: Sender, rank: Rank, world: usize) -> Self {
        let schedule = Schedule::new(grant, rank, world, Dialect::Released);
        let seat = Seat { switch: 0, job: grant.job, sender };
        Self::of(schedule, (grant, seat, false), vec![rank.0.into()])
    }

    /// The worker of one of a host's `members`. Only the first of them sends packets.
    pub(crate) fn of(
        schedule: Schedule,
        (grant, seat, is_server): (&Grant, Seat, bool),
        members: Vec<usize>,
    ) -> Self {
        let (is_compact, streams) =
            (schedule.shape().dialect >= Dialect::Compact, &schedule.streams().data);
        let kind = match is_server {
            true => window::Kind::Server,
            false => {
                window::Kind::Switch(FIRST_WINDOW_BYTES / packet_bytes(grant.lanes) / streams.len())
            }
        };
        let flows = streams.iter().enumerate().map(|(index, stream)| {
            // The lead slots go with the first stream.
            let slots = if index == 0 { 0..stream.slots().end } else { stream.slots() };
            let mut flow = Flow::new(Some(grant.epoch), kind, slots, 0);
            flow.seat = Some(seat);
            flow
        });
        Self {
            flows: flows.collect(),
            host: Host::new(&schedule, members, Channel::of(Some(grant.epoch)), is_compact),
            schedule,
            traffic: Traffic::default(),
            sharing: None,
            sending: 0,
            pool: (grant.job, grant.epoch),
            packet_bytes: packet_bytes(grant.lanes),
        }
    }

    /// Bytes in each packet that carries a chunk.
    pub fn packet_bytes(&self) -> usize {
        self.packet_bytes
    }

    fn flows_to(&self, switch: usize) -> impl Iterator<Item = &Flow> {
        self.flows.iter().filter(move |it| it.is_to(switch))
    }

    /// The most chunks to send there in one batch.
    pub fn batch_to(&self, switch: usize) -> usize {
        self.flows_to(switch).map(|it| it.window.batch()).min().unwrap_or(usize::MAX)
    }

    /// Whether the path there would carry more if the pool were larger.
    pub fn lacks_slots_to(&self, switch: usize) -> bool {
        self.flows_to(switch).any(|it| it.window.lacks_slots())
    }

    /// Fills `packet`, which has [`SwitchWorker::packet_bytes`], if there is a chunk to send.
    pub fn poll_chunk(
        &mut self,
        now: Duration,
        tensors: &mut dyn Tensors,
        packet: &mut [u8],
    ) -> bool {
        self.poll_packet_to(0, now, tensors, packet).is_some()
    }

    /// [`SwitchWorker::poll_chunk`] for the worker of a session, whose packet may be a header alone.
    /// Gives its length.
    pub fn poll_packet_to(
        &mut self,
        switch: usize,
        now: Duration,
        tensors: &mut dyn Tensors,
        packet: &mut [u8],
    ) -> Option<usize> {
        let Self { schedule, host, flows, .. } = self;
        let mut own = flows.iter_mut().enumerate().filter(|it| it.1.is_to(switch));
        let resend =
            own.find_map(|(at, flow)| flow.recovery.next_resend().map(|it| (at, flow.outer(it))));
        let (stream, slot) = resend.or_else(|| {
            let in_turn = (self.sending..flows.len()).chain(0..self.sending);
            let is_leader = host.is_leader();
            in_turn.filter(|&at| is_leader && flows[at].is_to(switch)).find_map(|at| {
                Some((at, host.next_in(at, flows[at].window.size(), schedule, tensors)?))
            })
        })?;
        let (flow, chunk) = (&mut flows[stream], schedule.chunk(slot)?);
        let (head, body) = packet.split_at_mut(HEADER_BYTES);
        let mut contribution = host.contribute_narrow(schedule, &chunk, tensors, body);
        contribution.header = flow.address(contribution.header)?;
        head.copy_from_slice(&contribution.head());
        let length = HEADER_BYTES + contribution.chunk.len();
        flow.recovery.chunk_sent(now, flow.inner(slot));
        match resend {
            Some(_) => self.traffic.retransmits += 1,
            None => flow.sent(now, slot, true),
        }
        self.sending = stream;
        self.traffic.packets_sent += 1;
        self.traffic.bytes_sent += length as u64;
        Some(length)
    }

    /// The next probe to send. It must leave after the chunks polled before it.
    pub fn poll_probe(&mut self) -> Option<[u8; HEADER_BYTES]> {
        self.poll_probe_to(0)
    }

    /// [`SwitchWorker::poll_probe`] for any switch.
    pub fn poll_probe_to(&mut self, switch: usize) -> Option<[u8; HEADER_BYTES]> {
        let mut flows = self.flows.iter_mut().filter(|it| it.is_to(switch));
        let (slot, flow) = flows.find_map(|it| Some((it.recovery.next_probe()?, it)))?;
        let header = flow.address(self.schedule.chunk(flow.outer(slot))?.header)?;
        self.traffic.probes += 1;
        Some(Header { kind: Kind::Probe, ..header }.to_bytes())
    }

    /// The stream that a switch's `header` is about, and the header as the schedule knows it.
    #[inline]
    fn locate(&self, header: Header) -> Option<(usize, Header)> {
        let is_its = |it: &Flow| {
            it.epoch == Some(header.epoch) && it.seat.is_some_and(|it| it.job == header.job)
        };
        let slot =
            SlotIndex(header.slot.0.checked_add(self.flows.iter().find(|it| is_its(it))?.offset)?);
        let (stream, (job, epoch)) = (self.schedule.streams().stream_of(slot), self.pool);
        is_its(&self.flows[stream]).then_some((stream, Header { job, epoch, slot, ..header }))
    }

    /// Takes a packet from any switch. Anything that is not awaited is ignored.
    pub fn handle_packet(&mut self, now: Duration, packet: &[u8], tensors: &mut dyn Tensors) {
        let Ok(parsed) = Packet::parse(packet) else { return };
        self.traffic.packets_received += u64::from(parsed.header.kind == Kind::Result);
        let Some((stream, header)) = self.locate(parsed.header) else { return };
        let flow = &mut self.flows[stream];
        let slot = flow.inner(header.slot);
        if !self.schedule.awaits(&header) || !flow.recovery.is_outstanding(slot) {
            return;
        }
        let is_credit =
            parsed.chunk.is_empty() && self.schedule.shape().dialect >= Dialect::Compact;
        match header.kind {
            Kind::Result if packet.len() == self.packet_bytes || is_credit => {
                if let Some(ordinal) = flow.recovery.result(now, slot) {
                    flow.window.lost_result(now, slot.0.into(), ordinal);
                }
                flow.answered(now, header.slot);
                self.host.complete(&mut self.schedule, Packet { header, ..parsed }, tensors);
            }
            Kind::Counted => flow.recovery.counted(slot),
            Kind::Missing => {
                if let Some(ordinal) = flow.recovery.missing(slot) {
                    flow.window.lost(now, slot.0.into(), ordinal);
                }
            }
            _ => {}
        }
    }

    /// When to call [`SwitchWorker::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.poll_timeout_to(0)
    }

    /// When to call [`SwitchWorker::handle_timeout_to`].
    pub fn poll_timeout_to(&self, switch: usize) -> Option<Duration> {
        self.flows_to(switch).filter_map(|it| it.recovery.deadline()).min()
    }

    /// The time may have come to probe.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.handle_timeout_to(0, now);
    }

    /// [`SwitchWorker::handle_timeout`] for any switch.
    pub fn handle_timeout_to(&mut self, switch: usize, now: Duration) {
        let flows = self.flows.iter_mut().filter(|it| it.is_to(switch));
        flows.for_each(|it| it.recovery.handle_timeout(now));
    }

    /// Chunks that are sent to any switch and have no result yet.
    pub fn in_flight(&self) -> usize {
        self.flows.iter().map(|it| it.recovery.outstanding).sum()
    }

    /// What the switches have said since their last results, which tells a dead path's direction.
    pub fn silence(&self) -> Silence {
        let all = self.flows.iter().map(|it| it.recovery.silence);
        all.fold(Silence::default(), |a, b| Silence {
            counted: a.counted + b.counted,
            missing: a.missing + b.missing,
        })
    }

    /// A count that changes for as long as a switch is heard from, if only through the host's leader.
    pub(crate) fn heard_from(&self, switch: usize) -> u64 {
        let streams = self.flows.iter().zip(&self.schedule.streams().data);
        let counts = streams
            .filter(|it| it.0.is_to(switch))
            .map(|(flow, stream)| stream.answered + flow.recovery.answers);
        counts.sum()
    }

    /// The switch that has the most chunks in flight and does not say that it has counted them.
    pub(crate) fn suspect(&self) -> Option<usize> {
        let blame = |it: &&Flow| {
            let Silence { counted, missing } = it.recovery.silence;
            (it.recovery.outstanding > 0, missing > 0 || counted == 0, it.recovery.outstanding)
        };
        let flow = self.flows.iter().max_by_key(blame).filter(|it| it.recovery.outstanding > 0)?;
        Some(flow.seat?.switch)
    }

    /// Stops backing off: the job is ending, and results that are not fetched soon count as lost.
    pub fn hurry(&mut self) {
        self.flows.iter_mut().for_each(|it| it.recovery.hurry());
    }
}
