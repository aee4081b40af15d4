//! Exact reductions of 8, 16 and 64 bits at their own width, for a switch that has such registers.

use fearless_simd::{Level, dispatch};

use super::float::Format;
use super::order::{flip, from_short_key, to_short_key};
use super::{Codec, LANE, combine, from_order_key, map, order_key};
use crate::call::{DataType, Op};
use crate::wire::{Combine, Encoding};

/// Merges the chunk `from` into one as long. Floats and finished elements are left as they are.
pub fn merge(encoding: Encoding, how: Combine, into: &mut [u8], from: &[u8]) {
    macro_rules! each {
        ($int:ty) => {
            match how {
                Combine::Add => each!($int, wrapping_add),
                Combine::Max => each!($int, max),
            }
        };
        ($int:ty, $op:ident) => {
            dispatch!(Level::new(), _ => {
                for (into, from) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
                    let (a, b) = (<$int>::from_le_bytes(*into), <$int>::from_le_bytes(*from));
                    *into = a.$op(b).to_le_bytes();
                }
            })
        };
    }

    match encoding {
        Encoding::Lanes => combine(how, into, from),
        Encoding::Int8 => each!(i8),
        Encoding::Int16 => each!(i16),
        Encoding::Int64 => each!(i64),
        Encoding::Elements | Encoding::Floats(..) => {}
    }
}

/// Turns elements into signed integers of the same size: themselves for a sum, else order keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OwnWidth {
    data_type: DataType,
    op: Op,
}

impl OwnWidth {
    /// `None` for a float sum, and where an element fills a lane anyway.
    pub fn new(data_type: DataType, op: Op) -> Option<Self> {
        // A sum of bools is their maximum, and 256 of them must not wrap to false.
        let op = if (data_type, op) == (DataType::Bool, Op::Sum) { Op::Max } else { op };
        (data_type.size() != LANE && !Codec::is_scaled(data_type, op))
            .then_some(Self { data_type, op })
    }

    pub fn size(self) -> usize {
        self.data_type.size()
    }

    pub fn encoding(self) -> Encoding {
        match self.size() {
            1 => Encoding::Int8,
            2 => Encoding::Int16,
            _ => Encoding::Int64,
        }
    }

    pub fn combine(self) -> Combine {
        if self.op == Op::Sum { Combine::Add } else { Combine::Max }
    }

    /// The bits of a byte to invert. Inverting the top one makes a signed maximum an unsigned one.
    fn byte_flip(self) -> u8 {
        let is_unsigned = self.data_type == DataType::U8 && self.op != Op::Sum;
        flip(self.op) as u8 ^ if is_unsigned { 0x80 } else { 0 }
    }

    pub fn encode(self, elements: &[u8], keys: &mut [u8]) {
        let (Self { data_type, op }, byte_flip) = (self, self.byte_flip());
        dispatch!(Level::new(), _ => match (self.size(), Format::of(data_type)) {
            _ if data_type == DataType::Bool => {
                map(elements, keys, move |[byte]| [u8::from(byte != 0) ^ byte_flip])
            }
            (1, _) => map(elements, keys, move |[byte]| [byte ^ byte_flip]),
            (2, None) => map(elements, keys, move |bytes| {
                (i16::from_ne_bytes(bytes) ^ flip(op) as i16).to_le_bytes()
            }),
            (2, Some(format)) => map(elements, keys, move |bytes| {
                to_short_key(format, flip(op), i16::from_ne_bytes(bytes)).to_le_bytes()
            }),
            _ => map(elements, keys, move |bytes| order_key(data_type, op, bytes).to_le_bytes()),
        })
    }

    pub fn decode(self, keys: &[u8], elements: &mut [u8]) {
        let (Self { data_type, op }, byte_flip) = (self, self.byte_flip());
        dispatch!(Level::new(), _ => match (self.size(), Format::of(data_type)) {
            _ if data_type == DataType::Bool => {
                map(keys, elements, move |[key]| [u8::from(key ^ byte_flip != 0)])
            }
            (1, _) => map(keys, elements, move |[key]| [key ^ byte_flip]),
            (2, None) => map(keys, elements, move |key| {
                (i16::from_le_bytes(key) ^ flip(op) as i16).to_ne_bytes()
            }),
            (2, Some(format)) => map(keys, elements, move |key| {
                from_short_key(format, flip(op), i16::from_le_bytes(key)).to_ne_bytes()
            }),
            _ => map(keys, elements, move |key| {
                from_order_key(data_type, op, i64::from_le_bytes(key))
            }),
        })
    }
}
