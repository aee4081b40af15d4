//! `libswitchsum.so`. `include/switchsum.h` describes each function, and the duties of its callers.
#![allow(unsafe_code)]

mod buffers;
mod calls;
mod group;
mod handle;
mod status;
