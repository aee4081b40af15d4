//! The switch on ports: sorts each frame to the pipeline, to its own IP stack or to another port.
//!
//! Of N threads, each reads every Nth port, and those ports share an egress.

use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mio::Waker;
use switchsum_protocol::control::{self, Action, Controller};

use crate::capture::Capture;
use crate::engine::{Engine, Pass, WAKER};
use crate::error::warn;
use crate::ethernet::{Frame, Mac, Offload, mac_of};
use crate::pipeline::forward::{Table, Way};
use crate::pipeline::parse::{self, Content};
use crate::port::{Egress, Inbox, Port, Replicator};
use crate::stack::Stack;
use crate::summing::{Shared, Summer};
use crate::threads::{EventLoops, Reader, Threads, lock};
use crate::{Config, Counters, DropReason, Error, Link, Peer};

pub(crate) struct Fabric {
    threads: Threads<PortReader>,
    common: Arc<Common>,
}

/// What the threads share, beside the pipeline.
struct Common {
    mac: Mac,
    address: SocketAddrV4,
    ports: Vec<Arc<dyn Port>>,
    /// For every frame but those that are summed.
    bridge: Mutex<(Table, Stack)>,
    capture: Option<Capture>,
    /// Wakes the first thread, which alone serves the stack's connections.
    waker: Arc<Waker>,
}

struct PortReader {
    inbox: Inbox,
    /// This thread's ports, and whether each may have frames to read.
    readable: Vec<(u16, bool)>,
    threads: usize,
    /// The inbox's frames that are passing through: the way out, and the frame's index.
    passing: Vec<(u16, usize)>,
    stages: Stages,
}

/// All that one frame may touch.
struct Stages {
    common: Arc<Common>,
    summer: Summer<Egress>,
    is_first_thread: bool,
}

impl Fabric {
    /// `ports` has each port's interface index too.
    pub fn start(
        config: &Config,
        ports: Vec<(u32, Arc<dyn Port>)>,
        (address, stack): (SocketAddrV4, Stack),
        capture: Option<Capture>,
        loops: EventLoops,
    ) -> Result<Self, Error> {
        let (mac, threads) = (mac_of(*address.ip()), loops.all.len());
        let replicates = config.replication && ports.iter().all(|(_, port)| port.segments_udp());
        let mut replicators = Replicator::open_all(if replicates { threads } else { 0 });
        let egress = |thread| {
            let own = |(number, port): (usize, &_)| {
                (number % threads == thread).then(|| Clone::clone(port))
            };
            let ports = ports.iter().enumerate().map(own);
            Egress::new(ports, (mac, address), capture.clone(), replicators.pop())
        };
        let shared = Shared::new(config.memory, (0..threads).map(egress).collect());
        let common = Arc::new(Common {
            mac,
            address,
            ports: ports.into_iter().map(|(_, port)| port).collect(),
            bridge: Mutex::new((Table::new(), stack)),
            capture,
            waker: loops.all[0].waker.clone(),
        });
        let threads = loops.start(|thread| PortReader {
            inbox: Inbox::new(),
            readable: (thread..common.ports.len())
                .step_by(threads)
                .map(|it| (it as u16, true))
                .collect(),
            threads,
            passing: Vec::new(),
            stages: Stages {
                common: common.clone(),
                summer: Summer::new(shared.clone()),
                is_first_thread: thread == 0,
            },
        })?;
        Ok(Self { threads, common })
    }
}

impl PortReader {
    /// Gives one port its turn, and says whether it may have more.
    fn serve(&mut self, now: Duration, ingress: u16) -> bool {
        let Self { inbox, passing, stages, .. } = self;
        let ports = stages.common.ports.len() as u16;
        let has_more = stages.common.ports[usize::from(ingress)].receive(inbox);
        passing.clear();
        for index in 0..inbox.len() {
            let frame = inbox.get(index);
            match frame.and_then(|(offload, frame)| stages.receive(now, ingress, offload, frame)) {
                Ok(None) => continue,
                Ok(Some(Way::Port(port))) => passing.push((port, index)),
                Ok(Some(Way::Flood)) if ports == 1 => {
                    stages.summer.counters.add_drops(DropReason::Filtered, 1);
                    continue;
                }
                Ok(Some(Way::Flood)) => {
                    passing.extend(
                        (0..ports).filter(|&port| port != ingress).map(|port| (port, index)),
                    );
                }
                Err(reason) => {
                    stages.summer.counters.add_drops(reason, 1);
                    continue;
                }
            }
            stages.summer.counters.add_forwarded();
        }
        passing.sort_unstable();
        let Summer { shared, counters, .. } = &mut stages.summer;
        for run in passing.chunk_by(|a, b| a.0 == b.0) {
            let frames = run.iter().filter_map(|&(_, index)| inbox.get(index).ok());
            let frames = frames.map(|(offload, frame)| Frame::whole(offload, frame));
            shared.exit(run[0].0.into()).send(run[0].0, frames, false, counters);
        }
        has_more
    }
}

impl Reader for PortReader {
    fn ready(&mut self, event: &mio::event::Event) {
        if event.token() == WAKER {
            return self.readable.iter_mut().for_each(|(_, readable)| *readable = true);
        }
        let port = event.token().0;
        self.readable[port / self.threads].1 |= event.is_readable() || event.is_error();
        if event.is_writable() {
            let Summer { shared, counters, .. } = &mut self.stages.summer;
            shared.exit(port).resume(port, counters);
        }
    }

    fn pass(&mut self, now: Duration) -> bool {
        for index in 0..self.readable.len() {
            if let (port, true) = self.readable[index] {
                self.readable[index].1 = self.serve(now, port);
            }
        }
        self.stages.summer.flush();
        self.stages.common.capture.iter().for_each(Capture::flush);
        self.readable.iter().any(|&(_, readable)| readable)
    }

    fn counters(&self) -> &Counters {
        &self.stages.summer.counters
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
        let common = &*self.common;
        if let Some(capture) = &common.capture {
            capture.frame(&Frame::whole(offload, frame));
        }
        let parsed = parse::frame(frame, offload, common.mac, common.address)?;
        let link = Link { port, mac: parsed.source };
        if let Content::Packets { from, payload } = parsed.content {
            self.sum(Peer { address: from, link }, offload, payload);
            return Ok(None);
        }
        let (table, stack) = &mut *lock(&common.bridge);
        if stack.port_of(link.mac).is_some_and(|pinned| pinned != port) {
            return Err(DropReason::Spoofed);
        }
        table.learn(now, link.mac, port);
        if let Content::Other = parsed.content {
            let pinned = stack.port_of(parsed.destination);
            return table.apply(now, parsed.destination, pinned, port).map(Some);
        }
        if !self.is_first_thread {
            let _ = common.waker.wake();
        }
        stack.receive(now, link, parsed.content).map(|()| None)
    }

    #[inline]
    fn sum(&mut self, from: Peer, offload: Offload, payload: &[u8]) {
        // A port without segmentation hands over a local host's batch with no word of its packets' size.
        let unlabelled = offload.is_vouched_for()
            && !self.common.ports[usize::from(from.link.port)].segments_udp();
        let pipeline = &self.summer.shared.pipeline;
        let packet_bytes = offload
            .segments()
            .or_else(|| unlabelled.then(|| pipeline.packet_bytes(payload)).flatten())
            .unwrap_or(payload.len());
        self.summer.receive(from, payload, packet_bytes);
    }
}

impl Engine for Fabric {
    fn ready(&mut self, event: &mio::event::Event) {
        self.threads.first.ready(event);
    }

    fn pass(&mut self, now: Duration, controller: &mut Controller) -> Pass {
        let unfinished = self.threads.pass(now);
        let Summer { shared, counters, .. } = &mut self.threads.first.stages.summer;
        let (_, stack) = &mut *lock(&self.common.bridge);
        let told_controller = stack.pass(now, controller);
        for (way, frame) in stack.take_frames() {
            let ports = match way {
                Way::Port(port) => port..port + 1,
                Way::Flood => 0..self.common.ports.len() as u16,
            };
            ports.for_each(|port| shared.exit(port.into()).send_control(port, &frame, counters));
        }
        self.common.capture.iter().for_each(Capture::flush);
        Pass { unfinished, told_controller }
    }

    fn act(&mut self, now: Duration, action: Action) -> Result<(), Error> {
        let pipeline = &self.threads.first.stages.summer.shared.pipeline;
        let (_, stack) = &mut *lock(&self.common.bridge);
        match action {
            Action::Send(connection, bytes) => stack.send(connection, bytes),
            Action::Close(connection) => stack.close(now, connection),
            Action::Install(entry) => {
                // A rank may go while its job's row is on the way here. The controller then fails
                // the job, which is no reason to end the others.
                if let Err(error) = pipeline.install(&entry, |peer| stack.locate(*peer.ip())) {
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
        lock(&self.common.bridge).1.deadline()
    }

    fn has_connections(&self) -> bool {
        lock(&self.common.bridge).1.has_connections()
    }

    fn parent_unreached(&self) -> Option<&'static str> {
        lock(&self.common.bridge).1.parent_unreached()
    }

    fn counters(&mut self) -> control::Counters {
        let counters = &mut self.threads.first.stages.summer.counters;
        for port in &self.common.ports {
            counters.add_drops(DropReason::Kernel, port.take_lost());
        }
        self.threads.counters().report()
    }
}
