//! Who can reach whom, and what becomes of a connection's segments meanwhile.

use std::net::SocketAddrV4;
use std::time::Duration;

use super::World;
use crate::Violation;
use crate::network::{Event, Input, Node};
use crate::tcp::Segment;

/// The longest that TCP waits to retransmit.
const RETRANSMISSION: Duration = Duration::from_secs(1);

impl<const BITS: u32> World<'_, BITS> {
    /// The rank that has `address`, and its switch. `None` for a switch.
    fn rank_at(&self, address: SocketAddrV4) -> Option<(usize, usize)> {
        let Node::Process(index) = self.network.owners[&address] else { return None };
        let ending = &self.processes[index].program.ending;
        Some((ending.rank, self.trial.scenario.jobs[ending.job].homes[ending.rank]))
    }

    pub(super) fn is_cut(&self, from: SocketAddrV4, to: SocketAddrV4) -> bool {
        if self.outcome.struck_at.is_empty() && !self.trial.has_firewall {
            return false;
        }
        let mut partitions = self.damage.partitions.iter();
        match (self.rank_at(from), self.rank_at(to)) {
            _ if from.ip() == to.ip() => false,
            (Some((a, a_home)), Some((b, b_home))) => {
                self.trial.has_firewall
                    || partitions.any(|(ranks, _)| (ranks >> a ^ ranks >> b) & 1 == 1)
                    || (self.trial.is_switch_only_path && !self.is_bridged(a_home, b_home))
            }
            (Some((rank, _)), None) | (None, Some((rank, _))) => {
                partitions.any(|&(ranks, keeps_switch)| ranks >> rank & 1 == 1 && !keeps_switch)
            }
            (None, None) => false,
        }
    }

    /// Whether all switches from `a` to `b` forward frames. A parent has the lower index.
    fn is_bridged(&self, a: usize, b: usize) -> bool {
        let lower = a.max(b);
        !self.damage.down.contains(&lower)
            && (a == b || self.is_bridged(a.min(b), self.trial.scenario.parents[lower - 1]))
    }

    /// Has TCP send again, soon, whatever was held up.
    pub(super) fn retransmit(&mut self) {
        for end in 0..self.network.tcp.ends.len() {
            if !self.network.tcp.ends[end].held.is_empty() {
                let wait = crate::draw::up_to(&mut self.network.rng, RETRANSMISSION);
                self.network.push(self.network.now + wait, Event::Retransmit(end));
            }
        }
    }

    /// Brings `end` what was held for it, and then `segment`, if they can get there.
    pub(super) fn carry(&mut self, end: usize, segment: Option<Segment>) -> Result<(), Violation> {
        let ends = &mut self.network.tcp.ends;
        let (from, to) = (ends[end ^ 1].address, ends[end].address);
        let is_in_line = segment.is_none() || ends[end].held.is_empty();
        ends[end].held.extend(segment);
        let node = self.network.owners[&to];
        if !is_in_line || self.is_cut(from, to) || self.damage.silent.contains(&node) {
            return Ok(());
        }
        while let Some(segment) = self.network.tcp.ends[end].held.pop_front() {
            let is_alive = match node {
                Node::Switch(index) => self.switches[index].is_some(),
                Node::Process(index) => !self.processes[index].is_gone,
            };
            let input = match (segment, self.network.tcp.ends[end].owner) {
                (Segment::Connect, _) if is_alive => Input::Incoming(end, from),
                (Segment::Close, None) => continue,
                // A stopped switch has yet to accept this leaf, which writes at once.
                (segment, None) if self.damage.stopped.contains_key(&node) => {
                    self.network.tcp.ends[end].held.push_front(segment);
                    break;
                }
                (_, None) => {
                    self.network.close(end, Some(Duration::ZERO));
                    continue;
                }
                (Segment::Bytes(bytes), Some((_, connection))) => Input::Bytes(connection, bytes),
                (Segment::Accept, Some((_, connection))) => Input::Connected(connection),
                (_, Some((_, connection))) => {
                    self.network.tcp.release(end);
                    Input::Closed(connection)
                }
            };
            self.deliver(node, input)?;
        }
        Ok(())
    }

    /// For a trace: between whom a segment travels.
    pub(super) fn describe_ends(&self, event: &Event) -> String {
        let Event::Segment(end, _) = event else { return String::new() };
        let [from, to] = [end ^ 1, *end].map(|it| *self.network.tcp.ends[it].address.ip());
        format!("{from} to {to}, ")
    }
}
