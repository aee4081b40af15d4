//! The codes that the programs share with the controller, as `common/constants.p4` has them.

use switchsum_protocol::control::Counters;
use switchsum_protocol::limits::MAX_JOBS;
use switchsum_protocol::wire::Kind;

pub const JOB_GROUPS: u16 = 1;
pub const FLOOD_GROUPS: u16 = 512;

/// Whether a multicast group's number is one that a controller uses.
pub fn is_our_group(id: u64) -> bool {
    let (jobs, floods) = (u64::from(JOB_GROUPS), u64::from(FLOOD_GROUPS));
    (jobs..jobs + MAX_JOBS as u64).contains(&id) || (floods..2 * floods).contains(&id)
}

pub const OUTCOMES_COUNTER: &str = "SumIngress.outcomes";
pub const SENT_COUNTER: &str = "SumEgress.sent";

/// Indices in the counter `outcomes`. A packet that is taken counts under its kind's code.
pub const FORWARDED: usize = 0;
/// The reasons are named as the emulator names them.
pub const DROPS: [(usize, &str); 10] = [
    (8, "malformed"),
    (9, "unknown_job"),
    (10, "wrong_source"),
    (11, "unexpected_kind"),
    (12, "bad_length"),
    (13, "bad_slot"),
    (14, "stale_round"),
    (15, "duplicate"),
    (16, "bad_frame"),
    (17, "filtered"),
];
pub const OUTCOMES: usize = 32;

/// A program's counts under the emulator's names. `count` reads one index of one counter.
pub fn counters<E>(mut count: impl FnMut(&str, usize) -> Result<u64, E>) -> Result<Counters, E> {
    let mut counters = Counters::default();
    counters.packets.insert("forwarded".into(), count(OUTCOMES_COUNTER, FORWARDED)?);
    for kind in Kind::ALL {
        let name = format!("{kind:?}").to_lowercase();
        for (way, counter) in [("in", OUTCOMES_COUNTER), ("out", SENT_COUNTER)] {
            counters.packets.insert(format!("{name}_{way}"), count(counter, kind as usize)?);
        }
    }
    for (index, reason) in DROPS {
        counters.drops.insert(reason.into(), count(OUTCOMES_COUNTER, index)?);
    }
    Ok(counters)
}

#[cfg(test)]
mod tests {
    //! These read the P4 as text, so they need no P4 tools.

    use std::collections::BTreeMap;
    use std::mem::offset_of;

    use switchsum_protocol::job::slot_bytes;
    use switchsum_protocol::limits::MAX_SENDERS;
    use switchsum_protocol::wire::{self, RawHeader};

    use super::*;
    use crate::tofino;

    /// Every `const TYPE NAME = NUMBER;` and `#define NAME NUMBER`.
    fn numbers(source: &str) -> BTreeMap<&str, usize> {
        let definitions = source.lines().filter_map(|line| {
            match line.trim_end_matches(';').split(' ').collect::<Vec<_>>()[..] {
                ["const", _, name, "=", value] | ["#define", name, value] => {
                    Some((name, value.parse().ok()?))
                }
                _ => None,
            }
        });
        definitions.collect()
    }

    #[test]
    fn p4_constants_are_those_of_the_protocol_and_the_controller() {
        let p4 = numbers(include_str!("../common/constants.p4"));
        let fixed = [
            ("VERSION", wire::VERSION.into()),
            ("SWITCH_PORT", wire::DEFAULT_PORT.into()),
            ("HEADER_BYTES", wire::HEADER_BYTES),
            ("LANE_BYTES", wire::LANE_BYTES),
            ("MAX_JOBS", MAX_JOBS),
            ("MAX_HOSTS", crate::hosts::MAX_HOSTS),
            ("CHECKS_DIFFER", wire::CHECKS_DIFFER as usize),
            ("JOB_GROUPS", JOB_GROUPS.into()),
            ("FLOOD_GROUPS", FLOOD_GROUPS.into()),
            ("FORWARDED", FORWARDED),
            ("OUTCOMES", OUTCOMES),
        ];
        for (name, value) in fixed {
            assert_eq!(p4.get(name), Some(&value), "{name}");
        }
        let kinds = Kind::ALL.map(|kind| (format!("KIND_{kind:?}"), kind as usize));
        let drops = DROPS.map(|(code, name)| (format!("DROP_{name}"), code));
        let ours = kinds.into_iter().chain(drops).map(|(name, code)| (name.to_uppercase(), code));
        let theirs = p4.iter().map(|(&name, &code)| (name.to_owned(), code));
        let theirs =
            theirs.filter(|(name, _)| name.starts_with("KIND_") || name.starts_with("DROP_"));
        assert_eq!(theirs.collect::<BTreeMap<_, _>>(), ours.collect());
    }

    #[test]
    fn p4_header_has_the_fields_of_the_wire_header() {
        let source = include_str!("../common/headers.p4");
        let body = source.split_once("header switchsum_h {").unwrap().1.split_once('}').unwrap().0;
        let (mut fields, mut bits) = (Vec::new(), 0);
        for field in body.trim().split_terminator(';') {
            let (width, name) =
                field.trim().strip_prefix("bit<").unwrap().split_once("> ").unwrap();
            fields.push((name, bits));
            bits += width.parse::<usize>().unwrap();
        }
        macro_rules! offsets {
            ($($field:ident),*) => { [$((stringify!($field), 8 * offset_of!(RawHeader, $field))),*] };
        }
        assert_eq!(fields, offsets!(version, kind, job, epoch, sender, slot, round, check));
        assert_eq!(bits, 8 * wire::HEADER_BYTES);
    }

    #[test]
    fn each_target_has_the_sizes_that_its_controller_grants() {
        let (p4, capacity) = (numbers(include_str!("../tofino/switchsum.p4")), tofino::CAPACITY);
        assert_eq!((p4["LANES"], p4["LANES"]), (capacity.min_lanes, capacity.max_lanes));
        assert_eq!(p4["SLOTS"] * slot_bytes(p4["LANES"]), capacity.memory);
        assert_eq!(p4["SENDERS"], capacity.max_senders);
        assert_eq!(numbers(include_str!("../bmv2/target.p4"))["SENDERS"], MAX_SENDERS);
    }
}
