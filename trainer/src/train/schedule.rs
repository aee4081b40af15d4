//! Which rows a rank holds, and which of them each step takes.
//!
//! With a batch of B, row `i` belongs to strand `i % B`, and strand `s` to rank `s % n`. Every epoch
//! shuffles each strand, and a step takes one row of each. So the ranks' loads are even, no row moves
//! between ranks, and a step sees the same rows however many ranks there are.
//!
//! Where each rank has a file of its own, that file is one strand, spread evenly over the steps.

use crate::random::{Purpose, Random};

pub struct Schedule {
    /// Rows in a step, over all ranks.
    pub batch: usize,
    /// Steps in an epoch.
    pub steps: usize,
    /// This rank's strands: the number of each, and its rows' places in the shard.
    strands: Vec<(usize, Vec<usize>)>,
    held: usize,
}

impl Schedule {
    pub fn new(rows: usize, batch: usize) -> Self {
        let batch = batch.min(rows);
        Self { batch, steps: rows.div_ceil(batch), strands: Vec::new(), held: 0 }
    }

    /// The most memory that ordering a shard of `rows` takes: the strands, and an epoch's steps.
    /// A list may have room for twice what it holds.
    pub fn bytes(&self, rows: usize) -> usize {
        32 * rows + 64 * (self.steps + self.batch.min(rows))
    }

    /// Takes training row `row` of a shared file into the shard, if it is this rank's. Rows come in order.
    pub fn claim(&mut self, row: usize, rank: usize, ranks: usize) -> bool {
        let strand = row % self.batch;
        let ours = strand % ranks == rank;
        if ours {
            self.push(strand / ranks, strand);
        }
        ours
    }

    /// Takes the next row into this rank's strand at `place`, whose number is `strand`.
    pub fn push(&mut self, place: usize, strand: usize) {
        if place == self.strands.len() {
            self.strands.push((strand, Vec::new()));
        }
        self.strands[place].1.push(self.held);
        self.held += 1;
    }

    /// The most rows that this rank takes in a step.
    pub fn most_rows(&self) -> usize {
        self.strands.iter().map(|(_, rows)| rows.len().div_ceil(self.steps)).sum()
    }

    /// The places in the shard that each step of `epoch` takes.
    pub fn epoch(&self, seed: u64, epoch: u64) -> Vec<Vec<usize>> {
        let mut steps = vec![Vec::new(); self.steps];
        for (strand, rows) in &self.strands {
            let mut rows = rows.clone();
            Random::new(Purpose::Shuffle, &[seed, epoch, *strand as u64]).shuffle(&mut rows);
            rows.iter()
                .enumerate()
                .for_each(|(at, &row)| steps[at * self.steps / rows.len()].push(row));
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::Schedule;

    /// The file's rows in each step, over all ranks.
    fn batches(rows: usize, batch: usize, ranks: usize, epoch: u64) -> Vec<Vec<usize>> {
        let mut batches = vec![Vec::new(); rows.div_ceil(batch)];
        for rank in 0..ranks {
            let mut schedule = Schedule::new(rows, batch);
            let shard: Vec<_> = (0..rows).filter(|&row| schedule.claim(row, rank, ranks)).collect();
            for (batch, places) in batches.iter_mut().zip(schedule.epoch(7, epoch)) {
                batch.extend(places.iter().map(|&place| shard[place]));
                batch.sort_unstable();
            }
        }
        batches
    }

    #[test]
    fn an_epoch_takes_each_row_once_in_batches_that_ignore_the_world_size() {
        let alone = batches(103, 10, 1, 0);
        let mut all = alone.concat();
        all.sort_unstable();
        assert_eq!(all, (0..103).collect::<Vec<_>>());
        for ranks in [2, 3, 4, 13] {
            assert_eq!(batches(103, 10, ranks, 0), alone);
        }
        assert_ne!(batches(103, 10, 1, 1), alone);
    }
}
