//! The connections that end at this switch: framing, heartbeats and limits.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddrV4;
use std::time::Duration;

use super::Action;
use super::extended::{Features, FromController, ToController};
use super::frame::{Decoder, encode};
use super::message::{Connection, Loss, Path, Reply, Request};
use super::timeouts::{Liveness, RankTimeouts, Timing};
use crate::failure::{ErrorKind, Failure};
use crate::limits::{IDLE_CONNECTION, MAX_CONNECTIONS, MAX_IDLE_CONNECTIONS, MAX_REQUEST_BYTES};
use crate::wire::VERSION;

/// Something that happened at the far end of a path.
#[derive(Debug)]
pub enum Event {
    Said {
        path: Path,
        from: SocketAddrV4,
        request: ToController,
    },
    /// `timeout` is the heartbeat timeout that the connection had.
    Lost {
        path: Path,
        how: Loss,
        timeout: Duration,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Peer {
    Unknown,
    Client,
    Leaf,
}

struct Link {
    from: SocketAddrV4,
    peer: Peer,
    decoder: Decoder,
    liveness: Liveness,
    ranks: RankTimeouts,
}

impl Link {
    fn expiry(&self) -> Duration {
        match self.peer {
            Peer::Unknown => self.liveness.heard + IDLE_CONNECTION,
            _ => self.liveness.expiry(),
        }
    }

    fn change_ranks(&mut self, now: Duration, change: impl FnOnce(&mut RankTimeouts)) {
        change(&mut self.ranks);
        self.liveness.set_timing(self.ranks.timing(&[]), now);
    }

    /// Learns from a connection's first message who is at its other end.
    fn identify(&mut self, request: &ToController) -> Result<(), String> {
        let (peer, version) = match request {
            ToController::Join(introduction) => (Peer::Client, introduction.join.version),
            ToController::Cancel { version, .. }
            | ToController::Released(Request::Status { version }) => (Peer::Client, *version),
            ToController::Released(Request::Attach(attach)) => (Peer::Leaf, attach.version),
            ToController::Released(Request::Join(_)) => {
                return Err("an optional key of the join is not valid".into());
            }
            _ => return Err("a connection must open with join, attach or status".into()),
        };
        if version != VERSION {
            return Err(format!(
                "the switch speaks version {VERSION} of the protocol, not {version}; upgrade the \
                 older side"
            ));
        }
        self.peer = peer;
        if peer == Peer::Leaf {
            // Room for the longest request and the path in front of it.
            self.decoder.limit *= 2;
        }
        Ok(())
    }

    fn next_event(
        &mut self,
        connection: Connection,
        now: Duration,
        takes_compact_packets: bool,
    ) -> Result<Option<Event>, String> {
        let Some(request) = self.decoder.next().map_err(|error| error.to_string())? else {
            return Ok(None);
        };
        self.liveness.heard = now;
        if self.peer == Peer::Unknown {
            self.identify(&request)?;
        }
        let via = |rest: Path| [connection].into_iter().chain(rest).collect();
        let (rest, from, mut request) = match request {
            ToController::Relayed { .. } | ToController::Released(Request::Lost { .. })
                if self.peer != Peer::Leaf =>
            {
                return Err("only a switch may speak for others".into());
            }
            ToController::Released(Request::Lost { path, how }) => {
                let timeout = self.ranks.timing(&path).timeout;
                self.change_ranks(now, |ranks| ranks.remove(&path));
                return Ok(Some(Event::Lost { path: via(path), how, timeout }));
            }
            ToController::Relayed { path, from, request } => (path, from, *request),
            request => (Path::new(), self.from, request),
        };
        if let ToController::Join(introduction) = &mut request {
            // A leaf drops the keys of a feature that it does not know, and so must drop its name.
            let known = match takes_compact_packets {
                true => Features::all(),
                false => Features::all().without(Features::COMPACT_PACKETS),
            };
            introduction.features = introduction.features.intersection(&known);
            self.change_ranks(now, |ranks| ranks.request(&rest, introduction.heartbeat_timeout));
        }
        Ok(Some(Event::Said { path: via(rest), from, request }))
    }
}

#[derive(Default)]
pub struct Links {
    links: BTreeMap<Connection, Link>,
    /// Once set, what every connection is refused with.
    shut_down: Option<Failure>,
    pub events: VecDeque<Event>,
    pub actions: VecDeque<Action>,
    pub now: Duration,
    pub takes_compact_packets: bool,
    pub is_server: bool,
}

impl Links {
    /// Moves the clock on, and says by how much.
    pub fn advance(&mut self, now: Duration) -> Duration {
        let gap = now.saturating_sub(self.now);
        self.now += gap;
        if !gap.is_zero() {
            self.links.values_mut().for_each(|link| link.liveness.advance(gap));
        }
        gap
    }

    pub fn open(&mut self, connection: Connection, from: SocketAddrV4) {
        if let Some(failure) = self.shut_down.clone() {
            return self.end(connection, Loss::Closed, failure);
        }
        let (decoder, liveness) = (Decoder::new(MAX_REQUEST_BYTES), Liveness::new(self.now));
        let ranks = RankTimeouts::default();
        self.links.insert(connection, Link { from, peer: Peer::Unknown, decoder, liveness, ranks });
        let mut idle = self.links.iter().filter(|(_, link)| link.peer == Peer::Unknown);
        // The oldest goes, so that idle connections cannot lock ranks out.
        if let Some((&oldest, _)) = idle.next()
            && idle.count() >= MAX_IDLE_CONNECTIONS
        {
            let limit = MAX_IDLE_CONNECTIONS;
            self.reject(
                oldest,
                format!("more than {limit} connections have not said who they are"),
            );
        } else if self.links.len() > MAX_CONNECTIONS {
            let limit = MAX_CONNECTIONS;
            self.reject(connection, format!("the switch is at its limit of {limit} connections"));
        }
    }

    pub fn receive(&mut self, connection: Connection, bytes: &[u8]) {
        let Some(link) = self.links.get_mut(&connection) else { return };
        link.decoder.push(bytes);
        loop {
            match link.next_event(connection, self.now, self.takes_compact_packets) {
                Ok(Some(event)) => self.events.push_back(event),
                Ok(None) => return,
                Err(reason) => return self.reject(connection, reason),
            }
        }
    }

    /// Ends a connection that breaks the protocol or its limits.
    fn reject(&mut self, connection: Connection, reason: String) {
        self.end(connection, Loss::Garbled, Failure::new(ErrorKind::Refused, reason));
    }

    fn end(&mut self, connection: Connection, how: Loss, failure: Failure) {
        self.actions.push_back(Action::Send(connection, encode(&Reply::Refused(failure))));
        self.actions.push_back(Action::Close(connection));
        self.forget(connection, how);
    }

    pub fn forget(&mut self, connection: Connection, how: Loss) {
        if let Some(link) = self.links.remove(&connection).filter(|it| it.peer != Peer::Unknown) {
            let timeout = link.liveness.timeout();
            self.events.push_back(Event::Lost { path: vec![connection], how, timeout });
        }
    }

    /// Refuses every connection, now and from now on.
    pub fn shut_down(&mut self, failure: Failure) {
        for connection in self.connections() {
            self.end(connection, Loss::Closed, failure.clone());
        }
        self.shut_down = Some(failure);
    }

    pub fn is_shut_down(&self) -> bool {
        self.shut_down.is_some()
    }

    /// Turns down the request of whoever is at the end of `path`.
    pub fn refuse(&mut self, path: &[Connection], reason: impl Into<String>) {
        self.deliver(path, Reply::Refused(Failure::new(ErrorKind::Refused, reason)));
    }

    /// Sends `reply` down `path`, or carries it out if the path is empty and so means this switch.
    pub fn deliver(&mut self, path: &[Connection], reply: impl Into<FromController>) {
        let reply = reply.into();
        let Some((&connection, rest)) = path.split_first() else {
            return self.actions.extend(match reply {
                FromController::Released(Reply::Install(entry)) => Some(Action::Install(entry)),
                FromController::Released(Reply::Remove(job)) => Some(Action::Remove(job)),
                _ => None,
            });
        };
        let Some(link) = self.links.get_mut(&connection) else { return };
        link.liveness.spoke = self.now;
        let ends = reply.ends_connection();
        if let FromController::Grant(admission) = &reply {
            link.change_ranks(self.now, |ranks| ranks.grant(rest, admission.heartbeat_timeout));
        } else if ends {
            link.change_ranks(self.now, |ranks| ranks.remove(rest));
        }
        let message = match rest {
            [] => reply,
            _ => FromController::Relay { path: rest.to_vec(), reply: Box::new(reply) },
        };
        self.actions.push_back(Action::Send(connection, encode(&message)));
        if ends && rest.is_empty() {
            self.actions.push_back(Action::Close(connection));
            self.forget(connection, Loss::Closed);
        }
    }

    pub fn connections(&self) -> Vec<Connection> {
        self.links.keys().copied().collect()
    }

    /// What the ranks under this switch need of its connection to its parent.
    pub fn uplink_timing(&self) -> Timing {
        let needs = self.links.values().filter_map(|link| link.ranks.between_switches(&[]));
        Timing::shared(needs).unwrap_or_default()
    }

    pub fn tick(&mut self) {
        for connection in self.connections() {
            let link = &self.links[&connection];
            if self.now < link.expiry() {
                if self.now >= link.liveness.next_heartbeat() {
                    self.deliver(&[connection], Reply::Heartbeat);
                }
            } else if link.peer == Peer::Unknown {
                let limit = IDLE_CONNECTION.as_secs();
                self.reject(
                    connection,
                    format!("a connection must say who it is within {limit} s"),
                );
            } else {
                let message = format!(
                    "the controller heard nothing from this process for {} s and took it for \
                     dead; was it stopped, or its link down?",
                    link.liveness.timeout().as_secs_f64()
                );
                self.end(connection, Loss::Silent, Failure::new(ErrorKind::RankLost, message));
            }
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.links.values().map(|link| link.expiry().min(link.liveness.next_heartbeat())).min()
    }
}
