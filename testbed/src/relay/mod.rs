//! The fault relay: two threads that carry a link's frames between two raw sockets, and lose,
//! duplicate, reorder and delay them on the way.

mod frame;
mod wire;

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use switchsum_switch::port::{BUFFER_BYTES, PacketSocket};

pub use self::wire::Faults;
use self::wire::{Tally, Wire};
use crate::link::LinkCounters;

/// Runs until the process ends.
pub struct Relay {
    sockets: Arc<[PacketSocket; 2]>,
    tally: Arc<Tally>,
}

impl Relay {
    /// Each direction draws from its own stream, which `seed` and `link` fix.
    pub fn start(
        sockets: [PacketSocket; 2],
        faults: Faults,
        seed: u64,
        link: u32,
    ) -> io::Result<Self> {
        sockets.iter().try_for_each(PacketSocket::listen)?;
        let relay = Self { sockets: Arc::new(sockets), tally: Arc::default() };
        for direction in 0..2 {
            let (sockets, tally) = (relay.sockets.clone(), relay.tally.clone());
            let wire =
                Wire::new(faults, seed, u64::from(link) * 2 + direction as u64, tally.clone());
            let carry = move || carry(&sockets[direction], &sockets[1 - direction], wire, &tally);
            std::thread::Builder::new().name("relay".into()).spawn(carry)?;
        }
        Ok(relay)
    }

    /// The link's counts of faults.
    pub fn counters(&self) -> LinkCounters {
        let Tally { lost, duplicated, reordered, overflowed } = &*self.tally;
        overflowed.fetch_add(self.sockets.iter().map(PacketSocket::take_drops).sum(), Relaxed);
        LinkCounters {
            lost: lost.load(Relaxed),
            duplicated: duplicated.load(Relaxed),
            reordered: reordered.load(Relaxed),
            overflowed: overflowed.load(Relaxed),
            ..LinkCounters::default()
        }
    }
}

fn carry(from: &PacketSocket, to: &PacketSocket, mut wire: Wire, tally: &Tally) {
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut deliver = |parts: &[IoSlice<'_>]| {
        if to.send_parts(parts).is_err() {
            tally.overflowed.fetch_add(1, Relaxed);
        }
    };
    loop {
        let timeout = wire.next_due().map(|due| due.saturating_duration_since(Instant::now()));
        match receive(from, &mut buffer, timeout) {
            Ok(Some(length)) => wire.accept(&buffer[..length], Instant::now(), &mut deliver),
            Ok(None) => {}
            // Each error is told once, for one frame that the kernel could not describe or one link that went down.
            Err(_) => drop(tally.overflowed.fetch_add(1, Relaxed)),
        }
        wire.release(Instant::now(), &mut deliver);
    }
}

/// The length of the next frame, or `None` if none came in time.
fn receive(
    socket: &PacketSocket,
    buffer: &mut [u8],
    timeout: Option<Duration>,
) -> io::Result<Option<usize>> {
    let flags = if timeout.is_some() { RecvFlags::DONTWAIT } else { RecvFlags::empty() };
    match rustix::net::recv(socket, buffer, flags) {
        Ok((length, _)) => Ok(Some(length)),
        Err(Errno::AGAIN) => {
            let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
            let _ =
                rustix::event::poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref());
            Ok(None)
        }
        Err(Errno::INTR) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
