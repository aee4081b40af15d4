//! Payloads that stay in memory which two ranks share, while only their heads go down the stream.

use bytes::Bytes;

/// Places in such memory, for one connection. It spares a payload two copies of three.
pub trait Arena: Send {
    /// Copies `payload` to a free place for the other rank, if there is one that holds it.
    fn put(&self, payload: &[u8]) -> Option<usize>;

    /// So many `bytes` that the other rank has put at `place`, unless it cannot have. Dropping them
    /// frees the place.
    fn take(&self, place: usize, bytes: usize) -> Option<Bytes>;
}
