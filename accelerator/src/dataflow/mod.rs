//! The trainer's graph, rewritten in the few operations that the hardware has.
//!
//! As in that graph, a node is a nest of loops whose first [`Node::rank`] are its result's axes. The
//! rows of a batch are no loop here: a node's [`Phase`] says whether it runs for each row.

mod evaluate;
mod lower;
mod rewrite;

pub use evaluate::{Arithmetic, evaluate};
pub use switchsum_trainer::graph::{NodeId, Operand};

/// When a node is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Phase {
    /// Once for a batch, from the parameters alone.
    Prologue,
    /// For each row.
    Row,
    /// For each row, and added up over the batch.
    Summed,
    /// Once for a batch, from the sums.
    Epilogue,
}

/// What the nonlinear unit computes. The order is that of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Exp2,
    Log2,
    Reciprocal,
    /// Of an angle in turns.
    Sine,
}

impl Function {
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Exp2 => x.exp2(),
            Self::Log2 => x.log2(),
            Self::Reciprocal => x.recip(),
            Self::Sine => (x * std::f64::consts::TAU).sin(),
        }
    }
}

/// A set of signs, as the bits {above, at, below} zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Signs(pub u8);

impl Signs {
    pub const BELOW: Self = Self(0b001);
    pub const ZERO: Self = Self(0b010);
    pub const NOT_ABOVE: Self = Self(0b011);
    pub const ABOVE: Self = Self(0b100);
    pub const NOT_ZERO: Self = Self(0b101);
    pub const NOT_BELOW: Self = Self(0b110);

    pub fn contains(self, sign: std::cmp::Ordering) -> bool {
        self.0 >> (sign as i8 + 1) & 1 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// That field of the row.
    Field(usize),
    /// That field of the row, which is a whole number.
    Id(usize),
    Param(usize),
    /// 0, 1, 2 and so on.
    Positions,
    /// The bits of an `f64`.
    Const(u64),
    /// The sum, over the reduced loops, of the product of two operands.
    Product,
    /// A product whose second operand is 0 or 1. Where it is 0, the first may be invalid.
    Gate,
    Add,
    Subtract,
    /// 1 where the operand has one of these signs, else 0.
    Test(Signs),
    Function(Function),
    /// The maximum over the reduced loops.
    Max,
    /// A table that all rows share, with the loop `picked` set by the second operand, an id.
    Gather {
        picked: usize,
    },
    /// The first operand, summed into the place along the loop `picked` that an id gives.
    Scatter {
        picked: usize,
    },
}

impl Op {
    /// The loop that an id sets.
    pub fn picked(self) -> Option<usize> {
        match self {
            Self::Gather { picked } | Self::Scatter { picked } => Some(picked),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub phase: Phase,
    pub loops: Vec<usize>,
    pub rank: usize,
    pub operands: Vec<Operand>,
}

impl Node {
    pub fn shape(&self) -> &[usize] {
        &self.loops[..self.rank]
    }

    pub fn volume(&self) -> usize {
        self.shape().iter().product()
    }
}

#[derive(Clone, Debug)]
pub struct Dataflow {
    /// Each after its operands.
    pub nodes: Vec<Node>,
    /// Each parameter's gradient, and then the loss if the model has one.
    pub results: Vec<NodeId>,
}

impl Dataflow {
    pub fn is_nonlinear(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Function(_)))
    }

    /// Whether several arrays can share its rows. Only their results are added, so no array has the
    /// whole sums that an epilogue reads.
    pub fn is_divisible(&self) -> bool {
        self.nodes.iter().all(|node| node.phase != Phase::Epilogue)
    }
}

/// Rows of data, and the weights at which their gradients are wanted. Tensors are in C order.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub(crate) rows: usize,
    pub(crate) fields: &'a [Vec<f32>],
    pub(crate) weights: &'a [Vec<f32>],
}

impl<'a> Inputs<'a> {
    /// `fields` and `weights` follow the graph's lists, and each field has the values of all `rows`.
    pub fn new(rows: usize, fields: &'a [Vec<f32>], weights: &'a [Vec<f32>]) -> Self {
        Self { rows, fields, weights }
    }

    /// A leaf's values for one row. Other nodes have none.
    pub(crate) fn leaf(&self, node: &Node, row: usize) -> Option<Vec<f64>> {
        let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect();
        Some(match node.op {
            Op::Field(field) | Op::Id(field) => {
                widen(&self.fields[field][row * node.volume()..][..node.volume()])
            }
            Op::Param(param) => widen(&self.weights[param]),
            Op::Positions => (0..node.volume()).map(|position| position as f64).collect(),
            Op::Const(bits) => vec![f64::from_bits(bits)],
            _ => return None,
        })
    }
}
