//! One data stream on its way to its reducer. Each finds its own losses and keeps its own window, as
//! ranks may interleave their streams differently.

use std::ops::Range;
use std::time::Duration;

use super::recovery::Recovery;
use super::window::{Kind, Window};
use crate::wire::Header;
use crate::{Epoch, JobId, Sender, SlotIndex};

/// How a rank addresses one switch's pool.
#[derive(Clone, Copy)]
pub struct Seat {
    /// The switch's place in the job's list.
    pub switch: usize,
    pub job: JobId,
    pub sender: Sender,
}

pub struct Flow {
    /// That of its switch's pool, or `None` if the ranks serve it.
    pub epoch: Option<Epoch>,
    /// Known once this rank has had that switch's grant.
    pub seat: Option<Seat>,
    /// The schedule's number for that switch's first slot.
    pub offset: u16,
    pub recovery: Recovery,
    pub window: Window,
    /// The schedule's number for its own first slot.
    first: u16,
}

impl Flow {
    pub fn new(epoch: Option<Epoch>, kind: Kind, slots: Range<usize>, offset: usize) -> Self {
        Self {
            epoch,
            seat: None,
            offset: offset as u16,
            recovery: Recovery::new(slots.len()),
            window: Window::new(kind, slots.len()),
            first: slots.start as u16,
        }
    }

    pub fn is_to(&self, switch: usize) -> bool {
        self.seat.is_some_and(|it| it.switch == switch)
    }

    /// One of the schedule's headers, as its switch knows it.
    pub fn address(&self, header: Header) -> Option<Header> {
        let (Seat { job, sender, .. }, slot) = (self.seat?, SlotIndex(header.slot.0 - self.offset));
        Some(Header { job, epoch: self.epoch?, sender, slot, ..header })
    }

    /// Its own number for one of the schedule's slots.
    pub fn inner(&self, slot: SlotIndex) -> SlotIndex {
        SlotIndex(slot.0 - self.first)
    }

    pub fn outer(&self, slot: SlotIndex) -> SlotIndex {
        SlotIndex(slot.0 + self.first)
    }

    /// A slot's chunk has gone for the first time.
    pub fn sent(&mut self, now: Duration, slot: SlotIndex, is_timed: bool) {
        self.window.sent(now, self.inner(slot).0.into(), is_timed);
    }

    pub fn answered(&mut self, now: Duration, slot: SlotIndex) {
        self.window.answered(now, self.inner(slot).0.into());
    }
}
