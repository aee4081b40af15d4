//! Bytes of one frame. Large buffers are kept for reuse: an allocator gives a window's worth back to
//! the kernel each time that it drains, and faulting that in again cost a fifth of a call on one host.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use super::frame::MAX_PAYLOAD_BYTES;

/// A shorter buffer is the allocator's.
const LARGE_BYTES: usize = 8 << 10;
/// Room for any payload and its head.
const CAPACITY: usize = MAX_PAYLOAD_BYTES + 256;
/// About the frames that a rank has in both directions at once.
const MOST_KEPT: usize = 128;

thread_local! {
    static KEPT: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    /// An empty one with room for so many bytes.
    pub fn with_room(bytes: usize) -> Self {
        Self(match (LARGE_BYTES..=CAPACITY).contains(&bytes) {
            true => KEPT.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(CAPACITY)),
            false => Vec::with_capacity(bytes),
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.0.capacity() == CAPACITY {
            self.0.clear();
            // It fails only while the thread ends.
            let _ = KEPT.try_with(|kept| {
                let mut kept = kept.borrow_mut();
                if kept.len() < MOST_KEPT {
                    kept.push(std::mem::take(&mut self.0));
                }
            });
        }
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
