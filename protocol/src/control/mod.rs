//! The controller: it admits jobs, grants slots, picks the switch or the ring, watches liveness and
//! explains failures.
//!
//! It takes the bytes of TCP connections and gives back [`Action`]s. Every target runs this one
//! state machine and differs only in how it installs a job. Times count from any fixed start.

mod admission;
mod cancel;
mod conflicts;
pub(crate) mod explain;
mod extended;
mod frame;
mod instances;
mod job;
mod leaf;
mod links;
mod memory;
mod message;
mod pipes;
mod places;
mod report;
mod root;
mod status;
mod terms;
mod timeouts;
mod tree;

use std::net::SocketAddrV4;
use std::time::Duration;

use bytes::Bytes;

pub use self::extended::{
    Admission, Cancel, Features, FromController, Introduction, Resume, ToController,
};
pub use self::frame::{Decoder, FrameError, encode};
use self::leaf::Leaf;
pub use self::leaf::UplinkState;
use self::links::Links;
pub use self::message::{
    Attach, Connection, Grant, Join, Loss, Progress, Reply, Request, Route, Stop,
};
pub use self::pipes::Pipes;
pub use self::places::{Place, Places};
use self::root::Root;
pub use self::status::{
    Counters, JobReport, JobState, JobStatus, RankStatus, Report, Share, Status, SwitchStatus,
};
use crate::JobId;
use crate::failure::{ErrorKind, Failure};
use crate::job::{Capacity, JobEntry};
use crate::wire::VERSION;

/// What the controller wants done, in this order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Write these bytes.
    Send(Connection, Bytes),
    /// Close the connection once its bytes are written. The controller has forgotten it.
    Close(Connection),
    /// Initialise the job's slots, then add its row to the job table.
    Install(JobEntry),
    /// Remove the job's row.
    Remove(JobId),
}

enum Role {
    Root(Root),
    Leaf(Leaf),
}

/// One switch's controller.
pub struct Controller {
    links: Links,
    role: Role,
}

impl Controller {
    /// The controller of a lone switch or of a tree's root. Epochs are drawn from `seed`.
    pub fn new(name: &str, capacity: Capacity, seed: u64) -> Self {
        Self { links: Links::default(), role: Role::Root(Root::new(name, capacity, seed)) }
    }

    /// The controller of a leaf. `uplink` is a connection to `parent`, and the leaf's packets
    /// come from `udp`.
    pub fn leaf(
        name: &str,
        capacity: Capacity,
        uplink: Connection,
        parent: SocketAddrV4,
        udp: SocketAddrV4,
        now: Duration,
    ) -> Self {
        let mut links = Links::default();
        links.advance(now);
        let attach = Attach { version: VERSION, name: name.into(), capacity, udp, parent };
        let role = Role::Leaf(Leaf::new(uplink, attach, &mut links));
        Self { links, role }
    }

    fn step(&mut self, now: Duration, step: impl FnOnce(&mut Role, &mut Links)) {
        let gap = self.links.advance(now);
        if let Role::Leaf(leaf) = &mut self.role {
            leaf.liveness.advance(gap);
        }
        step(&mut self.role, &mut self.links);
        while let Some(event) = self.links.events.pop_front() {
            match &mut self.role {
                Role::Root(root) => root.handle(event, &mut self.links),
                Role::Leaf(leaf) => leaf.handle(event, &mut self.links),
            }
        }
        if let Role::Leaf(leaf) = &mut self.role {
            leaf.liveness.set_timing(self.links.uplink_timing(), self.links.now);
        }
    }

    /// Says that this switch's data plane takes compact packets. A job uses them if all its switches do.
    pub fn announce_compact_packets(&mut self) {
        self.links.takes_compact_packets = true;
    }

    /// Says that this switch is a host with one link, so that jobs send it only what that carries.
    pub fn announce_server(&mut self) {
        self.links.is_server = true;
    }

    /// Lets a [`Cancel`] with this digest end any job. Only a root decides that.
    pub fn set_admin_key(&mut self, digest: String) {
        if let Role::Root(root) = &mut self.role {
            root.admin_key = Some(digest);
        }
    }

    /// Limits the jobs in which one host may have ranks. Only a root decides that.
    pub fn set_jobs_per_host(&mut self, jobs: usize) {
        if let Role::Root(root) = &mut self.role {
            root.jobs_per_host = jobs;
        }
    }

    /// Gives slots only to jobs whose senders are all on one of these pipes. Only a root can.
    pub fn set_pipes(&mut self, pipes: Pipes) {
        if let Role::Root(root) = &mut self.role {
            root.switches.entry(Vec::new()).and_modify(|own| own.pipes = Some(pipes));
        }
    }

    /// The switch is about to exit: tells every rank and switch why, and takes no more. `fate`
    /// follows the switch's name, as in `was stopped by SIGTERM`.
    pub fn shut_down(&mut self, now: Duration, fate: &str) {
        let failure = |name| Failure::new(ErrorKind::SwitchLost, format!("switch {name:?} {fate}"));
        self.step(now, |role, links| match role {
            Role::Root(root) => links.shut_down(failure(root.switches[&Vec::new()].name.clone())),
            Role::Leaf(leaf) => {
                leaf.announce(fate, links);
                leaf.detach(failure(leaf.name.clone()), links);
            }
        });
    }

    /// A connection from `peer` was accepted.
    pub fn handle_open(&mut self, now: Duration, connection: Connection, peer: SocketAddrV4) {
        self.step(now, |role, links| match role {
            Role::Leaf(leaf) if leaf.uplink == connection => {}
            _ => links.open(connection, peer),
        });
    }

    /// Bytes arrived.
    pub fn handle_bytes(&mut self, now: Duration, connection: Connection, bytes: &[u8]) {
        self.step(now, |role, links| match role {
            Role::Leaf(leaf) if leaf.uplink == connection => leaf.receive(bytes, links),
            _ => links.receive(connection, bytes),
        });
    }

    /// The other end closed a connection, or it broke.
    pub fn handle_close(&mut self, now: Duration, connection: Connection) {
        self.step(now, |role, links| match role {
            Role::Leaf(leaf) if leaf.uplink == connection => {
                leaf.lose("closed the connection", links);
            }
            _ => links.forget(connection, Loss::Closed),
        });
    }

    /// The time from [`Controller::poll_timeout`] has come. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Duration) {
        self.step(now, |role, links| {
            links.tick();
            match role {
                Role::Root(root) => root.tick(links),
                Role::Leaf(leaf) => leaf.tick(links),
            }
        });
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.links.actions.pop_front()
    }

    /// When to call [`Controller::handle_timeout`].
    pub fn poll_timeout(&self) -> Option<Duration> {
        let own = match &self.role {
            Role::Root(root) => root.deadline(),
            Role::Leaf(leaf) => leaf.deadline(),
        };
        own.into_iter().chain(self.links.deadline()).min()
    }

    /// Whether a status or a leaf's heartbeat waits for [`Controller::set_counters`]. Ask after
    /// every event, before taking the actions.
    pub fn wants_counters(&self) -> bool {
        match &self.role {
            Role::Root(root) => !root.askers.is_empty(),
            Role::Leaf(leaf) => leaf.beat_is_due(self.links.now),
        }
    }

    /// Takes this switch's current counters.
    pub fn set_counters(&mut self, counters: Counters) {
        self.step(self.links.now, |role, links| match role {
            Role::Root(root) => {
                root.switches.entry(Vec::new()).and_modify(|switch| switch.counters = counters);
                for path in std::mem::take(&mut root.askers) {
                    links.deliver(&path, FromController::Status(root.report()));
                }
            }
            Role::Leaf(leaf) if leaf.beat_is_due(links.now) => leaf.beat(counters, links),
            Role::Leaf(_) => {}
        });
    }

    /// The whole tree's state. Only a root knows it.
    pub fn status(&self) -> Option<Status> {
        match &self.role {
            Role::Root(root) => Some(root.report().into()),
            Role::Leaf(_) => None,
        }
    }

    /// How this switch stands with its parent.
    pub fn uplink_state(&self) -> UplinkState {
        match &self.role {
            Role::Root(_) => UplinkState::Attached,
            Role::Leaf(leaf) => leaf.state.clone(),
        }
    }
}
