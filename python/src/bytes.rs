//! NumPy's memory, lent to the host agent.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use switchsum::{DataType, Tensor, add_floats};

/// The memory of a flat, contiguous array of `uint8`.
struct Bytes {
    start: NonNull<u8>,
    length: usize,
    /// NumPy neither frees nor moves an array's memory while a reference to it exists. Unlike an
    /// exported buffer, a reference can be dropped on a thread that does not hold the GIL.
    _array: Py<PyAny>,
}

// SAFETY: the memory belongs to no thread, and `_array` travels with the pointer.
unsafe impl Send for Bytes {}

impl Bytes {
    fn of(array: &Bound<'_, PyAny>, is_written: bool) -> PyResult<Self> {
        let py = array.py();
        let interface = array.getattr(intern!(py, "__array_interface__"))?;
        let (address, is_read_only): (usize, bool) =
            interface.get_item(intern!(py, "data"))?.extract()?;
        // Every element has at least one byte, so this many bytes exist whatever the type.
        let (length,): (usize,) = interface.get_item(intern!(py, "shape"))?.extract()?;
        let is_strided = !interface.get_item(intern!(py, "strides"))?.is_none();
        if is_strided || (is_written && is_read_only) {
            return Err(PyValueError::new_err("the array must be contiguous and writable"));
        }
        let start = match NonNull::new(std::ptr::with_exposed_provenance_mut(address)) {
            Some(start) => start,
            None if length == 0 => NonNull::dangling(),
            None => return Err(PyValueError::new_err("the array has no memory")),
        };
        Ok(Self { start, length, _array: array.clone().unbind() })
    }
}

/// A call's input and output, which may be the same memory, and its rounding error, which is not.
pub struct Buffers {
    input: Bytes,
    output: Bytes,
    error: Option<Bytes>,
}

impl Buffers {
    pub fn new(
        input: &Bound<'_, PyAny>,
        output: &Bound<'_, PyAny>,
        error: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let error = error.map(|it| Bytes::of(it, true)).transpose()?;
        Ok(Self { input: Bytes::of(input, false)?, output: Bytes::of(output, true)?, error })
    }

    /// For a call in place: adds an earlier call's rounding error to the elements.
    pub fn feed_error_back(&mut self, data_type: DataType) {
        let Some(error) = &self.error else { return };
        // SAFETY: as for the input, and `Call` in Python refuses an error that overlaps the output.
        let error = unsafe { std::slice::from_raw_parts(error.start.as_ptr(), error.length) };
        add_floats(data_type, self.output(), error);
    }
}

impl Tensor for Buffers {
    fn input(&mut self) -> &[u8] {
        // SAFETY: the array keeps `length` bytes alive, and `&mut self` rules out a slice of the
        // output at the same time. As with NumPy's own routines that release the GIL, the caller
        // must leave the array alone until the call ends.
        unsafe { std::slice::from_raw_parts(self.input.start.as_ptr(), self.input.length) }
    }

    fn output(&mut self) -> &mut [u8] {
        // SAFETY: as for the input, and `Bytes::of` saw that the array is writable.
        unsafe { std::slice::from_raw_parts_mut(self.output.start.as_ptr(), self.output.length) }
    }

    fn rounding_error(&mut self) -> Option<&mut [u8]> {
        let error = self.error.as_ref()?;
        // SAFETY: as for the output.
        Some(unsafe { std::slice::from_raw_parts_mut(error.start.as_ptr(), error.length) })
    }
}
