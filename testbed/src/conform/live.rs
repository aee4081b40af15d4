//! Sends a case's packets from the rack's hosts, and compares what comes of each with what should.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use switchsum_protocol::Round;
use switchsum_protocol::control::{self, Counters, FromController, encode};
use switchsum_protocol::wire::VERSION;
use switchsum_switch::DropReason;

use super::bench::{Bench, Halt, TAKEN};
use super::job::{Job, Membership, await_reply};
use super::{Effect, Options, Packet, Step};
use crate::error::Context;
use crate::message::Request;
use crate::{Error, Rack};

const FORWARDED: &str = "forwarded";
const UNCOUNTED: &str = "uncounted";
/// The drops of the pipeline. Others may be of the control connections' frames.
const DROPS: [DropReason; 8] = [
    DropReason::Malformed,
    DropReason::UnknownJob,
    DropReason::WrongSource,
    DropReason::UnexpectedKind,
    DropReason::BadLength,
    DropReason::BadSlot,
    DropReason::StaleRound,
    DropReason::Duplicate,
];
/// How long to listen for packets that are not owed: at a case's end, and once it has failed.
const LINGER: Duration = Duration::from_millis(30);
/// More packets than any step could be owed; a program that floods is not read to the end.
const MAX_PACKETS: usize = 16;

fn unreachable(why: impl Display) -> Halt {
    Halt::Unreachable(format!("the switch does not carry the control connection: {why}"))
}

/// One case's sockets and jobs, and what it has sent so far.
pub struct Live<'a> {
    rack: &'a Rack,
    name: &'static str,
    options: &'a Options,
    switch: SocketAddr,
    /// By rank and port.
    sockets: BTreeMap<(usize, u16), UdpSocket>,
    jobs: Vec<Membership>,
    joined: usize,
    /// The switch's counts by outcome, after the last step.
    counts: Option<Vec<(&'static str, u64)>>,
    pub steps: Vec<Step>,
}

impl Bench for Live<'_> {
    fn seed(&self) -> u64 {
        self.options.seed
    }

    fn bind(&mut self, rank: usize, port: u16) -> Result<u16, Halt> {
        let request = Request::BindOnRank { rank, port };
        let socket: UdpSocket = self.rack.running.connect_inside(&request)?;
        let ready = socket.set_nonblocking(true).and_then(|()| socket.set_broadcast(true));
        let port = ready.and_then(|()| socket.local_addr()).to("set up a UDP socket")?.port();
        self.sockets.insert((rank, port), socket);
        Ok(port)
    }

    fn address(&self, rank: usize) -> Result<Ipv4Addr, Halt> {
        match self.rack.fallback() {
            Some(_) => Err(Halt::Skip("on loopback the switch forwards nothing")),
            None => Ok(self.rack.topology.host_of(rank).address),
        }
    }

    fn join_at(&mut self, senders: usize, first_round: Round) -> Result<Job, Halt> {
        let ports = (0..senders).map(|rank| self.bind(rank, 0)).collect::<Result<_, _>>()?;
        let streams = (0..senders).map(|rank| self.connect(rank)).collect::<Result<_, _>>()?;
        self.joined += 1;
        let name = format!("{}-{}", self.name, self.joined);
        let (membership, job) =
            Membership::join(&name, streams, ports, first_round, self.options.timeout)
                .map_err(|why| Halt::Differs(format!("the switch did not take a job: {why}")))?;
        self.jobs.push(membership);
        Ok(job)
    }

    fn leave(&mut self, job: &Job) -> Result<(), Halt> {
        self.jobs.retain(|membership| membership.job != job.grant.job);
        Ok(())
    }

    fn expect(&mut self, sent: Packet, outcome: &str, replies: Vec<Packet>) -> Result<(), Halt> {
        let before = self.counts.take().map_or_else(|| self.counts(), Ok)?;
        self.send(&sent, self.switch)?;
        let start = Instant::now();
        let counted = loop {
            let after = self.counts()?;
            let changed = after.iter().zip(&before).find(|(after, before)| after != before);
            if let Some((&(outcome, _), _)) = changed {
                self.counts = Some(after);
                break outcome;
            }
            if start.elapsed() > self.options.timeout {
                break UNCOUNTED;
            }
        };
        self.judge(sent, (outcome, replies), counted, Some(self.switch))
    }

    fn forwards(
        &mut self,
        sent: Packet,
        to: SocketAddrV4,
        copies: Vec<Packet>,
    ) -> Result<(), Halt> {
        self.send(&sent, to.into())?;
        self.judge(sent, (FORWARDED, copies), FORWARDED, None)
    }
}

impl<'a> Live<'a> {
    pub fn new(rack: &'a Rack, name: &'static str, options: &'a Options) -> Result<Self, Error> {
        let switch = rack.switches[0]
            .ok_or_else(|| Error::Invalid("the suite needs a switch that sums".into()))?;
        let (sockets, jobs, steps) = Default::default();
        Ok(Self { rack, name, options, switch, sockets, jobs, joined: 0, counts: None, steps })
    }

    fn connect(&self, rank: usize) -> Result<TcpStream, Halt> {
        match self.rack.running.connect_inside(&Request::ConnectFromRank { rank }) {
            Err(Error::Failed(why)) => Err(unreachable(why)),
            connected => Ok(connected?),
        }
    }

    fn counters(&self) -> Result<Counters, Halt> {
        let mut stream = self.connect(0)?;
        let status =
            |reply| if let FromController::Status(status) = reply { Some(status) } else { None };
        let asked = stream.write_all(&encode(&control::Request::Status { version: VERSION }));
        let status = asked.and_then(|()| await_reply(&stream, self.options.timeout, status));
        Ok(status.map_err(unreachable)?.switches.swap_remove(0).counters)
    }

    fn counts(&self) -> Result<Vec<(&'static str, u64)>, Halt> {
        let Counters { packets, drops } = self.counters()?;
        let taken = packets.iter().filter(|(name, _)| name.ends_with("_in")).map(|it| it.1).sum();
        let dropped = DROPS.map(|why| (why.name(), drops.get(why.name()).copied().unwrap_or(0)));
        Ok([(TAKEN, taken)].into_iter().chain(dropped).collect())
    }

    fn send(&self, packet: &Packet, to: SocketAddr) -> Result<(), Error> {
        let socket = &self.sockets[&(packet.rank, packet.port)];
        socket.send_to(&packet.bytes, to).map(drop).to("send a packet")
    }

    fn judge(
        &mut self,
        sent: Packet,
        (outcome, mut packets): (&str, Vec<Packet>),
        counted: &str,
        source: Option<SocketAddr>,
    ) -> Result<(), Halt> {
        packets.sort();
        let owed = if counted == outcome { packets.len() } else { 0 };
        let expected = Effect { outcome: outcome.into(), packets };
        let mut actual = Effect { outcome: counted.into(), packets: Vec::new() };
        let mut sources = self.listen(&mut actual.packets, owed, self.options.timeout)?;
        if actual != expected {
            sources.extend(self.listen(&mut actual.packets, MAX_PACKETS, LINGER)?);
        }
        self.steps.push(Step { sent, expected, actual });
        self.verdict()?;
        match sources.into_iter().find(|from| source.is_some_and(|source| source != *from)) {
            Some(from) => Err(Halt::Differs(format!("a reply came from {from}, not the switch"))),
            None => Ok(()),
        }
    }

    /// Reads all that is waiting, and goes on until there are `owed` packets or the time is up.
    /// Returns their sources.
    fn listen(
        &self,
        packets: &mut Vec<Packet>,
        owed: usize,
        timeout: Duration,
    ) -> Result<Vec<SocketAddr>, Error> {
        let (start, mut sources, mut buffer) = (Instant::now(), Vec::new(), [0; 1 << 14]);
        loop {
            for (&(rank, port), socket) in &self.sockets {
                while packets.len() < MAX_PACKETS {
                    let (length, from) = match socket.recv_from(&mut buffer) {
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                        received => received.to("receive a packet")?,
                    };
                    packets.push(Packet { rank, port, bytes: buffer[..length].into() });
                    sources.push(from);
                }
            }
            let left = timeout.saturating_sub(start.elapsed());
            if packets.len() >= owed || left.is_zero() {
                packets.sort();
                return Ok(sources);
            }
            let mut waiting: Vec<_> =
                self.sockets.values().map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
            let _ = rustix::event::poll(&mut waiting, Timespec::try_from(left).ok().as_ref());
        }
    }

    /// Ends a case, which fails if more has come than its steps were owed.
    pub fn finish(&mut self) -> Result<(), Halt> {
        let Some(mut last) = self.steps.pop() else { return Ok(()) };
        self.listen(&mut last.actual.packets, MAX_PACKETS, LINGER)?;
        self.steps.push(last);
        self.verdict()
    }

    fn verdict(&self) -> Result<(), Halt> {
        let Some(Step { expected, actual, .. }) = self.steps.last() else { return Ok(()) };
        let pairs = || expected.packets.iter().zip(&actual.packets);
        let why = if expected == actual {
            return Ok(());
        } else if expected.outcome != actual.outcome {
            format!("it was counted as {}, not {}", actual.outcome, expected.outcome)
        } else if expected.packets.len() != actual.packets.len() {
            format!("{} packets came of it, not {}", actual.packets.len(), expected.packets.len())
        } else if let Some((lane, (right, wrong))) =
            pairs().find_map(|(a, b)| a.first_difference(b))
        {
            format!("lane {lane} of its reply is {wrong}, not {right}")
        } else {
            "its reply has the wrong header, length or receiver".into()
        };
        Err(Halt::Differs(format!("packet {}: {why}", self.steps.len())))
    }
}
