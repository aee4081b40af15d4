//! `min` and `max` as the maximum of integer keys. Inverting a key's bits turns one into the other.

use super::float::Format;
use super::{integer, map};
use crate::call::{DataType, Op};

pub(super) fn flip(op: Op) -> i32 {
    if op == Op::Min { !0 } else { 0 }
}

/// Defines a float's key and its inverse at one integer width. Bits are sign-extended to it.
macro_rules! float_keys {
    ($to_key:ident, $from_key:ident, $int:ty) => {
        #[inline(always)]
        pub(super) fn $to_key(format: Format, flip: i32, bits: $int) -> $int {
            let magnitude = bits & (format.sign() - 1) as $int;
            // The complement puts -0.0 one below +0.0.
            let key = if bits < 0 { !magnitude } else { magnitude };
            if magnitude > format.infinity() as $int { <$int>::MAX } else { key ^ flip as $int }
        }

        #[inline(always)]
        pub(super) fn $from_key(format: Format, flip: i32, key: $int) -> $int {
            let key = key ^ flip as $int;
            let (magnitude, sign) = if key < 0 { (!key, format.sign() as $int) } else { (key, 0) };
            if magnitude > format.infinity() as $int {
                format.nan() as $int
            } else {
                magnitude | sign
            }
        }
    };
}

float_keys!(to_short_key, from_short_key, i16);
float_keys!(to_key, from_key, i32);
float_keys!(to_wide_key, from_wide_key, i64);

/// The key of an `f64` or `i64` under `min` or `max`: the greatest key wins.
#[inline]
pub fn order_key(data_type: DataType, op: Op, element: [u8; 8]) -> i64 {
    let bits = i64::from_ne_bytes(element);
    match data_type {
        DataType::F64 => to_wide_key(Format::F64, flip(op), bits),
        _ => bits ^ i64::from(flip(op)),
    }
}

/// The element that has this [`order_key`]. A NaN comes back as the positive quiet one.
#[inline]
pub fn from_order_key(data_type: DataType, op: Op, key: i64) -> [u8; 8] {
    let bits = match data_type {
        DataType::F64 => from_wide_key(Format::F64, flip(op), key),
        _ => key ^ i64::from(flip(op)),
    };
    bits.to_ne_bytes()
}

/// Writes the key of each element of up to 32 bits to a lane.
#[inline(always)]
pub(super) fn encode(data_type: DataType, op: Op, elements: &[u8], lanes: &mut [u8]) {
    let flip = flip(op);
    match Format::of(data_type) {
        None => integer::widen(data_type, flip, elements, lanes),
        Some(Format::F32) => map(elements, lanes, move |bytes| {
            to_key(Format::F32, flip, i32::from_ne_bytes(bytes)).to_be_bytes()
        }),
        Some(format) => map(elements, lanes, move |bytes| {
            to_key(format, flip, i16::from_ne_bytes(bytes).into()).to_be_bytes()
        }),
    }
}

#[inline(always)]
pub(super) fn decode(data_type: DataType, op: Op, lanes: &[u8], elements: &mut [u8]) {
    let flip = flip(op);
    match Format::of(data_type) {
        None => integer::narrow(data_type, flip, lanes, elements),
        Some(Format::F32) => map(lanes, elements, move |lane| {
            from_key(Format::F32, flip, i32::from_be_bytes(lane)).to_ne_bytes()
        }),
        Some(format) => map(lanes, elements, move |lane| {
            (from_key(format, flip, i32::from_be_bytes(lane)) as i16).to_ne_bytes()
        }),
    }
}
