//! Which blocks a precise sum gets exactly right.

use fearless_simd::{Level, dispatch};

use super::fixed::Fixed;
use super::float::Format;
use super::{BLOCK, prefetch};
use crate::call::{DataType, Op};

/// How far up and down the bits of a block's elements reach: the exponent of the highest, and minus
/// that of the lowest. Ranks merge their spans by taking the greatest of each.
pub type Span = [i16; 2];

const ZEROS: Span = [i16::MIN; 2];
const NOT_FINITE: Span = [i16::MAX; 2];

/// The span of each block of `f32` or `f64` elements.
pub fn spans(data_type: DataType, elements: &[u8]) -> Vec<Span> {
    assert!(matches!(data_type, DataType::F32 | DataType::F64));
    let mut spans = vec![ZEROS; elements.len().div_ceil(BLOCK * data_type.size())];
    dispatch!(Level::new(), _ => scan(data_type, elements, &mut spans));
    spans
}

#[inline(always)]
fn scan(data_type: DataType, elements: &[u8], spans: &mut [Span]) {
    for (block, span) in elements.chunks(BLOCK * data_type.size()).zip(spans) {
        prefetch::beyond(block);
        let (format, shift, (least, most)) = match data_type {
            DataType::F32 => {
                (Format::F32, 0, extremes(block, |it| u32::from_ne_bytes(it) << 1 >> 1))
            }
            // The upper half, and whether the lower is zero. Few CPUs compare 64-bit vectors.
            _ => (
                Format::F64,
                32,
                extremes(block, |it| {
                    let magnitude = u64::from_ne_bytes(it) << 1 >> 1;
                    (magnitude >> 32) as u32 | u32::from(magnitude as u32 != 0)
                }),
            ),
        };
        let [least, most] = [least, most].map(|it| u64::from(it) << shift);
        let (significand, exponent) = format.split(most);
        *span = match significand.checked_ilog2() {
            None => ZEROS,
            Some(_) if most >= format.infinity() => NOT_FINITE,
            Some(top) => [(exponent + top as i32) as i16, -format.split(least).1 as i16],
        };
    }
}

/// The least magnitude but for zeros, and the greatest.
#[inline(always)]
fn extremes<const N: usize>(block: &[u8], magnitude: impl Fn([u8; N]) -> u32) -> (u32, u32) {
    let (mut below_least, mut most) = (u32::MAX, 0);
    for element in block.as_chunks().0 {
        let magnitude = magnitude(*element);
        (below_least, most) = (below_least.min(magnitude.wrapping_sub(1)), most.max(magnitude));
    }
    (below_least.wrapping_add(1), most)
}

/// Whether the lanes of a precise sum over `world` ranks hold every bit of a block with this merged
/// span. Each result is then the true sum, rounded once.
pub fn is_exact([highest, minus_lowest]: Span, world: usize) -> bool {
    let fixed = Fixed::new(Format::F64, Op::Sum.precise(), world, false);
    -i32::from(minus_lowest) >= fixed.unit(highest.into())
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn a_block_is_exact_while_its_bits_fit_three_limbs() {
        // On 4 ranks the unit is 2⁻⁸⁵ of the highest bit, and an element has 24 or 53 bits.
        let single = |it: [f32; 3]| is_exact(spans(DataType::F32, it.as_bytes())[0], 4);
        let double = |it: [f64; 3]| is_exact(spans(DataType::F64, it.as_bytes())[0], 4);
        assert!(single([0.0; 3]) && single([-1.9, 0.0, 2f32.powi(-62)]));
        assert!(!single([-1.9, 0.0, -(2f32.powi(-63))]));
        assert!(double([0.0; 3]) && double([1.9, -0.0, 2f64.powi(-33)]));
        assert!(!double([1.9, 0.0, 2f64.powi(-34)]) && !double([1.0, 0.0, 5e-324]));
        assert!(double([5e-324, 0.0, 1e-320]));
        assert!(!single([f32::NAN, 0.0, 0.0]) && !double([0.0, f64::NEG_INFINITY, 0.0]));
    }
}
