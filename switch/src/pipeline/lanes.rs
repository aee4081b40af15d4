//! Stage `lanes`: overwrites, merges or reads a copy's lanes.

use switchsum_protocol::number::{Widening, merge};
use switchsum_protocol::wire::{Combine, Encoding, Packet};

use super::job_table::Job;
use super::round_tag::Event;

/// What compact packets add to a copy's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Content {
    /// That of its lanes, or `None` while no chunk of the round has had any.
    pub encoding: Option<Encoding>,
    /// The bitmap of the senders that want only a credit.
    pub declined: u64,
}

impl Content {
    /// That of a copy whose lanes are zeroed.
    pub const CLEARED: Self = Self { encoding: Some(Encoding::Lanes), declined: 0 };
}

/// By slot: the sum of its floats so far, which is wider than a chunk. One serves both copies, since
/// no round begins before the last is final. It takes no memory until floats come.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct WideSums {
    slots: usize,
    sums: Vec<Vec<u8>>,
    scratch: Vec<u8>,
}

impl WideSums {
    pub fn new(slots: usize) -> Self {
        Self { slots, sums: Vec::new(), scratch: Vec::new() }
    }
}

/// Returns the copy's lanes as the packet leaves them, if it has any. `is_full` says that all
/// senders are counted.
#[inline]
pub(super) fn apply<'a>(
    job: &Job,
    (lanes, content): (&'a mut [u8], &mut Content),
    (wide, slot): (&mut WideSums, usize),
    (event, is_full): (Event, bool),
    packet: &Packet<'_>,
) -> &'a [u8] {
    let &Packet { header, encoding, chunk, .. } = packet;
    let how = match event {
        Event::First => {
            *content = Content { encoding: None, declined: 0 };
            None
        }
        Event::ParentResult => {
            content.encoding = None;
            None
        }
        Event::Merge(how) => Some(how),
        _ => return content.encoding.map_or(&[], |_| lanes),
    };
    if packet.declines {
        content.declined |= 1 << header.sender.0;
    }
    match (encoding, content.encoding) {
        _ if chunk.is_empty() => {}
        // Only ranks in different calls do this, and the check tells them.
        (_, Some(held)) if held != encoding => {}
        (Encoding::Floats(data_type, reduction), held) => {
            let widening = Widening::new(data_type, reduction, job.senders.len(), chunk.len());
            wide.sums.resize(wide.slots, Vec::new());
            let sum = &mut wide.sums[slot];
            match held {
                None => widening.widen(chunk, sum),
                Some(_) => widening.add(chunk, sum, &mut wide.scratch),
            }
            content.encoding = Some(encoding);
            if is_full {
                widening.narrow(chunk, sum, lanes);
                content.encoding = Some(Encoding::Elements);
            }
        }
        (_, None) => {
            lanes.copy_from_slice(chunk);
            content.encoding = Some(encoding);
        }
        (_, Some(_)) => merge(encoding, how.unwrap_or(Combine::Add), lanes, chunk),
    }
    // Floats that never became a result have left the registers as they were.
    if is_full && matches!(content.encoding, Some(Encoding::Floats(..))) {
        content.encoding = None;
    }
    content.encoding.map_or(&[], |_| lanes)
}
