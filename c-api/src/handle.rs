//! Calls in the background.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::buffers::Buffers;
use crate::status::{null, status};

pub enum Handle {
    Operation(switchsum::Handle<Buffers>),
    Transfer(switchsum::Handle<(Buffers, Option<usize>)>),
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_wait_for(handle: Option<&Handle>, seconds: f64) -> c_int {
    let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX);
    c_int::from(match handle {
        Some(Handle::Operation(it)) => it.wait_for(timeout),
        Some(Handle::Transfer(it)) => it.wait_for(timeout),
        // So that a loop ends, and `switchsum_wait` reports it.
        None => true,
    })
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_wait(
    handle: Option<Box<Handle>>,
    peer: Option<&mut MaybeUninit<c_int>>,
) -> c_int {
    status(|| {
        let peer = peer.map(|it| it.write(-1));
        let other_end = match *handle.ok_or_else(|| null("handle"))? {
            Handle::Operation(it) => it.wait().map(|_| None)?,
            Handle::Transfer(it) => it.wait()?.1,
        };
        peer.into_iter().zip(other_end).for_each(|(peer, rank)| *peer = rank as c_int);
        Ok(())
    })
}
