//! The ring's two TCP connections: one from the previous rank, and one to the next.

use std::io::{Read, Write};
use std::net::{SocketAddrV4, TcpListener, TcpStream};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use switchsum_protocol::Rank;
use switchsum_protocol::control::Grant;
use switchsum_protocol::failure::Failure;
use switchsum_protocol::worker::{RingWorker, Schedule, Tensors, Traffic};

use super::Transport;
use crate::control::Board;
use crate::watch::{DEAD_PATH, GRACE, TICK, interrupted};
use crate::{Config, ErrorKind, socket};

const INBOX_BYTES: usize = 256 * 1024;
/// Connections to the ring's port that have not yet shown the job's epoch. One more drops the oldest.
const MAX_STRANGERS: usize = 16;

pub struct Ring {
    worker: RingWorker,
    /// Each is `None` once it has ended. That alone is no error: the neighbour may be done, and if
    /// it is not, the controller knows who failed first.
    previous: Option<TcpStream>,
    next: Option<TcpStream>,
    neighbours: (usize, usize),
    inbox: Box<[u8]>,
    filled: usize,
    moved: u64,
}

impl Ring {
    /// The ring of a world of one, which needs no network.
    pub fn alone(grant: &Grant) -> Self {
        Self::new(grant, 0, 1)
    }

    fn new(grant: &Grant, rank: usize, world: usize) -> Self {
        let worker = RingWorker::new(grant, Rank(rank as u16), world);
        let inbox = vec![0; INBOX_BYTES + worker.frame_bytes()].into();
        let neighbours = ((rank + world - 1) % world, (rank + 1) % world);
        Self { worker, previous: None, next: None, neighbours, inbox, filled: 0, moved: 0 }
    }

    pub fn connect(
        grant: &Grant,
        address: SocketAddrV4,
        listener: &TcpListener,
        config: &Config,
        board: &Board,
    ) -> Result<Self, Failure> {
        let mut ring = Self::new(grant, config.rank, config.world_size);
        if config.world_size == 1 {
            return Ok(ring);
        }
        let (previous, next) = ring.neighbours;
        let mut patience =
            Patience { config, board, start: Instant::now(), stopped: None, failure: None };
        let hello = grant.epoch.0.to_be_bytes();
        let connected = socket::connect(address, config, || patience.holds());
        let greeted = connected.and_then(|connected| {
            let mut stream = connected.ok_or(std::io::ErrorKind::TimedOut)?.stream;
            stream.write_all(&hello).map(|()| stream)
        });
        ring.next = Some(greeted.map_err(|error| {
            patience.explain(format!(
                "rank {} cannot connect to rank {next} at {address} ({error})",
                config.rank
            ))
        })?);
        ring.previous = Some(accept(listener, hello, &mut patience).ok_or_else(|| {
            patience.explain(format!("rank {previous} did not connect to rank {}", config.rank))
        })?);
        Ok(ring)
    }

    /// Writes until there is nothing left, and says whether the socket filled up first.
    fn write(&mut self, tensors: &mut dyn Tensors) -> bool {
        loop {
            let bytes = self.worker.poll_bytes(tensors);
            let wanted = bytes.len();
            if wanted == 0 {
                return false;
            }
            // A rank that has gone is owed nothing, and must not hold up calls that are complete here.
            let Some(next) = &mut self.next else {
                self.worker.handle_written(wanted);
                continue;
            };
            match next.write(bytes) {
                Ok(written) => {
                    self.worker.handle_written(written);
                    self.moved += written as u64;
                    if written < wanted {
                        return true;
                    }
                }
                Err(error) if socket::is_transient(&error) => return true,
                Err(_) => self.next = None,
            }
        }
    }

    fn read(&mut self, tensors: &mut dyn Tensors) -> Result<(), Failure> {
        let Some(previous) = &mut self.previous else { return Ok(()) };
        match previous.read(&mut self.inbox[self.filled..]) {
            Err(error) if socket::is_transient(&error) => {}
            Ok(0) | Err(_) => self.previous = None,
            Ok(read) => {
                self.moved += read as u64;
                self.filled += read;
                let taken = self.worker.handle_bytes(&self.inbox[..self.filled], tensors).map_err(
                    |error| {
                        Failure::new(
                            ErrorKind::Network,
                            format!("from rank {}, {error}", self.neighbours.0),
                        )
                    },
                )?;
                self.inbox.copy_within(taken..self.filled, 0);
                self.filled -= taken;
            }
        }
        Ok(())
    }
}

/// How long to go on building the ring.
struct Patience<'a> {
    config: &'a Config,
    board: &'a Board,
    start: Instant,
    stopped: Option<Instant>,
    failure: Option<Failure>,
}

impl Patience<'_> {
    fn holds(&mut self) -> bool {
        // A rank that joins and leaves at once is no reason for the others' join to fail.
        if let Some(stop) = self.board.news().stops.into_iter().next()
            && self.stopped.get_or_insert_with(Instant::now).elapsed() >= GRACE
        {
            self.failure = Some(stop.failure);
        } else if self.config.is_interrupted() {
            self.failure = Some(interrupted());
        }
        self.failure.is_none() && self.start.elapsed() < DEAD_PATH
    }

    /// The controller's word if it has one soon, since a neighbour may only have left on hearing it.
    fn explain(&mut self, symptom: String) -> Failure {
        if self.failure.is_none() && !self.board.has_news() {
            self.board.wait(None, None, GRACE / 2);
        }
        let stop = self.board.news().stops.into_iter().next().map(|stop| stop.failure);
        self.failure.take().or(stop).unwrap_or_else(|| {
            let advice = "a ring needs TCP between the ranks; check firewalls and SWITCHSUM_IFNAME";
            Failure::new(ErrorKind::Network, format!("{symptom}; {advice}"))
        })
    }
}

/// Waits for the connection that opens with `hello`.
fn accept(
    listener: &TcpListener,
    hello: [u8; 4],
    patience: &mut Patience<'_>,
) -> Option<TcpStream> {
    let mut strangers = Vec::<(TcpStream, Vec<u8>)>::new();
    while patience.holds() {
        let mut fds = vec![PollFd::new(listener, PollFlags::IN)];
        fds.extend(strangers.iter().map(|(stream, _)| PollFd::new(stream, PollFlags::IN)));
        socket::wait(&mut fds, TICK);
        if let Ok((stream, _)) = listener.accept()
            && stream.set_nonblocking(true).is_ok()
        {
            strangers.drain(..strangers.len().saturating_sub(MAX_STRANGERS));
            strangers.push((stream, Vec::new()));
        }
        strangers.retain_mut(|(stream, said)| {
            match stream.take((hello.len() - said.len()) as u64).read_to_end(said) {
                Ok(_) => *said == hello,
                Err(error) => socket::is_transient(&error),
            }
        });
        if let Some(index) = strangers.iter().position(|(_, said)| *said == hello) {
            return Some(strangers.swap_remove(index).0);
        }
    }
    None
}

impl Transport for Ring {
    fn schedule(&mut self) -> &mut Schedule {
        &mut self.worker.schedule
    }

    fn step(
        &mut self,
        tensors: &mut dyn Tensors,
        board: &Board,
        deadline: Instant,
        _: bool,
    ) -> Result<(), Failure> {
        let finished = self.finished();
        let is_full = self.write(tensors);
        if self.finished() > finished {
            return Ok(());
        }
        let readable = self.previous.as_ref().map(|stream| PollFd::new(stream, PollFlags::IN));
        let writable = self
            .next
            .as_ref()
            .filter(|_| is_full)
            .map(|stream| PollFd::new(stream, PollFlags::OUT));
        if board.wait(readable, writable, deadline.saturating_duration_since(Instant::now())) {
            self.read(tensors)?;
            // At once, so that a call is not failed for news that came after its last result.
            self.write(tensors);
        }
        Ok(())
    }

    fn finished(&self) -> u64 {
        self.worker.finished()
    }

    fn moved(&self) -> u64 {
        self.moved
    }

    fn traffic(&self) -> Traffic {
        self.worker.traffic
    }

    fn lost_predecessor(&self) -> Option<usize> {
        let (previous, _) = self.neighbours;
        (self.previous.is_none() && self.worker.traffic.packets_sent > 0).then_some(previous)
    }

    fn path_advice(&self) -> String {
        let (previous, next) = self.neighbours;
        match (&self.previous, &self.next) {
            (None, _) => format!("the ring's connection from rank {previous} has ended"),
            (_, None) => format!("the ring's connection to rank {next} has ended"),
            _ => "a path MTU between two ranks may be too small for their packets, or a firewall \
                  may drop them; give every link the same MTU"
                .into(),
        }
    }
}
