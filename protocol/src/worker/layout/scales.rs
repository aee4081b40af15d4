//! What the ranks agree on before a float sum: each block's scale, and which blocks hold a NaN or an
//! infinity. One chunk, merged by maximum, says that of one *segment*.

use std::ops::Range;

use super::piece::Runs;
use crate::number::{BLOCK, Scale};

/// Blocks that share two lanes, which bound those among them that are not all finite. A maximum
/// could not merge a bitmap, and a lane for each block would double the cost of scales.
const GROUP: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Undealt,
    Dealt,
    Merged,
}

#[derive(Default)]
pub struct Scales {
    /// By block: this rank's own until they are merged.
    pub values: Vec<Scale>,
    non_finite: Vec<bool>,
    segments: Vec<Stage>,
    count: usize,
    /// Blocks in a segment.
    blocks: usize,
    /// If not, one lane flags a whole segment and no block is skipped, as in the first release.
    is_by_block: bool,
}

impl Scales {
    pub fn new(count: usize, lanes: usize, is_by_block: bool) -> Self {
        let blocks = lanes - if is_by_block { 2 * lanes.div_ceil(GROUP + 2) } else { 1 };
        Self {
            values: vec![0; count.div_ceil(BLOCK)],
            non_finite: vec![false; count.div_ceil(BLOCK)],
            segments: vec![Stage::Undealt; count.div_ceil(blocks * BLOCK)],
            count,
            blocks,
            is_by_block,
        }
    }

    /// Elements in a segment.
    pub fn segment_size(&self) -> usize {
        self.blocks * BLOCK
    }

    fn segments_of(&self, elements: &Range<usize>) -> Range<usize> {
        elements.start / self.segment_size()..elements.end.div_ceil(self.segment_size())
    }

    fn flag_lanes(&self, blocks: usize) -> usize {
        if self.is_by_block { 2 * blocks.div_ceil(GROUP) } else { 1 }
    }

    pub fn are_dealt(&self, elements: &Range<usize>) -> bool {
        !self.segments[self.segments_of(elements)].contains(&Stage::Undealt)
    }

    pub fn are_merged(&self, elements: &Range<usize>) -> bool {
        self.segments[self.segments_of(elements)].iter().all(|&it| it == Stage::Merged)
    }

    /// Deals the next segment that `elements` need. Gives its elements, and the lanes of its chunk.
    pub fn deal(&mut self, elements: &Range<usize>) -> Option<(Range<usize>, usize)> {
        let index = self.segments_of(elements).find(|&it| self.segments[it] == Stage::Undealt)?;
        self.segments[index] = Stage::Dealt;
        let size = self.segment_size();
        let segment = index * size..self.count.min((index + 1) * size);
        let blocks = segment.len().div_ceil(BLOCK);
        Some((segment, self.flag_lanes(blocks) + blocks))
    }

    /// Writes a segment's chunk. `scan` gives the scales of some elements, and says whether any is
    /// not finite.
    pub fn encode(
        &mut self,
        segment: Range<usize>,
        scan: impl Fn(Range<usize>, &mut [Scale]) -> bool,
        lanes: &mut [u8],
    ) {
        let blocks = blocks_of(&segment);
        let (flags, rest) = lanes.as_chunks_mut().0.split_at_mut(self.flag_lanes(blocks.len()));
        let is_flagged = scan(segment.clone(), &mut self.values[blocks.clone()]);
        rest.iter_mut().zip(&self.values[blocks.clone()]).for_each(|(a, b)| *a = b.to_be_bytes());
        flags.fill([0; 4]);
        if !self.is_by_block {
            flags[0] = i32::from(is_flagged).to_be_bytes();
        } else if is_flagged {
            for (index, block) in blocks.enumerate() {
                if scan(block * BLOCK..segment.end.min((block + 1) * BLOCK), &mut [0]) {
                    // The first one's distance from the group's end, and the last one's from its start.
                    let (pair, place) = (&mut flags[index / GROUP * 2..], index % GROUP);
                    pair[0] = pair[0].max(((GROUP - place) as i32).to_be_bytes());
                    pair[1] = (place as i32 + 1).to_be_bytes();
                }
            }
        }
    }

    /// Takes a segment's merged chunk.
    pub fn decode(&mut self, segment: Range<usize>, lanes: &[u8]) {
        let blocks = blocks_of(&segment);
        let (flags, rest) = lanes.as_chunks().0.split_at(self.flag_lanes(blocks.len()));
        let flag = |index: usize| u32::from_be_bytes(flags[index]) as usize;
        for ((index, block), lane) in blocks.enumerate().zip(rest) {
            self.values[block] = Scale::from_be_bytes(*lane);
            let (pair, place) = (index / GROUP * 2, index % GROUP);
            self.non_finite[block] = match self.is_by_block {
                true => GROUP - place <= flag(pair) && place < flag(pair + 1),
                false => flag(0) != 0,
            };
        }
        let index = self.segments_of(&segment).start;
        self.segments[index] = Stage::Merged;
    }

    /// Whether every rank has nothing but zeros in a block, which then does not travel.
    fn is_skipped(&self, block: usize) -> bool {
        self.is_by_block && self.values[block] == 0 && !self.non_finite[block]
    }

    /// The parts of `elements` that lie in skipped blocks.
    pub fn skipped(&self, elements: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        parts(elements).filter(|(block, _)| self.is_skipped(*block)).map(|it| it.1)
    }

    /// The other parts: those that are finite, and those that may not be.
    pub fn sort(&self, elements: Range<usize>) -> [Runs; 2] {
        let mut runs = [Runs::default(), Runs::default()];
        for (block, part) in parts(elements).filter(|(block, _)| !self.is_skipped(*block)) {
            runs[usize::from(self.non_finite[block])].push(part);
        }
        runs
    }
}

/// The blocks that `elements` touch.
pub fn blocks_of(elements: &Range<usize>) -> Range<usize> {
    elements.start / BLOCK..elements.end.div_ceil(BLOCK)
}

/// Each of those, with its part of them.
fn parts(elements: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let Range { start, end } = elements;
    blocks_of(&elements).map(move |it| (it, start.max(it * BLOCK)..end.min((it + 1) * BLOCK)))
}
