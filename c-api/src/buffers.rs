//! The caller's memory, lent to the host agent.

use std::ffi::c_void;
use std::ptr::{NonNull, slice_from_raw_parts_mut};

use switchsum::{DataType, Tensor};

use crate::status::{Result, invalid};

#[derive(Clone, Copy)]
pub struct Buffer(*mut [u8]);

impl Buffer {
    pub const EMPTY: Self = Self(slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0));

    /// The argument `name`, which has `shares` times `count` elements.
    pub fn new(
        name: &str,
        start: *const c_void,
        shares: usize,
        (count, data_type): (usize, DataType),
    ) -> Result<Self> {
        match count.checked_mul(shares * data_type.size()).filter(|it| *it <= isize::MAX as usize) {
            None => Err(invalid(format!("`count` is {count}, which no memory holds"))),
            Some(0) => Ok(Self::EMPTY),
            Some(bytes) if start.is_null() => {
                Err(invalid(format!("`{name}` is NULL, and must have {bytes} bytes")))
            }
            Some(bytes) => Ok(Self(slice_from_raw_parts_mut(start.cast_mut().cast(), bytes))),
        }
    }

    fn end(self) -> usize {
        self.0.addr().saturating_add(self.0.len())
    }
}

pub struct Buffers {
    input: Buffer,
    output: Buffer,
}

// SAFETY: the memory belongs to no thread.
unsafe impl Send for Buffers {}

impl Buffers {
    /// They may overlap only if the input is the output's `share`th part of its own length.
    pub fn new(input: Buffer, output: Buffer, share: Option<usize>) -> Result<Self> {
        let overlap = input.0.addr().max(output.0.addr()) < input.end().min(output.end());
        let is_in_place = |share| input.0.addr() == output.0.addr() + share * input.0.len();
        match overlap && !share.is_some_and(is_in_place) {
            true => Err(invalid("`input` and `output` overlap; give separate buffers")),
            false => Ok(Self { input, output }),
        }
    }

    pub fn in_place(data: Buffer) -> Self {
        Self { input: data, output: data }
    }
}

impl Tensor for Buffers {
    fn input(&mut self) -> &[u8] {
        // SAFETY: the header has the caller leave these bytes alone until the call ends, and
        // `&mut self` rules out a slice of the output at the same time.
        unsafe { &*self.input.0 }
    }

    fn output(&mut self) -> &mut [u8] {
        // SAFETY: as for the input.
        unsafe { &mut *self.output.0 }
    }
}
