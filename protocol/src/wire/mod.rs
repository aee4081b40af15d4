//! The data packet: a 20-byte header and a chunk of big-endian 32-bit lanes, in one UDP datagram.

mod compact;

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use self::compact::{COMPACT_VERSION, Encoding, Packet};
use crate::limits::MAX_LANES;
use crate::{Epoch, JobId, Round, Sender, SlotIndex};

/// The first byte of every packet but a compact one, and the version that control connections announce.
pub const VERSION: u8 = 1;
/// The switch's port, for packets over UDP and for control over TCP.
pub const DEFAULT_PORT: u16 = 7786;
/// Bytes in a packet's header.
pub const HEADER_BYTES: usize = size_of::<RawHeader>();
/// Bytes in a lane.
pub const LANE_BYTES: usize = 4;
/// Bytes of IPv4 and UDP header in front of a packet.
pub const IP_UDP_BYTES: usize = 28;
/// The check of a result whose senders did not all send the same one. No call hashes to it.
pub const CHECKS_DIFFER: u32 = 0;

/// Bytes in a packet that carries a chunk of `lanes`.
pub const fn packet_bytes(lanes: usize) -> usize {
    HEADER_BYTES + lanes * LANE_BYTES
}

/// The most lanes that a link of this MTU carries in one packet.
pub fn lanes_within(mtu: usize) -> usize {
    (mtu.saturating_sub(IP_UDP_BYTES + HEADER_BYTES) / LANE_BYTES).min(MAX_LANES)
}

/// How the switch merges a chunk into a slot, lane by lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Combine {
    /// Wrapping addition.
    Add,
    /// The signed maximum.
    Max,
}

/// What a packet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Kind {
    /// To the switch: a chunk to add.
    Add = 1,
    /// To the switch: a chunk to merge by maximum.
    Max = 2,
    /// To the switch, header only: what became of my chunk?
    Probe = 3,
    /// From the switch: the chunk that all senders' chunks came to.
    Result = 4,
    /// From the switch, header only: your chunk is in, and others' are not.
    Counted = 5,
    /// From the switch, header only: your chunk never came.
    Missing = 6,
}

impl Kind {
    /// Every kind, in the order of its code.
    pub const ALL: [Self; 6] =
        [Self::Add, Self::Max, Self::Probe, Self::Result, Self::Counted, Self::Missing];

    /// How to merge the chunk, if this kind is a contribution.
    pub fn combine(self) -> Option<Combine> {
        match self {
            Self::Add => Some(Combine::Add),
            Self::Max => Some(Combine::Max),
            _ => None,
        }
    }

    /// Whether a chunk follows the header.
    pub fn has_chunk(self) -> bool {
        matches!(self, Self::Add | Self::Max | Self::Result)
    }
}

impl From<Combine> for Kind {
    fn from(combine: Combine) -> Self {
        match combine {
            Combine::Add => Self::Add,
            Combine::Max => Self::Max,
        }
    }
}

/// The header as it lies on the wire. P4 and the dissector are tested against its offsets.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
#[allow(missing_docs)]
pub struct RawHeader {
    pub version: u8,
    pub kind: u8,
    pub job: U16,
    pub epoch: U32,
    pub sender: U16,
    pub slot: U16,
    pub round: U32,
    pub check: U32,
}

/// A packet's header, checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    /// What the packet is.
    pub kind: Kind,
    /// The job's row in the job table.
    pub job: JobId,
    /// The run of the job.
    pub epoch: Epoch,
    /// Who sent it, or whose probe it answers. Zero in a result.
    pub sender: Sender,
    /// The slot within the job's pool.
    pub slot: SlotIndex,
    /// The slot's round.
    pub round: Round,
    /// A hash of the call. A result keeps it only if every sender sent the same.
    pub check: u32,
}

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// Shorter than a header.
    #[error("the packet is shorter than its {HEADER_BYTES}-byte header")]
    Truncated,
    /// Another version of the protocol.
    #[error("the packet has version {0}, not {VERSION}")]
    Version(u8),
    /// No such kind.
    #[error("the packet has the unknown kind {0}")]
    Kind(u8),
}

impl Header {
    /// Splits a packet into its header and what follows. Only the job knows how long that must be.
    #[inline]
    pub fn parse(packet: &[u8]) -> Result<(Self, &[u8]), ParseError> {
        let (raw, chunk) = RawHeader::ref_from_prefix(packet).map_err(|_| ParseError::Truncated)?;
        if raw.version != VERSION {
            return Err(ParseError::Version(raw.version));
        }
        let kind = Kind::ALL.get(usize::from(raw.kind).wrapping_sub(1));
        let header = Self {
            kind: *kind.ok_or(ParseError::Kind(raw.kind))?,
            job: JobId(raw.job.get()),
            epoch: Epoch(raw.epoch.get()),
            sender: Sender(raw.sender.get()),
            slot: SlotIndex(raw.slot.get()),
            round: Round(raw.round.get()),
            check: raw.check.get(),
        };
        Ok((header, chunk))
    }

    /// The header's bytes on the wire.
    #[inline]
    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        zerocopy::transmute!(RawHeader {
            version: VERSION,
            kind: self.kind as u8,
            job: self.job.0.into(),
            epoch: self.epoch.0.into(),
            sender: self.sender.0.into(),
            slot: self.slot.0.into(),
            round: self.round.0.into(),
            check: self.check.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: [u8; 20] = [1, 2, 0, 3, 4, 5, 6, 7, 0, 8, 1, 9, 0xff, 0, 0, 10, 11, 12, 13, 14];

    #[test]
    fn header_has_the_documented_layout() {
        let header = Header {
            kind: Kind::Max,
            job: JobId(3),
            epoch: Epoch(0x0405_0607),
            sender: Sender(8),
            slot: SlotIndex(265),
            round: Round(0xff00_000a),
            check: 0x0b0c_0d0e,
        };
        assert_eq!(header.to_bytes(), BYTES);
        assert_eq!(Header::parse(&BYTES), Ok((header, &[][..])));
    }

    #[test]
    fn bad_packets_are_refused_with_their_reason() {
        let with = |at: usize, byte| {
            let mut bytes = BYTES;
            bytes[at] = byte;
            Header::parse(&bytes).map(|_| ())
        };
        assert_eq!(Header::parse(&BYTES[..19]), Err(ParseError::Truncated));
        assert_eq!(with(0, 2), Err(ParseError::Version(2)));
        assert_eq!(with(1, 0), Err(ParseError::Kind(0)));
        assert_eq!(with(1, 7), Err(ParseError::Kind(7)));
    }

    #[test]
    fn lanes_fill_the_mtu() {
        assert_eq!([0, 576, 1500, 65536].map(lanes_within), [0, 132, 363, MAX_LANES]);
    }
}
