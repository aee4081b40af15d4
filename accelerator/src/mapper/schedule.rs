//! Orders the tasks, and gives each the delay that keeps it clear of those before it.

use std::cmp::Reverse;

use super::{Memory, Placement, Task};
use crate::dataflow::Phase;
use crate::design::Geometry;

/// How many of the next tasks may go first, to fill a wait. More would keep more tensors alive.
const LOOKAHEAD: usize = 12;

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// A phase ends with no task, to wait until the pipeline is empty.
    pub task: Option<usize>,
    /// Idle cycles before its first step.
    pub delay: usize,
    pub steps: usize,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    /// The prologue, the pass that each thread makes over its row, and the epilogue.
    pub phases: [Vec<Slot>; 3],
}

impl Schedule {
    pub fn new(placement: &Placement, geometry: Geometry) -> Self {
        let phases: [&[Phase]; 3] =
            [&[Phase::Prologue], &[Phase::Row, Phase::Summed], &[Phase::Epilogue]];
        Self { phases: phases.map(|phases| schedule(placement, geometry, phases)) }
    }

    /// The cycles that each phase takes.
    pub fn cycles(&self) -> [usize; 3] {
        self.phases.each_ref().map(|slots| slots.iter().map(|slot| slot.delay + slot.steps).sum())
    }
}

/// List scheduling: of the next few tasks, the one that can start first goes next. Of those that
/// can start together, it is the one with the longest chain of work after it.
fn schedule(placement: &Placement, geometry: Geometry, phases: &[Phase]) -> Vec<Slot> {
    let tasks =
        || placement.tasks.iter().enumerate().filter(|(_, task)| phases.contains(&task.phase));
    let mut pipeline = Pipeline::new(placement, geometry);
    tasks().for_each(|(_, task)| pipeline.readable[task.result] = None);
    // For each tensor, the cycles from its task's start to the end of all that needs it.
    let mut chains = vec![0; placement.tensors.len()];
    for (_, task) in tasks().rev() {
        chains[task.result] += task.steps(geometry) + geometry.result_stage(task.is_reduced());
        for operand in &task.operands {
            chains[operand.node] = chains[operand.node].max(chains[task.result]);
        }
    }
    let (mut waiting, mut window, mut slots) = (tasks(), Vec::new(), Vec::new());
    loop {
        window.extend(waiting.by_ref().take(LOOKAHEAD - window.len()));
        // The tasks that write and read an index register keep their order.
        let first_users = [0, 1].map(|register| {
            window.iter().position(|(_, task)| placement.index_register(task) == Some(register))
        });
        let starts = window.iter().enumerate().filter_map(|(place, (_, task))| {
            let in_order =
                placement.index_register(task).is_none_or(|it| first_users[it] == Some(place));
            Some((
                pipeline.earliest(task).filter(|_| in_order)?,
                Reverse(chains[task.result]),
                place,
            ))
        });
        let Some((start, _, place)) = starts.min() else { break };
        let (at, task) = window.remove(place);
        slots.push(Slot {
            task: Some(at),
            delay: start - pipeline.now,
            steps: task.steps(geometry),
        });
        pipeline.issue(task, start);
    }
    slots.push(Slot { task: None, delay: pipeline.empty.saturating_sub(pipeline.now), steps: 1 });
    slots
}

/// The timing of what has been issued, in cycles from the start of the phase.
struct Pipeline<'a> {
    placement: &'a Placement,
    geometry: Geometry,
    /// The first cycle in which the sequencer is free.
    now: usize,
    /// The first cycle in which a thread has no result due.
    results_free: usize,
    /// The cycle of the last write.
    empty: usize,
    /// For each tensor, when a step that reads it may issue. `None` until its task is issued.
    readable: Vec<Option<usize>>,
}

impl<'a> Pipeline<'a> {
    fn new(placement: &'a Placement, geometry: Geometry) -> Self {
        let readable = vec![Some(0); placement.tensors.len()];
        Self { placement, geometry, now: 0, results_free: 0, empty: 0, readable }
    }

    /// Results stay in order, so no two meet at a write port, and no write overtakes another.
    fn earliest(&self, task: &Task) -> Option<usize> {
        let stage = self.geometry.result_stage(task.is_reduced());
        let in_order = self.results_free.saturating_sub(stage).max(self.now);
        let mut operands = task.operands.iter();
        operands.try_fold(in_order, |start, operand| Some(start.max(self.readable[operand.node]?)))
    }

    fn issue(&mut self, task: &Task, start: usize) {
        self.now = start + task.steps(self.geometry);
        let result = self.now - 1 + self.geometry.result_stage(task.is_reduced());
        let (written, read_stage) = match self.placement.tensors[task.result].memory {
            Memory::Model | Memory::Sums => (result + self.geometry.sharing_stages(), 1),
            Memory::Index(_) => (result, 0),
            _ => (result, 2),
        };
        self.results_free = result + 1;
        self.empty = self.empty.max(written);
        self.readable[task.result] = Some(written + 1 - read_stage);
    }
}
