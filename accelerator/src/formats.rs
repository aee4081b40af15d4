//! Fixed-point formats. Every number is a 32-bit word, and each tensor has its own binary point.

use crate::dataflow::{Dataflow, Function, NodeId, Op, Phase};
use crate::ranges::Ranges;
use crate::table;

/// The word for a number that is out of range or undefined. It spreads as NaN does.
pub const INVALID: i32 = i32::MIN;
/// The format of the 1 by which the hardware multiplies what it only adds or moves.
pub const UNIT_FORMAT: i32 = 30;
/// The most bits after the point that the nonlinear unit takes for 2^x and the sine.
pub const ARGUMENT_FORMAT: i32 = 24;

/// Spare bits above the measured range: other rows and later weights may be 64 times as large.
const HEADROOM: i32 = 6;
/// A sum over many rows varies less than one row does.
const SUM_HEADROOM: i32 = 4;
/// A product this many bits below its factors' is the rounding left by a cancellation, or a case
/// that the measured rows lack. Either way it says nothing of the range.
const UNINFORMATIVE_BITS: i32 = 16;
/// Formats stay within this, which the nonlinear unit's ten bits of exponent can hold.
const LIMIT: i32 = 160;

/// For each node, the bits after its binary point. They may be negative, or more than 32.
#[derive(Clone, Debug, PartialEq)]
pub struct Formats(pub Vec<i32>);

impl Formats {
    pub fn choose(dataflow: &Dataflow, ranges: &Ranges) -> Self {
        let mut finest = vec![LIMIT; dataflow.nodes.len()];
        for node in &dataflow.nodes {
            if let Op::Function(Function::Exp2 | Function::Sine) = node.op {
                finest[node.operands[0].node] = ARGUMENT_FORMAT;
            }
        }
        let (expected, mut formats) = (expected_ranges(dataflow, ranges), Vec::<i32>::new());
        for (id, node) in dataflow.nodes.iter().enumerate() {
            let operand = |side: usize| formats[node.operands[side].node];
            let headroom = if node.phase >= Phase::Summed { SUM_HEADROOM } else { HEADROOM };
            let fitted = (31 - headroom - expected[id]).clamp(-LIMIT, finest[id]);
            // The hardware shifts only to the right, so no result is finer than its product.
            let format = match node.op {
                Op::Id(_) | Op::Positions | Op::Test(_) => 0,
                Op::Const(_) => (UNIT_FORMAT - expected[id]).clamp(-LIMIT, LIMIT),
                Op::Function(Function::Log2 | Function::Sine) => table::FORMAT,
                Op::Field(_) | Op::Param(_) | Op::Function(_) => fitted,
                Op::Max | Op::Gather { .. } => operand(0),
                Op::Product | Op::Gate => fitted.min(operand(0) + operand(1)),
                Op::Add | Op::Subtract => fitted.min(operand(0).min(operand(1)) + UNIT_FORMAT),
                Op::Scatter { .. } => fitted.min(operand(0) + UNIT_FORMAT),
            };
            formats.push(format);
        }
        Self(formats)
    }

    /// The nearest word, or [`INVALID`].
    pub fn quantise(&self, node: NodeId, value: f64) -> i32 {
        let scaled = (value * 2f64.powi(self.0[node])).round();
        if scaled.abs() <= f64::from(i32::MAX) { scaled as i32 } else { INVALID }
    }

    pub fn restore(&self, node: NodeId, word: i32) -> f64 {
        if word == INVALID { f64::NAN } else { f64::from(word) * 2f64.powi(-self.0[node]) }
    }
}

/// The measured ranges, raised where a few rows say too little: weights that start at zero, a
/// comparison that never held, a difference that happened to vanish.
fn expected_ranges(dataflow: &Dataflow, ranges: &Ranges) -> Vec<i32> {
    let mut expected = Vec::<i32>::new();
    for (node, &measured) in dataflow.nodes.iter().zip(&ranges.0) {
        let operand = |side: usize| expected[node.operands[side].node];
        let or = |natural: i32| match measured < natural - UNINFORMATIVE_BITS {
            true => natural.min(LIMIT),
            false => measured,
        };
        let range = match node.op {
            Op::Product | Op::Gate => or(operand(0) + operand(1)),
            Op::Scatter { .. } => or(operand(0)),
            Op::Add | Op::Subtract => measured.max(operand(0)).max(operand(1)),
            Op::Max | Op::Gather { .. } => operand(0),
            Op::Test(_) | Op::Function(Function::Sine) => 0,
            Op::Function(Function::Log2) => measured.max(0),
            _ if measured == Ranges::ZERO => 0,
            _ => measured,
        };
        expected.push(range);
    }
    expected
}
