//! A case's jobs: the packets of their senders, and their control connections.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use switchsum_protocol::call::Algorithm;
use switchsum_protocol::control::{
    Admission, Decoder, Features, FromController, Grant, Introduction, Join, Progress, Reply,
    Request, ToController, encode,
};
use switchsum_protocol::limits::{HEARTBEAT, MAX_REPLY_BYTES};
use switchsum_protocol::wire::{Header, Kind, VERSION, lanes_within};
use switchsum_protocol::{JobId, Rank, Round, Sender, SlotIndex};

use super::Packet;

/// What a case asks for. A P4 program has one chunk size, and grants that.
pub const SLOTS: usize = 4;
const LANES: usize = 32;
/// The check of a packet, unless the case says otherwise.
pub const CHECK: u32 = 7;

/// A job that the switch has installed. Sender n is on the host of rank n.
#[derive(Clone)]
pub struct Job {
    pub grant: Grant,
    /// Each sender's UDP port.
    pub ports: Vec<u16>,
    /// Whether the switch has announced them.
    pub takes_compact_packets: bool,
}

/// One round of one slot.
#[derive(Clone, Copy)]
pub struct At<'a> {
    pub job: &'a Job,
    pub slot: u16,
    /// Counted from the job's first round.
    pub round: u32,
    pub check: u32,
}

impl Job {
    pub fn at(&self, slot: u16, round: u32) -> At<'_> {
        At { job: self, slot, round, check: CHECK }
    }
}

impl At<'_> {
    /// A packet from or for `sender`, whose chunk repeats `pattern`.
    pub fn packet(self, kind: Kind, sender: usize, pattern: &[i32]) -> Packet {
        let Grant { job, epoch, lanes, first_round, .. } = self.job.grant;
        let Self { slot, round, check, .. } = self;
        let named = Sender(if kind == Kind::Result { 0 } else { sender as u16 });
        let (slot, round) = (SlotIndex(slot), first_round.plus(round));
        let header = Header { kind, job, epoch, sender: named, slot, round, check };
        let chunk = pattern.iter().cycle().take(lanes).flat_map(|lane| lane.to_be_bytes());
        let bytes = header.to_bytes().into_iter().chain(chunk).collect();
        Packet { rank: sender, port: self.job.ports[sender], bytes }
    }

    pub fn add(self, sender: usize, pattern: &[i32]) -> Packet {
        self.packet(Kind::Add, sender, pattern)
    }

    pub fn probe(self, sender: usize) -> Packet {
        self.packet(Kind::Probe, sender, &[])
    }

    pub fn result(self, sender: usize, pattern: &[i32]) -> Packet {
        self.packet(Kind::Result, sender, pattern)
    }

    pub fn results(self, pattern: &[i32]) -> Vec<Packet> {
        (0..self.job.ports.len()).map(|sender| self.result(sender, pattern)).collect()
    }
}

/// Reads the controller's messages until `pick` takes one.
pub fn await_reply<T>(
    mut stream: &TcpStream,
    timeout: Duration,
    pick: impl Fn(FromController) -> Option<T>,
) -> io::Result<T> {
    let (mut decoder, mut buffer) = (Decoder::new(MAX_REPLY_BYTES), [0; 4096]);
    let start = Instant::now();
    stream.set_read_timeout(Some(timeout))?;
    while start.elapsed() < timeout {
        match stream.read(&mut buffer) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Ok(length) => decoder.push(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
        while let Some(reply) = decoder.next().map_err(io::Error::other)? {
            if let FromController::Released(Reply::Refused(failure)) = reply {
                return Err(io::Error::other(failure.message));
            }
            if let Some(picked) = pick(reply) {
                return Ok(picked);
            }
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// The control connections of a job's senders. The job lasts until this is dropped.
pub struct Membership {
    pub job: JobId,
    streams: Arc<[TcpStream]>,
    timeout: Duration,
    heartbeats: Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>,
}

fn tell_all(streams: &[TcpStream], request: &Request) -> io::Result<()> {
    streams.iter().try_for_each(|mut stream| stream.write_all(&encode(request)))
}

impl Membership {
    /// Joins with a connection and a UDP port for each rank.
    pub fn join(
        name: &str,
        streams: Vec<TcpStream>,
        ports: Vec<u16>,
        first_round: Round,
        timeout: Duration,
    ) -> io::Result<(Self, Job)> {
        for (rank, (mut stream, &udp_port)) in (0..).zip(streams.iter().zip(&ports)) {
            stream.set_nodelay(true)?;
            let mut introduction = Introduction::from(Join {
                version: VERSION,
                job: name.into(),
                key: None,
                rank: Rank(rank),
                world_size: ports.len(),
                pid: std::process::id(),
                algorithm: Algorithm::Switch,
                slots: SLOTS,
                lanes: LANES,
                max_lanes: lanes_within(1500),
                udp_port,
                ring_port: 0,
            });
            introduction.features = Features::from_iter([Features::COMPACT_PACKETS]);
            introduction.first_round = Some(first_round);
            stream.write_all(&encode(&ToController::Join(introduction)))?;
        }
        let admission = |reply| if let FromController::Grant(it) = reply { Some(it) } else { None };
        let Admission { grant, features, .. } = await_reply(&streams[0], timeout, admission)?;
        let takes_compact_packets =
            features.is_some_and(|it| it.contains(Features::COMPACT_PACKETS));

        let (streams, (stop, stopped)) = (Arc::<[_]>::from(streams), mpsc::channel());
        let beating = streams.clone();
        let beat = move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = tell_all(&beating, &Request::Progress(Progress::default()));
            }
        };
        let heartbeats = Some((stop, std::thread::Builder::new().spawn(beat)?));
        let membership = Self { job: grant.job, streams, timeout, heartbeats };
        Ok((membership, Job { grant, ports, takes_compact_packets }))
    }
}

impl Drop for Membership {
    /// Leaves, and waits for each `bye`: by the last one, the job's row is gone.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeats.take() {
            drop(stop);
            let _ = thread.join();
        }
        let bye = |reply| matches!(reply, FromController::Released(Reply::Bye)).then_some(());
        let _ = tell_all(&self.streams, &Request::Leave { finished: 0, failure: None }).and_then(
            |()| self.streams.iter().try_for_each(|stream| await_reply(stream, self.timeout, bye)),
        );
    }
}
