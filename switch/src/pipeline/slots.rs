//! A run of a job's slots, and the stages that touch them.

use switchsum_protocol::Round;
use switchsum_protocol::slot::{SlotCopy, Stage};
use switchsum_protocol::wire::{Kind, Packet};

use super::job_table::Job;
use super::lanes::{self, Content, WideSums};
use super::{Output, bitmap, reply, round_tag};
use crate::DropReason;

/// The slots' state beside their lanes.
///
/// Here and in the registers all even copies come first, then all odd ones: neighbouring slots are
/// mostly in the same round, so a batch walks straight through memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Slots<const BITS: u32> {
    copies: Vec<(SlotCopy<BITS>, Content)>,
    wide: WideSums,
}

impl<const BITS: u32> Slots<BITS> {
    /// Their registers must be zeroed.
    pub fn new(count: usize, first_round: Round) -> Self {
        let mut pair = [first_round, first_round.plus(1)];
        pair.sort_by_key(|round| round.copy());
        let copy = |round| (SlotCopy::with_tag_width(round), Content::CLEARED);
        let copies = pair.map(|round| vec![copy(round); count]).concat();
        Self { copies, wide: WideSums::new(count) }
    }

    /// Applies a packet to `slot`, counted from the start of the run. The `registers` stay
    /// big-endian, so a result leaves as a plain copy.
    #[inline]
    pub fn update(
        &mut self,
        job: &Job,
        (slot, registers): (usize, &mut [u8]),
        packet: &Packet<'_>,
        send: impl FnMut(Output<'_>),
    ) -> Result<Kind, DropReason> {
        let index = packet.header.round.copy() * (self.copies.len() / 2) + slot;
        let (copy, content) = &mut self.copies[index];
        let event = round_tag::apply(job, copy, &packet.header)?;
        let response = bitmap::apply(job, copy, event)?;
        let is_full = copy.stage(job.full, false) == Stage::Final;
        let lanes = &mut registers[index * job.chunk_bytes..][..job.chunk_bytes];
        let wide = (&mut self.wide, slot);
        let lanes = lanes::apply(job, (lanes, content), wide, (event, is_full), packet);
        reply::apply(job, (copy, content), &packet.header, response, lanes, send);
        Ok(packet.header.kind)
    }
}
