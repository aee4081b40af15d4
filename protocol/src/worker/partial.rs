//! A slot's round so far, on a rank that merges chunks in place of a switch.

use crate::limits::{MAX_LANES, MIN_LANES};
use crate::number::{self, Widening};
use crate::wire::{CHECKS_DIFFER, Encoding, Header, Kind, LANE_BYTES, Packet};

/// Its chunks come over streams, so each comes exactly once.
#[derive(Clone, Default)]
pub struct Partial {
    header: Option<Header>,
    encoding: Encoding,
    lanes: Vec<u8>,
    scratch: Vec<u8>,
    senders: usize,
}

impl Partial {
    /// Merges a contribution, and says whether it now has all `senders`'.
    pub fn add(&mut self, packet: &Packet<'_>, senders: usize) -> bool {
        self.senders += 1;
        let header = self.header.get_or_insert(packet.header);
        if let Encoding::Floats(data_type, reduction) = packet.encoding {
            let is_chunk = (MIN_LANES..=MAX_LANES).contains(&(packet.chunk.len() / LANE_BYTES));
            if *header != packet.header || !is_chunk {
                header.check = CHECKS_DIFFER;
                return self.senders == senders;
            }
            let widening = Widening::new(data_type, reduction, senders, packet.chunk.len());
            widening.add(packet.chunk, &mut self.lanes, &mut self.scratch);
            if self.senders == senders {
                self.scratch.resize(packet.chunk.len(), 0);
                widening.narrow(packet.chunk, &mut self.lanes, &mut self.scratch);
                std::mem::swap(&mut self.lanes, &mut self.scratch);
                self.encoding = Encoding::Elements;
            }
            return self.senders == senders;
        }
        let is_alike = (self.encoding, self.lanes.len()) == (packet.encoding, packet.chunk.len());
        match header.kind.combine().filter(|_| *header == packet.header) {
            Some(_) if packet.chunk.is_empty() => {}
            Some(_) if self.lanes.is_empty() => {
                self.encoding = packet.encoding;
                self.lanes.extend_from_slice(packet.chunk);
            }
            Some(how) if is_alike => {
                number::merge(self.encoding, how, &mut self.lanes, packet.chunk)
            }
            _ => header.check = CHECKS_DIFFER,
        }
        self.senders == senders
    }

    /// The check that every sender sent, or [`CHECKS_DIFFER`].
    pub fn check(&self) -> u32 {
        self.header.map_or(CHECKS_DIFFER, |it| it.check)
    }

    /// Empty while no sender has brought any.
    pub fn lanes(&self) -> &[u8] {
        &self.lanes
    }

    pub fn result(&self) -> Option<Packet<'_>> {
        let header = Header { kind: Kind::Result, ..self.header? };
        Some(Packet { encoding: self.encoding, ..Packet::new(header, &self.lanes) })
    }

    pub fn clear(&mut self) {
        self.lanes.clear();
        (self.header, self.senders) = (None, 0);
    }
}
