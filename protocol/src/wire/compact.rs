//! Compact packets: version 2 of the header, for a switch that is not bound to 32-bit lanes.
//!
//! A job's row and its senders are numbered below 256, so the header has two bytes to spare. One
//! says how the chunk is encoded, and one that its sender declines the result. A contribution or a
//! result may also come with no chunk. A packet that needs none of this keeps version 1.

use super::{HEADER_BYTES, Header, ParseError, VERSION};
use crate::call::{DataType, Op, Reduction};

/// The first byte of a compact packet.
pub const COMPACT_VERSION: u8 = 2;

const ENCODING_AT: usize = 2;
const FLAGS_AT: usize = 8;
const DECLINES: u8 = 1;

/// The float types, in the order of their codes.
const FLOATS: [DataType; 4] = [DataType::F32, DataType::F16, DataType::Bf16, DataType::F64];
/// The code of [`Encoding::Floats`] is this, plus 4 × the type, plus 2 for `avg` and 1 for `precise`.
const FIRST_FLOAT_CODE: u8 = 16;

/// What a chunk's bytes stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Encoding {
    /// Big-endian 32-bit lanes.
    #[default]
    Lanes,
    /// Signed bytes.
    Int8,
    /// Little-endian 16-bit integers.
    Int16,
    /// Little-endian 64-bit integers.
    Int64,
    /// In a result: the call's finished elements.
    Elements,
    /// In a contribution: floats and their blocks' scales, which the switch widens and sums.
    Floats(DataType, Reduction),
}

impl Encoding {
    const PLAIN: [Self; 5] = [Self::Lanes, Self::Int8, Self::Int16, Self::Int64, Self::Elements];

    fn code(self) -> u8 {
        match self {
            Self::Floats(data_type, Reduction { op, precise, .. }) => {
                let index = FLOATS.iter().position(|&it| it == data_type).unwrap_or(0) as u8;
                FIRST_FLOAT_CODE + 4 * index + 2 * u8::from(op == Op::Avg) + u8::from(precise)
            }
            plain => Self::PLAIN.iter().position(|&it| it == plain).unwrap_or(0) as u8,
        }
    }

    fn from_code(code: u8) -> Option<Self> {
        let Some(float) = code.checked_sub(FIRST_FLOAT_CODE) else {
            return Self::PLAIN.get(usize::from(code)).copied();
        };
        let op = if float & 2 == 0 { Op::Sum } else { Op::Avg };
        Some(Self::Floats(*FLOATS.get(usize::from(float / 4))?, Reduction::new(op, float & 1 == 1)))
    }
}

/// A packet of either version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet<'a> {
    /// What both versions have.
    pub header: Header,
    /// How the chunk is encoded.
    pub encoding: Encoding,
    /// In a contribution: its sender wants only a *credit*, which is a result with no chunk.
    pub declines: bool,
    /// Absent from a contribution that changes nothing, and from the result of only such.
    pub chunk: &'a [u8],
}

impl<'a> Packet<'a> {
    /// A packet of lanes.
    pub fn new(header: Header, chunk: &'a [u8]) -> Self {
        Self { header, encoding: Encoding::Lanes, declines: false, chunk }
    }

    /// Reads a packet of either version.
    #[inline]
    pub fn parse(packet: &'a [u8]) -> Result<Self, ParseError> {
        let Some((head @ [COMPACT_VERSION, ..], chunk)) =
            packet.split_first_chunk::<HEADER_BYTES>()
        else {
            let (header, chunk) = Header::parse(packet)?;
            // Only a compact packet may leave its chunk out.
            let is_cut = chunk.is_empty() && header.kind.has_chunk();
            return if is_cut { Err(ParseError::Truncated) } else { Ok(Self::new(header, chunk)) };
        };
        let mut plain = *head;
        (plain[0], plain[ENCODING_AT], plain[FLAGS_AT]) = (VERSION, 0, 0);
        let (header, _) = Header::parse(&plain)?;
        let encoding =
            Encoding::from_code(head[ENCODING_AT]).filter(|_| head[FLAGS_AT] <= DECLINES);
        let encoding = encoding.ok_or(ParseError::Version(COMPACT_VERSION))?;
        Ok(Self { header, encoding, declines: head[FLAGS_AT] == DECLINES, chunk })
    }

    /// The header's bytes on the wire, in the lowest version that can say it.
    #[inline]
    pub fn head(&self) -> [u8; HEADER_BYTES] {
        let mut head = self.header.to_bytes();
        let is_cut = self.chunk.is_empty() && self.header.kind.has_chunk();
        if is_cut || self.declines || self.encoding != Encoding::Lanes {
            (head[0], head[ENCODING_AT]) = (COMPACT_VERSION, self.encoding.code());
            head[FLAGS_AT] = self.declines.into();
        }
        head
    }

    /// The UDP payload.
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.head(), self.chunk].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: [u8; 24] =
        [1, 1, 0, 3, 4, 5, 6, 7, 0, 8, 1, 9, 0, 0, 0, 10, 11, 12, 13, 14, 9, 9, 9, 9];

    fn with(changes: &[(usize, u8)]) -> [u8; 24] {
        let mut bytes = PLAIN;
        changes.iter().for_each(|&(at, byte)| bytes[at] = byte);
        bytes
    }

    #[test]
    fn compact_header_has_the_documented_layout() {
        let plain = Packet::parse(&PLAIN).unwrap();
        assert_eq!(plain.to_vec(), PLAIN);
        let average = Encoding::Floats(DataType::Bf16, Op::Avg.into());
        for (packet, bytes) in [
            (Packet { encoding: Encoding::Int64, ..plain }, &with(&[(0, 2), (2, 3)])[..]),
            (Packet { encoding: average, ..plain }, &with(&[(0, 2), (2, 26)])),
            (Packet { declines: true, ..plain }, &with(&[(0, 2), (8, 1)])),
            (Packet { chunk: &[], ..plain }, &with(&[(0, 2)])[..20]),
        ] {
            assert_eq!((packet.to_vec(), Packet::parse(bytes)), (bytes.to_vec(), Ok(packet)));
        }
    }

    #[test]
    fn unknown_encodings_and_flags_are_refused() {
        for change in [(2, 5), (2, 15), (2, 32), (8, 2)] {
            assert!(Packet::parse(&with(&[(0, 2), change])).is_err(), "{change:?}");
        }
    }
}
