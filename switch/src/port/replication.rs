//! The switch's replication engine: a batch is written to the kernel once, and cloned for each peer.
//!
//! The frame is sent on loopback, where a BPF program takes it. For each peer the program writes
//! that peer's own headers over the frame's and sends a clone out of its port, so the peers share the
//! payload's pages and yet get ordinary unicast packets. The program goes with the switch's files.

use std::io;

#[cfg(target_os = "linux")]
pub(crate) use self::linux::Replicator;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::other::Replicator;
use crate::DropReason;
use crate::ethernet::Frame;
use crate::summing::Batch;

/// What became of a clone, or `None` if it was not made and its peer needs a copy.
type Outcome = Option<Result<(), DropReason>>;

impl Replicator {
    /// Opens `count` of them, or none, saying why.
    pub fn open_all(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self::open()).collect::<io::Result<_>>().unwrap_or_else(|error| {
            let why = match error.raw_os_error() {
                Some(libc::EPERM) => "needs CAP_BPF and CAP_NET_ADMIN".into(),
                Some(libc::ENETDOWN) => "needs `ip link set lo up`".into(),
                _ => format!("needs BPF and Linux 6.6 ({error})"),
            };
            crate::error::note(format_args!(
                "results are copied for each port, at more CPU: replication in the kernel {why}"
            ));
            Vec::new()
        })
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::net::{Ipv4Addr, SocketAddrV4};
    use std::os::fd::OwnedFd;
    use std::sync::atomic::Ordering::Relaxed;

    use switchsum_protocol::limits::MAX_SENDERS;

    use super::{Batch, DropReason, Frame, Outcome, io};
    use crate::ethernet::{HEAD_BYTES, mac_of};
    use crate::port::PacketSocket;
    use crate::port::bpf::{Helper, Program, Register::*, SharedWords};

    // The program's table has an entry for each clone, of these words. Interface 0 ends it.
    const INTERFACE: usize = 0;
    const STATUS: usize = 1;
    const HEAD: usize = 2;
    const ENTRY_WORDS: usize = HEAD + HEAD_BYTES.div_ceil(4);
    /// The status before the program has run. Like an error number, it is negative.
    const NOT_SENT: i32 = i32::MIN;
    const NET_XMIT_DROP: i32 = 1;
    const TCX_NEXT: i32 = -1;
    const TCX_DROP: i32 = 2;

    pub(crate) struct Replicator {
        socket: PacketSocket,
        table: SharedWords,
        _link: OwnedFd,
    }

    impl Replicator {
        pub(super) fn open() -> io::Result<Self> {
            let socket = PacketSocket::open("lo", true)?;
            let table = SharedWords::new(MAX_SENDERS * ENTRY_WORDS)?;
            let program = program(socket.socket.cookie()?, &table);
            let replicator =
                Self { _link: program.attach_to_egress(socket.interface)?, socket, table };
            match replicator.write(&[0], 1) {
                Err(error) if error.kind() == io::ErrorKind::NetworkDown => Err(error),
                _ => Ok(replicator),
            }
        }

        /// The program drops the frame itself, so even success is an error.
        fn write(&self, payload: &[u8], packet_bytes: usize) -> io::Result<usize> {
            let nobody =
                (mac_of(Ipv4Addr::UNSPECIFIED), SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 9));
            self.socket.send_burst(&[Frame::udp(nobody, nobody, payload, packet_bytes)])
        }

        /// Sends `batch` under the head of each of these frames, out of the interface beside it.
        pub fn send<'a>(&mut self, batch: &Batch, clones: impl Iterator<Item = (u32, Frame<'a>)>) {
            let (entries, mut count) = (self.table.as_chunks::<ENTRY_WORDS>().0, 0);
            for (entry, (interface, frame)) in entries.iter().zip(clones) {
                let mut head = [0; 4 * (ENTRY_WORDS - HEAD)];
                head[..HEAD_BYTES].copy_from_slice(frame.parts()[0]);
                let words = head.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word));
                let words = [interface, NOT_SENT as u32].into_iter().chain(words);
                entry.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
                count += 1;
            }
            entries.get(count).inspect(|end| end[INTERFACE].store(0, Relaxed));
            // The program runs within this call. Any failure shows in the statuses.
            let _ = self.write(&batch.payload, batch.packet_bytes);
        }

        /// What became of one of the clones of the last batch.
        pub fn outcome(&self, index: usize) -> Outcome {
            match self.table[index * ENTRY_WORDS + STATUS].load(Relaxed) as i32 {
                ..=-1 => None,
                NET_XMIT_DROP => Some(Err(DropReason::QueueFull)),
                _ => Some(Ok(())),
            }
        }
    }

    /// Clones what the socket with this `cookie` sends, as `table` says, and lets all else pass.
    fn program(cookie: u64, table: &SharedWords) -> Program {
        let (frame, entries) = (R6, R7);
        let mut code = Program::default();
        code.copy(frame, R1).call(Helper::GetSocketCookie).set_wide(R1, cookie);
        code.skip_if_same(R0, R1, 2).set(R0, TCX_NEXT).exit();
        code.point_to(entries, table);
        for entry in (0..MAX_SENDERS).map(|index| index * ENTRY_WORDS) {
            let at = |word: usize| (4 * (entry + word)) as i16;
            code.load(R8, entries, at(INTERFACE));
            code.skip_unless_zero(R8, 2).set(R0, TCX_DROP).exit();
            code.copy(R1, frame).set(R2, 0).copy(R3, entries).add(R3, at(HEAD).into());
            code.set(R4, HEAD_BYTES as i32).set(R5, 0).call(Helper::SkbStoreBytes);
            // If that failed, the frame still bears the last peer's addresses.
            code.skip_unless_zero(R0, 4);
            code.copy(R1, frame).copy(R2, R8).set(R3, 0).call(Helper::CloneRedirect);
            code.store(entries, at(STATUS), R0);
        }
        code.set(R0, TCX_DROP).exit();
        code
    }
}

/// Only Linux has ports that take a whole batch, so no other system asks for one.
#[cfg(not(target_os = "linux"))]
mod other {
    use super::{Batch, Frame, Outcome, io};

    pub(crate) enum Replicator {}

    impl Replicator {
        pub(super) fn open() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn send<'a>(&mut self, _: &Batch, _: impl Iterator<Item = (u32, Frame<'a>)>) {
            match *self {}
        }

        pub fn outcome(&self, _index: usize) -> Outcome {
            match *self {}
        }
    }
}
