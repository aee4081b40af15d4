//! Gives each tensor an address. Intermediate values reuse the room of those that are finished with.

use std::collections::BTreeMap;

use super::{Memory, Placement, Schedule, TensorId};
use crate::dataflow::{Dataflow, Phase};
use crate::design::Geometry;

#[derive(Clone, Debug)]
pub struct Addresses {
    /// Each tensor's first word in its memory.
    pub bases: Vec<usize>,
    /// Beats of the bus. The model, a row and the results each travel as they lie from address 0.
    pub model_beats: usize,
    pub row_beats: usize,
    pub result_beats: usize,
    /// The lines of the sums that start a batch at zero.
    pub clear_lines: usize,
    pub scratch_words: usize,
    pub model_words: usize,
    pub sum_words: usize,
}

/// One memory, allocated by first fit.
#[derive(Default)]
struct Arena {
    /// The start and end of what lives from its task to its last use.
    live: BTreeMap<usize, usize>,
    /// The end of what lives for the whole batch.
    reserved: usize,
    peak: usize,
}

impl Arena {
    fn reserve(&mut self, words: usize, alignment: usize) -> usize {
        let start = self.reserved.next_multiple_of(alignment);
        (self.reserved, self.peak) = (start + words, start + words);
        start
    }

    /// Ends what is reserved at a whole number of units, at least one, and returns that number.
    fn round_up(&mut self, unit: usize) -> usize {
        self.reserve(if self.reserved == 0 { unit } else { 0 }, unit);
        self.reserved / unit
    }

    fn allocate(&mut self, words: usize) -> usize {
        let mut start = self.reserved;
        for (&taken, &end) in &self.live {
            if taken - start >= words {
                break;
            }
            start = end;
        }
        self.live.insert(start, start + words);
        self.peak = self.peak.max(start + words);
        start
    }
}

impl Addresses {
    pub fn new(
        dataflow: &Dataflow,
        placement: &Placement,
        schedule: &Schedule,
        geometry: Geometry,
    ) -> Self {
        let (tensors, lanes, columns) = (&placement.tensors, geometry.lanes(), geometry.columns);
        let words = |id: TensorId| tensors[id].strides(lanes).1;
        let [mut data, mut scratch, mut model, mut sums] = [(); 4].map(|()| Arena::default());
        let mut reserved: Vec<Option<usize>> = vec![None; tensors.len()];

        let nodes = || 0..dataflow.nodes.len();
        let mut leaves: Vec<_> =
            nodes().filter(|&id| dataflow.nodes[id].operands.is_empty()).collect();
        // Fields that are read a word at a time go last, where they can fill the others' last line.
        leaves.sort_by_key(|&id| tensors[id].lane_axis.is_none());
        for id in leaves {
            reserved[id] = Some(match (tensors[id].memory, tensors[id].lane_axis) {
                (Memory::Data, Some(axis)) => {
                    let length = tensors[id].shape[axis];
                    data.reserve(words(id) - (length.next_multiple_of(lanes) - length), lanes)
                }
                (Memory::Data, None) => data.reserve(words(id), 1),
                (Memory::Model, _) => model.reserve(words(id), 1),
                _ => 0,
            });
        }
        for &id in &dataflow.results {
            reserved[id].get_or_insert_with(|| sums.reserve(words(id), 1));
        }
        let result_beats = sums.round_up(columns);
        for id in nodes().filter(|&id| dataflow.nodes[id].phase == Phase::Summed) {
            reserved[id].get_or_insert_with(|| sums.reserve(words(id), 1));
        }
        let (row_beats, model_beats) = (data.round_up(columns), model.round_up(columns));
        let clear_lines = sums.round_up(lanes);

        let slots = schedule.phases.iter().flatten();
        let tasks: Vec<_> = slots.filter_map(|slot| Some(&placement.tasks[slot.task?])).collect();
        let mut last_use = vec![0; tensors.len()];
        for (at, task) in tasks.iter().enumerate() {
            last_use[task.result] = at;
            task.operands.iter().for_each(|operand| last_use[operand.node] = at);
        }
        // A pass allocates only scratch, so what it frees of the prologue's is still there for the next.
        let mut bases: Vec<_> = reserved.iter().map(|base| base.unwrap_or(0)).collect();
        for (at, task) in tasks.iter().enumerate() {
            let used = [task.result].into_iter().chain(task.operands.iter().map(|it| it.node));
            for id in used.filter(|&id| reserved[id].is_none()) {
                let (arena, unit) = match tensors[id].memory {
                    Memory::Scratch => (&mut scratch, lanes),
                    Memory::Model => (&mut model, 1),
                    Memory::Sums => (&mut sums, 1),
                    _ => continue,
                };
                if id == task.result {
                    bases[id] = arena.allocate(words(id).next_multiple_of(unit));
                }
                if last_use[id] == at {
                    arena.live.remove(&bases[id]);
                }
            }
        }
        let [scratch_words, model_words, sum_words] = [scratch.peak, model.peak, sums.peak];
        Self {
            bases,
            model_beats,
            row_beats,
            result_beats,
            clear_lines,
            scratch_words,
            model_words,
            sum_words,
        }
    }
}
