//! Two byte rings in shared memory, one for each direction of a connection.
//!
//! The memory is a page of counts, the two rings, and then the two directions' [`Places`].

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use switchsum_protocol::number::copy;
use switchsum_protocol::worker::PIECE_BYTES;

use super::mapping::{Mapping, anonymous_file};
use super::places::{MOST_PLACES, Places, Row};

/// The bytes of all the rings that a rank writes to, within these bounds for each. More would leave
/// the cache, and less would have ranks that share a core take turns too often.
const TOTAL_BYTES: usize = 2 << 20;
const LEAST_BYTES: usize = 128 << 10;
const MOST_BYTES: usize = 512 << 10;
/// A direction's places hold this many times its ring: a window of inputs, and one of results.
const PLACE_RINGS: usize = 3;
/// The page in front of the rings, which holds their [`Counts`].
const HEAD_BYTES: usize = 4096;

/// A number in a cache line of its own.
#[repr(align(128))]
struct Shared(AtomicU64);

#[repr(C)]
struct Counts {
    written: Shared,
    read: Shared,
    /// Not zero while the reader has a wake-up coming.
    is_woken: Shared,
    /// Not zero while the writer waits for room.
    wants_room: Shared,
    /// The bitmap of that direction's places.
    in_use: Shared,
}

pub struct Rings {
    mapping: Arc<Mapping>,
    /// Bytes in each.
    size: usize,
    /// Which of them this side writes to.
    own: usize,
}

impl Rings {
    /// New rings for a job of `world` ranks, and the file for the other side to [`Rings::adopt`].
    pub fn create(world: usize) -> io::Result<(File, Self)> {
        let size = (TOTAL_BYTES / world.next_power_of_two()).clamp(LEAST_BYTES, MOST_BYTES);
        let file = anonymous_file(HEAD_BYTES + 2 * (1 + PLACE_RINGS) * size)?;
        let rings = Self::map(&file, 0)?;
        Ok((file, rings))
    }

    pub fn adopt(file: &File) -> io::Result<Self> {
        Self::map(file, 1)
    }

    fn map(file: &File, own: usize) -> io::Result<Self> {
        let mapping = Arc::new(Mapping::of(file)?);
        match mapping.bytes.saturating_sub(HEAD_BYTES) / (2 * (1 + PLACE_RINGS)) {
            0 => Err(io::ErrorKind::InvalidData.into()),
            size => Ok(Self { mapping, size, own }),
        }
    }

    pub fn places(&self) -> Places {
        let row = |ring: usize| {
            let bitmap = ring * size_of::<Counts>() + std::mem::offset_of!(Counts, in_use);
            let (bytes, first) = (PLACE_RINGS * self.size, HEAD_BYTES + 2 * self.size);
            Row::new(
                self.mapping.clone(),
                bitmap,
                first + ring * bytes,
                MOST_PLACES.min(bytes / PIECE_BYTES),
            )
        };
        Places { outgoing: row(self.own), incoming: row(1 - self.own) }
    }

    fn counts(&self, ring: usize) -> &Counts {
        const { assert!(2 * size_of::<Counts>() <= HEAD_BYTES) };
        // SAFETY: the first page is aligned and holds both, and any bytes are valid atomic integers.
        unsafe { self.mapping.base.cast::<Counts>().add(ring).as_ref() }
    }

    /// Where byte `count` of a ring is, and how many of the `wanted` bytes follow before it wraps.
    fn run(&self, ring: usize, count: u64, wanted: usize) -> (*mut u8, usize) {
        let at = (count % self.size as u64) as usize;
        (
            self.mapping.base.as_ptr().wrapping_add(HEAD_BYTES + ring * self.size + at),
            wanted.min(self.size - at),
        )
    }

    /// Writes what fits. Returns how much that is, and whether the other side must be woken.
    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> (usize, bool) {
        let counts = self.counts(self.own);
        let start = counts.written.0.load(SeqCst);
        let mut count = start;
        let room = |count: u64| {
            self.size.saturating_sub(count.wrapping_sub(counts.read.0.load(SeqCst)) as usize)
        };
        'slices: for slice in slices {
            let mut rest = &slice[..];
            while !rest.is_empty() {
                if room(count) == 0 {
                    counts.wants_room.0.store(1, SeqCst);
                    // The reader may have made room just before it could see that.
                    if room(count) == 0 {
                        break 'slices;
                    }
                }
                let (to, length) = self.run(self.own, count, rest.len().min(room(count)));
                // SAFETY: the run is in the mapping, and the reader leaves it alone until it is counted.
                copy(unsafe { std::slice::from_raw_parts_mut(to, length) }, &rest[..length]);
                (rest, count) = (&rest[length..], count.wrapping_add(length as u64));
            }
        }
        counts.written.0.store(count, SeqCst);
        (
            count.wrapping_sub(start) as usize,
            count != start && counts.is_woken.0.swap(1, SeqCst) == 0,
        )
    }

    /// Gives `take` all that has been written so far. Says whether the other side must be woken.
    pub fn read(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        let (ring, counts) = (1 - self.own, self.counts(1 - self.own));
        counts.is_woken.0.store(0, SeqCst);
        let mut count = counts.read.0.load(SeqCst);
        let mut left = self.size.min(counts.written.0.load(SeqCst).wrapping_sub(count) as usize);
        let has_any = left > 0;
        while left > 0 {
            let (from, length) = self.run(ring, count, left);
            // SAFETY: the run is in the mapping, and the writer leaves it alone until it is counted.
            take(unsafe { std::slice::from_raw_parts(from, length) });
            (left, count) = (left - length, count.wrapping_add(length as u64));
        }
        counts.read.0.store(count, SeqCst);
        has_any && counts.wants_room.0.swap(0, SeqCst) != 0
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use switchsum_protocol::session::Arena;

    use super::*;

    #[test]
    fn a_place_is_not_used_again_while_its_piece_is_held() {
        let (file, rings) = Rings::create(256).unwrap();
        let (sender, receiver) = (rings.places(), Rings::adopt(&file).unwrap().places());
        let places: Vec<_> = (0..=255).map_while(|it| sender.put(&[it; PIECE_BYTES])).collect();
        let mut pieces: Vec<_> =
            places.iter().map(|&it| receiver.take(it, PIECE_BYTES).unwrap()).collect();
        assert_eq!(pieces.len(), PLACE_RINGS * LEAST_BYTES / PIECE_BYTES);
        assert!(
            receiver.put(&[255; PIECE_BYTES]).is_some() && receiver.take(pieces.len(), 1).is_none()
        );
        drop(pieces.pop());
        assert_eq!([sender.put(&[255]), sender.put(&[255])], [places.last().copied(), None]);
        assert!(pieces.iter().zip(0..).all(|(piece, it)| *piece == [it; PIECE_BYTES][..]));
    }

    #[test]
    fn bytes_keep_their_order_across_the_wrap_and_each_side_is_woken_once() {
        let (file, mut writer) = Rings::create(256).unwrap();
        let mut reader = Rings::adopt(&file).unwrap();
        let sent: Vec<u8> = (0..3 * LEAST_BYTES).map(|it| (it % 251) as u8).collect();
        let mut received = Vec::new();
        let mut write = |from: usize, to: usize| writer.write(&[IoSlice::new(&sent[from..to])]);
        assert_eq!([write(0, 7), write(7, 10)], [(7, true), (3, false)]);
        assert!(!reader.read(|it| received.extend_from_slice(it)));
        assert_eq!(write(10, sent.len()), (LEAST_BYTES, true));
        assert_eq!(write(10 + LEAST_BYTES, sent.len()), (0, false));
        assert!(reader.read(|it| received.extend_from_slice(it)), "the writer waits for room");
        assert_eq!(received, sent[..10 + LEAST_BYTES]);
    }
}
