//! A controller's connections on the kernel's TCP, for a switch and for a rendezvous. Nothing here
//! blocks. The owner runs the event loop, and may use the token `usize::MAX` and any a little below
//! `usize::MAX - 1`.

mod files;
mod queue;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, SocketAddrV4};
use std::time::Duration;

use bytes::Bytes;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::SockRef;
use switchsum_protocol::control::{Connection, Controller};
use switchsum_protocol::limits::{HEARTBEAT_TIMEOUT, MAX_CONNECTIONS, MAX_IDLE_CONNECTIONS};

use self::files::Reserve;
pub use self::files::raise_file_limit;
pub use self::queue::{SendQueue, slowest_over_budget};

/// A leaf's connection to its parent. Accepted connections count from 1.
pub const UPLINK: Connection = Connection(0);
/// A connection's token is its number, so other tokens count down from the top.
const LISTENER: Token = Token(usize::MAX - 1);
/// Few, so that ranks are heard before they could count as idle connections.
const ACCEPTS_PER_PASS: usize = 32;
const RETRY: Duration = Duration::from_millis(100);

struct Stream {
    socket: TcpStream,
    queue: SendQueue,
    /// The controller has forgotten it. It stays until the peer closes too, because closing a
    /// socket with unread bytes resets it, and could take an error message from the peer.
    closing: bool,
}

/// A listener and the connections that it has accepted.
pub struct Server {
    registry: Registry,
    listener: TcpListener,
    address: SocketAddrV4,
    reserve: Reserve,
    /// When to accept next: at once after an event, later after an error.
    accept_at: Option<Duration>,
    streams: HashMap<u64, Stream>,
    ready: BTreeSet<u64>,
    /// Closing connections, and when each one's time is up.
    closing: VecDeque<(Duration, u64)>,
    /// Connections dropped for not reading, of which the controller has yet to hear.
    dropped: Vec<u64>,
    last_number: u64,
}

impl Server {
    /// Serves on an IPv4 `listener`, whose events and those of its connections go to `registry`.
    pub fn new(listener: std::net::TcpListener, registry: &Registry) -> io::Result<Self> {
        let address = v4(listener.local_addr()?);
        // All of a large job's ranks connect at once.
        SockRef::from(&listener).listen(MAX_CONNECTIONS as i32)?;
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        registry.register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            registry: registry.try_clone()?,
            reserve: Reserve::new(&listener)?,
            listener,
            address,
            accept_at: None,
            streams: HashMap::new(),
            ready: BTreeSet::new(),
            closing: VecDeque::new(),
            dropped: Vec::new(),
            last_number: UPLINK.0,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    /// Takes `stream` as [`UPLINK`], and gives its local address.
    pub fn add_uplink(&mut self, stream: std::net::TcpStream) -> io::Result<SocketAddrV4> {
        let local = v4(stream.local_addr()?);
        stream.set_nonblocking(true)?;
        self.add(UPLINK.0, TcpStream::from_std(stream)).map(|()| local)
    }

    fn add(&mut self, number: u64, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        // Doubling the wait after each loss would turn a few lost heartbeats into silence.
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&socket).set_tcp_thin_linear_timeouts(true);
        let both = Interest::READABLE | Interest::WRITABLE;
        self.registry.register(&mut socket, Token(number as usize), both)?;
        self.streams.insert(number, Stream { socket, queue: SendQueue::default(), closing: false });
        Ok(())
    }

    /// Notes an event. Those of other sockets are ignored.
    pub fn ready(&mut self, token: Token) {
        if token == LISTENER {
            self.accept_at = Some(Duration::ZERO);
        } else if token.0 as u64 <= self.last_number {
            self.ready.insert(token.0 as u64);
        }
    }

    /// Does a bounded amount of work for each ready socket, and says whether the controller may
    /// have been told something.
    pub fn pass(&mut self, now: Duration, controller: &mut Controller) -> bool {
        let mut told_controller = self.is_busy();
        if self.accept_at.is_some_and(|at| at <= now) {
            self.accept(now, controller);
            told_controller = true;
        }
        for number in self.dropped.drain(..) {
            controller.handle_close(now, Connection(number));
        }
        self.ready.retain(|&number| {
            let Some(stream) = self.streams.get_mut(&number) else { return false };
            let served =
                stream.serve(|bytes| controller.handle_bytes(now, Connection(number), bytes));
            served.unwrap_or_else(|_| {
                if self.streams.remove(&number).is_some_and(|stream| !stream.closing) {
                    controller.handle_close(now, Connection(number));
                }
                false
            })
        });
        while let Some(&(end, number)) = self.closing.front()
            && (end <= now || !self.streams.contains_key(&number))
        {
            self.closing.pop_front();
            self.streams.remove(&number);
        }
        told_controller
    }

    /// Whether a pass is due at once.
    pub fn is_busy(&self) -> bool {
        !self.ready.is_empty() || !self.dropped.is_empty()
    }

    fn accept(&mut self, now: Duration, controller: &mut Controller) {
        for _ in 0..ACCEPTS_PER_PASS {
            match self.listener.accept() {
                Ok((socket, peer)) => {
                    self.last_number += 1;
                    if self.add(self.last_number, socket).is_ok() {
                        controller.handle_open(now, Connection(self.last_number), v4(peer));
                    }
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if let Err(error) = self.reserve.recover(&self.listener, error) {
                        let is_idle = error.kind() == ErrorKind::WouldBlock;
                        self.accept_at = (!is_idle).then(|| now + RETRY);
                        return;
                    }
                }
            }
        }
    }

    /// Queues bytes for the next pass.
    pub fn send(&mut self, Connection(number): Connection, bytes: Bytes) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        self.ready.insert(number);
        if stream.queue.push(bytes)
            && let Some(slowest) =
                slowest_over_budget(self.streams.iter().map(|(&n, s)| (n, &s.queue)))
            && self.streams.remove(&slowest).is_some_and(|stream| !stream.closing)
        {
            self.dropped.push(slowest);
        }
    }

    /// Queues bytes on every connection that is not closing.
    pub fn send_to_all(&mut self, bytes: &Bytes) {
        let open = self.streams.iter().filter(|(_, stream)| !stream.closing);
        for number in open.map(|(&number, _)| number).collect::<Vec<_>>() {
            self.send(Connection(number), bytes.clone());
        }
    }

    /// Closes a connection once its bytes are written.
    pub fn close(&mut self, now: Duration, Connection(number): Connection) {
        let Some(stream) = self.streams.get_mut(&number) else { return };
        stream.closing = true;
        self.ready.insert(number);
        self.closing.push_back((now + HEARTBEAT_TIMEOUT, number));
        if self.streams.len() > MAX_CONNECTIONS + MAX_IDLE_CONNECTIONS
            && let Some((_, oldest)) = self.closing.pop_front()
        {
            self.streams.remove(&oldest);
        }
    }

    /// When a pass is due even if nothing arrives.
    pub fn deadline(&self) -> Option<Duration> {
        self.accept_at.into_iter().chain(self.closing.front().map(|&(end, _)| end)).min()
    }

    /// Whether no connection is open or closing.
    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }
}

impl Stream {
    /// Writes what waits and reads once. Says whether there may be more; an error is the end.
    fn serve(&mut self, mut deliver: impl FnMut(&[u8])) -> io::Result<bool> {
        // A failed write is not the end yet: the peer's last message may still be unread.
        let _ = self.queue.drain(|bytes| self.socket.write(bytes));
        if self.closing && self.queue.is_empty() {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        let mut buffer = [0; 16 << 10];
        match self.socket.read(&mut buffer) {
            Ok(0) if self.closing && !self.queue.is_empty() => Ok(false),
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Ok(length) => {
                if !self.closing {
                    deliver(&buffer[..length]);
                }
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }
}

fn v4(address: SocketAddr) -> SocketAddrV4 {
    match address {
        SocketAddr::V4(address) => address,
        SocketAddr::V6(_) => unreachable!("every socket here is bound to an IPv4 address"),
    }
}
