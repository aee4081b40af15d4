//! The way out: frames go to their port at once, or wait in that port's own backlog.

use std::io::ErrorKind;
use std::net::SocketAddrV4;
use std::sync::Arc;

use super::{BURST, Port, Replicator, refusal};
use crate::backlog::Backlog;
use crate::capture::Capture;
use crate::ethernet::{Frame, Mac, Offload};
use crate::summing::{Batch, Exit};
use crate::{Counters, DropReason, Peer};

/// The way out of some of a switch's ports.
pub(crate) struct Egress {
    /// By port number; `None` for those of another egress.
    outlets: Vec<Option<Outlet>>,
    own: (Mac, SocketAddrV4),
    capture: Option<Capture>,
    replicator: Option<Replicator>,
    /// Scratch for sorting a flush by port: the port, the batch and the batch's peer.
    plan: Vec<(u16, usize, usize)>,
}

struct Outlet {
    port: Arc<dyn Port>,
    /// The interface's index.
    interface: u32,
    backlog: Backlog<Offload>,
}

impl Exit for Egress {
    fn send_batches(&mut self, batches: &[Batch], counters: &mut Counters) {
        let mut plan = std::mem::take(&mut self.plan);
        for (index, batch) in batches.iter().enumerate() {
            let is_ours = |peer: &Peer| self.outlets[usize::from(peer.link.port)].is_some();
            let peers = batch.peers.iter().enumerate().filter(|(_, peer)| is_ours(peer));
            plan.extend(peers.map(|(at, peer)| (peer.link.port, index, at)));
            // With a replicator each batch leaves by itself, so that a peer's keep their order.
            if self.replicator.is_some() {
                self.replicate(batch, &mut plan, counters);
                self.copy(batches, &mut plan, counters);
            }
        }
        self.copy(batches, &mut plan, counters);
        self.plan = plan;
    }
}

impl Egress {
    /// `ports` has an interface's index and its port for each port number that is this one's.
    pub fn new(
        ports: impl Iterator<Item = Option<(u32, Arc<dyn Port>)>>,
        own: (Mac, SocketAddrV4),
        capture: Option<Capture>,
        replicator: Option<Replicator>,
    ) -> Self {
        let outlet = |(interface, port)| Outlet { port, interface, backlog: Backlog::new() };
        let outlets = ports.map(|port| port.map(outlet)).collect();
        Self { outlets, own, capture, replicator, plan: Vec::new() }
    }

    /// Has the kernel clone `batch` for the peers in `plan`, and leaves there those that it did not serve.
    fn replicate(
        &mut self,
        batch: &Batch,
        plan: &mut Vec<(u16, usize, usize)>,
        counters: &mut Counters,
    ) {
        let outlet =
            |port: u16| self.outlets[usize::from(port)].as_ref().filter(|it| it.backlog.is_empty());
        let Some(replicator) = self.replicator.as_mut().filter(|_| plan.len() > 1) else { return };
        let frame = |at: usize| {
            let to = (batch.peers[at].link.mac, batch.peers[at].address);
            Frame::udp(self.own, to, &batch.payload, batch.packet_bytes)
        };
        let clones =
            plan.iter().filter_map(|&(port, _, at)| Some((outlet(port)?.interface, frame(at))));
        replicator.send(batch, clones);
        let mut outcomes = (0..).map(|index| replicator.outcome(index));
        let packets = (batch.payload.len() / batch.packet_bytes) as u64;
        plan.retain(|&(port, _, at)| {
            match outlet(port).and_then(|_| outcomes.next().flatten()) {
                None => return true,
                Some(Ok(())) => counters.add_replicated(packets),
                Some(Err(reason)) => counters.add_drops(reason, packets),
            }
            if let Some(capture) = &self.capture {
                capture.frame(&frame(at));
            }
            false
        });
    }

    /// Sends a copy to each peer in `plan`, with one system call a port, and empties it.
    fn copy(
        &mut self,
        batches: &[Batch],
        plan: &mut Vec<(u16, usize, usize)>,
        counters: &mut Counters,
    ) {
        plan.sort_unstable();
        for run in plan.chunk_by(|a, b| a.0 == b.0) {
            let (port, own) = (run[0].0, self.own);
            let whole =
                self.outlets[usize::from(port)].as_ref().is_some_and(|it| it.port.segments_udp());
            let frames = run.iter().flat_map(|&(_, index, at)| {
                let Batch { peers, packet_bytes, payload, .. } = &batches[index];
                let to = (peers[at].link.mac, peers[at].address);
                let parts = payload.chunks(if whole { payload.len() } else { *packet_bytes });
                parts.map(move |part| Frame::udp(own, to, part, *packet_bytes))
            });
            if let Some(capture) = &self.capture {
                frames.clone().for_each(|frame| capture.frame(&frame));
            }
            self.send(port, frames, false, counters);
        }
        plan.clear();
    }

    /// Sends a frame of the switch's own IP stack.
    pub fn send_control(&mut self, port: u16, bytes: &[u8], counters: &mut Counters) {
        let frame = Frame::whole(Offload::default(), bytes);
        if let Some(capture) = &self.capture {
            capture.frame(&frame);
        }
        self.send(port, [frame].into_iter(), true, counters);
    }

    pub fn send<'a>(
        &mut self,
        port: u16,
        mut frames: impl Iterator<Item = Frame<'a>>,
        is_control: bool,
        counters: &mut Counters,
    ) {
        let Some(Outlet { port, backlog, .. }) = &mut self.outlets[usize::from(port)] else {
            return;
        };
        let mut burst = [Frame::whole(Offload::default(), &[]); BURST];
        while let frames @ [_, ..] = fill(&mut burst, &mut frames) {
            let mut done = 0;
            if backlog.is_empty() {
                done = offer(&**port, frames, counters);
                if done < frames.len() {
                    port.watch_for_room(true);
                }
            }
            for frame in &frames[done..] {
                if !backlog.push(frame.offload, &frame.parts(), is_control) {
                    counters.add_drops(DropReason::QueueFull, frame.packets());
                }
            }
        }
    }

    /// Sends from a port's backlog, now that the port has room.
    pub fn resume(&mut self, port: usize, counters: &mut Counters) {
        let Some(Outlet { port, backlog, .. }) = &mut self.outlets[port] else { return };
        while !backlog.is_empty() {
            let mut burst = [Frame::whole(Offload::default(), &[]); BURST];
            let waiting = backlog.iter().map(|(offload, bytes)| Frame::whole(*offload, bytes));
            let frames = fill(&mut burst, waiting);
            let (offered, done) = (frames.len(), offer(&**port, frames, counters));
            backlog.pop(done);
            if done < offered {
                return;
            }
        }
        port.watch_for_room(false);
    }
}

fn fill<'a, 'b>(
    burst: &'b mut [Frame<'a>],
    frames: impl Iterator<Item = Frame<'a>>,
) -> &'b [Frame<'a>] {
    let count = burst.iter_mut().zip(frames).map(|(place, frame)| *place = frame).count();
    &burst[..count]
}

/// Returns how many frames were sent or dropped before the port ran out of room.
fn offer(port: &dyn Port, frames: &[Frame<'_>], counters: &mut Counters) -> usize {
    let mut done = 0;
    while done < frames.len() {
        done += match port.send(&frames[done..]) {
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            Err(error) => {
                counters.add_drops(refusal(&error), frames[done].packets());
                1
            }
        };
    }
    done
}
