//! The bytes that release 0.1.0 puts on the wire. Its ranks and switches are still out there, so
//! nothing here may ever change.

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use switchsum_protocol::call::{Algorithm, Call, Collective, DataType, Op};
use switchsum_protocol::control::{
    Admission, Attach, Connection, Counters, Decoder, FromController, Grant, Introduction,
    JobState, JobStatus, Join, Loss, Progress, RankStatus, Reply, Request, Route, Status, Stop,
    SwitchStatus, ToController, encode,
};
use switchsum_protocol::failure::{ErrorKind, Failure};
use switchsum_protocol::job::{Capacity, JobEntry, Uplink};
use switchsum_protocol::wire::{Header, Kind};
use switchsum_protocol::worker::{SwitchWorker, Tensor, Tensors};
use switchsum_protocol::{Epoch, JobId, Rank, Round, Sender, SlotIndex};

const JOIN: &str = r#"{"join":{"version":1,"job":"a","key":"k","rank":1,"world_size":2,"pid":3,"algorithm":"auto","slots":4,"lanes":5,"max_lanes":6,"udp_port":7,"ring_port":8}}"#;
const GRANT: &str = r#"{"grant":{"job":1,"epoch":2,"slots":3,"lanes":4,"first_round":5,"route":{"switch":{"name":"s","sender":6}}}}"#;
const CALL: &str = r#"{"collective":"reduce","data_type":"bf16","count":9,"reduction":{"op":"avg","precise":true},"root":1}"#;
const FAILURE: &str = r#"{"kind":"rank_lost","message":"why"}"#;
const COUNTERS: &str = r#"{"packets":{"add_in":1},"drops":{"kernel":2}}"#;

fn join() -> Join {
    Join {
        version: 1,
        job: "a".into(),
        key: Some("k".into()),
        rank: Rank(1),
        world_size: 2,
        pid: 3,
        algorithm: Algorithm::Auto,
        slots: 4,
        lanes: 5,
        max_lanes: 6,
        udp_port: 7,
        ring_port: 8,
    }
}

fn grant() -> Grant {
    let route = Route::Switch { name: "s".into(), sender: Sender(6) };
    Grant { job: JobId(1), epoch: Epoch(2), slots: 3, lanes: 4, first_round: Round(5), route }
}

fn call() -> Call {
    let call = Call::new(Collective::Reduce, DataType::Bf16, 9).reducing(Op::Avg.precise());
    Call { root: Some(Rank(1)), ..call }
}

fn failure() -> Failure {
    Failure::new(ErrorKind::RankLost, "why")
}

fn counters() -> Counters {
    Counters { packets: [("add_in".into(), 1)].into(), drops: [("kernel".into(), 2)].into() }
}

fn frame(json: &str) -> Vec<u8> {
    let json = json.replace("CALL", CALL).replace("FAILURE", FAILURE).replace("COUNTERS", COUNTERS);
    [&(json.len() as u32).to_be_bytes(), json.as_bytes()].concat()
}

fn decode<M: DeserializeOwned>(bytes: &[u8]) -> M {
    let mut decoder = Decoder::new(bytes.len());
    decoder.push(bytes);
    decoder.next().unwrap().unwrap()
}

/// `message` is written as `json` and read from it, and survives a leaf that reads it as `Today`.
#[track_caller]
fn assert_pinned<Today: Serialize + DeserializeOwned, M>(message: M, json: &str)
where
    M: Serialize + DeserializeOwned + PartialEq + Debug,
{
    let bytes = frame(json);
    assert_eq!(encode(&message), bytes);
    assert_eq!(decode::<M>(&bytes), message);
    assert_eq!(decode::<M>(&encode(&decode::<Today>(&bytes))), message);
}

#[test]
fn requests_keep_their_bytes() {
    let (path, from) = (vec![Connection(1), Connection(2)], "10.0.0.1:2".parse().unwrap());
    let capacity = Capacity { memory: 1, min_lanes: 2, max_lanes: 3, max_slots: 4, max_senders: 5 };
    let attach = Attach { version: 1, name: "s".into(), capacity, udp: from, parent: from };
    for (request, json) in [
        (Request::Join(join()), JOIN),
        (
            Request::Progress(Progress { started: 2, finished: 1, call: Some(call()) }),
            r#"{"progress":{"started":2,"finished":1,"call":CALL}}"#,
        ),
        (Request::Mismatch { number: 1, call: call() }, r#"{"mismatch":{"number":1,"call":CALL}}"#),
        (
            Request::Leave { finished: 1, failure: None },
            r#"{"leave":{"finished":1,"failure":null}}"#,
        ),
        (
            Request::Leave { finished: 1, failure: Some(failure()) },
            r#"{"leave":{"finished":1,"failure":FAILURE}}"#,
        ),
        (Request::Status { version: 1 }, r#"{"status":{"version":1}}"#),
        (
            Request::Attach(attach),
            r#"{"attach":{"version":1,"name":"s","capacity":{"memory":1,"min_lanes":2,"max_lanes":3,"max_slots":4,"max_senders":5},"udp":"10.0.0.1:2","parent":"10.0.0.1:2"}}"#,
        ),
        (Request::Counters(counters()), r#"{"counters":COUNTERS}"#),
        (
            Request::Relayed { path: path.clone(), from, request: Request::Join(join()).into() },
            &format!(r#"{{"relayed":{{"path":[1,2],"from":"10.0.0.1:2","request":{JOIN}}}}}"#),
        ),
        (Request::Lost { path, how: Loss::Silent }, r#"{"lost":{"path":[1,2],"how":"silent"}}"#),
    ] {
        assert_pinned::<ToController, _>(request, json);
    }
}

fn status() -> Status {
    let switch = SwitchStatus {
        name: "s".into(),
        parent: None,
        memory: 2,
        memory_used: 1,
        counters: counters(),
    };
    let rank = RankStatus {
        rank: Rank(0),
        address: [10, 0, 0, 1].into(),
        pid: 7,
        switch: 0,
        started: 2,
        finished: 1,
        call: Some(call()),
    };
    let job = JobStatus {
        name: "a".into(),
        id: 1,
        state: JobState::Running,
        world_size: 2,
        algorithm: Some(Algorithm::Switch),
        slots: 3,
        lanes: 4,
        tree: vec![0],
        ranks: vec![rank],
        waiting_for: vec![Rank(1)],
    };
    Status { version: "0.1.0".into(), switches: vec![switch], jobs: vec![job] }
}

#[test]
fn replies_keep_their_bytes() {
    let address = "10.0.0.1:2".parse().unwrap();
    let ring = Route::Ring { next: address, fallback: Some("full".into()) };
    let entry = JobEntry {
        job: JobId(1),
        epoch: Epoch(2),
        base: 3,
        slots: 4,
        lanes: 5,
        first_round: Round(6),
        senders: vec![address],
        parent: Some(Uplink { address, sender: Sender(7) }),
    };
    for (reply, json) in [
        (Reply::Heartbeat, r#""heartbeat""#),
        (
            Reply::Waiting { number: 1, late: vec![Rank(2)] },
            r#"{"waiting":{"number":1,"late":[2]}}"#,
        ),
        (Reply::Grant(grant()), GRANT),
        (
            Reply::Grant(Grant { route: ring, ..grant() }),
            r#"{"grant":{"job":1,"epoch":2,"slots":3,"lanes":4,"first_round":5,"route":{"ring":{"next":"10.0.0.1:2","fallback":"full"}}}}"#,
        ),
        (
            Reply::Stop(Stop { last_call: Some(1), failure: failure() }),
            r#"{"stop":{"last_call":1,"failure":FAILURE}}"#,
        ),
        (Reply::Refused(failure()), r#"{"refused":FAILURE}"#),
        (Reply::Bye, r#""bye""#),
        (
            Reply::Status(status()),
            r#"{"status":{"version":"0.1.0","switches":[{"name":"s","parent":null,"memory":2,"memory_used":1,"counters":COUNTERS}],"jobs":[{"name":"a","id":1,"state":"running","world_size":2,"algorithm":"switch","slots":3,"lanes":4,"tree":[0],"ranks":[{"rank":0,"address":"10.0.0.1","pid":7,"switch":0,"started":2,"finished":1,"call":CALL}],"waiting_for":[1]}]}}"#,
        ),
        (Reply::Attached, r#""attached""#),
        (
            Reply::Install(entry),
            r#"{"install":{"job":1,"epoch":2,"base":3,"slots":4,"lanes":5,"first_round":6,"senders":["10.0.0.1:2"],"parent":{"address":"10.0.0.1:2","sender":7}}}"#,
        ),
        (Reply::Remove(JobId(1)), r#"{"remove":1}"#),
        (
            Reply::Relay { path: vec![Connection(1)], reply: Reply::Bye.into() },
            r#"{"relay":{"path":[1],"reply":"bye"}}"#,
        ),
    ] {
        assert_pinned::<FromController, _>(reply, json);
    }
}

#[test]
fn join_and_grant_with_no_optional_keys_are_the_released_ones() {
    assert_pinned::<Request, _>(ToController::Join(Introduction::from(join())), JOIN);
    assert_pinned::<Reply, _>(FromController::Grant(Admission::from(grant())), GRANT);
}

#[test]
fn names_within_messages_keep_their_spelling() {
    use ErrorKind::*;
    fn names(values: impl Serialize) -> String {
        serde_json::to_string(&values).unwrap().replace(['"', '[', ']'], "")
    }
    assert_eq!(names(DataType::ALL), "f32,f16,bf16,f64,i8,u8,i16,i32,i64,bool");
    assert_eq!(names(Op::ALL), "sum,avg,min,max");
    assert_eq!(
        names(Collective::ALL),
        "all_reduce,reduce,reduce_scatter,broadcast,all_gather,barrier"
    );
    assert_eq!(names(Algorithm::ALL), "auto,switch,ring");
    assert_eq!(names([Loss::Closed, Loss::Silent, Loss::Garbled]), "closed,silent,garbled");
    assert_eq!(
        names([JobState::Forming, JobState::Running, JobState::Ending]),
        "forming,running,ending"
    );
    assert_eq!(
        names([Settings, Argument, Unreachable, Refused, NoRoom, Mismatch]),
        "settings,argument,unreachable,refused,no_room,mismatch"
    );
    assert_eq!(
        names([RankLost, SwitchLost, Network, Timeout, Interrupted, Aborted]),
        "rank_lost,switch_lost,network,timeout,interrupted,aborted"
    );
}

#[test]
fn packets_keep_their_header() {
    use Kind::*;
    for (kind, code) in [(Add, 1), (Max, 2), (Probe, 3), (Result, 4), (Counted, 5), (Missing, 6)] {
        let header = Header {
            kind,
            job: JobId(0x0102),
            epoch: Epoch(0x0304_0506),
            sender: Sender(0x0708),
            slot: SlotIndex(0x090a),
            round: Round(0x0b0c_0d0e),
            check: 0x0f10_1112,
        };
        let bytes = [1, code, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18];
        assert_eq!(header.to_bytes(), bytes);
        assert_eq!(Header::parse(&bytes), Ok((header, &[][..])));
    }
}

struct InPlace(Vec<u8>);

impl Tensor for InPlace {
    fn input(&mut self) -> &[u8] {
        &self.0
    }

    fn output(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Tensors for InPlace {
    fn get(&mut self, _: u64) -> &mut dyn Tensor {
        self
    }
}

/// In hex, what rank 1 of two sends for a sum, to a switch that returns each chunk as its result.
fn packets(data_type: DataType, bytes: Vec<u8>) -> Vec<String> {
    let mut worker = SwitchWorker::new(&grant(), Sender(6), Rank(1), 2);
    let call = Call::new(Collective::AllReduce, data_type, bytes.len() / data_type.size());
    worker.schedule.start(call.reducing(Op::Sum.into()));
    let (mut tensor, mut packet, mut sent) = (InPlace(bytes), [0; 36], Vec::new());
    while worker.poll_chunk(Duration::ZERO, &mut tensor, &mut packet) {
        sent.push(packet.iter().map(|byte| format!("{byte:02x}")).collect());
        packet[1] = Kind::Result as u8;
        worker.handle_packet(Duration::ZERO, &packet, &mut tensor);
    }
    sent
}

#[test]
fn sums_keep_their_packets() {
    let integers = [1, -2, 3, 4, i32::MIN].map(i32::to_ne_bytes).concat();
    let floats = (0..25u8).flat_map(|it| (f32::from(it) * 0.3 - 2.0).to_ne_bytes()).collect();
    let sent = [packets(DataType::I32, integers), packets(DataType::F32, floats)].concat();
    assert_eq!(
        sent,
        [
            "01010001000000020006000000000005369d054e00000001fffffffe0000000300000004",
            "01010001000000020006000100000005369d054e80000000000000000000000000000000",
            "010200010000000200060000000000055068525b00000000000004350000000000000000",
            "010100010000000200060001000000055068525bf0000000f2666660f4ccccd0f7333340",
            "010100010000000200060002000000055068525bf99999a0fc000000fe66667000cccce0",
            "010100010000000200060001000000065068525b03333340059999a0080000000a666680",
            "010100010000000200060002000000065068525b0ccccce00f333340119999c014000000",
            "010100010000000200060001000000075068525b1666668018cccd001b3333401d9999c0",
            "010100010000000200060002000000075068525b200000002266668024cccd0027333340",
            "010100010000000200060001000000085068525b299999c0000000000000000000000000"
        ]
    );
}

#[test]
fn calls_keep_their_hash() {
    let plain = |collective, data_type| Call::new(collective, data_type, 1000);
    let sum = |data_type| plain(Collective::AllReduce, data_type).reducing(Op::Sum.into());
    let by_type: Vec<_> = DataType::ALL.iter().map(|&it| sum(it).check(1)).collect();
    assert_eq!(
        by_type,
        [
            0xd1de_3f53,
            0x09cb_4431,
            0x31e1_116e,
            0x7a4d_d62a,
            0x810e_d8b2,
            0x82dc_377f,
            0x8d4a_e914,
            0x9100_181d,
            0x4ec1_0472,
            0xfdaa_e54f
        ]
    );
    let by_collective = Collective::ALL.iter().map(|&it| plain(it, DataType::U8).check(1 << 40));
    assert_eq!(
        by_collective.collect::<Vec<_>>(),
        [0x774a_e1ff, 0x5280_1fda, 0x6d2f_89b2, 0x1bb0_c21c, 0xf336_55be, 0x3d67_93ac]
    );
    let by_op = Op::ALL.iter().map(|it| sum(DataType::F32).reducing(it.precise()).check(2));
    assert_eq!(by_op.collect::<Vec<_>>(), [0x6a88_fc4d, 0xe9a5_9dde, 0x9797_113e, 0x93c1_e552]);
    assert_eq!(call().check(3), 0xe245_bfbf);
}
