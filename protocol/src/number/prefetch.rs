//! Asks the CPU early for memory that a loop is about to reach.
//!
//! Tensors and registers are walked a chunk at a time, with other work between. The CPU's own
//! prefetcher loses the trail there and at each page's end.

/// Bytes in a cache line.
pub(super) const LINE: usize = 64;
/// Far enough to hide a miss in the page table as well as in the cache.
const DISTANCE: usize = 4096;

/// Fetches the lines that lie [`DISTANCE`] past `bytes`. They need not exist.
#[inline(always)]
pub(super) fn beyond(bytes: &[u8]) {
    for offset in (0..bytes.len()).step_by(LINE) {
        fetch(bytes.as_ptr().wrapping_add(offset + DISTANCE));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn fetch(address: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

    fearless_simd::kernel!(
        #[inline(always)]
        fn hint(_sse2: Sse2, address: *const u8) {
            _mm_prefetch::<_MM_HINT_T0>(address.cast());
        }
    );
    if let Some(sse2) = fearless_simd::Level::baseline().as_sse2() {
        hint(sse2, address);
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn fetch(_: *const u8) {}

/// Copies a long run of a tensor, or of memory that another core has written. From about 2 KiB the C
/// library uses `rep movsb`, which on AMD Zen made a sum on one host a quarter slower.
pub fn copy(to: &mut [u8], from: &[u8]) {
    const STEP: usize = 1024;
    assert_eq!(to.len(), from.len());
    for (to, from) in to.chunks_mut(STEP).zip(from.chunks(STEP)) {
        beyond(from);
        beyond(to);
        to.copy_from_slice(from);
    }
}
