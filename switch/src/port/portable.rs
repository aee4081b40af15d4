//! The portable port: pnet, one frame a system call, with no offloads.
//!
//! pnet can only block for a frame, so each port has a thread that reads.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mio::Waker;
use pnet_datalink::{Channel, DataLinkReceiver, DataLinkSender, NetworkInterface};

use super::{BUFFER_BYTES, BURST, Inbox, Port};
use crate::ethernet::{Frame, Offload, segment};
use crate::threads::lock;

/// Frames between a port's thread and the switch's.
const QUEUE: usize = 2048;
/// How long a port's thread may outlive the port.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Portable {
    sender: Box<dyn DataLinkSender>,
    frames: Receiver<Vec<u8>>,
    lost: Arc<AtomicU64>,
    /// Hashes of the latest frames sent. Outside Linux a port reads its own frames back.
    echoes: VecDeque<u64>,
    scratch: Vec<u8>,
    mtu: usize,
}

impl Portable {
    pub fn open(interface: &NetworkInterface, waker: Arc<Waker>) -> io::Result<Self> {
        #[allow(unused_mut)]
        let (mut mtu, mut socket_fd) = (1500, None);
        #[cfg(target_os = "linux")]
        {
            let socket = super::socket::unbound()?;
            mtu = super::linux::mtu(&socket, &interface.name).unwrap_or(mtu);
            let _ = super::linux::enable(&socket, libc::PACKET_IGNORE_OUTGOING);
            socket_fd.replace(std::os::fd::IntoRawFd::into_raw_fd(socket));
        }
        let config = pnet_datalink::Config {
            read_buffer_size: BUFFER_BYTES,
            read_timeout: Some(READ_TIMEOUT),
            write_timeout: Some(Duration::ZERO),
            socket_fd,
            ..Default::default()
        };
        let Channel::Ethernet(sender, receiver) = pnet_datalink::channel(interface, config)? else {
            return Err(io::Error::other("it does not carry Ethernet frames"));
        };
        let (queue, frames) = sync_channel(QUEUE);
        let lost = Arc::new(AtomicU64::new(0));
        let shared = lost.clone();
        std::thread::Builder::new().spawn(move || read(receiver, &queue, &shared, &waker))?;
        Ok(Self { sender, frames, lost, echoes: VecDeque::new(), scratch: Vec::new(), mtu })
    }
}

fn read(
    mut receiver: Box<dyn DataLinkReceiver>,
    queue: &SyncSender<Vec<u8>>,
    lost: &Arc<AtomicU64>,
    waker: &Waker,
) {
    // The port holds the other reference.
    while Arc::strong_count(lost) > 1 {
        match receiver.next() {
            Ok(frame) if queue.try_send(frame.to_vec()).is_ok() => drop(waker.wake()),
            Ok(_) => drop(lost.fetch_add(1, Ordering::Relaxed)),
            Err(error) if error.kind() == ErrorKind::TimedOut => {}
            // The link is down, and may come back.
            Err(_) => std::thread::sleep(READ_TIMEOUT / 10),
        }
    }
}

fn hash(frame: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(frame);
    hasher.finish()
}

impl Port for Mutex<Portable> {
    fn receive(&self, inbox: &mut Inbox) -> bool {
        let Portable { frames, echoes, .. } = &mut *lock(self);
        inbox.arrivals.clear();
        for _ in 0..BURST {
            let Ok(frame) = frames.try_recv() else { return false };
            if !echoes.is_empty() {
                let own = hash(&frame);
                if let Some(index) = echoes.iter().position(|&echo| echo == own) {
                    echoes.drain(..=index);
                    continue;
                }
            }
            inbox.buffers[inbox.arrivals.len() * BUFFER_BYTES..][..frame.len()]
                .copy_from_slice(&frame);
            inbox.arrivals.push(Ok((Offload::default(), 0..frame.len())));
        }
        true
    }

    fn send(&self, frames: &[Frame<'_>]) -> io::Result<usize> {
        let Portable { sender, echoes, scratch, .. } = &mut *lock(self);
        let mut outcome = Ok(1);
        segment(&frames[0], scratch, |packet| match sender.send_to(packet, None) {
            Some(Ok(())) if cfg!(target_os = "linux") => {}
            Some(Ok(())) => {
                if echoes.len() == QUEUE {
                    echoes.pop_front();
                }
                echoes.push_back(hash(packet));
            }
            // Nothing will say when there is room again, so the frame cannot wait.
            Some(Err(error))
                if [ErrorKind::TimedOut, ErrorKind::WouldBlock].contains(&error.kind()) =>
            {
                outcome = Err(io::Error::from_raw_os_error(libc::ENOBUFS));
            }
            Some(Err(error)) => outcome = Err(error),
            None => outcome = Err(io::Error::from_raw_os_error(libc::EMSGSIZE)),
        });
        outcome
    }

    fn take_lost(&self) -> u64 {
        lock(self).lost.swap(0, Ordering::Relaxed)
    }

    fn segments_udp(&self) -> bool {
        false
    }

    fn mtu(&self) -> usize {
        lock(self).mtu
    }
}
