//! The cases of compact packets. A switch that does not announce those must drop each of them.

use switchsum_protocol::wire::{HEADER_BYTES, Kind, LANE_BYTES};
use switchsum_switch::DropReason::{Malformed, UnexpectedKind};

use super::Packet;
use super::bench::{Bench, Done};
use super::job::{At, Job};

const VERSION: u8 = 2;
const ENCODING_AT: usize = 2;
const FLAGS_AT: usize = 8;
const DECLINES: u8 = 1;

const LANES: u8 = 0;
const INT8: u8 = 1;
const INT16: u8 = 2;
const INT64: u8 = 3;
const ELEMENTS: u8 = 4;
const BF16_SUM: u8 = 24;

/// `packet` in version 2, with `chunk` in place of its own.
fn compact(mut packet: Packet, encoding: u8, chunk: &[u8]) -> Packet {
    packet.bytes.splice(HEADER_BYTES.., chunk.iter().copied());
    (packet.bytes[0], packet.bytes[ENCODING_AT]) = (VERSION, encoding);
    packet
}

fn bare(at: At<'_>, kind: Kind, sender: usize) -> Packet {
    compact(at.packet(kind, sender, &[]), LANES, &[])
}

fn flagged(mut packet: Packet, flags: u8) -> Packet {
    (packet.bytes[0], packet.bytes[FLAGS_AT]) = (VERSION, flags);
    packet
}

/// A chunk of `start`, and then `element` over and over.
fn chunk(job: &Job, start: &[u8], element: &[u8]) -> Vec<u8> {
    let bytes = start.iter().chain(element.iter().cycle());
    bytes.take(job.grant.lanes * LANE_BYTES).copied().collect()
}

/// Sends each packet, which must be answered with those beside it. A switch without compact packets
/// gets only the compact ones, and must count nobody for them.
fn exchange(bench: &mut dyn Bench, at: At<'_>, steps: Vec<(Packet, Vec<Packet>)>) -> Done {
    if at.job.takes_compact_packets {
        return steps.into_iter().try_for_each(|(sent, replies)| bench.takes(sent, replies));
    }
    for (sent, _) in steps.into_iter().filter(|(sent, _)| sent.bytes[0] == VERSION) {
        let sender = sent.rank;
        bench.drops(sent, Malformed)?;
        bench.takes(at.probe(sender), [at.packet(Kind::Missing, sender, &[])])?;
    }
    Ok(())
}

pub fn bare_contribution_changes_nothing(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    // A chunk of zeros would change this maximum.
    let at = job.at(0, 0);
    let negative = (at.packet(Kind::Max, 1, &[-5]), at.results(&[-5]));
    exchange(bench, at, vec![(bare(at, Kind::Max, 0), vec![]), negative])?;
    let at = job.at(1, 0);
    let results = [0, 1].map(|sender| bare(at, Kind::Result, sender)).into();
    exchange(bench, at, vec![(bare(at, Kind::Add, 0), vec![]), (bare(at, Kind::Add, 1), results)])
}

pub fn declining_sender_gets_a_credit(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    let credit = || bare(at, Kind::Result, 0);
    let steps = vec![
        (flagged(at.add(0, &[1]), DECLINES), vec![]),
        (at.add(1, &[2]), vec![credit(), at.result(1, &[3])]),
        (at.probe(0), vec![credit()]),
    ];
    exchange(bench, at, steps)
}

pub fn integers_merge_at_their_own_width(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    for (slot, (encoding, width)) in (0..).zip([(INT8, 1), (INT16, 2), (INT64, 8)]) {
        // At any other width, a carry or a sign would come out differently.
        for (round, kind, merged) in [(0, Kind::Add, 0), (1, Kind::Max, 1)] {
            let at = job.at(slot, round);
            let packet = |kind, sender, value: i64| {
                let chunk = chunk(&job, &value.to_le_bytes()[..width], &[0]);
                compact(at.packet(kind, sender, &[]), encoding, &chunk)
            };
            let results = [0, 1].map(|sender| packet(Kind::Result, sender, merged)).into();
            let steps = vec![(packet(kind, 0, -1), vec![]), (packet(kind, 1, 1), results)];
            exchange(bench, at, steps)?;
        }
    }
    Ok(())
}

pub fn floats_are_rounded_once(bench: &mut dyn Bench) -> Done {
    let job = bench.join(3)?;
    let at = job.at(0, 0);
    // The first element's place in its block, and the scale of 256 for each of two blocks.
    let prefix = [0, 8 + 1075, 8 + 1075].map(u16::to_be_bytes).concat();
    let bf16 = |value: f32| ((value.to_bits() >> 16) as u16).to_le_bytes();
    let add =
        |sender, value| compact(at.add(sender, &[]), BF16_SUM, &chunk(&job, &prefix, &bf16(value)));
    // In bf16, 256 + 1 is 256.
    let mut sums = chunk(&job, &[], &bf16(258.0));
    sums.rchunks_mut(prefix.len()).take(1).for_each(|rest| rest.fill(0));
    let results = [0, 1, 2].map(|sender| compact(at.result(sender, &[]), ELEMENTS, &sums)).into();
    let steps = vec![(add(0, 256.0), vec![]), (add(1, 1.0), vec![]), (add(2, 1.0), results)];
    exchange(bench, at, steps)
}

pub fn wrong_encoding_or_flag_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    let encoded = |encoding| compact(at.add(0, &[]), encoding, &chunk(&job, &[], &[1]));
    bench.drops(encoded(0xff), Malformed)?;
    bench.drops(flagged(at.add(0, &[1]), 2 * DECLINES), Malformed)?;
    let reason = if job.takes_compact_packets { UnexpectedKind } else { Malformed };
    bench.drops(encoded(ELEMENTS), reason)?;
    bench.drops(flagged(at.probe(0), DECLINES), reason)
}
