//! A file's elements, read a piece at a time.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use switchsum::DataType;

use super::{FileError, Source, swap_unless_native};
use crate::memory;

/// All tensors' elements, back to back.
pub(crate) struct Elements {
    storage: Storage,
    bytes: u64,
    big_endian: bool,
}

enum Storage {
    /// A regular file, and the byte at which they start.
    File(File, u64),
    /// It gives each piece once, in order.
    Pipe(Source),
    /// An array in Fortran order, and its shape. Each piece needs elements from all over it.
    Fortran(Vec<u8>, Vec<usize>),
}

impl Elements {
    /// The next `bytes` of `source`, which must be all that is left of it.
    pub(super) fn new(mut source: Source, bytes: u64, big_endian: bool) -> Result<Self, FileError> {
        let storage = match source.left {
            None => Storage::Pipe(source),
            Some(found) if found < bytes => return Err(cut(bytes, found)),
            Some(found) if found > bytes => return Err(FileError::Trailing(bytes)),
            Some(_) => {
                let start = source.reader.stream_position()?;
                Storage::File(source.reader.into_inner(), start)
            }
        };
        Ok(Self { storage, bytes, big_endian })
    }

    /// As [`new`](Self::new), for one array of `shape` in Fortran order.
    pub(super) fn fortran(
        mut source: Source,
        bytes: u64,
        big_endian: bool,
        shape: Vec<usize>,
    ) -> Result<Self, FileError> {
        let all = source.exactly(bytes, "elements")?;
        if !source.up_to(1)?.is_empty() {
            return Err(FileError::Trailing(bytes));
        }
        Ok(Self { storage: Storage::Fortran(all, shape), bytes, big_endian })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Lets pieces be read in any order, by copying a pipe to a temporary file.
    pub fn allow_any_order(&mut self) -> Result<(), FileError> {
        if let Storage::Pipe(source) = &mut self.storage {
            let mut copy = tempfile::tempfile()?;
            let found = io::copy(&mut (&mut source.reader).take(self.bytes), &mut copy)?;
            if found < self.bytes {
                return Err(cut(self.bytes, found));
            }
            self.finish()?;
            self.storage = Storage::File(copy, 0);
        }
        Ok(())
    }

    /// The `length` bytes from byte `at`, in native byte order and C order.
    pub fn read(
        &mut self,
        at: u64,
        length: usize,
        data_type: DataType,
    ) -> Result<Vec<u8>, FileError> {
        let mut piece =
            memory::with_capacity(length).map_err(|_| FileError::TooLarge(length as u64))?;
        match &mut self.storage {
            Storage::File(file, start) => {
                piece.resize(length, 0);
                file.read_exact_at(&mut piece, *start + at)?;
            }
            Storage::Pipe(source) => {
                let found = (&mut source.reader).take(length as u64).read_to_end(&mut piece)?;
                if found < length {
                    return Err(cut(self.bytes, at + found as u64));
                }
            }
            Storage::Fortran(all, shape) => {
                piece.resize(length, 0);
                let first = at as usize / data_type.size();
                match data_type.size() {
                    1 => to_c_order::<1>(shape, all, first, &mut piece),
                    2 => to_c_order::<2>(shape, all, first, &mut piece),
                    4 => to_c_order::<4>(shape, all, first, &mut piece),
                    _ => to_c_order::<8>(shape, all, first, &mut piece),
                }
            }
        }
        swap_unless_native(self.big_endian, data_type, &mut piece);
        Ok(piece)
    }

    /// Fails if a pipe goes on after its last element.
    pub fn finish(&mut self) -> Result<(), FileError> {
        let Storage::Pipe(source) = &mut self.storage else { return Ok(()) };
        if source.up_to(1)?.is_empty() { Ok(()) } else { Err(FileError::Trailing(self.bytes)) }
    }
}

fn cut(wanted: u64, found: u64) -> FileError {
    FileError::Cut { part: "elements", wanted, found }
}

/// Fills `c` from element `first` on. In Fortran order the first index runs fastest, and in C order
/// the last.
fn to_c_order<const SIZE: usize>(shape: &[usize], fortran: &[u8], first: usize, c: &mut [u8]) {
    let fortran = fortran.as_chunks::<SIZE>().0;
    let strides = shape.iter().scan(1, |next, side| Some(std::mem::replace(next, *next * side)));
    let mut axes: Vec<_> = shape.iter().zip(strides).map(|(&side, by)| (0, side, by)).collect();
    let (mut from, mut rest) = (0, first);
    for (index, side, stride) in axes.iter_mut().rev() {
        (*index, rest) = (rest % *side, rest / *side);
        from += *index * *stride;
    }
    for element in c.as_chunks_mut().0 {
        *element = fortran[from];
        for (index, side, stride) in axes.iter_mut().rev() {
            *index += 1;
            from += *stride;
            if index < side {
                break;
            }
            *index = 0;
            from -= *side * *stride;
        }
    }
}
