//! The scale that the elements of a block share.

use fearless_simd::{Level, dispatch};

use super::float::Format;
use super::prefetch;
use crate::call::DataType;

/// Elements that share one scale.
pub const BLOCK: usize = 256;

/// ⌊log₂ M⌋ + 1075 for a block whose largest finite magnitude is M, or 0 if it has none but zero.
/// Ranks merge their scales by taking the greatest.
pub type Scale = i32;

/// Puts the smallest `f64`, 2⁻¹⁰⁷⁴, at scale 1.
const BIAS: i32 = 1075;

/// ⌊log₂ M⌋. Scales come off the network, so one out of range is clamped to keep later sums small.
pub(super) fn exponent_of(scale: Scale) -> i32 {
    scale.clamp(0, BIAS + f64::MAX_EXP - 1) - BIAS
}

/// Writes the scale of each block of `elements`, the last of which may be short, and returns
/// whether any element is NaN or infinite. Types other than floats have scale 0.
pub fn scan(data_type: DataType, elements: &[u8], scales: &mut [Scale]) -> bool {
    scan_raising(data_type, elements, scales, None)
}

/// [`scan`]. A block's scale is one higher if its largest magnitude is past the greatest that has
/// its exponent and only `kept` significant bits.
pub(super) fn scan_raising(
    data_type: DataType,
    elements: &[u8],
    scales: &mut [Scale],
    kept: Option<u32>,
) -> bool {
    scan_at(Level::new(), data_type, elements, scales, kept)
}

pub(super) fn scan_at(
    level: Level,
    data_type: DataType,
    elements: &[u8],
    scales: &mut [Scale],
    kept: Option<u32>,
) -> bool {
    let Some(format) = Format::of(data_type) else {
        scales.fill(0);
        return false;
    };
    debug_assert_eq!(scales.len(), elements.len().div_ceil(BLOCK * format.size()));
    dispatch!(level, _ => scan_blocks(format, elements, scales, kept))
}

#[inline(always)]
fn scan_blocks(format: Format, elements: &[u8], scales: &mut [Scale], kept: Option<u32>) -> bool {
    let mut non_finite = false;
    for (block, scale) in elements.chunks(BLOCK * format.size()).zip(scales) {
        prefetch::beyond(block);
        let mut magnitude = rough_largest(format, block);
        if magnitude >= format.infinity() || (format == Format::F64 && magnitude == 0) {
            non_finite |= magnitude != 0;
            magnitude = largest_finite(format, block);
        }
        let (significand, exponent) = format.split(magnitude);
        *scale = significand.checked_ilog2().map_or(0, |top| {
            let is_past = |kept: u32| significand << kept > ((1 << kept) - 1) << (top + 1);
            exponent + top as i32 + BIAS + i32::from(kept.is_some_and(is_past))
        });
    }
    non_finite
}

/// The largest magnitude in `block`, finite or not. Magnitudes order as their bits do. Of an `f64`
/// it reads the upper half alone, as few CPUs have a 64-bit vector maximum.
#[inline(always)]
fn rough_largest(format: Format, block: &[u8]) -> u64 {
    match format.size() {
        2 => largest(block, |bytes| i16::from_ne_bytes(bytes) & i16::MAX) as u64,
        4 => largest(block, |bytes| i32::from_ne_bytes(bytes) & i32::MAX) as u64,
        _ => {
            let upper = |bytes| (i64::from_ne_bytes(bytes) >> 32) as i32 & i32::MAX;
            (largest(block, upper) as u64) << 32
        }
    }
}

#[inline(always)]
fn largest_finite(format: Format, block: &[u8]) -> u64 {
    let finite = |bits: u64| {
        let magnitude = bits & !format.sign();
        if magnitude < format.infinity() { magnitude as i64 } else { 0 }
    };
    let magnitude = match format.size() {
        2 => largest(block, |bytes| finite(u16::from_ne_bytes(bytes).into())),
        4 => largest(block, |bytes| finite(u32::from_ne_bytes(bytes).into())),
        _ => largest(block, |bytes| finite(u64::from_ne_bytes(bytes))),
    };
    magnitude as u64
}

#[inline(always)]
fn largest<const N: usize, T: Ord + Default>(block: &[u8], value: impl Fn([u8; N]) -> T) -> T {
    let mut largest = T::default();
    for element in block.as_chunks().0 {
        largest = largest.max(value(*element));
    }
    largest
}
