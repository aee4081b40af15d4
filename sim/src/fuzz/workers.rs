//! What the workers take from the network.

use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use switchsum_protocol::call::DataType;
use switchsum_protocol::control::{Grant, Route};
use switchsum_protocol::wire::{HEADER_BYTES, Header, Kind};
use switchsum_protocol::worker::{RingWorker, Schedule, SwitchWorker, Tensor};
use switchsum_protocol::{Epoch, JobId, Rank, Round, Sender, SlotIndex};

use super::Choices;
use crate::draw::draw_call;
use crate::work::{Unfinished, Work};

/// A rank's calls, and the packets of its own that the fuzzer can answer.
struct Bench {
    rank: usize,
    world: usize,
    lanes: usize,
    tensors: Unfinished,
    types: Vec<DataType>,
    sent: Vec<(Header, usize)>,
}

impl Bench {
    fn start(&mut self, choices: &mut Choices, schedule: &mut Schedule) {
        let rng = &mut SmallRng::seed_from_u64(
            u16::from_le_bytes([choices.byte(), choices.byte()]).into(),
        );
        let call = draw_call(rng, self.world, self.lanes);
        let buffers = Work::draw(rng, (1, call), self.world, false).part(self.rank).buffers();
        self.tensors.0.insert(schedule.start(call), buffers);
        self.types.push(call.data_type);
    }

    fn note(&mut self, packet: &[u8]) {
        let (header, chunk) = Header::parse(packet).expect("a worker sends valid packets");
        self.sent.push((header, chunk.len()));
    }

    /// Something like an answer to one of the rank's latest packets.
    fn answer(&mut self, choices: &mut Choices, kinds: &[Kind]) -> Vec<u8> {
        let Some(index) = self.sent.len().checked_sub(1 + choices.below(3)) else {
            return choices.bytes(32).to_vec();
        };
        let (header, chunk_bytes) = self.sent[index];
        let kind = choices.pick(kinds);
        let slot =
            if kind.combine().is_some() { SlotIndex(choices.below(4) as u16) } else { header.slot };
        choices.packet(Header { kind, slot, ..header }, chunk_bytes)
    }

    /// Takes finished tensors away, so that a worker that still touches one panics.
    fn collect(&mut self, finished: u64) {
        while let Some(entry) = self.tensors.0.first_entry().filter(|it| *it.key() <= finished) {
            let (number, mut buffers) = entry.remove_entry();
            if self.types[number as usize - 1] == DataType::Bool {
                assert!(buffers.output().iter().all(|&byte| byte <= 1), "a bool is not 0 or 1");
            }
        }
    }
}

/// Answers a worker of either kind with wrong and malformed packets. It must not panic, send
/// without end, touch a finished call's tensor or write a `bool` that is not one.
pub fn workers(data: &[u8]) {
    let choices = &mut Choices(data);
    let (world, slots, lanes) = (1 + choices.below(4), 2 + choices.below(3), 4 + choices.below(5));
    let (rank, tensors) = (choices.below(world), Unfinished::default());
    let bench = &mut Bench { rank, world, lanes, tensors, types: Vec::new(), sent: Vec::new() };
    let (job, epoch, first_round) = (JobId(1), Epoch(7), Round(u32::MAX));
    let route = Route::Switch { sender: Sender(0), name: String::new() };
    let (grant, rank) = (Grant { job, epoch, slots, lanes, first_round, route }, Rank(rank as u16));
    match choices.below(2) {
        0 => on_switch(choices, bench, SwitchWorker::new(&grant, Sender(0), rank, world), slots),
        _ => on_ring(choices, bench, RingWorker::new(&grant, rank, world)),
    }
}

fn on_switch(choices: &mut Choices, bench: &mut Bench, mut worker: SwitchWorker, slots: usize) {
    let (mut now, mut packet) = (Duration::ZERO, vec![0; worker.packet_bytes()]);
    while choices.remain() {
        match choices.below(16) {
            _ if bench.tensors.0.is_empty() => bench.start(choices, &mut worker.schedule),
            0 => bench.start(choices, &mut worker.schedule),
            1 | 2 => {
                now += Duration::from_millis(choices.pick(&[0, 20, 3000, 1 << 40]));
                worker.handle_timeout(now);
                assert!(worker.poll_timeout().is_none_or(|at| at > now), "the timer spins");
            }
            _ => {
                let kinds =
                    [Kind::Result, Kind::Result, Kind::Result, Kind::Counted, Kind::Missing];
                worker.handle_packet(now, &bench.answer(choices, &kinds), &mut bench.tensors);
            }
        }
        bench.collect(worker.schedule.progress().finished);
        let before = bench.sent.len();
        while worker.poll_probe().is_some()
            || worker.poll_chunk(now, &mut bench.tensors, &mut packet)
        {
            bench.note(&packet);
            assert!(bench.sent.len() - before <= slots, "a slot sent twice in one step");
        }
    }
}

fn on_ring(choices: &mut Choices, bench: &mut Bench, mut worker: RingWorker) {
    while choices.remain() {
        if bench.tensors.0.is_empty() || choices.below(16) == 0 {
            bench.start(choices, &mut worker.schedule);
        }
        if let (true, Some(call)) = (bench.sent.is_empty(), worker.schedule.progress().call) {
            // A rank that starts no slot says nothing until it is spoken to.
            let (job, epoch, round, check) = (JobId(1), Epoch(7), Round(u32::MAX), call.check(1));
            let (kind, sender, slot) = (Kind::Add, Sender(0), SlotIndex(0));
            bench.sent.extend([(Header { kind, job, epoch, sender, slot, round, check }, 16); 3]);
        }
        let packet = bench.answer(choices, &[Kind::Result, Kind::Result, Kind::Add, Kind::Max]);
        let length = choices.mostly(packet.len() as u32, &[0, HEADER_BYTES as u32, u32::MAX]);
        let frame = [&length.to_be_bytes(), &packet[..]].concat();
        // A real rank gives up at the first error. Going on reaches more states, and is as safe.
        let taken = worker.handle_bytes(&frame, &mut bench.tensors);
        assert!(taken.unwrap_or(0) <= frame.len());

        let mut bytes = worker.poll_bytes(&mut bench.tensors);
        let written = bytes.len();
        while let Some((prefix, rest)) = bytes.split_first_chunk() {
            let packet;
            (packet, bytes) = rest.split_at(u32::from_be_bytes(*prefix) as usize);
            bench.note(packet);
        }
        worker.handle_written(written);
        bench.collect(worker.finished());
    }
}
