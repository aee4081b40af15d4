//! Float sums in vector code. It gives the bits of [`Fixed`], and leaves to it the blocks that hold
//! a non-finite value or only very small ones.
//!
//! No result here depends on a subnormal going into or out of the CPU's float unit. A process may
//! have told that unit to flush them to zero, and must still agree with the other ranks.

mod single;
#[cfg(test)]
mod tests;
mod wide;

use std::ops::RangeInclusive;

use fearless_simd::Simd;

pub(super) use self::wide::subtract;
use super::fixed::Fixed;
use super::float::Format;

/// The units at which `f32` arithmetic will do: subnormal inputs round to zero, and a 1024th of the
/// unit is still normal.
const F32_UNITS: RangeInclusive<i32> = -110..=110;
/// The same for `f64`, less the room that two lower limbs take at the top.
const F64_UNITS: RangeInclusive<i32> = -1000..=963;

/// Whether every rank holds only zeros here, as for the unused rows of an embedding.
#[inline(always)]
fn is_zero(fixed: &Fixed, exponent: i32) -> bool {
    !fixed.non_finite && exponent < Format::F64.least_exponent()
}

#[inline(always)]
fn covers(fixed: &Fixed, exponent: i32) -> bool {
    let units = if fixed.limbs == 1 { F32_UNITS } else { F64_UNITS };
    !fixed.non_finite && units.contains(&fixed.unit(exponent)) && exponent <= fixed.format.bias()
}

/// Encodes elements of one block.
#[inline(always)]
pub(super) fn encode<S: Simd>(
    simd: S,
    fixed: &Fixed,
    exponent: i32,
    elements: &[u8],
    lanes: &mut [u8],
) {
    let unit = fixed.unit(exponent);
    if is_zero(fixed, exponent) {
        lanes.fill(0);
    } else if !covers(fixed, exponent) {
        fixed.encode(exponent, elements, lanes);
    } else if fixed.limbs == 1 {
        single::encode(simd, fixed, unit, elements, lanes);
    } else {
        wide::encode(fixed, unit, elements, lanes);
    }
}

/// Decodes the summed lanes of elements of one block.
#[inline(always)]
pub(super) fn decode<S: Simd>(
    simd: S,
    fixed: &Fixed,
    exponent: i32,
    lanes: &[u8],
    elements: &mut [u8],
) {
    // The divisor's factors of two cost nothing: they move the unit.
    let twos = fixed.divisor.trailing_zeros();
    let (unit, divisor) = (fixed.unit(exponent) - twos as i32, fixed.divisor >> twos);
    if is_zero(fixed, exponent) {
        elements.fill(0);
    } else if !covers(fixed, exponent) {
        fixed.decode(exponent, lanes, elements);
    } else if fixed.limbs == 3 {
        wide::decode(fixed, unit, divisor, lanes, elements);
    } else if divisor == 1 {
        single::decode(simd, fixed.format, unit, lanes, elements);
    } else {
        wide::divide_single(fixed.format, unit, divisor, lanes, elements);
    }
}

/// 2^`exponent`, which must be a normal `f64`.
#[inline(always)]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + Format::F64.bias()) as u64) << Format::F64.fraction_bits)
}
