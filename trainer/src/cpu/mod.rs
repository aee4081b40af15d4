//! The CPU back end: runs a graph over a whole mini-batch, on one thread.

mod kernels;
mod nest;

use ndarray::NdFloat;

use crate::error::{Error, Result};
use crate::graph::{Graph, NodeId, Op, volume};
use crate::limits::MAX_HELD_VALUES;

/// Room for a graph's results. Training uses `f32`; `f64` serves to check gradients.
pub struct Machine<'g, T> {
    graph: &'g Graph,
    results: Vec<Vec<T>>,
}

impl<'g, T: NdFloat> Machine<'g, T> {
    /// A machine for a checked graph, unless batches of `rows` would be past the limit.
    pub fn new(graph: &'g Graph, rows: usize) -> Result<Self> {
        let values = Self::values(graph, rows);
        if values > MAX_HELD_VALUES {
            return Err(Error::Settings(format!(
                "a batch of {rows} rows needs {values} values, past the limit of {MAX_HELD_VALUES}; \
                 lower --batch or make the model smaller"
            )));
        }
        Ok(Self { graph, results: vec![Vec::new(); graph.nodes.len()] })
    }

    /// The values that a batch of `rows` needs room for.
    pub fn values(graph: &Graph, rows: usize) -> usize {
        let held = graph.nodes.iter().filter(|node| !matches!(node.op, Op::Param(_)));
        held.fold(0, |total, node| total.saturating_add(volume(node.shape(), rows)))
    }

    /// Starts on a batch. `fields` and `params` follow the graph's lists, each in C order.
    pub fn pass<'p>(
        &'p mut self,
        rows: usize,
        fields: &'p [Vec<T>],
        params: &'p [Vec<T>],
    ) -> Pass<'p, T> {
        let done = self
            .graph
            .nodes
            .iter()
            .map(|node| matches!(node.op, Op::Field(_) | Op::Param(_)))
            .collect();
        Pass { graph: self.graph, results: &mut self.results, done, rows, fields, params }
    }
}

/// One batch's way through a graph. A node is computed when first needed, so a caller can send off
/// one gradient before it asks for the next.
pub struct Pass<'p, T> {
    graph: &'p Graph,
    results: &'p mut [Vec<T>],
    done: Vec<bool>,
    rows: usize,
    fields: &'p [Vec<T>],
    params: &'p [Vec<T>],
}

impl<T: NdFloat> Pass<'_, T> {
    /// A node's result, in C order.
    ///
    /// # Panics
    /// If a field or parameter that it needs has too few values, or an id is past its axis.
    pub fn value(&mut self, root: NodeId) -> &[T] {
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            let node = &self.graph.nodes[id];
            if self.done[id] {
                pending.pop();
            } else if let Some(operand) =
                node.operands.iter().find(|operand| !self.done[operand.node])
            {
                pending.push(operand.node);
            } else {
                let mut result = std::mem::take(&mut self.results[id]);
                let length = volume(node.shape(), self.rows);
                result.reserve_exact(length.saturating_sub(result.len()));
                result.resize(length, T::zero());
                let operands: Vec<_> =
                    node.operands.iter().map(|operand| self.stored(operand.node)).collect();
                kernels::run(node, self.rows, &operands, &mut result);
                self.results[id] = result;
                self.done[id] = true;
            }
        }
        self.stored(root)
    }

    fn stored(&self, id: NodeId) -> &[T] {
        match self.graph.nodes[id].op {
            Op::Field(field) => &self.fields[field],
            Op::Param(param) => &self.params[param],
            _ => &self.results[id],
        }
    }
}
