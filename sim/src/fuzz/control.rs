//! The control parser and the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use switchsum_protocol::call::{Algorithm, Call, Collective, DataType};
use switchsum_protocol::control::{
    Action, Attach, Cancel, Connection, Controller, Counters, Decoder, Features, Introduction,
    Join, Loss, Progress, Reply, Request, Resume, ToController, encode,
};
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::job::Capacity;
use switchsum_protocol::limits::{HEARTBEAT, MAX_REPLY_BYTES};
use switchsum_protocol::wire::VERSION;
use switchsum_protocol::{JobId, Rank};
use switchsum_switch::Pipeline;

use super::Choices;
use crate::network::{rank_address, switch_address};

const UPLINK: Connection = Connection(0);
const MEMORY: usize = 1024;
/// Longer than any time that the controller keeps something for.
const FORGOTTEN: Duration = Duration::from_secs(30);

/// A controller, and checks on all that it does.
struct Bench {
    controller: Controller,
    pipeline: Pipeline,
    now: Duration,
    /// A few places, each of which gets a new connection when its last has ended.
    places: BTreeMap<usize, Connection>,
    open: BTreeSet<Connection>,
    opened: u64,
    rows: BTreeSet<JobId>,
    is_root: bool,
}

impl Bench {
    fn new(is_root: bool) -> Self {
        let (pipeline, now) = (Pipeline::new(MEMORY), Duration::ZERO);
        let (capacity, parent, own) = (pipeline.capacity(), switch_address(0), switch_address(1));
        let controller = match is_root {
            true => Controller::new("root", capacity, 1),
            false => Controller::leaf("leaf", capacity, UPLINK, parent, own, now),
        };
        let (places, rows, open) = (BTreeMap::new(), BTreeSet::new(), [UPLINK].into());
        Self { controller, pipeline, now, places, open, opened: 0, rows, is_root }
    }

    /// The connection at `place`, and whether it is new.
    fn connection(&mut self, place: usize) -> (Connection, bool) {
        if let Some(&connection) = self.places.get(&place).filter(|it| self.open.contains(it)) {
            return (connection, false);
        }
        self.opened += 1;
        let connection = Connection(self.opened);
        self.places.insert(place, connection);
        self.open.insert(connection);
        self.controller.handle_open(self.now, connection, rank_address(0, place));
        (connection, true)
    }

    fn write(&mut self, connection: Connection, bytes: &[u8]) {
        if self.open.contains(&connection) {
            self.controller.handle_bytes(self.now, connection, bytes);
            self.settle();
        }
    }

    fn close(&mut self, connection: Connection) {
        self.open.remove(&connection);
        self.controller.handle_close(self.now, connection);
        self.settle();
    }

    fn settle(&mut self) {
        if self.controller.wants_counters() {
            self.controller.set_counters(Counters::default());
        }
        while let Some(action) = self.controller.poll_action() {
            match action {
                Action::Send(connection, bytes) => {
                    assert!(self.open.contains(&connection), "it wrote to a closed connection");
                    if connection != UPLINK {
                        let mut decoder = Decoder::new(MAX_REPLY_BYTES);
                        decoder.push(&bytes);
                        assert!(matches!(decoder.next::<Reply>(), Ok(Some(_))));
                    }
                }
                Action::Close(connection) => drop(self.open.remove(&connection)),
                // A leaf installs whatever its parent says, and its pipeline may refuse.
                Action::Install(_) | Action::Remove(_) if !self.is_root => {}
                Action::Install(entry) => {
                    self.pipeline.install(&entry).expect("a grant fits the switch");
                    assert!(self.rows.insert(entry.job), "a row was in use");
                }
                Action::Remove(job) => {
                    self.pipeline.remove(job);
                    assert!(self.rows.remove(&job), "a row was empty");
                }
            }
        }
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(at) = self.controller.poll_timeout().filter(|&at| at <= end) {
            self.now = self.now.max(at);
            self.controller.handle_timeout(self.now);
            self.settle();
            let next = self.controller.poll_timeout();
            assert!(next.is_none_or(|next| next > self.now), "the controller spins");
        }
        self.now = end;
    }

    /// Once everyone has been silent for long enough, nothing may be left.
    fn finish(mut self) {
        self.wait(FORGOTTEN);
        self.open.remove(&UPLINK);
        assert_eq!(
            (self.open.len(), self.rows.len(), self.controller.poll_timeout()),
            (0, 0, None)
        );
        if let Some(status) = self.controller.status() {
            let used = status.switches[0].memory_used;
            assert_eq!((status.jobs.len(), status.switches.len(), used), (0, 1, 0));
        }
    }
}

/// Writes noise and damaged messages to a root or a leaf, the leaf's uplink included.
pub fn control_bytes(data: &[u8]) {
    let choices = &mut Choices(data);
    let mut bench = Bench::new(choices.below(2) == 0);
    while choices.remain() {
        let (connection, is_new) = match choices.below(4) {
            0 if !bench.is_root => (UPLINK, false),
            place => bench.connection(place),
        };
        let mut bytes = match choices.mostly(connection != UPLINK, &[true, false]) {
            true => encode(&request(choices, is_new, 0)).to_vec(),
            false => encode(&reply(choices)).to_vec(),
        };
        let at = choices.below(bytes.len());
        match choices.below(8) {
            0 => bytes = choices.bytes(200).to_vec(),
            1 => bytes[at] = choices.byte(),
            2 => bytes[at] = choices.pick(b"09-e\"{}[],"),
            _ => {}
        }
        let (first, rest) = bytes.split_at(at.min(bytes.len()));
        bench.write(connection, first);
        bench.write(connection, rest);
        bench.wait(choices.mostly(Duration::ZERO, &[HEARTBEAT]));
    }
    bench.finish();
}

/// Sends a root valid requests in any order, on any connection and from any path below it. It must
/// not panic, spin, grant what its pipeline refuses, or keep anything once all have gone.
pub fn control_requests(data: &[u8]) {
    let choices = &mut Choices(data);
    let mut bench = Bench::new(true);
    while choices.remain() {
        let (connection, is_new) = bench.connection(choices.below(6));
        let is_leaf = bench.places.get(&0) == Some(&connection);
        let mut bytes = Vec::new();
        // Several at once, so that some are read after the one that ends their connection.
        for index in 0..choices.mostly(1, &[2, 4]) {
            let request = match (is_leaf, is_new && index == 0) {
                (true, true) => attach(choices),
                (true, false) => relayed(choices, 0),
                (false, is_first) => request(choices, is_first, 0),
            };
            bytes.extend(encode(&extend(choices, request)));
        }
        bench.write(connection, &bytes);
        match choices.below(24) {
            0 if bench.open.contains(&connection) => bench.close(connection),
            1..=4 => bench.wait(Duration::from_millis(choices.pick(&[1, 250, 700, 1300, 4000]))),
            _ => {}
        }
    }
    bench.finish();
}

/// `request`, with any optional keys.
fn extend(choices: &mut Choices, request: Request) -> ToController {
    match request {
        Request::Join(join) => {
            let mut claim = Introduction::from(join);
            claim.features = choices.mostly(Features::all(), &[Features::default()]);
            claim.heartbeat_timeout = Duration::from_secs(choices.mostly(7, &[0, 2, 12]));
            claim.direct = choices.mostly(false, &[true]);
            let resumes = [(1, None), (2, Some(1)), (3, Some(1))];
            let resume = choices.pick(&resumes.map(|(it, whole)| Resume::new(it, whole)));
            claim.resume = choices.pick(&[None, None, Some(resume)]);
            ToController::Join(claim)
        }
        Request::Status { version } if choices.below(2) == 0 => {
            ToController::Cancel { version, cancel: Cancel::new(choices.pick(&["a", "b"]), 1) }
        }
        Request::Relayed { path, from, request } => {
            ToController::Relayed { path, from, request: Box::new(extend(choices, *request)) }
        }
        request => request.into(),
    }
}

fn path(choices: &mut Choices) -> Vec<Connection> {
    let usual = choices.pick(&[1, 1, 2]);
    (0..choices.mostly(usual, &[0, 3, 12])).map(|_| Connection(choices.below(3) as u64)).collect()
}

fn relayed(choices: &mut Choices, depth: usize) -> Request {
    let path = path(choices);
    match choices.below(8) {
        0 => {
            Request::Lost { path, how: choices.pick(&[Loss::Closed, Loss::Silent, Loss::Garbled]) }
        }
        choice => {
            let request = match choice {
                1 => attach(choices),
                _ => request(choices, choice % 2 == 0, depth + 1),
            };
            Request::Relayed { path, from: rank_address(1, choice), request: Box::new(request) }
        }
    }
}

fn attach(choices: &mut Choices) -> Request {
    let mut size = |usual| choices.mostly(usual, &[0, 1, 9, 100, usize::MAX]);
    let capacity = Capacity {
        memory: size(MEMORY),
        min_lanes: size(4),
        max_lanes: size(64),
        max_slots: size(8),
        max_senders: size(64),
    };
    let (udp, parent) = (switch_address(1), switch_address(0));
    Request::Attach(Attach { version: VERSION, name: "leaf".into(), capacity, udp, parent })
}

fn join(choices: &mut Choices) -> Request {
    let (job, usual_world) = choices.pick(&[("a", 2), ("a", 2), ("b", 3), ("c", 1)]);
    let rank = choices.below(usual_world) as u16;
    let mut size = |usual| choices.mostly(usual, &[0, 1, 2, 4, 1024, 65536, usize::MAX]);
    let (world_size, slots, lanes, max_lanes) = (size(usual_world), size(4), size(8), size(360));
    Request::Join(Join {
        version: VERSION,
        job: choices.mostly(job, &["", "d", "e", "f"]).into(),
        key: choices.mostly(None, &[Some("k".into())]),
        rank: Rank(choices.mostly(rank, &[1023, u16::MAX])),
        world_size,
        pid: 1,
        algorithm: choices.mostly(Algorithm::Auto, Algorithm::ALL),
        slots,
        lanes,
        max_lanes,
        udp_port: 1,
        ring_port: 2,
    })
}

fn request(choices: &mut Choices, is_first: bool, depth: usize) -> Request {
    if choices.mostly(is_first, &[!is_first]) {
        return join(choices);
    }
    let [started, finished] = [(); 2].map(|()| choices.pick(&[0, 1, 2, u64::MAX]));
    let count = choices.pick(&[0, 1, usize::MAX]);
    let call = Call::new(choices.pick(Collective::ALL), DataType::F32, count);
    match choices.below(16) {
        0 | 1 => Request::Mismatch { number: started, call },
        2 => Request::Leave { finished, failure: None },
        3 => Request::Leave { finished, failure: Some(Failure::new(ErrorKind::Aborted, "")) },
        4 => Request::Status { version: choices.mostly(VERSION, &[0]) },
        5 => attach(choices),
        6 => Request::Counters(Counters::default()),
        7 if depth < 3 => relayed(choices, depth),
        _ => Request::Progress(Progress {
            started,
            finished,
            call: choices.pick(&[None, Some(call)]),
        }),
    }
}

fn reply(choices: &mut Choices) -> Reply {
    let refusal = Reply::Refused(Failure::new(ErrorKind::Refused, "no"));
    let usual =
        choices.pick(&[Reply::Heartbeat, Reply::Attached, Reply::Bye, Reply::Remove(JobId(9))]);
    let reply = choices.mostly(usual, &[refusal]);
    match choices.below(2) {
        0 => reply,
        _ => Reply::Relay { path: path(choices), reply: Box::new(reply) },
    }
}
