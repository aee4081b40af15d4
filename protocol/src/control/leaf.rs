//! A leaf decides nothing: it passes its connections' words to its parent, and does as it is told.

use std::net::SocketAddrV4;
use std::time::Duration;

use super::Action;
use super::extended::{FromController, ToController};
use super::frame::{Decoder, encode};
use super::links::{Event, Links};
use super::message::{Attach, Connection, Reply, Request};
use super::status::Counters;
use super::timeouts::Liveness;
use crate::failure::{ErrorKind, Failure};
use crate::limits::MAX_REPLY_BYTES;

/// How a switch stands with its parent. A root counts as attached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UplinkState {
    /// The parent has not answered yet.
    Attaching,
    /// The switch is part of the tree.
    Attached,
    /// The parent is gone, for this reason. The leaf has told its ranks and takes no more.
    Lost(String),
}

pub struct Leaf {
    pub uplink: Connection,
    pub state: UplinkState,
    /// Only a heartbeat counts as speaking, since it carries the counters.
    pub liveness: Liveness,
    pub name: String,
    parent: SocketAddrV4,
    decoder: Decoder,
}

impl Leaf {
    pub fn new(uplink: Connection, attach: Attach, links: &mut Links) -> Self {
        let leaf = Self {
            uplink,
            state: UplinkState::Attaching,
            liveness: Liveness::new(links.now),
            name: attach.name.clone(),
            parent: attach.parent,
            decoder: Decoder::new(MAX_REPLY_BYTES),
        };
        leaf.send(Request::Attach(attach), links);
        leaf
    }

    fn send(&self, request: impl Into<ToController>, links: &mut Links) {
        links.actions.push_back(Action::Send(self.uplink, encode(&request.into())));
    }

    fn is_lost(&self) -> bool {
        matches!(self.state, UplinkState::Lost(_))
    }

    pub fn handle(&mut self, event: Event, links: &mut Links) {
        match event {
            _ if self.is_lost() => {}
            Event::Said { path, from, request } => {
                self.send(ToController::Relayed { path, from, request: Box::new(request) }, links);
            }
            Event::Lost { path, how, .. } => self.send(Request::Lost { path, how }, links),
        }
    }

    pub fn receive(&mut self, bytes: &[u8], links: &mut Links) {
        use FromController::{Relay, Released};
        self.liveness.heard = links.now;
        self.decoder.push(bytes);
        while !self.is_lost() {
            match self.decoder.next() {
                Ok(None) => return,
                Ok(Some(Released(Reply::Attached))) => self.state = UplinkState::Attached,
                Ok(Some(Relay { path, reply })) => links.deliver(&path, *reply),
                Ok(Some(Released(Reply::Refused(failure)))) => {
                    self.lose(&format!("dropped it: {}", failure.message), links);
                }
                Ok(Some(reply)) => links.deliver(&[], reply),
                Err(error) => self.lose(&format!("is not a switchsum switch: {error}"), links),
            }
        }
    }

    pub fn lose(&mut self, what: &str, links: &mut Links) {
        let (name, parent) = (&self.name, self.parent);
        let reason = format!("switch {name:?} lost its parent: the switch at {parent} {what}");
        self.detach(Failure::new(ErrorKind::SwitchLost, reason).printable(), links);
    }

    /// Tells the parent this leaf's `fate`, for the ranks behind other leaves.
    pub fn announce(&self, fate: &str, links: &mut Links) {
        if !self.is_lost() {
            let failure = Some(Failure::new(ErrorKind::SwitchLost, fate));
            self.send(Request::Leave { finished: 0, failure }, links);
        }
    }

    /// Leaves the tree, and refuses all its connections with `failure`.
    pub fn detach(&mut self, failure: Failure, links: &mut Links) {
        if !self.is_lost() {
            self.state = UplinkState::Lost(failure.message.clone());
            links.shut_down(failure);
            links.actions.push_back(Action::Close(self.uplink));
        }
    }

    pub fn beat_is_due(&self, now: Duration) -> bool {
        !self.is_lost() && now >= self.liveness.next_heartbeat()
    }

    pub fn beat(&mut self, counters: Counters, links: &mut Links) {
        self.liveness.spoke = links.now;
        self.send(Request::Counters(counters), links);
    }

    pub fn tick(&mut self, links: &mut Links) {
        if links.now >= self.liveness.expiry() {
            let seconds = self.liveness.timeout().as_secs_f64();
            self.lose(&format!("has been silent for {seconds} s"), links);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        (!self.is_lost()).then(|| self.liveness.next_heartbeat().min(self.liveness.expiry()))
    }
}
