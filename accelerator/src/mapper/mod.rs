//! The mapper: places a dataflow's tensors in a thread's lanes, and schedules it cycle by cycle.
//!
//! It [`place`]s the data first, and each operation where its operands are; [`route`]s what is then
//! in the wrong place; [`schedule`]s; and last [`allocate`]s addresses.

mod allocate;
mod place;
mod route;
mod schedule;

use std::rc::Rc;

use crate::dataflow::{Dataflow, NodeId, Op, Operand, Phase};
use crate::design::{Capacity, Geometry};
pub use allocate::Addresses;
pub use schedule::Schedule;

/// A place in [`Placement::tensors`]. The first are the dataflow's nodes, and the rest are copies.
pub type TensorId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    /// In the instruction.
    Immediate,
    /// In each thread: its row of data.
    Data,
    /// In each thread: intermediate values.
    Scratch,
    /// In each thread: register 0 or 1, which offsets a gather or a scatter.
    Index(usize),
    /// Shared: the parameters, and what is computed once for a batch.
    Model,
    /// Shared: the sums over rows, and the results.
    Sums,
}

impl Memory {
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Model | Self::Sums)
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    /// The node whose values it holds.
    pub node: NodeId,
    pub shape: Vec<usize>,
    pub memory: Memory,
    /// The axis that runs across the lanes. With none, it is read and written a word at a time.
    pub lane_axis: Option<usize>,
}

impl Tensor {
    /// The words between neighbours along each axis, and the words that it takes in all.
    ///
    /// The lane axis moves fastest. A thread's memories cannot rotate, so there each run along that
    /// axis starts a line.
    pub fn strides(&self, lanes: usize) -> (Vec<usize>, usize) {
        let (mut strides, mut words) = (vec![1; self.shape.len()], 1);
        if let Some(axis) = self.lane_axis {
            words =
                self.shape[axis].next_multiple_of(if self.memory.is_shared() { 1 } else { lanes });
        }
        for axis in (0..strides.len()).rev().filter(|&axis| Some(axis) != self.lane_axis) {
            strides[axis] = words;
            words *= self.shape[axis];
        }
        (strides, words)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// The operation of the result's node.
    Compute(Op),
    Copy,
    /// Multiplies an id by the stride of a table's axis.
    Index {
        table: TensorId,
        axis: usize,
    },
}

/// One instruction's work. Its operands name tensors.
#[derive(Clone, Debug)]
pub struct Task {
    pub action: Action,
    pub phase: Phase,
    /// The result's axes, then the reduced loops. A loop that an id sets has the length 1.
    pub loops: Vec<usize>,
    pub rank: usize,
    pub operands: Vec<Operand>,
    pub result: TensorId,
    /// The loop that the lanes share out. With none, they all do the same.
    pub lane_loop: Option<usize>,
}

impl Task {
    /// The times that each loop runs.
    pub fn counts(&self, lanes: usize) -> impl Iterator<Item = usize> {
        let share = move |at| if Some(at) == self.lane_loop { lanes } else { 1 };
        self.loops.iter().enumerate().map(move |(at, length)| length.div_ceil(share(at)))
    }

    /// Whether an array's threads take turns, each with its own index.
    pub fn is_indexed(&self) -> bool {
        matches!(self.action, Action::Compute(op) if op.picked().is_some())
    }

    /// Whether it needs the unit after a thread's tree, which takes one word in each cycle.
    pub fn is_scalar(&self) -> bool {
        matches!(self.action, Action::Compute(Op::Max | Op::Function(_)))
    }

    /// Whether its results pass through their thread's tree.
    pub fn is_reduced(&self) -> bool {
        self.is_scalar() || self.lane_loop.is_some_and(|at| at >= self.rank)
    }

    /// Whether it issues its two operands one after the other, as terms of a sum.
    pub fn adds(&self) -> bool {
        matches!(self.action, Action::Compute(Op::Add | Op::Subtract))
    }

    /// The cycles for which it issues steps.
    pub fn steps(&self, geometry: Geometry) -> usize {
        let turns = if self.is_indexed() { geometry.threads_an_array() } else { 1 };
        self.counts(geometry.lanes()).product::<usize>() * turns * (1 + usize::from(self.adds()))
    }
}

/// Where tensors lie and what computes them, for one number of lanes.
#[derive(Clone, Debug)]
pub struct Placement {
    pub tensors: Vec<Tensor>,
    /// Each after those whose results it reads.
    pub tasks: Vec<Task>,
}

impl Placement {
    /// The number of `threads` weighs work for each row against work for each `batch`, but the
    /// placement is right for any.
    pub fn new(dataflow: &Dataflow, geometry: Geometry, batch: usize) -> Self {
        route::route(dataflow, place::place(dataflow, geometry, batch))
    }

    /// The index register that a task writes or reads.
    pub fn index_register(&self, task: &Task) -> Option<usize> {
        let mut used = task.operands.iter().map(|it| it.node).chain([task.result]);
        used.find_map(|id| match self.tensors[id].memory {
            Memory::Index(register) => Some(register),
            _ => None,
        })
    }
}

/// All that a program needs but the formats, which change neither its timing nor its size.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub geometry: Geometry,
    pub placement: Rc<Placement>,
    pub schedule: Schedule,
    pub addresses: Addresses,
}

impl Mapping {
    pub fn new(dataflow: &Dataflow, placement: Rc<Placement>, geometry: Geometry) -> Self {
        let schedule = Schedule::new(&placement, geometry);
        let addresses = Addresses::new(dataflow, &placement, &schedule, geometry);
        Self { geometry, placement, schedule, addresses }
    }

    /// The least that a design must have. The template's memories have at least two lines.
    pub fn capacity(&self) -> Capacity {
        let lanes = self.geometry.lanes();
        let nested = |task: &Task| task.counts(lanes).filter(|&count| count > 1).count();
        let lines = |words: usize| words.div_ceil(lanes).max(2);
        let Addresses { row_beats, scratch_words, model_words, sum_words, .. } = self.addresses;
        Capacity {
            loops: self.placement.tasks.iter().map(nested).fold(1, usize::max),
            instructions: self.schedule.phases.iter().map(Vec::len).sum(),
            data_lines: row_beats.div_ceil(self.geometry.rows),
            scratch_lines: lines(scratch_words),
            model_lines: lines(model_words),
            sum_lines: lines(sum_words),
        }
    }
}
