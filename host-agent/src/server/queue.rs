//! Bytes that wait for a control connection, and the bound on them.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use switchsum_protocol::limits::MAX_REPLY_BYTES;

/// What any connection may have waiting.
const ALLOWANCE: usize = 64 << 10;
/// What all connections may have waiting, once one is past its allowance.
const BUDGET: usize = 4 * MAX_REPLY_BYTES;

/// What one connection has yet to write.
#[derive(Default)]
pub struct SendQueue {
    parts: VecDeque<Bytes>,
    bytes: usize,
}

impl SendQueue {
    /// Adds bytes, and says whether it is time to ask [`slowest_over_budget`].
    pub fn push(&mut self, bytes: Bytes) -> bool {
        self.bytes += bytes.len();
        self.parts.push_back(bytes);
        self.bytes > ALLOWANCE
    }

    /// Offers bytes to `write` until it takes none or fails.
    pub fn drain<E>(&mut self, mut write: impl FnMut(&[u8]) -> Result<usize, E>) -> Result<(), E> {
        while let Some(part) = self.parts.front_mut() {
            let written = write(part)?;
            part.advance(written);
            self.bytes -= written;
            if part.is_empty() {
                self.parts.pop_front();
            } else if written == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Whether all is written.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }
}

/// The connection to drop, if the queues are past their budget: the one that is furthest behind.
pub fn slowest_over_budget<'a, K>(queues: impl Iterator<Item = (K, &'a SendQueue)>) -> Option<K> {
    let mut total = 0;
    let longest = queues.inspect(|(_, queue)| total += queue.bytes).max_by_key(|(_, q)| q.bytes);
    longest.filter(|_| total > BUDGET).map(|(key, _)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reader_that_is_furthest_behind_is_dropped_once_the_budget_is_spent() {
        let reply = Bytes::from(vec![0; MAX_REPLY_BYTES]);
        let mut queues = [SendQueue::default(), SendQueue::default()];
        for index in [0, 1, 1, 1] {
            assert!(queues[index].push(reply.clone()));
        }
        assert_eq!(slowest_over_budget(queues.iter().enumerate()), None);
        queues[0].push(Bytes::from_static(b"x"));
        assert_eq!(slowest_over_budget(queues.iter().enumerate()), Some(1));
    }
}
