//! Adds the tasks that bring operands to where their users can read them.

use std::collections::HashMap;

use super::{Action, Memory, Placement, Task, Tensor, TensorId};
use crate::dataflow::{Dataflow, Op, Operand, Phase};

pub fn route(dataflow: &Dataflow, Placement { tensors, tasks }: Placement) -> Placement {
    let mut router = Router { dataflow, tensors, tasks: Vec::new(), transposed: HashMap::new() };
    for mut task in tasks {
        router.align(&mut task);
        router.separate(&mut task);
        router.index(&mut task);
        router.tasks.push(task);
    }
    Placement { tensors: router.tensors, tasks: router.tasks }
}

struct Router<'a> {
    dataflow: &'a Dataflow,
    tensors: Vec<Tensor>,
    tasks: Vec<Task>,
    /// The copy of a tensor that has a given lane axis.
    transposed: HashMap<(TensorId, usize), TensorId>,
}

impl Router<'_> {
    /// Transposes an operand that has another axis across the lanes than the task needs.
    fn align(&mut self, task: &mut Task) {
        for operand in &mut task.operands {
            let source = operand.node;
            let Some(axis) = operand.axes.iter().position(|&at| Some(at) == task.lane_loop) else {
                continue;
            };
            if self.tensors[source].lane_axis == Some(axis) {
                continue;
            }
            if !self.transposed.contains_key(&(source, axis)) {
                let (phase, memory) = match self.dataflow.nodes[source].phase {
                    Phase::Prologue => (Phase::Prologue, Memory::Model),
                    Phase::Row => (Phase::Row, Memory::Scratch),
                    Phase::Summed | Phase::Epilogue => (Phase::Epilogue, Memory::Model),
                };
                let copy = self.copy(source, phase, memory, Some(axis));
                self.transposed.insert((source, axis), copy);
            }
            operand.node = self.transposed[&(source, axis)];
        }
    }

    /// Moves one factor of a product elsewhere if both are in a memory that has one read port.
    fn separate(&mut self, task: &mut Task) {
        let (Action::Compute(Op::Product | Op::Gate), [a, b]) =
            (task.action, &mut task.operands[..])
        else {
            return;
        };
        let [first, second] = [&a, &b].map(|operand| &self.tensors[operand.node]);
        if a == b || first.memory != second.memory {
            return;
        }
        let (phase, memory) = match (first.memory, task.phase) {
            (Memory::Immediate | Memory::Scratch, _) => return,
            (_, Phase::Row | Phase::Summed) => (Phase::Row, Memory::Scratch),
            (Memory::Model, phase) => (phase, Memory::Sums),
            (_, phase) => (phase, Memory::Model),
        };
        let volume = |tensor: &Tensor| tensor.shape.iter().product::<usize>();
        let smaller = if volume(first) < volume(second) { a } else { b };
        smaller.node = self.copy(smaller.node, phase, memory, self.tensors[smaller.node].lane_axis);
    }

    /// Turns the id of a gather or a scatter into an offset in one of each thread's index registers.
    fn index(&mut self, task: &mut Task) {
        let (table, axis) = match task.action {
            Action::Compute(Op::Scatter { picked }) => (task.result, picked),
            Action::Compute(Op::Gather { picked }) => {
                let Operand { node, axes } = &task.operands[0];
                (
                    *node,
                    axes.iter().position(|&at| at == picked).expect("an id picks from its table"),
                )
            }
            _ => return,
        };
        // The two registers alternate, so that the next offset is computed during this task's turns.
        let register = self.tasks.iter().filter(|it| it.is_indexed()).count() % 2;
        let id = &mut task.operands[1].node;
        *id = self.copy(*id, Phase::Row, Memory::Index(register), None);
        self.tasks.last_mut().expect("the copy is a task").action = Action::Index { table, axis };
    }

    /// A copy to another lane axis goes over a thread's bus, a word at a time.
    fn copy(
        &mut self,
        source: TensorId,
        phase: Phase,
        memory: Memory,
        lane_axis: Option<usize>,
    ) -> TensorId {
        let (original, result) = (self.tensors[source].clone(), self.tensors.len());
        let rank = original.shape.len();
        self.tasks.push(Task {
            action: Action::Copy,
            phase,
            loops: original.shape.clone(),
            rank,
            operands: vec![Operand { node: source, axes: (0..rank).collect() }],
            result,
            lane_loop: lane_axis.filter(|_| lane_axis == original.lane_axis),
        });
        self.tensors.push(Tensor { memory, lane_axis, ..original });
        result
    }
}
