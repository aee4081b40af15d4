//! The nonlinear unit's table: straight segments of each function over one interval.

use std::sync::LazyLock;

use crate::dataflow::Function;

/// Bits after the point in the table's values.
pub const FORMAT: i32 = 22;
/// Segments for each function.
pub const SEGMENTS: usize = 256;

#[derive(Clone, Copy)]
pub struct Segment {
    /// The value at its start.
    pub base: i32,
    /// The rise from there to the next segment's start.
    pub slope: i32,
}

/// Indexed by [`Function`], then by segment.
pub static TABLE: LazyLock<[[Segment; SEGMENTS]; 4]> = LazyLock::new(|| {
    let intervals = [
        (Function::Exp2, 0.0, 1.0),
        (Function::Log2, 1.0, 1.0),
        (Function::Reciprocal, 1.0, 1.0),
        (Function::Sine, 0.0, 0.25),
    ];
    intervals.map(|(function, start, length)| {
        let at = |segment: usize| {
            let value = function.apply(start + length * segment as f64 / SEGMENTS as f64);
            (value * f64::from(1 << FORMAT)).round() as i32
        };
        std::array::from_fn(|n| Segment { base: at(n), slope: at(n + 1) - at(n) })
    })
});
