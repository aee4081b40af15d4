//! Runs a dataflow as it is written, an element at a time, in any arithmetic.

use super::{Dataflow, Inputs, Node, NodeId, Op, Phase};

pub trait Arithmetic {
    type Number: Copy;
    const ZERO: Self::Number;

    /// An element of the leaf `id`.
    fn leaf(&self, id: NodeId, value: f64) -> Self::Number;
    /// The place that an id stands for, if any.
    fn place(id: Self::Number) -> Option<usize>;
    /// One step of the node `id`. A node with one operand gets it twice.
    fn term(&self, id: NodeId, a: Self::Number, b: Self::Number) -> Self::Number;
    fn add(a: Self::Number, b: Self::Number) -> Self::Number;
    fn max(a: Self::Number, b: Self::Number) -> Self::Number;
    /// Sees a node's finished values, before any other node does.
    fn finish(&mut self, id: NodeId, values: &mut [Self::Number]);
}

/// The values of the dataflow's results.
pub fn evaluate<A: Arithmetic>(
    dataflow: &Dataflow,
    inputs: Inputs,
    arithmetic: &mut A,
) -> Vec<Vec<A::Number>> {
    let nodes = &dataflow.nodes;
    let mut values: Vec<_> = nodes.iter().map(|node| vec![A::ZERO; node.volume()]).collect();
    let rounds = [(Phase::Prologue, 0)]
        .into_iter()
        .chain((0..inputs.rows).map(|row| (Phase::Row, row)))
        .chain([(Phase::Epilogue, 0)]);
    for (round, row) in rounds {
        for (id, node) in nodes.iter().enumerate() {
            let (earlier, [result, ..]) = values.split_at_mut(id) else { unreachable!() };
            match (node.phase, round) {
                (Phase::Summed, Phase::Row) => accumulate(arithmetic, nodes, id, earlier, result),
                (Phase::Summed, Phase::Epilogue) => arithmetic.finish(id, result),
                (phase, _) if phase == round => {
                    if let Some(leaf) = inputs.leaf(node, row) {
                        *result = leaf.into_iter().map(|it| arithmetic.leaf(id, it)).collect();
                    } else {
                        result.fill(A::ZERO);
                        accumulate(arithmetic, nodes, id, earlier, result);
                    }
                    arithmetic.finish(id, result);
                }
                _ => {}
            }
        }
    }
    dataflow.results.iter().map(|&result| values[result].clone()).collect()
}

/// Adds the node's terms for one row to `result`.
fn accumulate<A: Arithmetic>(
    arithmetic: &A,
    nodes: &[Node],
    id: NodeId,
    values: &[Vec<A::Number>],
    result: &mut [A::Number],
) {
    let node = &nodes[id];
    let [a, b] = [&node.operands[0], node.operands.last().expect("only leaves lack operands")];
    let own: Vec<_> = (0..node.rank).collect();
    let strides = [&own, &a.axes, &b.axes].map(|axes| strides(&node.loops, axes));
    let (a, b) = (&values[a.node], &values[b.node]);
    let (mut lengths, mut start) = (node.loops.clone(), [0; 3]);
    if let Some(picked) = node.op.picked() {
        let Some(place) = A::place(b[0]) else { return };
        (lengths[picked], start) = (1, strides.each_ref().map(|it| it[picked] * place));
    }
    let mut previous = None;
    visit(&lengths, strides.each_ref().map(Vec::as_slice), start, &mut |[at, i, j]| {
        let term = arithmetic.term(id, a[i], b[j]);
        result[at] = match node.op {
            Op::Max if previous.replace(at) == Some(at) => A::max(result[at], term),
            _ => A::add(result[at], term),
        };
    });
}

/// How far each loop moves through a tensor in C order whose axes follow the loops `axes`.
fn strides(lengths: &[usize], axes: &[usize]) -> Vec<usize> {
    let (mut strides, mut stride) = (vec![0; lengths.len()], 1);
    for &axis in axes.iter().rev() {
        strides[axis] = stride;
        stride *= lengths[axis];
    }
    strides
}

fn visit(
    lengths: &[usize],
    strides: [&[usize]; 3],
    start: [usize; 3],
    step: &mut impl FnMut([usize; 3]),
) {
    let Some((&length, inner)) = lengths.split_first() else { return step(start) };
    let [[x, xs @ ..], [y, ys @ ..], [z, zs @ ..]] = strides else { unreachable!() };
    let places = (0..length).map(|n| [start[0] + n * x, start[1] + n * y, start[2] + n * z]);
    if inner.is_empty() {
        places.for_each(step);
    } else {
        places.for_each(|place| visit(inner, [xs, ys, zs], place, step));
    }
}
