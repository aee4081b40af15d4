//! What needs `f64` arithmetic: three limbs an element, and division by an odd number. These are
//! plain loops with no branches, which the compiler turns into vector code. Their closures `move`,
//! as a captured reference might alias the output and so prevent that.

use super::power_of_two;
use crate::number::fixed::Fixed;
use crate::number::float::Format;
use crate::number::{limbs_from_bytes, limbs_to_bytes, map};

const FRACTION_BITS: u32 = Format::F64.fraction_bits;
/// Adding this rounds a value under 2³¹ to an integer, and leaves that in the low 32 bits.
const ROUNDER: f64 = (3u64 << 51) as f64;

#[inline(always)]
pub(super) fn encode(fixed: &Fixed, unit: i32, elements: &[u8], lanes: &mut [u8]) {
    let (factor, radix) = (power_of_two(-unit - 2 * fixed.width), power_of_two(fixed.width));
    let limbs = move |value: f64| {
        let take = move |value: f64| {
            let rounded = value + ROUNDER;
            (rounded.to_bits() as i32, (value - (rounded - ROUNDER)) * radix)
        };
        let (high, rest) = take(value * factor);
        let (middle, rest) = take(rest);
        limbs_to_bytes([high, middle, take(rest).0])
    };
    match fixed.format {
        Format::F64 => map(elements, lanes, move |bytes| limbs(f64::from_ne_bytes(bytes))),
        Format::F32 => map(elements, lanes, move |bytes| {
            limbs(widen(Format::F32, u32::from_ne_bytes(bytes).into()))
        }),
        half => {
            map(elements, lanes, move |bytes| limbs(widen(half, u16::from_ne_bytes(bytes).into())))
        }
    }
}

#[inline(always)]
pub(super) fn decode(fixed: &Fixed, unit: i32, divisor: u32, lanes: &[u8], elements: &mut [u8]) {
    let (format, unit, radix) = (fixed.format, power_of_two(unit), power_of_two(fixed.width));
    if divisor == 1 {
        store(format, unit, lanes, elements, move |limbs| Pair::of_limbs(limbs, radix));
    } else {
        let divisor = f64::from(divisor);
        store(
            format,
            unit,
            lanes,
            elements,
            #[inline(always)]
            move |limbs| Pair::of_limbs(limbs, radix).divide(divisor),
        );
    }
}

#[inline(always)]
fn store(
    format: Format,
    unit: f64,
    lanes: &[u8],
    elements: &mut [u8],
    value: impl Fn([i32; 3]) -> Pair + Copy,
) {
    match format {
        Format::F64 => map(
            lanes,
            elements,
            #[inline(always)]
            move |bytes| (value(limbs_from_bytes(bytes)).nearest * unit).to_ne_bytes(),
        ),
        Format::F32 => map(
            lanes,
            elements,
            #[inline(always)]
            move |bytes| {
                let odd = value(limbs_from_bytes(bytes)).round_to_odd();
                (narrow(Format::F32, odd * unit) as u32).to_ne_bytes()
            },
        ),
        half => map(
            lanes,
            elements,
            #[inline(always)]
            move |bytes| {
                let odd = value(limbs_from_bytes(bytes)).round_to_odd();
                (narrow(half, odd * unit) as u16).to_ne_bytes()
            },
        ),
    }
}

/// Decodes an average of one limb an element.
#[inline(always)]
pub(super) fn divide_single(
    format: Format,
    unit: i32,
    divisor: u32,
    lanes: &[u8],
    elements: &mut [u8],
) {
    let factor = power_of_two(unit) / f64::from(divisor);
    // A quotient of 32 bits either is a tie of the output format or misses one by at least 2⁻³⁶ of
    // itself. The product is off by 2⁻⁵², so rounding it to 45 bits restores the ties and makes none.
    let quotient = move |lane| {
        let product = f64::from(i32::from_be_bytes(lane)) * factor;
        f64::from_bits((product.to_bits() + 0x80) & !0xff)
    };
    match format {
        Format::F32 => map(lanes, elements, move |lane| (quotient(lane) as f32).to_ne_bytes()),
        half => {
            map(lanes, elements, move |lane| (narrow(half, quotient(lane)) as u16).to_ne_bytes())
        }
    }
}

/// Takes each lane, in units of 2^`unit`, from its element of up to 32 bits. An element that is not
/// finite becomes zero.
#[inline(always)]
pub fn subtract(format: Format, unit: i32, lanes: &[[u8; 4]], elements: &mut [u8]) {
    let unit = power_of_two(unit.max(-1000));
    let rest = move |format: Format, bits: u64, lane: [u8; 4]| {
        let rest = narrow(format, widen(format, bits) - f64::from(i32::from_be_bytes(lane)) * unit);
        if bits & !format.sign() < format.infinity() { rest } else { 0 }
    };
    if format == Format::F32 {
        for (element, lane) in elements.as_chunks_mut().0.iter_mut().zip(lanes) {
            let bits = u32::from_ne_bytes(*element).into();
            *element = (rest(Format::F32, bits, *lane) as u32).to_ne_bytes();
        }
    } else {
        for (element, lane) in elements.as_chunks_mut().0.iter_mut().zip(lanes) {
            let bits = u16::from_ne_bytes(*element).into();
            *element = (rest(format, bits, *lane) as u16).to_ne_bytes();
        }
    }
}

/// A value too long for one `f64`: the `f64` nearest to it, and the rest.
#[derive(Clone, Copy)]
struct Pair {
    nearest: f64,
    rest: f64,
}

impl Pair {
    /// The exact sum (Knuth's two-sum).
    #[inline(always)]
    fn sum(a: f64, b: f64) -> Self {
        let nearest = a + b;
        let from_b = nearest - a;
        Self { nearest, rest: (a - (nearest - from_b)) + (b - from_b) }
    }

    /// Cutting the middle limb in two makes two numbers of 48 bits, both exact in an `f64`.
    #[inline(always)]
    fn of_limbs([high, middle, low]: [i32; 3], radix: f64) -> Self {
        let upper = f64::from(high) * radix + f64::from(middle & !0xffff);
        let lower = f64::from(middle & 0xffff) * radix + f64::from(low);
        Self::sum(upper * radix, lower)
    }

    /// The quotient of an integer by one of up to 11 bits: a guess, and its exact remainder divided.
    #[inline(always)]
    fn divide(self, divisor: f64) -> Self {
        let guess = self.nearest * divisor.recip();
        // Each part of the guess is short enough for an exact product, with no need for an FMA.
        let upper = f64::from_bits(guess.to_bits() & !0xfff);
        let remainder = (self.nearest - upper * divisor) - (guess - upper) * divisor + self.rest;
        Self::sum(guess, remainder / divisor)
    }

    /// The neighbour whose last bit is set, unless the value is exact. It rounds to a shorter
    /// format as the value itself would.
    #[inline(always)]
    fn round_to_odd(self) -> f64 {
        let bits = self.nearest.to_bits();
        let toward_zero = bits.wrapping_sub((bits ^ self.rest.to_bits()) >> 63);
        f64::from_bits(if self.rest == 0.0 { bits } else { toward_zero | 1 })
    }
}

/// How far an `f64`'s fraction reaches past `format`'s, and what its exponent field has over it.
#[inline(always)]
fn shift_and_rebias(format: Format) -> (u32, u64) {
    let rebias = (Format::F64.bias() - format.bias()) as u64;
    (FRACTION_BITS - format.fraction_bits, rebias << FRACTION_BITS)
}

/// The value of a finite element of a shorter format.
#[inline(always)]
fn widen(format: Format, bits: u64) -> f64 {
    let (shift, rebias) = shift_and_rebias(format);
    let value = f64::from_bits(((bits & !format.sign()) << shift) + rebias);
    // A subnormal was read with an implicit one that it lacks, and at half its worth.
    let least_normal = power_of_two(1 - format.bias());
    let value = if value < least_normal { 2.0 * value - least_normal } else { value };
    if bits & format.sign() == 0 { value } else { -value }
}

/// The nearest element of a shorter format. Zero has no sign.
#[inline(always)]
fn narrow(format: Format, value: f64) -> u64 {
    let (shift, rebias) = shift_and_rebias(format);
    let overflow = power_of_two(format.bias() + 1);
    let magnitude = if value.abs() < overflow { value.abs() } else { overflow };
    let bits = magnitude.to_bits().wrapping_sub(rebias);
    let normal = bits.wrapping_add((1 << (shift - 1)) - 1).wrapping_add(bits >> shift & 1) >> shift;
    // The rounder's last bit is worth a subnormal's.
    let rounder = power_of_two(format.least_exponent() + FRACTION_BITS as i32);
    let subnormal = (magnitude + rounder).to_bits().wrapping_sub(rounder.to_bits());
    let bits = if magnitude < power_of_two(1 - format.bias()) { subnormal } else { normal };
    if (value < 0.0) & (bits != 0) { bits | format.sign() } else { bits }
}
