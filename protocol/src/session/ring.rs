//! The ring's two TCP connections: one from the previous rank, and one to the next.

use std::io::IoSlice;
use std::net::SocketAddrV4;

use crate::Rank;
use crate::action::{Action, Actions};
use crate::control::{Connection, Grant};
use crate::failure::{ErrorKind, Failure};
use crate::outbox::Outbox;
use crate::worker::{Dialect, RingWorker, Tensors};

/// A ring's connection opens with the job's epoch.
pub const HELLO_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum End {
    Awaited,
    Connecting(Connection),
    Open(Connection),
    /// That alone is no error: the neighbour may be done, and if it is not, the controller knows
    /// who failed first.
    Closed,
}

pub struct Ring {
    pub worker: RingWorker,
    /// Bytes that have come or gone.
    pub moved: u64,
    /// Why the next rank could not be reached.
    pub refusal: Option<String>,
    previous: End,
    next: End,
    rank: usize,
    world: usize,
    address: SocketAddrV4,
    hello: [u8; HELLO_BYTES],
    unsent_hello: Outbox,
    inbox: Vec<u8>,
}

impl Ring {
    pub fn connect(
        (grant, dialect): (&Grant, Dialect),
        (rank, world): (usize, usize),
        address: SocketAddrV4,
        actions: &mut Actions,
    ) -> Self {
        let (hello, mut unsent_hello) = (grant.epoch.0.to_be_bytes(), Outbox::default());
        unsent_hello.push(hello.to_vec().into(), None);
        let (previous, next) = match world {
            1 => (End::Closed, End::Closed),
            _ => (End::Awaited, End::Connecting(actions.connect(address))),
        };
        let worker = RingWorker::speaking(dialect, grant, Rank(rank as u16), world);
        let (moved, refusal, inbox) = Default::default();
        Self {
            worker,
            moved,
            refusal,
            previous,
            next,
            rank,
            world,
            address,
            hello,
            unsent_hello,
            inbox,
        }
    }

    fn neighbours(&self) -> (usize, usize) {
        ((self.rank + self.world - 1) % self.world, (self.rank + 1) % self.world)
    }

    pub fn awaits_connection(&self) -> bool {
        self.previous == End::Awaited
    }

    /// What is missing, until both connections are made.
    pub fn unmade(&self) -> Option<String> {
        let (rank, (previous, next), address) = (self.rank, self.neighbours(), self.address);
        if let End::Connecting(_) = self.next {
            let cause = self.refusal.as_deref().unwrap_or("timed out");
            return Some(format!(
                "rank {rank} cannot connect to rank {next} at {address} ({cause})"
            ));
        }
        self.awaits_connection().then(|| format!("rank {previous} did not connect to rank {rank}"))
    }

    /// Takes an accepted connection if `hello` is the previous rank's.
    pub fn adopt(&mut self, connection: Connection, hello: &[u8]) -> bool {
        let is_previous = self.awaits_connection() && hello == self.hello;
        if is_previous {
            self.previous = End::Open(connection);
        }
        is_previous
    }

    pub fn handle_open(&mut self, connection: Connection) {
        if self.next == End::Connecting(connection) {
            self.next = End::Open(connection);
        }
    }

    pub fn handle_bytes(&mut self, connection: Connection, bytes: &[u8]) {
        if self.previous == End::Open(connection) {
            self.moved += bytes.len() as u64;
            self.inbox.extend_from_slice(bytes);
        }
    }

    pub fn handle_close(&mut self, connection: Connection, reason: &str) {
        if self.next == End::Connecting(connection) {
            self.refusal = Some(reason.into());
        }
        for end in [&mut self.previous, &mut self.next] {
            if *end == End::Open(connection) {
                *end = End::Closed;
            }
        }
    }

    pub fn advance(&mut self, tensors: &mut dyn Tensors) -> Result<(), Failure> {
        let taken = self.worker.handle_bytes(&self.inbox, tensors).map_err(|error| {
            Failure::new(ErrorKind::Network, format!("from rank {}, {error}", self.neighbours().0))
        })?;
        self.inbox.drain(..taken);
        // A rank that has gone is owed nothing, and must not hold up calls that are complete here.
        while let unwritten @ 1.. = self.worker.poll_bytes(tensors).len()
            && self.next == End::Closed
        {
            self.worker.handle_written(unwritten);
        }
        Ok(())
    }

    pub fn transmit(
        &mut self,
        write: &mut impl FnMut(Connection, &[IoSlice<'_>]) -> usize,
    ) -> usize {
        let End::Open(next) = self.next else { return 0 };
        let hello = self.unsent_hello.write(|slices| write(next, slices));
        if self.unsent_hello.bytes() > 0 || self.worker.unwritten().is_empty() {
            return hello;
        }
        let written = write(next, &[IoSlice::new(self.worker.unwritten())]);
        self.worker.handle_written(written);
        self.moved += written as u64;
        hello + written
    }

    /// The previous rank, once its connection has ended.
    pub fn lost_predecessor(&self) -> Option<usize> {
        (self.previous == End::Closed && self.worker.traffic.packets_sent > 0)
            .then(|| self.neighbours().0)
    }

    /// The connection that has ended, if one has.
    pub fn gap(&self) -> Option<String> {
        match (self.previous, self.next, self.neighbours()) {
            (End::Closed, _, (previous, _)) => {
                Some(format!("the ring's connection from rank {previous} has ended"))
            }
            (_, End::Closed, (_, next)) => {
                Some(format!("the ring's connection to rank {next} has ended"))
            }
            _ => None,
        }
    }

    pub fn close(&mut self, actions: &mut Actions) {
        for end in [&mut self.previous, &mut self.next] {
            if let End::Connecting(connection) | End::Open(connection) = *end {
                actions.push(Action::Close(connection));
            }
            *end = End::Closed;
        }
    }
}
