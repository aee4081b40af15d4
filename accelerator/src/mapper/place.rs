//! Chooses which loop of each operation, and so which axis of each tensor, runs across the lanes.

use std::cmp::Reverse;

use super::{Action, Memory, Placement, Task, Tensor, TensorId};
use crate::dataflow::{Dataflow, Op, Phase};
use crate::design::Geometry;

/// The costliest tasks choose first, and the rest follow the tensors that those have placed.
pub fn place(dataflow: &Dataflow, geometry: Geometry, batch: usize) -> Placement {
    let (mut tensors, mut tasks) = (tensors(dataflow), tasks(dataflow));
    let passes = batch.div_ceil(geometry.threads);
    let times = |phase| if matches!(phase, Phase::Row | Phase::Summed) { passes } else { 1 };
    let cycles = |task: &Task| task.steps(geometry).saturating_mul(times(task.phase));

    let mut order: Vec<_> = tasks.iter_mut().filter(|task| !task.is_scalar()).collect();
    order.sort_by_cached_key(|task| Reverse(cycles(task)));
    for task in order {
        let cost = |&lane_loop: &Option<usize>| {
            let task = Task { lane_loop, ..task.clone() };
            let (mut cost, mut last_axes) = (cycles(&task), 0);
            for (id, axis) in lane_axes(&task) {
                let (tensor, node) = (&tensors[id], &dataflow.nodes[id]);
                if tensor.lane_axis.is_some_and(|placed| placed != axis) {
                    let times = if node.phase == Phase::Row { passes } else { 1 };
                    cost = cost.saturating_add(node.volume().saturating_mul(times));
                }
                last_axes += if axis + 1 == node.rank { node.volume() } else { 0 };
            }
            // A tie goes to the large tensors' last axes, so a parameter and its gradient lie alike.
            (cost, Reverse(last_axes))
        };
        let loops = (0..task.loops.len()).filter(|&at| task.loops[at] > 1);
        task.lane_loop = loops.map(Some).chain([None]).min_by_key(cost).flatten();
        for (id, axis) in lane_axes(task) {
            if id == task.result {
                tensors[id].lane_axis = Some(axis);
            } else {
                tensors[id].lane_axis.get_or_insert(axis);
            }
        }
    }
    Placement { tensors, tasks }
}

/// The tensors that a task reads or writes across the lanes, and the axis of each that does so.
fn lane_axes(task: &Task) -> impl Iterator<Item = (TensorId, usize)> {
    let operands = task.operands.iter().filter_map(|operand| {
        Some((operand.node, operand.axes.iter().position(|&at| Some(at) == task.lane_loop)?))
    });
    operands.chain(task.lane_loop.filter(|&at| at < task.rank).map(|axis| (task.result, axis)))
}

fn tensors(dataflow: &Dataflow) -> Vec<Tensor> {
    let nodes = dataflow.nodes.iter().enumerate();
    let tensors = nodes.map(|(id, node)| {
        let memory = match (node.op, node.phase) {
            (Op::Const(_), _) => Memory::Immediate,
            (Op::Field(_) | Op::Id(_), _) => Memory::Data,
            (_, Phase::Row) => Memory::Scratch,
            (_, Phase::Summed) => Memory::Sums,
            (_, Phase::Prologue | Phase::Epilogue) => Memory::Model,
        };
        Tensor { node: id, shape: node.shape().to_vec(), memory, lane_axis: None }
    });
    let mut tensors: Vec<_> = tensors.collect();
    dataflow.results.iter().for_each(|&result| tensors[result].memory = Memory::Sums);
    tensors
}

fn tasks(dataflow: &Dataflow) -> Vec<Task> {
    let computed = dataflow.nodes.iter().enumerate().filter(|(_, node)| !node.operands.is_empty());
    let tasks = computed.map(|(id, node)| {
        let mut loops = node.loops.clone();
        if let Some(picked) = node.op.picked() {
            loops[picked] = 1;
        }
        Task {
            action: Action::Compute(node.op),
            phase: node.phase,
            loops,
            rank: node.rank,
            operands: node.operands.clone(),
            result: id,
            lane_loop: None,
        }
    });
    tasks.collect()
}
