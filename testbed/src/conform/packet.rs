//! A packet of a case, and how it is shown.

use std::fmt;

use serde::ser::{Serialize, SerializeStruct, Serializer};
use switchsum_protocol::wire::{self, Encoding, Header, LANE_BYTES, ParseError};

/// Lanes that are shown of a chunk.
const SHOWN: usize = 4;

/// A UDP payload, and the host that sent or got it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Packet {
    /// The host, by its rank.
    pub rank: usize,
    /// The UDP port on that host.
    pub port: u16,
    /// The payload.
    pub bytes: Vec<u8>,
}

fn lanes(chunk: &[u8]) -> impl Iterator<Item = i32> {
    chunk.as_chunks::<LANE_BYTES>().0.iter().map(|lane| i32::from_be_bytes(*lane))
}

impl Packet {
    /// Reads either version, and a header of version 1 that lacks its chunk too.
    fn parse(&self) -> Result<wire::Packet<'_>, ParseError> {
        let plain = Header::parse(&self.bytes);
        plain
            .map(|(header, chunk)| wire::Packet::new(header, chunk))
            .or_else(|_| wire::Packet::parse(&self.bytes))
    }

    /// The first lane in which two chunks differ, and its two values.
    pub(super) fn first_difference(&self, other: &Self) -> Option<(usize, (i32, i32))> {
        let [ours, theirs] = [self, other].map(|it| Some(Header::parse(&it.bytes).ok()?.1));
        lanes(ours?).zip(lanes(theirs?)).enumerate().find(|(_, (ours, theirs))| ours != theirs)
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank{}:{} ", self.rank, self.port)?;
        let wire::Packet { header, encoding, declines, chunk, .. } = match self.parse() {
            Ok(parsed) => parsed,
            Err(why) => return write!(f, "{} bytes: {why}", self.bytes.len()),
        };
        let Header { kind, job, epoch, sender, slot, round, check } = header;
        let kind = format!("{kind:?}").to_lowercase();
        write!(f, "{kind} job={job} epoch={:08x} sender={sender} ", epoch.0)?;
        write!(f, "slot={slot} round={round} check={check}")?;
        if declines {
            f.write_str(" declines")?;
        }
        if chunk.is_empty() {
            return Ok(());
        }
        if encoding != Encoding::Lanes {
            return write!(
                f,
                " {encoding:?} {:02x?} {} bytes",
                &chunk[..chunk.len().min(SHOWN * LANE_BYTES)],
                chunk.len()
            );
        }
        let first: Vec<_> = lanes(chunk).take(SHOWN).map(|lane| lane.to_string()).collect();
        write!(f, " [{} ...] {} bytes", first.join(" "), chunk.len())
    }
}

impl Serialize for Packet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hex: String = self.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        let mut packet = serializer.serialize_struct("Packet", 4)?;
        packet.serialize_field("rank", &self.rank)?;
        packet.serialize_field("port", &self.port)?;
        packet.serialize_field("text", &self.to_string())?;
        packet.serialize_field("hex", &hex)?;
        packet.end()
    }
}
