//! A rank's TCP sockets, by the numbers that its session gives them.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex};

use rustix::event::PollFlags;
use socket2::SockRef;
use switchsum_protocol::control::Connection;

use crate::socket;
use crate::sync::lock;

/// The file descriptors of a group's TCP connections, as they come and go.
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
    ConnectingToController,
    ConnectingToRank,
    Open,
    /// Open, and the kernel took less than it was offered.
    Full,
}

pub struct Stream {
    /// Shared with a thread that waits on it.
    pub socket: Arc<TcpStream>,
    pub stage: Stage,
}

impl Stream {
    pub fn interest(&self) -> PollFlags {
        match self.stage {
            Stage::Open => PollFlags::IN,
            _ => PollFlags::IN | PollFlags::OUT,
        }
    }
}

#[derive(Default)]
pub struct Streams {
    pub open: BTreeMap<Connection, Stream>,
    pub descriptors: Descriptors,
}

impl Streams {
    pub fn insert(&mut self, connection: Connection, socket: TcpStream, stage: Stage) {
        lock(&self.descriptors.0).push(socket.as_raw_fd());
        self.open.insert(connection, Stream { socket: Arc::new(socket), stage });
    }

    pub fn close(&mut self, connection: Connection) {
        if let Some(Stream { socket, .. }) = self.open.remove(&connection) {
            lock(&self.descriptors.0).retain(|it| *it != socket.as_raw_fd());
            // Another thread or a forked child may still hold it.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Writes what the kernel takes. If the connection is broken, reading from it finds that out.
    pub fn write(&mut self, connection: Connection, slices: &[IoSlice<'_>]) -> usize {
        let Some(stream) = self.open.get_mut(&connection).filter(|it| it.stage == Stage::Open)
        else {
            return 0;
        };
        // Not `writev`, which raises SIGPIPE in a program that does not ignore it.
        let socket = SockRef::from(&*stream.socket);
        let written = match socket.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL) {
            Ok(written) => written,
            Err(error) if socket::is_transient(&error) => 0,
            Err(_) => return 0,
        };
        if written < slices.iter().map(|it| it.len()).sum() {
            stream.stage = Stage::Full;
        }
        written
    }
}
