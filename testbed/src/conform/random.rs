//! A seeded sequence of good and bad packets, whose replies must be those of the emulator's
//! pipeline, byte for byte.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use switchsum_protocol::control::Grant;
use switchsum_protocol::job::JobEntry;
use switchsum_protocol::wire::{HEADER_BYTES, Header, Kind};
use switchsum_switch::Pipeline;

use super::Packet;
use super::bench::{Bench, Halt, TAKEN};
use super::job::{At, Job};

const PACKETS: usize = 400;
/// Few, so that each goes through many rounds.
const SLOTS: u16 = 2;

/// The model knows each host by its rank.
fn address(rank: usize, port: u16) -> SocketAddrV4 {
    SocketAddrV4::new(Ipv4Addr::from_bits(rank as u32), port)
}

fn model_of(jobs: &[Job]) -> Pipeline {
    let mut entries = Vec::<JobEntry>::new();
    for Job { grant, ports, .. } in jobs {
        let &Grant { job, epoch, slots, lanes, first_round, .. } = grant;
        let senders = ports.iter().enumerate().map(|(rank, &port)| address(rank, port)).collect();
        let base = entries.iter().map(JobEntry::bytes).sum();
        entries.push(JobEntry {
            job,
            epoch,
            base,
            slots,
            lanes,
            first_round,
            senders,
            parent: None,
        });
    }
    let mut model = Pipeline::new(entries.iter().map(JobEntry::bytes).sum());
    entries.iter().for_each(|entry| model.install(entry).expect("the controller granted this"));
    model
}

pub fn matches_the_emulator(bench: &mut dyn Bench) -> Result<(), Halt> {
    let jobs = [bench.join(3)?, bench.join(2)?];
    let mut model = model_of(&jobs);
    let mut random = SmallRng::seed_from_u64(bench.seed());
    // By job and slot, the first round whose result has not been seen.
    let mut rounds = HashMap::new();
    for _ in 0..PACKETS {
        let (job, slot) = (random.random_range(0..jobs.len()), random.random_range(0..SLOTS));
        let round: &mut u32 = rounds.entry((job, slot)).or_default();
        let off = *[0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -2, -3, 1, 4].choose(&mut random).unwrap_or(&0);
        let at = jobs[job].at(slot, round.saturating_add_signed(off));
        let packet = draw(&mut random, at);

        let mut replies = Vec::new();
        let outcome = model.receive(address(packet.rank, packet.port), &packet.bytes, |reply| {
            replies.extend(reply.peers.iter().map(|peer| Packet {
                rank: peer.address.ip().to_bits() as usize,
                port: peer.address.port(),
                bytes: reply.to_vec(),
            }));
        });
        let is_result = |reply: &Packet| {
            Header::parse(&reply.bytes).is_ok_and(|(header, _)| header.kind == Kind::Result)
        };
        if at.round == *round && replies.iter().any(is_result) {
            *round += 1;
        }
        bench.expect(packet, outcome.map_or_else(|reason| reason.name(), |_| TAKEN), replies)?;
    }
    Ok(())
}

fn draw(random: &mut SmallRng, mut at: At<'_>) -> Packet {
    let sender = random.random_range(0..at.job.ports.len());
    if random.random_ratio(1, 12) {
        at.check = random.random();
    }
    let lanes: Vec<i32> = (0..at.job.grant.lanes).map(|_| random.random()).collect();
    let mut packet = match random.random_range(0..5) {
        0 => at.probe(sender),
        1 => at.packet(Kind::Max, sender, &lanes),
        _ => at.add(sender, &lanes),
    };
    match random.random_range(0..24) {
        0 => packet.bytes.resize(random.random_range(1..packet.bytes.len() + 8), 0),
        1 => packet.bytes[1] = random.random_range(0..8),
        2 | 3 => {
            packet.bytes[random.random_range(0..HEADER_BYTES)] ^= 1 << random.random_range(0..8)
        }
        4 => {
            packet.rank = random.random_range(0..at.job.ports.len());
            packet.port = at.job.ports[packet.rank];
        }
        _ => {}
    }
    packet
}
