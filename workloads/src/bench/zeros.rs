//! Which blocks of a call's tensor are zero on all ranks.

use std::ops::Range;

use switchsum_protocol::number::BLOCK;

/// A share of the blocks. They are evenly spread, and shift by one block each call.
#[derive(Clone, Copy)]
pub(super) struct Zeros(pub f64);

impl Zeros {
    /// Cuts some elements of a call's tensor into runs, and says of each whether it is zero.
    pub fn runs(
        self,
        call: usize,
        mut elements: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, bool)> {
        let among_first = move |blocks: usize| (blocks as f64 * self.0) as usize;
        std::iter::from_fn(move || {
            let (start, block) = (elements.start, elements.start / BLOCK);
            let end = if self.0 == 0.0 { usize::MAX } else { (block + 1) * BLOCK };
            elements.start = end.min(elements.end);
            let is_zero = among_first(call + block + 1) > among_first(call + block);
            (start < elements.start).then_some((start..elements.start, is_zero))
        })
    }
}
