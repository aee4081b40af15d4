//! The running switch's pipeline on one thread and on several, with no sockets.
//!
//! The threads share one job as a switch's do: each takes batches from its own senders, and all
//! sum into the same slots. A sender waits for a slot's result before it uses the slot again.

use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use switchsum_protocol::job::JobEntry;
use switchsum_protocol::wire::{HEADER_BYTES, Header, Kind, packet_bytes};
use switchsum_protocol::{Epoch, JobId, Round, Sender, SlotIndex};
use switchsum_switch::summing::{Batch, Exit, Shared, Summer};
use switchsum_switch::{Counters, Link};

// A rank's defaults at an MTU of 1500.
const LANES: usize = 360;
const SLOTS: usize = 718;
const BATCH: usize = 44;
/// Batches from each sender in one turn: about 64 MiB.
const BATCHES: usize = 1060;
const TURNS: usize = 15;

/// Counts the results that leave, if it is the last exit.
struct Sink(Option<Arc<AtomicUsize>>);

impl Exit for Sink {
    fn send_batches(&mut self, batches: &[Batch], _: &mut Counters) {
        let packets = black_box(batches).iter().map(|it| it.payload.len() / it.packet_bytes).sum();
        self.0.iter().for_each(|results| _ = results.fetch_add(packets, Release));
    }
}

fn turn(senders: usize, threads: usize) -> Duration {
    let address = |port| SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
    let (job, epoch, first_round) = (JobId(0), Epoch(1), Round(0));
    let senders = (1..=senders as u16).map(address).collect();
    let entry = JobEntry {
        job,
        epoch,
        base: 0,
        slots: SLOTS,
        lanes: LANES,
        first_round,
        senders,
        parent: None,
    };
    let results = Arc::new(AtomicUsize::new(0));
    let sinks = (1..=threads).map(|exit| Sink((exit == threads).then(|| results.clone())));
    let shared = Shared::new(entry.bytes(), sinks.collect());
    shared.pipeline.install(&entry, |_| Some(Link::default())).expect("the job fits");

    let work = |thread: usize| {
        let mut summer = Summer::new(shared.clone());
        let mut batch = vec![1; BATCH * packet_bytes(LANES)];
        for first in (0..BATCHES).map(|batch| batch * BATCH) {
            while first + BATCH > results.load(Acquire) + SLOTS {
                std::thread::yield_now();
            }
            for (index, &from) in entry.senders.iter().enumerate().skip(thread).step_by(threads) {
                for (chunk, packet) in (first..).zip(batch.chunks_mut(packet_bytes(LANES))) {
                    let (slot, round) =
                        (SlotIndex((chunk % SLOTS) as u16), Round((chunk / SLOTS) as u32));
                    let (kind, sender) = (Kind::Add, Sender(index as u16));
                    let header = Header { kind, job, epoch, sender, slot, round, check: 1 };
                    packet[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
                }
                summer.receive(from.into(), &batch, packet_bytes(LANES));
            }
            summer.flush();
        }
    };
    let start = Instant::now();
    std::thread::scope(|scope| {
        (0..threads).for_each(|thread| _ = scope.spawn(move || work(thread)))
    });
    let time = start.elapsed();
    assert_eq!(results.load(Acquire), BATCHES * BATCH);
    time
}

fn main() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!("senders  threads  ns a packet  Gbit/s summed  against one thread");
    for senders in [2, 4, 8, 16] {
        let counts: Vec<_> =
            [1, 2, 4, 8].into_iter().filter(|&it| it <= cores.min(senders)).collect();
        // Interleaved, so that a busy host slows all alike.
        let turns: Vec<Vec<_>> = (0..TURNS)
            .map(|_| counts.iter().map(|&threads| turn(senders, threads)).collect())
            .collect();
        let nanoseconds = |column: usize| {
            let mut times: Vec<_> = turns.iter().map(|turn| turn[column]).collect();
            times.sort();
            times[TURNS / 2].as_nanos() as f64 / (senders * BATCHES * BATCH) as f64
        };
        for (column, threads) in counts.iter().enumerate() {
            let (time, gain) = (nanoseconds(column), nanoseconds(0) / nanoseconds(column));
            let rate = (32 * LANES) as f64 / time;
            println!("{senders:7}  {threads:7}  {time:11.1}  {rate:13.0}  {gain:17.2}x");
        }
    }
}
