//! How elements become lanes, which a switch can add or compare as integers, and back.
//!
//! Elements are bytes in native order and lanes are big-endian `i32`s, both with any alignment. An
//! element's lanes are adjacent, so any range of elements can be decoded alone. `docs/numbers.md`
//! gives the formats and derives the error bounds.
//!
//! ```
//! use switchsum_protocol::call::{DataType, Op};
//! use switchsum_protocol::number::{Codec, combine, scan};
//!
//! let (a, b) = (1.5f32.to_ne_bytes(), 40.25f32.to_ne_bytes());
//! let (mut scale_a, mut scale_b) = ([0], [0]);
//! scan(DataType::F32, &a, &mut scale_a);
//! scan(DataType::F32, &b, &mut scale_b);
//! let scales = [scale_a[0].max(scale_b[0])];
//!
//! let codec = Codec::new(DataType::F32, Op::Sum.into(), 2, false);
//! let (mut slot, mut chunk, mut sum) = ([0; 4], [0; 4], [0; 4]);
//! codec.encode(&a, 0, &scales, &mut slot);
//! codec.encode(&b, 0, &scales, &mut chunk);
//! combine(codec.combine(), &mut slot, &chunk);
//! codec.decode(&slot, 0, &scales, &mut sum);
//! assert_eq!(f32::from_ne_bytes(sum), 41.75);
//! ```

mod codec;
mod fixed;
mod float;
mod gathered;
mod integer;
mod order;
mod own_width;
mod packed;
mod prefetch;
mod scale;
mod span;
mod vector;
mod widening;

use fearless_simd::{Level, dispatch};

pub use codec::Codec;
pub(crate) use gathered::reduce;
pub use gathered::reduce_gathered;
pub use order::{from_order_key, order_key};
pub(crate) use own_width::OwnWidth;
pub use own_width::merge;
pub(crate) use packed::Packing;
pub use prefetch::copy;
pub use scale::{BLOCK, Scale, scan};
pub use span::{Span, is_exact, spans};
pub use widening::Widening;

use crate::wire::Combine;

/// Bytes in a lane.
const LANE: usize = 4;

/// Merges the lanes `from` into as many lanes `into`. This is all the arithmetic that a P4 switch does.
pub fn combine(combine: Combine, into: &mut [u8], from: &[u8]) {
    combine_at(Level::new(), combine, into, from);
}

fn combine_at(level: Level, combine: Combine, into: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn merge(into: &mut [u8], from: &[u8], op: impl Fn(i32, i32) -> i32) {
        for (into, from) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
            *into = op(i32::from_be_bytes(*into), i32::from_be_bytes(*from)).to_be_bytes();
        }
    }

    debug_assert_eq!(into.len(), from.len());
    prefetch::beyond(into);
    match combine {
        Combine::Add => dispatch!(level, _ => merge(into, from, i32::wrapping_add)),
        Combine::Max => dispatch!(level, _ => merge(into, from, i32::max)),
    }
}

/// Writes `convert` of each `I` bytes of `input` to `O` bytes of `output`. Inlined into a
/// `dispatch!`, with a `convert` free of branches, it compiles to vector code.
#[inline(always)]
fn map<const I: usize, const O: usize>(
    input: &[u8],
    output: &mut [u8],
    convert: impl Fn([u8; I]) -> [u8; O],
) {
    for (input, output) in input.as_chunks().0.iter().zip(output.as_chunks_mut().0) {
        *output = convert(*input);
    }
}

/// The bytes of an element's three limbs, most significant first.
#[inline(always)]
fn limbs_to_bytes(limbs: [i32; 3]) -> [u8; 3 * LANE] {
    zerocopy::transmute!([limbs[0].to_be(), limbs[1].to_be(), limbs[2].to_be()])
}

#[inline(always)]
fn limbs_from_bytes(bytes: [u8; 3 * LANE]) -> [i32; 3] {
    let [high, middle, low]: [i32; 3] = zerocopy::transmute!(bytes);
    [i32::from_be(high), i32::from_be(middle), i32::from_be(low)]
}
