//! A simulated switch: the real controller in front of the real pipeline.

use std::time::Duration;

use switchsum_protocol::control::{Action, Connection, Controller, UplinkState};
use switchsum_protocol::job::JobEntry;
use switchsum_switch::Pipeline;

use crate::network::{Input, Network, Node, switch_address};
use crate::tcp::Segment;
use crate::{Report, Scenario, Trial, Violation};

/// A leaf's connection to its parent. Any other has the number of its end, plus one.
const UPLINK: Connection = Connection(0);

pub struct Switch<const BITS: u32> {
    pub controller: Controller,
    index: usize,
    pipeline: Pipeline<BITS>,
    is_plain: bool,
}

impl<const BITS: u32> Switch<BITS> {
    pub fn start(index: usize, trial: &Trial, network: &mut Network) -> Self {
        let scenario = &trial.scenario;
        let pipeline = Pipeline::with_tag_width(scenario.memory);
        let (name, capacity) = (format!("switch {index}"), pipeline.capacity());
        let (own, node) = (switch_address(index), Node::Switch(index));
        let mut controller = match index
            .checked_sub(1)
            .and_then(|leaf| Some(switch_address(*scenario.parents.get(leaf)?)))
        {
            None => Controller::new(
                &name,
                capacity,
                scenario.seed ^ network.now.as_nanos() as u64 ^ (index as u64) << 48,
            ),
            Some(parent) => {
                network.connect(node, UPLINK, own, parent);
                Controller::leaf(&name, capacity, UPLINK, parent, own, network.now)
            }
        };
        let is_plain = trial.plain_switches.contains(&index);
        if !is_plain {
            controller.announce_compact_packets();
        }
        if !trial.servers.is_empty() {
            controller.announce_server();
        }
        network.owners.insert(own, node);
        network.wake(node, network.now);
        Self { index, controller, pipeline, is_plain }
    }

    /// A leaf that has lost its parent ends, and its supervisor starts it again.
    pub fn is_orphan(&self) -> bool {
        matches!(self.controller.uplink_state(), UplinkState::Lost(_))
    }

    pub fn handle(
        &mut self,
        input: Input,
        scenario: &Scenario,
        network: &mut Network,
        report: &mut Report,
    ) -> Result<(), Violation> {
        let (now, own, node) = (network.now, switch_address(self.index), Node::Switch(self.index));
        match input {
            Input::Packet(from, bytes) if !self.is_plain => {
                report.counters.record(self.pipeline.receive_compact(
                    from.into(),
                    &bytes,
                    |output| {
                        let packet = output.packet.to_vec();
                        output.peers().for_each(|peer| network.send(own, peer.address, &packet));
                    },
                ));
                return Ok(());
            }
            Input::Packet(from, bytes) => {
                report.counters.record(self.pipeline.receive(from, &bytes, |reply| {
                    let packet = reply.to_vec();
                    reply.peers.iter().for_each(|peer| network.send(own, peer.address, &packet));
                }));
                return Ok(());
            }
            Input::Incoming(end, from) => {
                let connection = Connection(end as u64 + 1);
                network.tcp.assign(end, node, connection);
                network.send_segment(end, Duration::ZERO, Segment::Accept);
                self.controller.handle_open(now, connection, from);
            }
            Input::Connected(_) => {}
            Input::Bytes(connection, bytes) => {
                self.controller.handle_bytes(now, connection, &bytes)
            }
            Input::Closed(connection) => self.controller.handle_close(now, connection),
            Input::Wake => self.controller.handle_timeout(now),
        }
        if self.controller.wants_counters() {
            self.controller.set_counters(Default::default());
        }
        while let Some(action) = self.controller.poll_action() {
            let end_of = |connection| network.tcp.end_of(node, connection);
            match action {
                Action::Send(to, bytes) => {
                    let Some(end) = end_of(to) else { continue };
                    network.send_segment(end, Duration::ZERO, Segment::Bytes(bytes.to_vec()));
                }
                Action::Close(connection) => {
                    let Some(end) = end_of(connection) else { continue };
                    network.close(end, Some(Duration::ZERO));
                }
                Action::Install(entry) => {
                    let entry = JobEntry { first_round: scenario.first_round, ..entry };
                    self.pipeline
                        .install(&entry)
                        .map_err(|error| Violation::Unexpected(error.to_string()))?;
                }
                Action::Remove(job) => self.pipeline.remove(job),
            }
        }
        if let Some(at) = self.controller.poll_timeout() {
            network.wake(node, at);
        }
        Ok(())
    }
}
