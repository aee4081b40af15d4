//! What comes over a session's TCP connections, and whom it is for.

use std::io::IoSlice;
use std::time::Duration;

use bytes::Bytes;

use super::uplink::Stage;
use super::{Phase, Session, ring, words};
use crate::Rank;
use crate::action::Action;
use crate::control::explain::early_exit;
use crate::control::{Connection, FromController, Reply, Stop};
use crate::limits::MAX_MESH_RANKS;
use crate::mesh::{self, Arena, Fault, Head, fill};

/// One more drops the oldest. All ranks of a job may connect at once.
const MAX_STRANGERS: usize = MAX_MESH_RANKS + 16;

impl Session {
    /// The connection of an [`Action::Connect`] is made.
    pub fn handle_open(&mut self, now: Duration, connection: Connection) {
        self.set_time(now);
        match (self.mesh.rank_of(connection), self.calls.ring()) {
            (Some(rank), _) => self.mesh.open(rank, connection, self.now),
            (None, Some(ring)) => ring.handle_open(connection),
            (None, None) => {}
        }
    }

    /// The listener has accepted a connection, which this names.
    pub fn handle_accept(&mut self) -> Connection {
        let connection = self.actions.new_connection();
        if self.strangers.len() >= MAX_STRANGERS {
            self.actions.queue.extend(self.strangers.pop_front().map(|it| Action::Close(it.0)));
        }
        self.strangers.push_back((connection, Vec::new()));
        connection
    }

    /// The two ends of a connection share memory. Say so before any bytes that come over it.
    pub fn share_memory(&mut self, connection: Connection, arena: Box<dyn Arena>) {
        self.mesh.arenas.insert(connection, arena);
    }

    /// Bytes have come.
    pub fn handle_bytes(&mut self, now: Duration, connection: Connection, mut bytes: &[u8]) {
        self.set_time(now);
        if let Some(switch) = self.switch_of(connection) {
            return self.hear_controller(switch, connection, bytes);
        }
        self.identify(connection, &mut bytes);
        // Looked up for each frame, since one may renumber the ranks.
        while let Some(rank) = self.mesh.rank_of(connection)
            && let Some((head, payload)) = self.mesh.receive(rank, &mut bytes, self.now)
        {
            self.hear_rank(rank, head, payload);
        }
        if let Some(ring) = self.calls.ring() {
            ring.handle_bytes(connection, bytes);
        }
    }

    /// A connection has ended, or could not be made, for `reason`. The driver has closed it.
    pub fn handle_close(&mut self, now: Duration, connection: Connection, reason: &str) {
        self.set_time(now);
        if let Some(switch) = self.switch_of(connection) {
            self.uplinks[switch].forget();
            return match self.uplinks[switch].stage {
                Stage::Connecting => self.retry_controller(switch, reason),
                _ => self.lose_controller_to(switch, words::DIED),
            };
        }
        self.strangers.retain(|it| it.0 != connection);
        self.mesh.arenas.remove(&connection);
        if let Some(rank) = self.mesh.rank_of(connection) {
            self.mesh.handle_close(rank, reason, self.now);
        } else if let Some(ring) = self.calls.ring() {
            ring.handle_close(connection, reason);
        }
    }

    /// Offers `write` the bytes that wait for each connection. It says how many it took, and this
    /// gives their total.
    pub fn transmit(
        &mut self,
        mut write: impl FnMut(Connection, &[IoSlice<'_>]) -> usize,
    ) -> usize {
        self.uplinks.iter_mut().map(|it| it.transmit(&mut write)).sum::<usize>()
            + self.mesh.transmit(&mut write)
            + self.calls.ring().map_or(0, |ring| ring.transmit(&mut write))
    }

    /// Reads an accepted connection's first bytes, and gives it to the ring or the mesh.
    fn identify(&mut self, connection: Connection, bytes: &mut &[u8]) {
        let Some(index) = self.strangers.iter().position(|it| it.0 == connection) else { return };
        let hello = &mut self.strangers[index].1;
        let is_ring = fill(hello, ring::HELLO_BYTES, bytes)
            && self.calls.ring().is_some_and(|ring| ring.adopt(connection, hello));
        if !is_ring && !fill(hello, mesh::HELLO_BYTES, bytes) {
            return;
        }
        if !is_ring && !self.mesh.adopt(connection, hello, self.now) {
            self.actions.push(Action::Close(connection));
        }
        self.strangers.remove(index);
    }

    /// Keeps the listener open for just as long as a rank is yet to connect.
    pub(super) fn check_listener(&mut self) {
        let is_needed = self.mesh.awaits_connections()
            || self.calls.ring().is_some_and(|it| it.awaits_connection());
        if self.is_accepting && !is_needed {
            self.is_accepting = false;
            self.actions.push(Action::StopAccepting);
            self.actions.queue.extend(self.strangers.drain(..).map(|it| Action::Close(it.0)));
        }
    }

    fn hear_controller(&mut self, switch: usize, connection: Connection, bytes: &[u8]) {
        self.uplinks[switch].push(bytes, self.now);
        while let uplink = &mut self.uplinks[switch]
            && uplink.owns(connection)
        {
            let (is_leaving, reply) = (uplink.stage == Stage::Leaving, uplink.next());
            uplink.is_member |= matches!(
                reply,
                Ok(Some(FromController::Waiting { .. } | FromController::Grant(_)))
            );
            match reply {
                Ok(None) => return,
                Ok(Some(FromController::Released(Reply::Bye))) => {
                    self.lose_controller(switch, None)
                }
                Ok(Some(_)) if is_leaving => {}
                Ok(Some(reply)) if switch > 0 => self.hear_switch(switch, reply),
                Ok(Some(FromController::Grant(admission))) => self.admit(admission),
                Ok(Some(FromController::Waiting { number, late, notes })) => {
                    self.hear_who_is_late(number, late, notes)
                }
                Ok(Some(FromController::Released(Reply::Stop(stop)))) => {
                    self.hear_controller_stop(stop)
                }
                Ok(Some(FromController::Released(Reply::Refused(failure)))) => {
                    self.hear_refusal(0, failure)
                }
                Ok(Some(_)) => {}
                Err(error) => self
                    .lose_controller_to(switch, &format!("does not speak this protocol: {error}")),
            }
        }
    }

    fn hear_rank(&mut self, from: usize, head: Head, payload: Bytes) {
        let is_working = matches!(
            self.phase,
            Phase::Joining(_) | Phase::Linking(_) | Phase::Running | Phase::Leaving(..)
        );
        match head {
            Head::Detached { count, cause } => self.hear_detached(count, cause),
            Head::Disagree { number, call } => self.stalls.hear_call(from, number, call, self.now),
            Head::Silent(rank) => {
                let heard = self.now.saturating_sub(self.settings.heartbeat_timeout);
                if self.mesh.others().any(|it| it == usize::from(rank.0)) {
                    self.mesh.lose(rank.0.into(), Fault::Silent(heard), self.now);
                }
            }
            Head::Stop(stop) => {
                self.mesh.peers[from].is_broken = true;
                self.mesh.send(from, &Head::Noted);
                self.mesh.raise_alarm(self.now);
                self.add_stop(stop, true);
            }
            Head::Leave(finished) => {
                self.mesh.peers[from].left_after = Some(finished);
                let failure = early_exit(Rank(from as u16), finished);
                self.add_stop(Stop { last_call: Some(finished), failure }, false);
            }
            Head::View(_) | Head::Commit(_) | Head::Formed => self.hear_proposal(from, head),
            _ if !is_working => {}
            Head::Offer(_) | Head::Accept(_) | Head::Body(_) | Head::Delivered(_) => {
                self.messages.receive(from, &head, payload);
            }
            _ => self.calls.receive(from, head, payload),
        }
    }
}
