//! The program's buffers, as bytes.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use switchsum::Tensor;

use crate::abi::{Handle, Mpi, pmpi};

/// A call's input and output.
pub enum Buffers<'a> {
    InPlace(&'a mut [u8]),
    Apart(&'a [u8], &'a mut [u8]),
}

impl Tensor for Buffers<'_> {
    fn input(&mut self) -> &[u8] {
        match self {
            Self::InPlace(it) => it,
            Self::Apart(it, _) => it,
        }
    }

    fn output(&mut self) -> &mut [u8] {
        let (Self::InPlace(it) | Self::Apart(_, it)) = self;
        it
    }
}

/// # Safety
///
/// `start` is a buffer of `length` bytes that the program has given to the current call.
pub unsafe fn bytes<'a>(start: *const c_void, length: usize) -> &'a mut [u8] {
    match length {
        0 => &mut [],
        // SAFETY: the caller's promise. A buffer that the program gave as constant is never written.
        _ => unsafe { std::slice::from_raw_parts_mut(start.cast_mut().cast(), length) },
    }
}

/// Elements of any datatype. Ranks may describe the same data by different ones, so for a broadcast or
/// an all-gather the datatype cannot decide whether we take the call over.
#[derive(Clone, Copy)]
pub struct Elements {
    start: *const c_void,
    count: c_int,
    datatype: Handle,
    is_dense: bool,
    pub length: usize,
}

impl Elements {
    /// `None` for what is invalid, or more than `MPI_Pack` takes.
    ///
    /// # Safety
    ///
    /// As for [`bytes`].
    pub unsafe fn new(
        mpi: &Mpi,
        start: *const c_void,
        count: c_int,
        datatype: Handle,
    ) -> Option<Self> {
        let length = usize::try_from(count).ok()?.checked_mul(mpi.size(datatype)?)?;
        let is_dense = mpi.is_dense(datatype) || length == 0;
        let is_usable =
            c_int::try_from(length).is_ok() && !(is_dense && length > 0 && start.is_null());
        is_usable.then_some(Self { start, count, datatype, is_dense, length })
    }

    /// Gives `work` their bytes: those in memory, or a packed copy if they are read. Unless `work` only
    /// reads, it must fill them.
    pub fn with_bytes<E>(
        self,
        comm: Handle,
        (is_read, is_written): (bool, bool),
        work: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { start, count, datatype, is_dense, length } = self;
        if is_dense {
            // SAFETY: the promise that `new` was given.
            return work(unsafe { bytes(start, length) });
        }
        let mut packed = vec![0; length];
        if is_read {
            // SAFETY: as above, and `packed` has that length.
            unsafe {
                pmpi!(Pack(
                    start => *const c_void, count => c_int, datatype => Handle,
                    packed.as_mut_ptr() => *mut u8, length as c_int => c_int, &mut 0 => *mut c_int,
                    comm => Handle
                ))
            };
        }
        work(&mut packed)?;
        if is_written {
            // SAFETY: as above.
            unsafe {
                pmpi!(Unpack(
                    packed.as_ptr() => *const u8, length as c_int => c_int, &mut 0 => *mut c_int,
                    start => *const c_void, count => c_int, datatype => Handle, comm => Handle
                ))
            };
        }
        Ok(())
    }
}
