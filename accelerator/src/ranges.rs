//! How large each tensor gets, measured by running some rows in floating point.

use crate::dataflow::{Arithmetic, Dataflow, Inputs, NodeId, Op, Phase, evaluate};

/// For each node, the least `e` such that 2^e bounds its values and all their partial sums.
/// Exponents are whole numbers, so ranks can merge them exactly.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranges(pub Vec<i32>);

impl Ranges {
    /// The exponent of a tensor that was zero throughout.
    pub const ZERO: i32 = -2000;

    /// Measures `inputs`, scaling their sums up to a batch of `batch` rows. Also gives the results.
    pub fn measure(dataflow: &Dataflow, inputs: Inputs, batch: usize) -> (Self, Vec<Vec<f64>>) {
        let mut floats = Floats { dataflow, largest: vec![0.0; dataflow.nodes.len()] };
        let results = evaluate(dataflow, inputs, &mut floats);
        let growth = (batch as f64 / inputs.rows.max(1) as f64).max(1.0);
        let exponents = dataflow.nodes.iter().zip(floats.largest).map(|(node, largest)| {
            exponent(if node.phase >= Phase::Summed { largest * growth } else { largest })
        });
        let values = |result: Vec<Float>| result.iter().map(|it| it.value).collect();
        (Self(exponents.collect()), results.into_iter().map(values).collect())
    }

    pub fn widen(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    }
}

fn exponent(magnitude: f64) -> i32 {
    (magnitude.log2().ceil() as i32).clamp(Ranges::ZERO, -Ranges::ZERO)
}

#[derive(Clone, Copy)]
struct Float {
    value: f64,
    /// The sum of its terms' magnitudes, which bounds a partial sum in any order.
    bound: f64,
}

impl From<f64> for Float {
    fn from(value: f64) -> Self {
        Self { value, bound: value.abs() }
    }
}

struct Floats<'a> {
    dataflow: &'a Dataflow,
    largest: Vec<f64>,
}

impl Arithmetic for Floats<'_> {
    type Number = Float;
    const ZERO: Float = Float { value: 0.0, bound: 0.0 };

    fn leaf(&self, _: NodeId, value: f64) -> Float {
        value.into()
    }

    fn place(id: Float) -> Option<usize> {
        (id.value >= 0.0).then_some(id.value as usize)
    }

    #[inline]
    fn term(&self, id: NodeId, a: Float, b: Float) -> Float {
        let (a, b) = (a.value, b.value);
        match self.dataflow.nodes[id].op {
            Op::Gate if b == 0.0 => Self::ZERO,
            Op::Product | Op::Gate => (a * b).into(),
            Op::Add => Self::add(a.into(), b.into()),
            Op::Subtract => Self::add(a.into(), (-b).into()),
            Op::Test(signs) => {
                a.partial_cmp(&0.0).map_or(a, |sign| f64::from(signs.contains(sign))).into()
            }
            Op::Function(function) => function.apply(a).into(),
            _ => a.into(),
        }
    }

    fn add(a: Float, b: Float) -> Float {
        Float { value: a.value + b.value, bound: a.bound + b.bound }
    }

    fn max(a: Float, b: Float) -> Float {
        if a.value > b.value || a.value.is_nan() { a } else { b }
    }

    fn finish(&mut self, id: NodeId, values: &mut [Float]) {
        // No format holds what is not finite. It is an overflow unless an `if` discards it.
        let finite = values.iter().map(|it| it.bound).filter(|bound| bound.is_finite());
        self.largest[id] = finite.fold(self.largest[id], f64::max);
    }
}
