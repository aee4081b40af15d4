//! Locks that outlast a panic: it breaks the group, which must still be closed.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How often a waiting thread asks the interrupt hook.
pub const TICK: Duration = Duration::from_millis(50);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
