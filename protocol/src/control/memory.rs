//! The slot allocator: which part of a switch's lane registers each job holds.

use std::collections::BTreeMap;

use crate::JobId;
use crate::job::slot_bytes;
use crate::limits::MIN_SLOTS;

/// One job may hold a quarter of the memory, so that it cannot lock others out.
const QUOTA_DIVISOR: usize = 4;

pub struct Memory {
    bytes: usize,
    /// Start to owner and end.
    held: BTreeMap<usize, (JobId, usize)>,
}

impl Memory {
    pub fn new(bytes: usize) -> Self {
        Self { bytes, held: BTreeMap::new() }
    }

    /// The start and length of each free range.
    fn gaps(&self) -> impl Iterator<Item = (usize, usize)> {
        let starts = [0].into_iter().chain(self.held.values().map(|&(_, end)| end));
        let ends = self.held.keys().copied().chain([self.bytes]);
        starts.zip(ends).map(|(start, end)| (start, end - start))
    }

    /// The most slots of `lanes` that a new job could have.
    pub fn offer(&self, lanes: usize) -> usize {
        let quota = (self.bytes / QUOTA_DIVISOR / slot_bytes(lanes)).max(MIN_SLOTS);
        let largest_gap = self.gaps().map(|(_, length)| length).max().unwrap_or(0);
        quota.min(largest_gap / slot_bytes(lanes))
    }

    /// The most that it could have and leave half of the memory free.
    pub fn plenty(&self, lanes: usize) -> usize {
        (self.bytes / 2).saturating_sub(self.used()) / slot_bytes(lanes)
    }

    /// Gives `job` the first range that fits, and returns its start.
    pub fn take(&mut self, job: JobId, bytes: usize) -> Option<usize> {
        let (start, _) = self.gaps().find(|&(_, length)| length >= bytes)?;
        self.held.insert(start, (job, start + bytes));
        Some(start)
    }

    pub fn release(&mut self, job: JobId) {
        self.held.retain(|_, (owner, _)| *owner != job);
    }

    pub fn used(&self) -> usize {
        self.held.iter().map(|(start, (_, end))| end - start).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANES: usize = 8;
    const SLOT: usize = 64;

    #[test]
    fn four_greedy_jobs_share_the_memory_and_a_gap_is_reused() {
        let mut memory = Memory::new(40 * SLOT);
        for job in 0..4 {
            assert_eq!(memory.offer(LANES), 10);
            assert_eq!(memory.take(JobId(job), 10 * SLOT), Some(usize::from(job) * 10 * SLOT));
        }
        assert_eq!((memory.offer(LANES), memory.take(JobId(4), SLOT)), (0, None));
        memory.release(JobId(1));
        assert_eq!(memory.used(), 30 * SLOT);
        assert_eq!(memory.take(JobId(4), 3 * SLOT), Some(10 * SLOT));
        assert_eq!(memory.offer(LANES), 7);
    }

    #[test]
    fn quota_never_falls_below_the_smallest_pool() {
        assert_eq!(Memory::new(3 * SLOT).offer(LANES), 2);
    }
}
