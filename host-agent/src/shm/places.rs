//! Places in shared memory for whole pieces of a tensor, which their receiver reads where they lie.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use switchsum_protocol::number::copy;
use switchsum_protocol::session::Arena;
use switchsum_protocol::worker::PIECE_BYTES;

use super::mapping::Mapping;

/// The most places in one direction: the width of their bitmap.
pub const MOST_PLACES: usize = 64;

/// One direction's places.
#[derive(Clone)]
pub struct Row {
    mapping: Arc<Mapping>,
    /// Where in that the bitmap of those in use is, and the first of them.
    bitmap: usize,
    start: usize,
    count: usize,
}

impl Row {
    /// Nothing else may use those parts of the mapping.
    pub fn new(mapping: Arc<Mapping>, bitmap: usize, start: usize, count: usize) -> Self {
        assert!(bitmap.is_multiple_of(8) && bitmap + 8 <= start && count <= MOST_PLACES);
        assert!(start + count * PIECE_BYTES <= mapping.bytes);
        Self { mapping, bitmap, start, count }
    }

    fn in_use(&self) -> &AtomicU64 {
        // SAFETY: it is aligned and in the mapping, and any bytes are a valid atomic integer.
        unsafe { self.mapping.base.add(self.bitmap).cast().as_ref() }
    }

    fn address(&self, place: usize, bytes: usize) -> Option<*mut u8> {
        let address = self.mapping.base.as_ptr().wrapping_add(self.start);
        (place < self.count && bytes <= PIECE_BYTES)
            .then(|| address.wrapping_add(place * PIECE_BYTES))
    }
}

pub struct Places {
    pub outgoing: Row,
    pub incoming: Row,
}

impl Arena for Places {
    fn put(&self, payload: &[u8]) -> Option<usize> {
        // The first free one is the likeliest to be in the cache.
        let place = self.outgoing.in_use().load(SeqCst).trailing_ones() as usize;
        let to = self.outgoing.address(place, payload.len())?;
        self.outgoing.in_use().fetch_or(1 << place, SeqCst);
        // SAFETY: the place is in the mapping, and the other side has let go of it.
        copy(unsafe { std::slice::from_raw_parts_mut(to, payload.len()) }, payload);
        Some(place)
    }

    fn take(&self, place: usize, bytes: usize) -> Option<Bytes> {
        self.incoming.address(place, bytes)?;
        Some(Bytes::from_owner(Piece { row: self.incoming.clone(), place, bytes }))
    }
}

struct Piece {
    row: Row,
    place: usize,
    bytes: usize,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the place is in the mapping, and the other side leaves it alone until this is dropped.
        let read = |from: *mut u8| unsafe { std::slice::from_raw_parts(from, self.bytes) };
        self.row.address(self.place, self.bytes).map_or(&[], read)
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.row.in_use().fetch_and(!(1 << self.place), SeqCst);
    }
}
