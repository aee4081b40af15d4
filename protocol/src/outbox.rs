//! Bytes that wait for room in a TCP connection.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

use bytes::{Buf, Bytes};

/// Frames in one write.
const GATHER: usize = 32;

/// Goes with each frame of a call, and so tells when the kernel has them all. A call ends only
/// then, so that its rank may exit at once.
#[derive(Clone, Default)]
pub struct Receipt(Arc<()>);

impl Receipt {
    pub fn is_written(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

#[derive(Default)]
pub struct Outbox {
    frames: VecDeque<(Bytes, Option<Receipt>)>,
    bytes: usize,
}

impl Outbox {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the next frame belongs to a call.
    pub fn has_data(&self) -> bool {
        self.frames.front().is_some_and(|(_, receipt)| receipt.is_some())
    }

    pub fn push(&mut self, frame: Bytes, receipt: Option<&Receipt>) {
        self.bytes += frame.len();
        self.frames.push_back((frame, receipt.cloned()));
    }

    /// Drops the calls' frames, but for the first, which may be partly written.
    pub fn drop_data(&mut self) {
        if let Some((_, receipt)) = self.frames.front_mut() {
            *receipt = None;
        }
        self.frames.retain(|(_, receipt)| receipt.is_none());
        self.bytes = self.frames.iter().map(|(frame, _)| frame.len()).sum();
    }

    /// Offers the frames to `write`, which says how many bytes it took, and returns their total.
    pub fn write(&mut self, mut write: impl FnMut(&[IoSlice<'_>]) -> usize) -> usize {
        let before = self.bytes;
        while self.bytes > 0 {
            let (mut slices, mut offered) = ([IoSlice::new(&[]); GATHER], 0);
            for (slice, (frame, _)) in slices.iter_mut().zip(&self.frames) {
                *slice = IoSlice::new(frame);
                offered += frame.len();
            }
            let written = write(&slices[..self.frames.len().min(GATHER)]);
            self.advance(written);
            if written < offered {
                break;
            }
        }
        before - self.bytes
    }

    fn advance(&mut self, mut written: usize) {
        self.bytes -= written;
        while let Some((frame, _)) = self.frames.front_mut() {
            if written < frame.len() {
                return frame.advance(written);
            }
            written -= frame.len();
            self.frames.pop_front();
        }
    }
}
