//! The cases, stage by stage. What they expect is worked out from `docs/protocol.md`.

use std::mem::offset_of;
use std::net::{Ipv4Addr, SocketAddrV4};

use switchsum_protocol::Round;
use switchsum_protocol::wire::{CHECKS_DIFFER, DEFAULT_PORT, HEADER_BYTES, Kind, RawHeader};
use switchsum_switch::DropReason::{
    BadLength, BadSlot, Duplicate, Malformed, StaleRound, UnexpectedKind, UnknownJob, WrongSource,
};

use super::bench::{Bench, Done};
use super::compact::{
    bare_contribution_changes_nothing, declining_sender_gets_a_credit, floats_are_rounded_once,
    integers_merge_at_their_own_width, wrong_encoding_or_flag_is_dropped,
};
use super::job::At;
use super::random::matches_the_emulator;
use super::{Case, Packet};
use crate::topology::PREFIX;

macro_rules! cases {
    ($($stage:ident . $body:ident),* $(,)?) => {
        &[$(Case { name: concat!(stringify!($stage), ".", stringify!($body)), body: $body }),*]
    };
}

pub const ALL: &[Case] = cases![
    parse.short_packet_is_malformed,
    parse.unknown_version_or_kind_is_malformed,
    forward.packet_for_a_host_is_untouched,
    forward.broadcast_reaches_each_host_once,
    job_table.unknown_row_is_dropped,
    job_table.wrong_source_is_dropped,
    job_table.kind_of_a_switch_is_dropped,
    job_table.bad_length_is_dropped,
    job_table.finished_job_is_dropped,
    index_check.slot_past_the_pool_is_dropped,
    round_tag.round_too_far_ahead_is_dropped,
    round_tag.probe_opens_no_round,
    round_tag.duplicate_two_rounds_late_is_dropped,
    round_tag.round_wraps,
    round_tag.stale_round_across_the_wrap_is_dropped,
    bitmap.repeat_while_filling_is_dropped,
    bitmap.probe_tells_counted_from_missing,
    bitmap.new_round_forgets_the_senders,
    lanes.add_sums_each_lane,
    lanes.add_wraps,
    lanes.max_is_signed,
    lanes.new_round_overwrites,
    lanes.differing_checks_become_zero,
    lanes.repeat_changes_nothing,
    reply.lone_sender_gets_its_chunk_back,
    reply.repeat_gets_the_result_alone,
    reply.probe_gets_the_result_alone,
    reply.result_outlasts_the_next_round,
    jobs.slots_are_independent,
    jobs.two_jobs_do_not_mix,
    jobs.new_job_starts_afresh,
    jobs.new_job_reads_nothing_of_the_last,
    compact.bare_contribution_changes_nothing,
    compact.declining_sender_gets_a_credit,
    compact.integers_merge_at_their_own_width,
    compact.floats_are_rounded_once,
    compact.wrong_encoding_or_flag_is_dropped,
    random.matches_the_emulator,
];

/// The packet with `bytes` written at `offset`.
fn with(mut packet: Packet, offset: usize, bytes: &[u8]) -> Packet {
    packet.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    packet
}

fn resized(mut packet: Packet, length: usize) -> Packet {
    packet.bytes.resize(length, 0);
    packet
}

/// Two senders add `first` and `second`, and both get `sum`.
fn round_of_two(bench: &mut dyn Bench, at: At<'_>, [first, second, sum]: [i32; 3]) -> Done {
    bench.takes(at.add(0, &[first]), [])?;
    bench.takes(at.add(1, &[second]), at.results(&[sum]))
}

fn short_packet_is_malformed(bench: &mut dyn Bench) -> Done {
    let probe = bench.join(2)?.at(0, 0).probe(0);
    bench.drops(resized(probe.clone(), 1), Malformed)?;
    bench.drops(resized(probe, HEADER_BYTES - 1), Malformed)
}

fn unknown_version_or_kind_is_malformed(bench: &mut dyn Bench) -> Done {
    let add = bench.join(2)?.at(0, 0).add(0, &[1]);
    bench.drops(with(add.clone(), offset_of!(RawHeader, version), &[3]), Malformed)?;
    bench.drops(with(add.clone(), offset_of!(RawHeader, kind), &[0]), Malformed)?;
    bench.drops(with(add, offset_of!(RawHeader, kind), &[7]), Malformed)
}

fn packet_for_a_host_is_untouched(bench: &mut dyn Bench) -> Done {
    // But for its destination, it is a packet that the switch would sum.
    let to = SocketAddrV4::new(bench.address(1)?, bench.bind(1, DEFAULT_PORT)?);
    let add = bench.join(1)?.at(0, 0).add(0, &[1, 2, 3]);
    bench.forwards(add.clone(), to, vec![Packet { rank: 1, port: DEFAULT_PORT, ..add }])
}

fn broadcast_reaches_each_host_once(bench: &mut dyn Bench) -> Done {
    let everyone = Ipv4Addr::from_bits(bench.address(0)?.to_bits() | u32::MAX >> PREFIX);
    let packet = |rank, port| Packet { rank, port, bytes: b"to all".into() };
    let copies = [packet(1, bench.bind(1, DEFAULT_PORT)?), packet(2, bench.bind(2, DEFAULT_PORT)?)];
    let sent = packet(0, bench.bind(0, 0)?);
    bench.forwards(sent, SocketAddrV4::new(everyone, DEFAULT_PORT), copies.into())
}

fn unknown_row_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let add = || job.at(0, 0).add(0, &[1]);
    // The second is this job's row to a switch that reads only the low byte.
    for row in [job.grant.job.0 ^ 1, job.grant.job.0 + 256] {
        bench.drops(with(add(), offset_of!(RawHeader, job), &row.to_be_bytes()), UnknownJob)?;
    }
    let epoch = (job.grant.epoch.0 ^ 1).to_be_bytes();
    bench.drops(with(add(), offset_of!(RawHeader, epoch), &epoch), UnknownJob)?;
    bench.drops(with(add(), offset_of!(RawHeader, sender), &[0, 2]), UnknownJob)?;
    bench.drops(with(add(), offset_of!(RawHeader, sender), &[1, 0]), UnknownJob)
}

fn wrong_source_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let add = || job.at(0, 0).add(0, &[1]);
    bench.drops(Packet { rank: 1, port: job.ports[1], ..add() }, WrongSource)?;
    let port = bench.bind(0, 0)?;
    bench.drops(Packet { port, ..add() }, WrongSource)?;
    // On loopback all hosts are one, and the port is taken.
    let port = if bench.address(2).is_ok() { job.ports[0] } else { 0 };
    let port = bench.bind(2, port)?;
    bench.drops(Packet { rank: 2, port, ..add() }, WrongSource)
}

fn kind_of_a_switch_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    bench.drops(job.at(0, 0).result(0, &[1]), UnexpectedKind)?;
    bench.drops(job.at(0, 0).packet(Kind::Counted, 0, &[]), UnexpectedKind)?;
    bench.drops(job.at(0, 0).packet(Kind::Missing, 1, &[]), UnexpectedKind)
}

fn bad_length_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let add = job.at(0, 0).add(0, &[1]);
    for length in [HEADER_BYTES, add.bytes.len() - 4, add.bytes.len() + 1] {
        bench.drops(resized(add.clone(), length), BadLength)?;
    }
    bench.drops(job.at(0, 0).packet(Kind::Probe, 0, &[1]), BadLength)
}

fn finished_job_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    bench.takes(job.at(0, 0).add(0, &[1]), [])?;
    bench.leave(&job)?;
    bench.drops(job.at(0, 0).add(1, &[2]), UnknownJob)
}

fn slot_past_the_pool_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let slots = job.grant.slots as u16;
    bench.takes(job.at(slots - 1, 0).add(0, &[1]), [])?;
    bench.drops(job.at(slots, 1).add(0, &[1]), BadSlot)?;
    bench.drops(job.at(slots, 0).probe(0), BadSlot)?;
    bench.drops(job.at(u16::MAX, 0).add(1, &[1]), BadSlot)
}

fn round_too_far_ahead_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    bench.drops(job.at(0, 2).add(0, &[1]), StaleRound)?;
    bench.takes(job.at(0, 0).add(0, &[1]), [])?;
    // The last two are the right round to a switch that keeps only part of it.
    for round in [4, 1 << 16, 1 << 31] {
        bench.drops(job.at(0, round).add(1, &[1]), StaleRound)?;
    }
    bench.drops(job.at(0, 4).probe(0), StaleRound)
}

fn probe_opens_no_round(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    bench.takes(job.at(0, 0).probe(0), [job.at(0, 0).packet(Kind::Missing, 0, &[])])?;
    bench.drops(job.at(0, 2).add(0, &[1]), StaleRound)
}

fn duplicate_two_rounds_late_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    round_of_two(bench, job.at(0, 0), [1, 2, 3])?;
    round_of_two(bench, job.at(0, 1), [10, 20, 30])?;
    bench.takes(job.at(0, 2).add(0, &[100]), [])?;
    bench.drops(job.at(0, 0).add(1, &[2]), StaleRound)?;
    bench.takes(job.at(0, 2).add(1, &[200]), job.at(0, 2).results(&[300]))
}

fn round_wraps(bench: &mut dyn Bench) -> Done {
    // The second is where a signed comparison wraps.
    for first_round in [Round(0).minus(2), Round(1 << 31).minus(2)] {
        let job = bench.join_at(2, first_round)?;
        for (round, n) in (0..6).zip(1..) {
            let at = job.at(0, round);
            bench.takes(at.probe(0), [at.packet(Kind::Missing, 0, &[])])?;
            bench.takes(at.add(0, &[n]), [])?;
            bench.drops(at.add(0, &[n]), Duplicate)?;
            bench.takes(at.probe(0), [at.packet(Kind::Counted, 0, &[])])?;
            bench.takes(at.add(1, &[10 * n]), at.results(&[11 * n]))?;
        }
    }
    Ok(())
}

fn stale_round_across_the_wrap_is_dropped(bench: &mut dyn Bench) -> Done {
    // Counted from here, rounds 4 and 5 are 0 and 1 on the wire.
    let job = bench.join_at(2, Round(0).minus(4))?;
    for first in [0, 1] {
        let at = |turn: u32| job.at(0, first + 2 * turn);
        // Each stale packet comes while a round is half full, which it must leave as it is.
        for (turn, stale) in [(0, 2), (1, 3), (2, 1), (3, 2)] {
            bench.takes(at(turn).add(0, &[1]), [])?;
            bench.drops(at(stale).add(1, &[50]), StaleRound)?;
            bench.takes(at(turn).add(1, &[2]), at(turn).results(&[3]))?;
        }
    }
    Ok(())
}

fn repeat_while_filling_is_dropped(bench: &mut dyn Bench) -> Done {
    let job = bench.join(3)?;
    for sender in [2, 0] {
        bench.takes(job.at(0, 0).add(sender, &[1]), [])?;
        bench.drops(job.at(0, 0).add(sender, &[1]), Duplicate)?;
    }
    bench.drops(job.at(0, 0).add(2, &[1]), Duplicate)
}

fn probe_tells_counted_from_missing(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    bench.takes(job.at(1, 0).add(1, &[1]), [])?;
    // An answer repeats the probe's check, not the copy's. Asking twice shows that it counts nobody.
    let at = At { check: 99, ..job.at(1, 0) };
    for (sender, answer) in [(0, Kind::Missing), (0, Kind::Missing), (1, Kind::Counted)] {
        bench.takes(at.probe(sender), [at.packet(answer, sender, &[])])?;
    }
    Ok(())
}

fn new_round_forgets_the_senders(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    round_of_two(bench, job.at(0, 0), [0; 3])?;
    let next = job.at(0, 2);
    bench.takes(next.probe(0), [next.packet(Kind::Missing, 0, &[])])?;
    bench.takes(next.add(0, &[0]), [])?;
    bench.takes(next.probe(1), [next.packet(Kind::Missing, 1, &[])])
}

fn add_sums_each_lane(bench: &mut dyn Bench) -> Done {
    let job = bench.join(3)?;
    let times =
        |factor: i32| (1..=job.grant.lanes as i32).map(|it| it * factor).collect::<Vec<_>>();
    let at = job.at(0, 0);
    bench.takes(at.add(1, &times(1)), [])?;
    bench.takes(at.add(2, &times(-10)), [])?;
    bench.takes(at.add(0, &times(100)), at.results(&times(91)))
}

fn add_wraps(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    bench.takes(at.add(0, &[i32::MAX, -1, i32::MIN]), [])?;
    bench.takes(at.add(1, &[1, 1, -1]), at.results(&[i32::MIN, 0, i32::MAX]))
}

fn max_is_signed(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    bench.takes(at.packet(Kind::Max, 0, &[-1, 5, -7, i32::MIN, i32::MAX]), [])?;
    let result = at.results(&[1, 5, -3, i32::MAX, i32::MAX]);
    bench.takes(at.packet(Kind::Max, 1, &[1, -5, -3, i32::MAX, i32::MIN]), result)
}

fn new_round_overwrites(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    round_of_two(bench, job.at(0, 0), [1, 2, 3])?;
    round_of_two(bench, At { check: 8, ..job.at(0, 2) }, [10, 20, 30])
}

fn differing_checks_become_zero(bench: &mut dyn Bench) -> Done {
    let job = bench.join(3)?;
    let checked = |check| At { check, ..job.at(0, 0) };
    bench.takes(checked(5).add(0, &[1]), [])?;
    bench.takes(checked(6).add(1, &[1]), [])?;
    bench.takes(checked(5).add(2, &[1]), checked(CHECKS_DIFFER).results(&[3]))
}

fn repeat_changes_nothing(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    bench.takes(at.add(0, &[1]), [])?;
    bench.drops(At { check: 8, ..at }.add(0, &[50]), Duplicate)?;
    bench.takes(at.add(1, &[2]), at.results(&[3]))
}

fn lone_sender_gets_its_chunk_back(bench: &mut dyn Bench) -> Done {
    let job = bench.join(1)?;
    bench.takes(job.at(0, 0).add(0, &[4, -5]), job.at(0, 0).results(&[4, -5]))
}

fn repeat_gets_the_result_alone(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    round_of_two(bench, at, [1, 2, 3])?;
    bench.takes(at.add(0, &[1]), [at.result(0, &[3])])?;
    bench.takes(at.add(1, &[2]), [at.result(1, &[3])])
}

fn probe_gets_the_result_alone(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let at = job.at(0, 0);
    round_of_two(bench, at, [1, 2, 3])?;
    bench.takes(At { check: 99, ..at }.probe(1), [at.result(1, &[3])])
}

fn result_outlasts_the_next_round(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    round_of_two(bench, job.at(0, 0), [1, 2, 3])?;
    bench.takes(job.at(0, 1).add(0, &[10]), [])?;
    bench.takes(job.at(0, 0).add(1, &[2]), [job.at(0, 0).result(1, &[3])])?;
    bench.takes(job.at(0, 1).add(1, &[20]), job.at(0, 1).results(&[30]))
}

/// Fills all of these copies by half, and only then completes each, with numbers of its own.
fn interleave(bench: &mut dyn Bench, copies: &[At<'_>]) -> Done {
    (1..).zip(copies).try_for_each(|(n, at)| bench.takes(at.add(0, &[n]), []))?;
    (1..)
        .zip(copies)
        .try_for_each(|(n, at)| bench.takes(at.add(1, &[10 * n]), at.results(&[11 * n])))
}

fn slots_are_independent(bench: &mut dyn Bench) -> Done {
    let job = bench.join(2)?;
    let copies = (0..2 * job.grant.slots as u16).map(|n| job.at(n / 2, (n % 2).into()));
    interleave(bench, &copies.collect::<Vec<_>>())
}

fn two_jobs_do_not_mix(bench: &mut dyn Bench) -> Done {
    let (one, other) = (bench.join(2)?, bench.join(2)?);
    let last = one.grant.slots as u16 - 1;
    interleave(bench, &[one.at(0, 0), other.at(0, 0), one.at(last, 1), other.at(0, 1)])
}

fn new_job_starts_afresh(bench: &mut dyn Bench) -> Done {
    let old = bench.join(2)?;
    round_of_two(bench, old.at(0, 0), [1, 2, 3])?;
    bench.takes(old.at(0, 2).add(0, &[4]), [])?;
    bench.leave(&old)?;
    let new = bench.join(2)?;
    bench.drops(old.at(0, 2).add(1, &[5]), UnknownJob)?;
    round_of_two(bench, new.at(0, 0), [10, 20, 30])
}

fn new_job_reads_nothing_of_the_last(bench: &mut dyn Bench) -> Done {
    let old = bench.join(2)?;
    round_of_two(bench, old.at(0, 0), [1, 2, 3])?;
    bench.leave(&old)?;
    // No rank sends the round before the first, but that is the round which a new copy holds.
    let new = bench.join(2)?;
    let seeded = At { check: CHECKS_DIFFER, ..new.at(0, 0u32.wrapping_sub(2)) };
    round_of_two(bench, seeded, [10, 20, 30])
}
