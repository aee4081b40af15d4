//! From the trainer's graph to a dataflow, a node at a time.

use std::collections::HashMap;

use switchsum_trainer::graph::{self, Dim, Graph};

use super::{Dataflow, Node, NodeId, Op, Operand, Phase, Signs};
use crate::error::{Error, Result};

/// A node, and for each of its axes the loop that it follows in the graph's node being lowered.
#[derive(Clone, PartialEq)]
pub struct Value {
    node: NodeId,
    labels: Vec<usize>,
}

#[derive(Default)]
pub struct Lowering {
    nodes: Vec<Node>,
    known: HashMap<Node, NodeId>,
    /// The loops of the graph's node being lowered.
    lengths: Vec<usize>,
}

/// The loops of a node that it keeps and that it reduces, rows apart.
struct Nest {
    kept: Vec<usize>,
    reduced: Vec<usize>,
    sums_rows: bool,
}

impl Nest {
    fn of(node: &graph::Node) -> Self {
        let fixed = |at: &usize| node.loops[*at] != Dim::Rows;
        Self {
            kept: (0..node.rank).filter(fixed).collect(),
            reduced: (node.rank..node.loops.len()).filter(fixed).collect(),
            sums_rows: node.loops[node.rank..].contains(&Dim::Rows),
        }
    }

    fn over(kept: Vec<usize>) -> Self {
        Self { kept, reduced: Vec::new(), sums_rows: false }
    }
}

impl Dataflow {
    /// Lowers what the gradients and the loss need.
    pub fn new(graph: &Graph) -> Result<Self> {
        let roots = || graph.params.iter().map(|param| param.gradient).chain(graph.loss);
        let mut needed = vec![false; graph.nodes.len()];
        roots().for_each(|root| needed[root] = true);
        for (id, node) in graph.nodes.iter().enumerate().rev() {
            if needed[id] {
                node.operands.iter().for_each(|operand| needed[operand.node] = true);
            }
        }
        let (mut lowering, mut lowered) = (Lowering::default(), vec![0; needed.len()]);
        for (id, node) in graph.nodes.iter().enumerate().filter(|(id, _)| needed[*id]) {
            lowered[id] = lowering.lower(graph, node, &lowered)?;
        }
        let (nodes, results) = (lowering.nodes, roots().map(|root| lowered[root]).collect());
        let dataflow = Self { nodes, results };
        dataflow.check_phases().map(|()| dataflow)
    }

    fn check_phases(&self) -> Result<()> {
        let reads = |node: &Node, phases: &[Phase]| {
            node.operands.iter().any(|operand| phases.contains(&self.nodes[operand.node].phase))
        };
        let needs_second_pass = |node: &Node| {
            (node.phase == Phase::Summed || reads(node, &[Phase::Row]))
                && reads(node, &[Phase::Summed, Phase::Epilogue])
        };
        let is_summed = |&result: &NodeId| self.nodes[result].phase >= Phase::Summed;
        if self.nodes.iter().any(needs_second_pass) || !self.results.iter().all(is_summed) {
            return Err(Error::Unsupported("a gradient that is not one sum over the rows".into()));
        }
        Ok(())
    }
}

impl Lowering {
    fn lower(&mut self, graph: &Graph, node: &graph::Node, lowered: &[NodeId]) -> Result<NodeId> {
        self.lengths = node.loops.iter().map(|dim| dim.length(1)).collect();
        let value = |operand: &Operand| Value {
            node: lowered[operand.node],
            labels: operand
                .axes
                .iter()
                .copied()
                .filter(|&at| node.loops[at] != Dim::Rows)
                .collect(),
        };
        let (nest, operands): (_, Vec<_>) =
            (Nest::of(node), node.operands.iter().map(value).collect());
        let unknown = || Error::Unsupported(format!("the operation {:?}", node.op));
        let result = match (node.op, &operands[..]) {
            (graph::Op::Field(at), _) if graph.fields[at].ids.is_some() => {
                self.emit(Op::Id(at), &nest, &[])
            }
            (graph::Op::Field(at), _) => self.emit(Op::Field(at), &nest, &[]),
            (graph::Op::Param(at), _) => self.emit(Op::Param(at), &nest, &[]),
            // As on the CPU, so that a constant equals the same number in the data.
            (graph::Op::Const(number), _) => self.constant(f64::from(number.get() as f32)),
            (graph::Op::Unary(function), [x]) => self.unary(function, x).ok_or_else(unknown)?,
            (graph::Op::Binary(function), [a, b]) => {
                self.binary(function, a, b).ok_or_else(unknown)?
            }
            (graph::Op::Select, [condition, a, b]) => self.select(condition, a, b),
            (graph::Op::Sum, [x]) => {
                let one = self.constant(1.0);
                self.emit(Op::Product, &nest, &[x, &one])
            }
            (graph::Op::Max, [x]) if !nest.sums_rows => self.emit(Op::Max, &nest, &[x]),
            (graph::Op::Dot, [a, b]) => self.emit(Op::Product, &nest, &[a, b]),
            (graph::Op::Gather, [table, id])
                if self.is_id(id) && self.nodes[table.node].phase == Phase::Prologue =>
            {
                self.emit(Op::Gather { picked: nest.kept.len() }, &nest, &[table, id])
            }
            (graph::Op::Scatter { axis }, [x, id]) if self.is_id(id) && nest.sums_rows => {
                self.emit(Op::Scatter { picked: axis }, &nest, &[x, id])
            }
            (graph::Op::Gather, [table, id]) => self.pick(&nest, node.rank, table, id),
            (graph::Op::Scatter { axis }, [x, id]) => self.pick(&nest, axis, x, id),
            _ => return Err(unknown()),
        };
        if result.labels == nest.kept {
            return Ok(result.node);
        }
        let one = self.constant(1.0);
        Ok(self.emit(Op::Product, &Nest::over(nest.kept), &[&result, &one]).node)
    }

    fn is_id(&self, value: &Value) -> bool {
        matches!(self.nodes[value.node].op, Op::Id(_))
    }

    /// A gather or a scatter that no address can do, as a product with a one-hot vector.
    fn pick(&mut self, nest: &Nest, label: usize, x: &Value, id: &Value) -> Value {
        let positions = self.emit(Op::Positions, &Nest::over(vec![label]), &[]);
        let one_hot = self.compare(Signs::ZERO, &positions, id);
        self.emit(Op::Gate, nest, &[x, &one_hot])
    }

    fn emit(&mut self, op: Op, nest: &Nest, operands: &[&Value]) -> Value {
        let labels = [&nest.kept[..], &nest.reduced].concat();
        let place =
            |label| labels.iter().position(|it| it == label).expect("a nest has each label");
        let latest = operands.iter().map(|value| self.nodes[value.node].phase).max();
        let node = Node {
            op,
            phase: match (op, latest) {
                _ if nest.sums_rows => Phase::Summed,
                (Op::Field(_) | Op::Id(_), _) => Phase::Row,
                (_, Some(Phase::Summed)) => Phase::Epilogue,
                _ => latest.unwrap_or(Phase::Prologue),
            },
            loops: labels.iter().map(|&label| self.lengths[label]).collect(),
            rank: nest.kept.len(),
            operands: (operands.iter())
                .map(|it| Operand { node: it.node, axes: it.labels.iter().map(place).collect() })
                .collect(),
        };
        let node = *self.known.entry(node).or_insert_with_key(|node| {
            self.nodes.push(node.clone());
            self.nodes.len() - 1
        });
        Value { node, labels: nest.kept.clone() }
    }

    /// `op` on each element.
    pub fn map(&mut self, op: Op, operands: &[&Value]) -> Value {
        let mut labels: Vec<_> = operands.iter().flat_map(|it| it.labels.iter().copied()).collect();
        labels.sort_unstable();
        labels.dedup();
        self.emit(op, &Nest::over(labels), operands)
    }

    pub fn constant(&mut self, number: f64) -> Value {
        self.map(Op::Const(number.to_bits()), &[])
    }

    pub fn as_constant(&self, value: &Value) -> Option<f64> {
        match self.nodes[value.node].op {
            Op::Const(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }
}
