//! With no switch, rank 0 runs the same controller with no slots, so that joining and errors are
//! the same code.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token, Waker};
use rand::{RngCore, TryRngCore};
use switchsum_protocol::control::{Action, Controller, Counters, Reply, encode};
use switchsum_protocol::job::Capacity;

use crate::config::Config;
use crate::server::Server;

const WAKER: Token = Token(usize::MAX);

/// The groups of one process share the controller on a port.
static RUNNING: Mutex<BTreeMap<u16, Weak<Rendezvous>>> = Mutex::new(BTreeMap::new());

/// A controller at which ranks meet when they have no switch. It runs until this is dropped.
///
/// Rank 0 starts one by itself. A program does so first when it needs a free port, which it can
/// then tell the other ranks:
///
/// ```
/// let rendezvous = switchsum::Rendezvous::at("127.0.0.1:0".parse().unwrap())?;
/// println!("SWITCHSUM_RENDEZVOUS=127.0.0.1:{}", rendezvous.port());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Rendezvous {
    port: u16,
    stopped: Arc<AtomicBool>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Rendezvous {
    /// Starts a controller at `address`; port 0 picks a free one. If this process already runs one
    /// on that port, at whatever IP address, gives that one.
    pub fn at(address: SocketAddrV4) -> io::Result<Arc<Self>> {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        running.retain(|_, it| it.strong_count() > 0);
        if let Some(rendezvous) = running.get(&address.port()).and_then(Weak::upgrade) {
            return Ok(rendezvous);
        }
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        let server = Server::new(TcpListener::bind(address)?, poll.registry())?;
        let (port, stopped) = (server.address().port(), Arc::new(AtomicBool::new(false)));
        let thread = std::thread::Builder::new().name("switchsum-rdv".into()).spawn({
            let stopped = stopped.clone();
            move || serve(poll, server, &stopped)
        })?;
        let rendezvous = Arc::new(Self { port, stopped, waker, thread: Some(thread) });
        running.insert(port, Arc::downgrade(&rendezvous));
        Ok(rendezvous)
    }

    /// Starts a controller at `ip`, on a free port within [`Config::ports`].
    pub fn on_free_port(ip: Ipv4Addr, config: &Config) -> io::Result<Arc<Self>> {
        let mut cause = String::new();
        for port in config.ports.clone().unwrap_or(0..=0) {
            match Self::at(SocketAddrV4::new(ip, port)) {
                Ok(open) => return Ok(open),
                Err(error) => cause = error.to_string(),
            }
        }
        let advice = if config.ports.is_some() { "; widen SWITCHSUM_PORTS" } else { "" };
        let message = format!("cannot open a port for the ranks to meet at: {cause}{advice}");
        Err(io::Error::other(message))
    }

    /// The TCP port on which it listens.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Release);
        let _ = self.waker.wake();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn serve(mut poll: Poll, mut server: Server, stopped: &AtomicBool) {
    let capacity = Capacity { memory: 0, min_lanes: 0, max_lanes: 0, max_slots: 0, max_senders: 0 };
    let seed = rand::rngs::OsRng.unwrap_err().next_u64();
    let mut controller = Controller::new("rank 0", capacity, seed);
    let (start, mut events) = (Instant::now(), Events::with_capacity(512));
    while !stopped.load(Ordering::Acquire) {
        let wake = server.deadline().into_iter().chain(controller.poll_timeout()).min();
        let wait = match server.is_busy() {
            true => Some(Duration::ZERO),
            false => wake.map(|wake| wake.saturating_sub(start.elapsed())),
        };
        // Only a signal makes it fail, and then there are no events.
        let _ = poll.poll(&mut events, wait);
        events.iter().for_each(|event| server.ready(event.token()));
        let now = start.elapsed();
        server.pass(now, &mut controller);
        controller.handle_timeout(now);
        if controller.wants_counters() {
            controller.set_counters(Counters::default());
        }
        while let Some(action) = controller.poll_action() {
            match action {
                Action::Send(connection, bytes) => server.send(connection, bytes),
                Action::Close(connection) => server.close(now, connection),
                Action::Install(_) | Action::Remove(_) => {}
            }
        }
    }
    // So that ranks still in their last call do not take the end of the connection for a death.
    server.send_to_all(&encode(&Reply::Bye));
    server.pass(start.elapsed(), &mut controller);
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;

    #[test]
    fn port_names_one_controller_until_its_last_user_drops_it() {
        let at = |ip, port| Rendezvous::at(SocketAddrV4::new(ip, port)).unwrap();
        let (first, other) = (at(Ipv4Addr::LOCALHOST, 0), at(Ipv4Addr::LOCALHOST, 0));
        let port = first.port();
        assert_ne!(port, other.port());
        let again = at(Ipv4Addr::new(127, 0, 0, 2), port);
        assert!(Arc::ptr_eq(&first, &again));
        let status = || crate::admin::status(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);
        drop(first);
        assert_eq!(status().unwrap().switches[0].name, "rank 0");
        drop(again);
        assert_eq!(status().unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }
}
