//! The switch on ports: sorts each frame to the pipeline, to its own IP stack or to another port.

use std::net::SocketAddrV4;
use std::time::Duration;

use switchsum_protocol::control::{self, Action, Controller};
use switchsum_protocol::wire::lanes_within;

use crate::capture::Capture;
use crate::engine::{Engine, Pass, WAKER};
use crate::error::warn;
use crate::ethernet::{Frame, Mac, Offload, mac_of};
use crate::outbox::Outbox;
use crate::pipeline::forward::{Table, Way};
use crate::pipeline::parse::{self, Content};
use crate::port::{Egress, Inbox, Port};
use crate::stack::Stack;
use crate::{Counters, DropReason, Error, Link, Peer, Pipeline};

pub(crate) struct Fabric {
    inbox: Inbox,
    /// Which ports may have frames to read.
    readable: Vec<bool>,
    /// The inbox's frames that are passing through: the way out, and the frame's index.
    passing: Vec<(u16, usize)>,
    stages: Stages,
}

/// All that one frame may touch.
struct Stages {
    mac: Mac,
    address: SocketAddrV4,
    pipeline: Pipeline,
    table: Table,
    stack: Stack,
    outbox: Outbox,
    egress: Egress,
    counters: Counters,
}

impl Fabric {
    pub fn new(
        ports: Vec<Box<dyn Port>>,
        address: SocketAddrV4,
        prefix: u8,
        parent: Option<SocketAddrV4>,
        pipeline: Pipeline,
        capture: Option<Capture>,
    ) -> Self {
        let mac = mac_of(*address.ip());
        let mtu = ports.iter().map(|port| port.mtu()).min().unwrap_or_default();
        Self {
            inbox: Inbox::new(),
            readable: vec![true; ports.len()],
            passing: Vec::new(),
            stages: Stages {
                mac,
                address,
                pipeline,
                table: Table::new(),
                stack: Stack::new(address, prefix, mtu, parent),
                outbox: Outbox::new(),
                egress: Egress::new(ports, (mac, address), capture),
                counters: Counters::default(),
            },
        }
    }

    /// The largest chunk that every port carries.
    pub fn max_lanes(&self) -> usize {
        self.stages.egress.ports.iter().map(|port| lanes_within(port.mtu())).min().unwrap_or(0)
    }

    /// Gives one port its turn.
    fn serve(&mut self, now: Duration, ingress: u16) {
        let Self { inbox, readable, passing, stages } = self;
        let ports = readable.len() as u16;
        readable[usize::from(ingress)] = stages.egress.ports[usize::from(ingress)].receive(inbox);
        passing.clear();
        for index in 0..inbox.len() {
            let frame = inbox.get(index);
            match frame.and_then(|(offload, frame)| stages.receive(now, ingress, offload, frame)) {
                Ok(None) => continue,
                Ok(Some(Way::Port(port))) => passing.push((port, index)),
                Ok(Some(Way::Flood)) if ports == 1 => {
                    stages.counters.add_drops(DropReason::Filtered, 1);
                    continue;
                }
                Ok(Some(Way::Flood)) => {
                    passing.extend(
                        (0..ports).filter(|&port| port != ingress).map(|port| (port, index)),
                    );
                }
                Err(reason) => {
                    stages.counters.add_drops(reason, 1);
                    continue;
                }
            }
            stages.counters.add_forwarded();
        }
        passing.sort_unstable();
        for run in passing.chunk_by(|a, b| a.0 == b.0) {
            let frames = run.iter().filter_map(|&(_, index)| inbox.get(index).ok());
            let frames = frames.map(|(offload, frame)| Frame::whole(offload, frame));
            stages.egress.send(run[0].0, frames, false, &mut stages.counters);
        }
    }
}

impl Stages {
    /// Returns where the frame goes next, unless it was for the switch.
    #[inline]
    fn receive(
        &mut self,
        now: Duration,
        port: u16,
        offload: Offload,
        frame: &[u8],
    ) -> Result<Option<Way>, DropReason> {
        if let Some(capture) = &mut self.egress.capture {
            capture.frame(&Frame::whole(offload, frame));
        }
        let parsed = parse::frame(frame, offload, self.mac, self.address)?;
        let link = Link { port, mac: parsed.source };
        if let Content::Packets { from, payload } = parsed.content {
            self.sum(Peer { address: from, link }, offload, payload);
            return Ok(None);
        }
        if self.stack.port_of(link.mac).is_some_and(|pinned| pinned != port) {
            return Err(DropReason::Spoofed);
        }
        self.table.learn(now, link.mac, port);
        if let Content::Other = parsed.content {
            let pinned = self.stack.port_of(parsed.destination);
            return self.table.apply(now, parsed.destination, pinned, port).map(Some);
        }
        self.stack.receive(now, link, parsed.content).map(|()| None)
    }

    #[inline]
    fn sum(&mut self, from: Peer, offload: Offload, payload: &[u8]) {
        let Self { pipeline, outbox, egress, counters, .. } = self;
        // A port without segmentation hands over a local host's batch with no word of its packets' size.
        let unlabelled =
            offload.is_vouched_for() && !egress.ports[usize::from(from.link.port)].segments_udp();
        let packet_bytes = offload
            .segments()
            .or_else(|| unlabelled.then(|| pipeline.packet_bytes(payload)).flatten())
            .unwrap_or(payload.len());
        if payload.is_empty() {
            return counters.add_drops(DropReason::Malformed, 1);
        }
        for packet in payload.chunks(packet_bytes) {
            let outcome = pipeline.receive_compact(from, packet, |output| {
                outbox.push(output, counters, |batches, counters| {
                    egress.send_batches(batches, counters)
                });
            });
            counters.record(outcome);
        }
    }
}

impl Engine for Fabric {
    fn ready(&mut self, event: &mio::event::Event) {
        if event.token() == WAKER {
            return self.readable.fill(true);
        }
        let port = event.token().0;
        self.readable[port] |= event.is_readable() || event.is_error();
        if event.is_writable() {
            self.stages.egress.resume(port, &mut self.stages.counters);
        }
    }

    fn pass(&mut self, now: Duration, controller: &mut Controller) -> Pass {
        for port in 0..self.readable.len() {
            if self.readable[port] {
                self.serve(now, port as u16);
            }
        }
        let Stages { stack, outbox, egress, counters, .. } = &mut self.stages;
        egress.send_batches(outbox.take(), counters);
        let told_controller = stack.pass(now, controller);
        for (way, frame) in stack.take_frames() {
            let ports = match way {
                Way::Port(port) => port..port + 1,
                Way::Flood => 0..egress.ports.len() as u16,
            };
            ports.for_each(|port| egress.send_control(port, &frame, counters));
        }
        if let Some(capture) = &mut egress.capture {
            capture.flush();
        }
        Pass { unfinished: self.readable.contains(&true), told_controller }
    }

    fn act(&mut self, now: Duration, action: Action) -> Result<(), Error> {
        let Stages { stack, pipeline, .. } = &mut self.stages;
        match action {
            Action::Send(connection, bytes) => stack.send(connection, bytes),
            Action::Close(connection) => stack.close(now, connection),
            Action::Install(entry) => {
                // A rank may go while its job's row is on the way here. The controller then fails
                // the job, which is no reason to end the others.
                if let Err(error) = pipeline.install_pinned(&entry, |peer| stack.locate(*peer.ip()))
                {
                    warn(format_args!("job {} is not installed: {error}", entry.job));
                }
            }
            Action::Remove(job) => pipeline.remove(job),
        }
        Ok(())
    }

    fn takes_compact_packets(&self) -> bool {
        true
    }

    fn deadline(&self) -> Option<Duration> {
        self.stages.stack.deadline()
    }

    fn has_connections(&self) -> bool {
        self.stages.stack.has_connections()
    }

    fn parent_unreached(&self) -> Option<&'static str> {
        self.stages.stack.parent_unreached()
    }

    fn counters(&mut self) -> control::Counters {
        let Stages { egress, counters, .. } = &mut self.stages;
        for port in &mut egress.ports {
            counters.add_drops(DropReason::Kernel, port.take_lost());
        }
        counters.report()
    }
}
