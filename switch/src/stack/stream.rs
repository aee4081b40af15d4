//! One control connection on the switch's own stack.

use std::net::SocketAddrV4;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use switchsum::server::SendQueue;
use switchsum_protocol::control::{Connection, Controller};

use super::pins::Pins;
use crate::Link;

/// Each pass empties the receive buffer, so it bounds only what a peer sends in one round trip.
const RECEIVE_BYTES: usize = 8 << 10;
const SEND_BYTES: usize = 16 << 10;

pub fn socket() -> Socket<'static> {
    let buffer = |bytes| SocketBuffer::new(vec![0; bytes]);
    let mut socket = Socket::new(buffer(RECEIVE_BYTES), buffer(SEND_BYTES));
    // Messages are small and each is awaited.
    socket.set_nagle_enabled(false);
    socket.set_ack_delay(None);
    // Without timestamps a host cannot time a segment that it sent twice. It would wait 3 s to
    // repeat its first message after a lost SYN, and ever longer on a lossy link.
    socket.set_tsval_generator(Some(milliseconds));
    socket
}

fn milliseconds() -> u32 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    // Zero stands for no timestamp.
    (START.elapsed().as_millis() as u32).max(1)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The controller has not heard of it.
    Handshake,
    Open,
    /// The controller has forgotten it.
    Closing,
}

pub struct Stream {
    pub handle: SocketHandle,
    pub peer: SocketAddrV4,
    pub own_port: u16,
    /// Where its first segment came from. Only that place is heard and answered.
    pub link: Link,
    pub phase: Phase,
    /// Whether it holds a pin.
    pub pinned: bool,
    /// When an unfinished handshake or close is given up.
    pub expires: Option<Duration>,
    pub queue: SendQueue,
}

impl Stream {
    /// Moves bytes between the socket and the controller, and says whether the controller was told anything.
    pub fn serve(
        &mut self,
        now: Duration,
        connection: Connection,
        socket: &mut Socket<'_>,
        pins: &mut Pins,
        controller: &mut Controller,
    ) -> bool {
        let mut told = false;
        if self.expires.is_some_and(|end| end <= now) {
            socket.abort();
        }
        if self.phase == Phase::Handshake {
            if !socket.may_send() {
                return false;
            }
            self.pinned = pins.hold(*self.peer.ip(), self.link);
            if !self.pinned {
                socket.abort();
                return false;
            }
            (self.phase, self.expires, told) = (Phase::Open, None, true);
            controller.handle_open(now, connection, self.peer);
        }
        // Not `can_recv`, which is false after a reset even if the peer's last message is here.
        while socket.recv_queue() > 0 {
            let read = socket.recv(|bytes| {
                if self.phase == Phase::Open {
                    controller.handle_bytes(now, connection, bytes);
                    told = true;
                }
                (bytes.len(), ())
            });
            if read.is_err() {
                break;
            }
        }
        let _ = self.queue.drain(|bytes| socket.send_slice(bytes));
        if self.phase == Phase::Open && !socket.may_recv() {
            controller.handle_close(now, connection);
            self.close(now);
            told = true;
        }
        if self.phase == Phase::Closing && self.queue.is_empty() {
            socket.close();
        }
        told
    }

    pub fn close(&mut self, now: Duration) {
        self.phase = Phase::Closing;
        self.expires = Some(now + switchsum_protocol::limits::HEARTBEAT_TIMEOUT);
    }

    /// Whether nothing more can happen on it.
    pub fn is_over(&self, socket: &Socket<'_>) -> bool {
        // A handshake that is reset falls back to listening.
        self.phase != Phase::Open && matches!(socket.state(), State::Closed | State::Listen)
    }
}
