//! The fixed-point reference: what the circuit must compute, bit for bit.
//!
//! Each term is rounded to its result's format, and sums are exact. So the bits depend on no order,
//! and this needs to know nothing of lanes, threads, addresses or the schedule.

use crate::dataflow::{Arithmetic, Dataflow, Function, Inputs, NodeId, Op, evaluate};
use crate::formats::{ARGUMENT_FORMAT, Formats, INVALID};
use crate::table::{self, TABLE};

/// The words of the dataflow's results, in C order.
pub fn results(dataflow: &Dataflow, formats: &Formats, inputs: Inputs) -> Vec<Vec<i32>> {
    let words =
        |result: Vec<Fixed>| result.iter().map(|it| it.map_or(INVALID, |it| it as i32)).collect();
    evaluate(dataflow, inputs, &mut Reference { dataflow, formats })
        .into_iter()
        .map(words)
        .collect()
}

/// `None` is an invalid number.
type Fixed = Option<i64>;

fn fitting(value: i64) -> Fixed {
    (value.abs() <= i64::from(i32::MAX)).then_some(value)
}

/// value * 2^bits, with halves rounded up.
fn rescale(value: i64, bits: i32) -> Fixed {
    match bits {
        0.. => fitting(value.checked_mul(1 << bits.min(31))?),
        ..-62 => Some(0),
        _ => fitting((value + (1 << (-bits - 1))) >> -bits),
    }
}

/// The table's value at `fraction`, which has 24 bits.
fn look_up(function: Function, fraction: i64) -> i64 {
    let segment = TABLE[function as usize][(fraction >> 16 & 0xff) as usize];
    i64::from(segment.base) + ((i64::from(segment.slope) * (fraction & 0xffff)) >> 16)
}

/// function(x), from the format `from` to the format `to`.
fn nonlinear(function: Function, x: i64, from: i32, to: i32) -> Fixed {
    // The table's value * 2^exponent, rounded down. Its 22 bits and 8 more fill a word.
    let scaled = |value: i64, exponent: i32| match exponent + to - table::FORMAT {
        9.. => None,
        bits => Some((value << 8) >> (8 - bits).min(63)),
    };
    let aligned = || x << (ARGUMENT_FORMAT - from).min(31);
    match function {
        Function::Exp2 => match fitting(aligned()) {
            Some(x) => scaled(look_up(function, x), (x >> ARGUMENT_FORMAT) as i32),
            None => (x < 0).then_some(0),
        },
        Function::Sine => {
            let quarters = aligned() << 2;
            Some(match quarters >> ARGUMENT_FORMAT & 3 {
                0 => look_up(function, quarters),
                1 => look_up(function, !quarters),
                2 => -look_up(function, quarters),
                _ => -look_up(function, !quarters),
            })
        }
        Function::Log2 | Function::Reciprocal => {
            let top = x.abs().checked_ilog2()?;
            let (value, exponent) = (look_up(function, (x.abs() << 24) >> top), top as i32 - from);
            match function {
                Function::Log2 => (x > 0).then_some((i64::from(exponent) << table::FORMAT) + value),
                _ => Some(x.signum() * scaled(value, -exponent)?),
            }
        }
    }
}

struct Reference<'a> {
    dataflow: &'a Dataflow,
    formats: &'a Formats,
}

impl Arithmetic for Reference<'_> {
    type Number = Fixed;
    const ZERO: Fixed = Some(0);

    fn leaf(&self, id: NodeId, value: f64) -> Fixed {
        fitting(self.formats.quantise(id, value).into())
    }

    fn place(id: Fixed) -> Option<usize> {
        id?.try_into().ok()
    }

    #[inline]
    fn term(&self, id: NodeId, a: Fixed, b: Fixed) -> Fixed {
        let (node, to) = (&self.dataflow.nodes[id], self.formats.0[id]);
        let from = |side: usize| self.formats.0[node.operands[side].node];
        match node.op {
            Op::Gate if b == Some(0) => Some(0),
            Op::Product | Op::Gate => rescale(a? * b?, to - from(0) - from(1)),
            Op::Add => Some(rescale(a?, to - from(0))? + rescale(b?, to - from(1))?),
            Op::Subtract => Some(rescale(a?, to - from(0))? - rescale(b?, to - from(1))?),
            Op::Test(signs) => Some(signs.contains(a?.cmp(&0)).into()),
            Op::Function(function) => nonlinear(function, a?, from(0), to),
            _ => rescale(a?, to - from(0)),
        }
    }

    fn add(a: Fixed, b: Fixed) -> Fixed {
        Some(a? + b?)
    }

    fn max(a: Fixed, b: Fixed) -> Fixed {
        Some(a?.max(b?))
    }

    fn finish(&mut self, _: NodeId, values: &mut [Fixed]) {
        values.iter_mut().for_each(|value| *value = value.and_then(fitting));
    }
}
