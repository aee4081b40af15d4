//! Two byte rings in shared memory, one for each direction of a connection.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, IoSlice};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{MapFlags, ProtFlags};

/// The bytes of all the rings that a rank writes to, within these bounds for each. More would leave
/// the cache, and less would have ranks that share a core take turns too often.
const TOTAL_BYTES: usize = 2 << 20;
const LEAST_BYTES: usize = 128 << 10;
const MOST_BYTES: usize = 512 << 10;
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
}

pub struct Rings {
    base: NonNull<u8>,
    /// Bytes in each.
    size: usize,
    /// Which of them this side writes to.
    own: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Rings {}

#[cfg(target_os = "linux")]
fn anonymous_file(bytes: usize) -> io::Result<File> {
    let file = rustix::fs::memfd_create("switchsum", rustix::fs::MemfdFlags::CLOEXEC)?;
    // Not just a length: a page that could not be had later would kill the process.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)?;
    Ok(file.into())
}

#[cfg(not(target_os = "linux"))]
fn anonymous_file(_: usize) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Rings {
    /// New rings for a job of `world` ranks, and the file for the other side to [`Rings::adopt`].
    pub fn create(world: usize) -> io::Result<(File, Self)> {
        let size = (TOTAL_BYTES / world.next_power_of_two()).clamp(LEAST_BYTES, MOST_BYTES);
        let file = anonymous_file(HEAD_BYTES + 2 * size)?;
        let rings = Self::map(&file, 0)?;
        Ok((file, rings))
    }

    pub fn adopt(file: &File) -> io::Result<Self> {
        Self::map(file, 1)
    }

    fn map(file: &File, own: usize) -> io::Result<Self> {
        let size = (file.metadata()?.len() as usize).saturating_sub(HEAD_BYTES) / 2;
        if size == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (bytes, access) = (HEAD_BYTES + 2 * size, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0)
        }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, size, own })
    }

    fn counts(&self, ring: usize) -> &Counts {
        const { assert!(2 * size_of::<Counts>() <= HEAD_BYTES) };
        // SAFETY: the first page is aligned and holds both, and any bytes are valid atomic integers.
        unsafe { self.base.cast::<Counts>().add(ring).as_ref() }
    }

    /// Where byte `count` of a ring is, and how many of the `wanted` bytes follow before it wraps.
    fn run(&self, ring: usize, count: u64, wanted: usize) -> (*mut u8, usize) {
        let at = (count % self.size as u64) as usize;
        (
            self.base.as_ptr().wrapping_add(HEAD_BYTES + ring * self.size + at),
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
                unsafe { to.copy_from_nonoverlapping(rest.as_ptr(), length) };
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

impl Drop for Rings {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing that borrows from it outlives `self`.
        let _ =
            unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), HEAD_BYTES + 2 * self.size) };
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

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
