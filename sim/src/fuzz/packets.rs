//! The packet parser and the pipeline.

use switchsum_protocol::job::{JobEntry, Uplink, slot_bytes};
use switchsum_protocol::wire::{COMPACT_VERSION, HEADER_BYTES, Header, Kind, LANE_BYTES, Packet};
use switchsum_protocol::{Epoch, JobId, Round, Sender, SlotIndex};
use switchsum_switch::Pipeline;

use super::Choices;
use crate::network::{rank_address, switch_address};

const SLOTS: usize = 2;
const LANES: usize = 4;
const FIRST: Round = Round(u32::MAX);

/// Job 0 has its top here, and for job 1 this switch is a leaf. Their slots are neighbours.
fn entry(job: usize) -> JobEntry {
    JobEntry {
        job: JobId(job as u16),
        epoch: Epoch(7 + job as u32),
        base: job * SLOTS * slot_bytes(LANES),
        slots: SLOTS,
        lanes: LANES,
        first_round: FIRST,
        senders: (0..2).map(|rank| rank_address(job, rank)).collect(),
        parent: (job == 1).then(|| Uplink { address: switch_address(0), sender: Sender(5) }),
    }
}

/// Sends packets to a switch with two jobs. A dropped packet must change nothing, and each job must
/// get just the replies that it would get on a switch of its own.
pub fn packets(data: &[u8]) {
    let (choices, entries) = (&mut Choices(data), [entry(0), entry(1)]);
    let switch_with = |entries: &[JobEntry]| {
        let mut switch = Pipeline::new(2 * SLOTS * slot_bytes(LANES));
        entries.iter().for_each(|entry| switch.install(entry).expect("the jobs fit"));
        switch
    };
    let mut shared = switch_with(&entries);
    let mut alone = [switch_with(&entries[..1]), switch_with(&entries[1..])];
    let mut rounds = [FIRST; 2];
    while choices.remain() {
        let (index, sender) = (choices.below(2), choices.below(3));
        let JobEntry { job, epoch, ref senders, .. } = entries[index];
        let (from, kinds) = match senders.get(sender) {
            Some(&address) => (address, [Kind::Add, Kind::Max, Kind::Probe]),
            None => (switch_address(0), [Kind::Result, Kind::Counted, Kind::Missing]),
        };
        let (kind, slot) = (choices.pick(&kinds), SlotIndex(choices.below(SLOTS) as u16));
        rounds[index] = rounds[index].plus(choices.mostly(0, &[1]));
        let (sender, round) = (Sender(sender as u16), rounds[index]);
        let usual = Header { kind, job, epoch, sender, slot, round, check: 1 };
        let mut packet = choices.packet(usual, LANES * LANE_BYTES);
        if packet.len() >= HEADER_BYTES && choices.pick(&[false, true]) {
            // Its encoding, whether it declines the result, and whether it has a chunk.
            (packet[0], packet[2], packet[8]) =
                (COMPACT_VERSION, choices.below(33) as u8, choices.pick(&[0, 1]));
            packet.truncate(choices.pick(&[HEADER_BYTES, usize::MAX, usize::MAX]));
        }

        let run = |switch: &mut Pipeline| {
            let mut replies = Vec::new();
            let outcome = switch.receive_compact(from.into(), &packet, |output| {
                replies.push((output.peers().collect::<Vec<_>>(), output.packet.to_vec()));
            });
            (outcome, replies)
        };
        let before = shared.clone();
        let (outcome, replies) = run(&mut shared);
        if outcome.is_err() {
            assert!(replies.is_empty() && shared == before, "a dropped packet had an effect");
            continue;
        }
        let parsed = Packet::parse(&packet).expect("an accepted packet parses");
        assert_eq!(parsed.to_vec()[1..], packet[1..]);
        let owner = usize::from(parsed.header.job.0);
        assert!(entries[owner].senders.contains(&from) || (owner, from) == (1, switch_address(0)));
        assert!(replies.len() <= 2);
        assert_eq!((outcome, replies), run(&mut alone[owner]), "one job saw another");
    }
}
