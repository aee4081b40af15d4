//! What a server does when its process runs out of file descriptors.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};

use mio::net::TcpListener;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use switchsum_protocol::control::{Reply, encode};
use switchsum_protocol::failure::{ErrorKind, Failure};

/// Raises this process's soft limit on open files to its hard limit, and says whether it grew.
pub fn raise_file_limit() -> bool {
    let files = getrlimit(Resource::Nofile);
    files.current != files.maximum
        && setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).is_ok()
}

/// A descriptor kept back, with which a connection can still be accepted and told why it is refused.
pub(super) struct Reserve {
    descriptor: Option<OwnedFd>,
    has_warned: bool,
}

impl Reserve {
    pub fn new(listener: &TcpListener) -> io::Result<Self> {
        Ok(Self { descriptor: Some(listener.as_fd().try_clone_to_owned()?), has_warned: false })
    }

    /// Takes an error of `accept`. If it is a lack of descriptors, gets more or refuses one
    /// connection. Otherwise, or if nobody waits, gives the error that stands.
    pub fn recover(&mut self, listener: &TcpListener, error: io::Error) -> io::Result<()> {
        let cause = match Errno::from_io_error(&error) {
            Some(Errno::MFILE) if raise_file_limit() => return Ok(()),
            Some(Errno::MFILE) => format!(
                "its process may open {} files; start it with a higher `ulimit -n`",
                getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
            ),
            Some(Errno::NFILE) => "its host is at the system's limit; raise fs.file-max".into(),
            _ => return Err(error),
        };
        // Linux looks for a descriptor before it looks for a connection.
        if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default()))? == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let message = format!("the controller is out of file descriptors: {cause}");
        if !std::mem::replace(&mut self.has_warned, true) {
            let _ = io::stderr().write_all(format!("warning: {message}\n").as_bytes());
        }
        self.descriptor = None;
        let (mut socket, _) = listener.accept().inspect_err(|_| {
            self.descriptor = listener.as_fd().try_clone_to_owned().ok();
        })?;
        let refusal = Reply::Refused(Failure::new(ErrorKind::Refused, message));
        let _ = socket.write_all(&encode(&refusal)).and_then(|()| socket.shutdown(Shutdown::Write));
        // It stays open as the next reserve, since closing it with bytes unread would reset it.
        self.descriptor = Some(socket.into());
        Ok(())
    }
}
