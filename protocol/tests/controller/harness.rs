//! A tree of controllers, and clients that send heartbeats until they are muted.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_protocol::control::{
    Action, Admission, Connection, Controller, Counters, Decoder, Features, FromController, Grant,
    Introduction, Join, Progress, Reply, Request, Status, Stop, ToController, encode,
};
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::job::{Capacity, JobEntry};
use switchsum_protocol::limits::{HEARTBEAT, MAX_REPLY_BYTES};
use switchsum_protocol::wire::VERSION;
use switchsum_protocol::{JobId, Rank};

pub const ROOT: usize = 0;
/// Bytes in a slot of the eight lanes that [`join`] asks for.
pub const SLOT: usize = 64;

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

pub fn capacity(slots: usize) -> Capacity {
    Capacity {
        memory: slots * SLOT,
        min_lanes: 4,
        max_lanes: 9000,
        max_slots: 1 << 20,
        max_senders: 99,
    }
}

pub fn join(job: &str, rank: u16, world_size: usize) -> Join {
    Join {
        version: VERSION,
        job: job.into(),
        key: None,
        rank: Rank(rank),
        world_size,
        pid: 100 + u32::from(rank),
        algorithm: Algorithm::Auto,
        slots: 10,
        lanes: 8,
        max_lanes: 360,
        udp_port: 5000,
        ring_port: 6000,
    }
}

/// The claim of a rank that has every feature.
pub fn modern(job: &str, rank: u16, world_size: usize) -> Introduction {
    let mut claim = Introduction::from(join(job, rank, world_size));
    claim.features = Features::all();
    claim
}

/// `claim` with one change.
pub fn with(mut claim: Introduction, change: impl FnOnce(&mut Introduction)) -> Introduction {
    change(&mut claim);
    claim
}

fn decode<M: DeserializeOwned>(bytes: &[u8]) -> M {
    let mut decoder = Decoder::new(MAX_REPLY_BYTES);
    decoder.push(bytes);
    decoder.next().unwrap().unwrap()
}

/// What is left of a message once it has been read as an `M`.
fn narrow<M: Serialize + DeserializeOwned>(bytes: &[u8]) -> Bytes {
    encode(&decode::<M>(bytes))
}

pub fn sum(count: usize) -> Call {
    Call::new(Collective::AllReduce, DataType::F32, count).reducing(Op::Sum.into())
}

/// The address of a connection's lower end.
pub fn address(connection: Connection, port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits(0x0a00_0000 + connection.0 as u32), port)
}

#[track_caller]
pub fn assert_failure(failure: &Failure, kind: ErrorKind, words: &str) {
    assert!(failure.kind == kind && failure.message.contains(words), "{failure:?}");
}

pub struct Switch {
    pub controller: Controller,
    pub table: BTreeMap<JobId, JobEntry>,
    /// Its connection to its parent.
    pub uplink: Connection,
}

#[derive(Default)]
struct Wire {
    upper: usize,
    /// The leaf at the lower end, if no client is.
    leaf: Option<usize>,
    /// What came, as a released rank reads it.
    replies: Vec<Reply>,
    /// The same with the optional keys.
    messages: Vec<FromController>,
    /// Whether a released switch is at one end, which reads no optional key.
    is_released: bool,
    heartbeat: Option<Progress>,
    is_cut: bool,
    is_closed: bool,
}

pub struct Rack {
    pub now: Duration,
    pub switches: Vec<Switch>,
    wires: Vec<Wire>,
    next_beat: Duration,
    /// How often clients speak.
    pub interval: Duration,
    /// Where the next connection comes from, if not from a host of its own.
    pub next_address: Option<SocketAddrV4>,
}

impl Rack {
    pub fn new(capacity: Capacity) -> Self {
        let controller = Controller::new("root", capacity, 1);
        let root = Switch { controller, table: BTreeMap::new(), uplink: Connection(u64::MAX) };
        Self {
            now: Duration::ZERO,
            switches: vec![root],
            wires: Vec::new(),
            next_beat: HEARTBEAT,
            interval: HEARTBEAT,
            next_address: None,
        }
    }

    pub fn roomy() -> Self {
        Self::new(capacity(1 << 20))
    }

    fn wire(&mut self, connection: Connection) -> &mut Wire {
        &mut self.wires[connection.0 as usize]
    }

    pub fn open(&mut self, upper: usize) -> Connection {
        let connection = Connection(self.wires.len() as u64);
        self.wires.push(Wire { upper, ..Wire::default() });
        let from = self.next_address.take().unwrap_or(address(connection, 1));
        self.switches[upper].controller.handle_open(self.now, connection, from);
        self.settle(upper);
        connection
    }

    pub fn add_leaf(&mut self, parent: usize, name: &str, capacity: Capacity) -> usize {
        let (uplink, index) = (self.open(parent), self.switches.len());
        self.wire(uplink).leaf = Some(index);
        let parent = SocketAddrV4::new(Ipv4Addr::new(10, 9, 9, parent as u8), 7786);
        let udp = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 7786);
        let controller = Controller::leaf(name, capacity, uplink, parent, udp, self.now);
        self.switches.push(Switch { controller, table: BTreeMap::new(), uplink });
        self.settle(index);
        index
    }

    /// Carries out all that follows from an event at one switch.
    fn settle(&mut self, first: usize) {
        let mut pending = VecDeque::from([first]);
        while let Some(index) = pending.pop_front() {
            let controller = &mut self.switches[index].controller;
            if controller.wants_counters() {
                let packets = [("switch".into(), index as u64)].into();
                controller.set_counters(Counters { packets, ..Counters::default() });
            }
            while let Some(action) = self.switches[index].controller.poll_action() {
                pending.extend(self.act(index, action));
            }
        }
    }

    /// Returns the switch that the action reached.
    fn act(&mut self, index: usize, action: Action) -> Option<usize> {
        let table = &mut self.switches[index].table;
        let (connection, bytes) = match action {
            Action::Send(connection, bytes) => (connection, Some(bytes)),
            Action::Close(connection) => (connection, None),
            Action::Install(entry) => {
                assert_eq!(table.insert(entry.job, entry), None, "a row was in use");
                return None;
            }
            Action::Remove(job) => {
                assert!(table.remove(&job).is_some(), "a row was empty");
                return None;
            }
        };
        let wire = self.wire(connection);
        if wire.is_cut || wire.is_closed {
            return None;
        }
        wire.is_closed = bytes.is_none();
        let Some(far) = (if index == wire.upper { wire.leaf } else { Some(wire.upper) }) else {
            wire.replies.push(decode(bytes.as_ref()?));
            wire.messages.push(decode(&bytes?));
            return None;
        };
        let bytes = bytes.map(|bytes| match (wire.is_released, index == wire.upper) {
            (false, _) => bytes,
            (true, true) => narrow::<Reply>(&bytes),
            (true, false) => narrow::<Request>(&bytes),
        });
        let controller = &mut self.switches[far].controller;
        match bytes {
            Some(bytes) => controller.handle_bytes(self.now, connection, &bytes),
            None => controller.handle_close(self.now, connection),
        }
        Some(far)
    }

    pub fn write(&mut self, connection: Connection, bytes: &[u8]) {
        let upper = self.wire(connection).upper;
        self.switches[upper].controller.handle_bytes(self.now, connection, bytes);
        self.settle(upper);
    }

    pub fn say(&mut self, connection: Connection, request: Request) {
        if let Request::Progress(progress) = request {
            self.wire(connection).heartbeat = Some(progress);
        }
        self.write(connection, &encode(&request));
    }

    /// Makes the link above `leaf` carry only what a released switch understands.
    pub fn downgrade(&mut self, leaf: usize) {
        self.wire(self.switches[leaf].uplink).is_released = true;
    }

    pub fn join_at(&mut self, switch: usize, claim: impl Into<Introduction>) -> Connection {
        let connection = self.open(switch);
        self.wire(connection).heartbeat = Some(Progress::default());
        self.write(connection, &encode(&ToController::Join(claim.into())));
        connection
    }

    pub fn join(&mut self, join: impl Into<Introduction>) -> Connection {
        self.join_at(ROOT, join)
    }

    /// Joins a whole job at the root.
    pub fn start<const N: usize>(&mut self, job: &str) -> [Connection; N] {
        std::array::from_fn(|rank| self.join(join(job, rank as u16, N)))
    }

    pub fn leave(&mut self, connection: Connection, finished: u64) {
        self.say(connection, Request::Leave { finished, failure: None });
    }

    /// Closes the lower end, as the kernel does for a process that dies.
    pub fn kill(&mut self, connection: Connection) {
        self.mute(connection);
        let upper = self.wire(connection).upper;
        self.switches[upper].controller.handle_close(self.now, connection);
        self.settle(upper);
    }

    pub fn shut_down(&mut self, switch: usize, fate: &str) {
        self.switches[switch].controller.shut_down(self.now, fate);
        self.settle(switch);
    }

    /// Cuts a connection, and tells neither end.
    pub fn mute(&mut self, connection: Connection) {
        self.wire(connection).is_cut = true;
    }

    /// Lets time pass. Controllers wake only when they ask to.
    pub fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..100_000 {
            let alarms = self.switches.iter().map(|it| it.controller.poll_timeout());
            let alarm = alarms.enumerate().filter_map(|(index, at)| Some((at?, index))).min();
            let next = alarm.map_or(self.next_beat, |(at, _)| at.min(self.next_beat));
            self.now = self.now.max(next.min(end));
            match alarm {
                _ if next > end => return,
                Some((at, index)) if at == next => {
                    self.switches[index].controller.handle_timeout(self.now);
                    self.settle(index);
                }
                _ => self.beat(),
            }
        }
        panic!("a controller spins");
    }

    fn beat(&mut self) {
        self.next_beat = self.now + self.interval;
        for connection in (0..self.wires.len() as u64).map(Connection) {
            if let &mut Wire {
                heartbeat: Some(progress), is_cut: false, is_closed: false, ..
            } = self.wire(connection)
            {
                self.say(connection, Request::Progress(progress));
            }
        }
    }

    pub fn replies(&self, connection: Connection) -> &[Reply] {
        &self.wires[connection.0 as usize].replies
    }

    pub fn is_closed(&self, connection: Connection) -> bool {
        self.wires[connection.0 as usize].is_closed
    }

    pub fn grant(&self, connection: Connection) -> Option<Grant> {
        self.replies(connection).iter().find_map(|reply| match reply {
            Reply::Grant(grant) => Some(grant.clone()),
            _ => None,
        })
    }

    pub fn messages(&self, connection: Connection) -> &[FromController] {
        &self.wires[connection.0 as usize].messages
    }

    pub fn admissions(&self, connection: Connection) -> Vec<Admission> {
        let admissions = self.messages(connection).iter().filter_map(|message| match message {
            FromController::Grant(admission) => Some(admission.clone()),
            _ => None,
        });
        admissions.collect()
    }

    #[track_caller]
    pub fn admission(&self, connection: Connection) -> Admission {
        let [admission] = &self.admissions(connection)[..] else {
            panic!("{:?}", self.messages(connection))
        };
        admission.clone()
    }

    pub fn stops(&self, connection: Connection) -> Vec<Stop> {
        let stops = self.replies(connection).iter().filter_map(|reply| match reply {
            Reply::Stop(stop) => Some(stop.clone()),
            _ => None,
        });
        stops.collect()
    }

    #[track_caller]
    pub fn assert_running(&self, connections: &[Connection]) {
        for &it in connections {
            let is_running = self.grant(it).is_some() && self.stops(it).is_empty();
            assert!(is_running && !self.is_closed(it), "{:?}", self.replies(it));
        }
    }

    #[track_caller]
    pub fn assert_refused(&self, connection: Connection, kind: ErrorKind, words: &str) {
        match self.replies(connection).last() {
            Some(Reply::Refused(failure)) => assert_failure(failure, kind, words),
            other => panic!("the last reply is {other:?}"),
        }
        assert!(self.is_closed(connection));
    }

    #[track_caller]
    pub fn assert_stopped(
        &self,
        who: Connection,
        last_call: Option<u64>,
        kind: ErrorKind,
        words: &str,
    ) {
        let [stop] = &self.stops(who)[..] else { panic!("{:?}", self.replies(who)) };
        assert_eq!(stop.last_call, last_call);
        assert_failure(&stop.failure, kind, words);
    }

    /// The status, as a client of `switch` gets it.
    pub fn status(&mut self, switch: usize) -> Status {
        let asker = self.open(switch);
        self.say(asker, Request::Status { version: VERSION });
        assert!(self.is_closed(asker));
        let [Reply::Status(status)] = self.replies(asker) else { panic!("no status came") };
        status.clone()
    }
}
