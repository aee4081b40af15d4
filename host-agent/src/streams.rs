//! A rank's connections, by the numbers that its session gives them.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::PollFlags;
use socket2::Socket;
use switchsum_protocol::control::Connection;

use crate::shm::{self, Rings};
use crate::socket;
use crate::sync::lock;

/// The file descriptors of a group's connections, as they come and go.
///
/// Ranks learn of a death when the dead rank's connections close. So a child that a rank forks, and
/// that may outlive it, should close its copies of these.
#[derive(Clone, Debug, Default)]
pub struct Descriptors(Arc<Mutex<Vec<RawFd>>>);

impl Descriptors {
    /// Those that are open now. Call it before the fork.
    pub fn list(&self) -> Vec<RawFd> {
        lock(&self.0).clone()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// To the one at this place in the job's list, since this time.
    ConnectingToController(usize, Duration),
    ConnectingToRank,
    Open,
    /// Open, and it took less than it was offered.
    Full,
}

/// What carries a connection's bytes.
pub enum Medium {
    Tcp,
    /// Shared memory, once the rank that connected has passed it.
    Shared(Option<Rings>),
}

pub struct Stream {
    /// Shared with a thread that waits on it.
    pub socket: Arc<Socket>,
    pub medium: Medium,
    pub stage: Stage,
}

impl Stream {
    pub fn interest(&self) -> PollFlags {
        match (self.stage, &self.medium) {
            (Stage::Open, _) | (Stage::Full, Medium::Shared(_)) => PollFlags::IN,
            _ => PollFlags::IN | PollFlags::OUT,
        }
    }

    /// The shared memory that it opens with, once.
    pub fn receive_rings(&mut self) -> io::Result<Option<&Rings>> {
        let Medium::Shared(rings @ None) = &mut self.medium else { return Ok(None) };
        Ok(Some(rings.insert(shm::receive_rings(&self.socket)?)))
    }

    /// Gives `take` what has come, by way of `buffer` if it must. An error is the connection's end.
    pub fn read(&mut self, buffer: &mut [u8], mut take: impl FnMut(&[u8])) -> io::Result<()> {
        let read = match (&*self.socket).read(buffer) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            read => read,
        };
        match &mut self.medium {
            // Also after the socket's end: a rank may exit as soon as it has written.
            Medium::Shared(Some(rings)) => {
                if rings.read(take) {
                    wake(&self.socket);
                }
                self.stage = Stage::Open;
                read.map(drop)
            }
            _ => read.map(|bytes| take(&buffer[..bytes])),
        }
    }
}

/// If the other side has gone, reading finds that out.
fn wake(socket: &Socket) {
    let _ = socket.send_with_flags(&[0], libc::MSG_NOSIGNAL);
}

#[derive(Default)]
pub struct Streams {
    pub open: BTreeMap<Connection, Stream>,
    pub descriptors: Descriptors,
}

impl Streams {
    pub fn insert(&mut self, connection: Connection, socket: Socket, medium: Medium, stage: Stage) {
        lock(&self.descriptors.0).push(socket.as_raw_fd());
        self.open.insert(connection, Stream { socket: Arc::new(socket), medium, stage });
    }

    pub fn close(&mut self, connection: Connection) {
        if let Some(Stream { socket, .. }) = self.open.remove(&connection) {
            lock(&self.descriptors.0).retain(|it| *it != socket.as_raw_fd());
            // Another thread or a forked child may still hold it.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Writes what a connection takes. If the connection is broken, reading from it finds that out.
    pub fn write(&mut self, connection: Connection, slices: &[IoSlice<'_>]) -> usize {
        let Some(stream) = self.open.get_mut(&connection).filter(|it| it.stage == Stage::Open)
        else {
            return 0;
        };
        let written = match &mut stream.medium {
            // Not `writev`, which raises SIGPIPE in a program that does not ignore it.
            Medium::Tcp => match stream.socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
            {
                Ok(written) => written,
                Err(error) if socket::is_transient(&error) => 0,
                Err(_) => return 0,
            },
            Medium::Shared(rings) => {
                let (written, must_wake) = rings.as_mut().map_or((0, false), |it| it.write(slices));
                if must_wake {
                    wake(&stream.socket);
                }
                written
            }
        };
        if written < slices.iter().map(|it| it.len()).sum() {
            stream.stage = Stage::Full;
        }
        written
    }
}
