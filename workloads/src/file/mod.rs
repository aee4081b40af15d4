//! Tensor files: NumPy's `.npy`, and `.safetensors`.

mod elements;
mod npy;
mod output;
mod safetensors;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use switchsum::DataType;

pub(crate) use elements::Elements;
pub use output::Output;

use crate::memory;

/// Bytes of memory for each byte of a list of tensors, once it is parsed and indexed.
pub(crate) const PARSED_SIZE: usize = 12;

/// What is wrong with a tensor file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// It could not be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is of some other format.
    #[error("it is {0}; give a file from numpy.save or safetensors' save_file")]
    OtherFormat(&'static str),
    /// It ends early.
    #[error("it is cut short: its {part} should take {wanted} bytes, but only {found} follow")]
    Cut {
        /// The part in which it ends.
        part: &'static str,
        /// The bytes that this part should have.
        wanted: u64,
        /// The bytes that it has.
        found: u64,
    },
    /// It goes on after its last tensor.
    #[error("more bytes follow the {0} that its header describes; save one array or set to a file")]
    Trailing(u64),
    /// Its header cannot be understood.
    #[error("its header is damaged: {0}")]
    Header(String),
    /// It holds a type that cannot be reduced.
    #[error(
        "{0} is not supported; convert it to one of f32, f16, bf16, f64, i8, u8, i16, i32, i64, bool"
    )]
    Type(String),
    /// A part of it that must be in memory does not fit.
    #[error(
        "this host has no room for {0} bytes of it; split it into smaller files, or save an array \
         in C order"
    )]
    TooLarge(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Format {
    Npy,
    Safetensors,
}

impl Format {
    pub const ALL: [Self; 2] = [Self::Npy, Self::Safetensors];

    pub fn extension(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Safetensors => "safetensors",
        }
    }
}

/// A tensor without its elements.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tensor {
    /// Empty for the one array of a `.npy` file.
    pub name: String,
    pub data_type: DataType,
    pub shape: Vec<usize>,
}

impl Tensor {
    /// Bytes of elements, unless that overflows.
    pub fn bytes(&self) -> Option<usize> {
        self.shape.iter().try_fold(self.data_type.size(), |bytes, &side| bytes.checked_mul(side))
    }
}

/// An open file, whose header is read and whose elements are still to be.
pub(crate) struct TensorFile {
    pub format: Format,
    /// What to write before the elements to make a file of these tensors, little-endian and in C order.
    pub header: Vec<u8>,
    /// In the order of their elements.
    pub tensors: Vec<Tensor>,
    pub elements: Elements,
}

impl TensorFile {
    /// Opens a file or a pipe. Its first bytes tell the format, whatever its name.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let file = File::open(path)?;
        let left = Some(file.metadata()?).filter(|it| it.is_file()).map(|it| it.len());
        let mut source = Source { reader: BufReader::new(file), left };
        let start = source.up_to(8)?;
        let next = source.reader.fill_buf()?.first().copied();
        match (<[u8; 8]>::try_from(&start[..]), next) {
            (Ok([0x93, b'N', b'U', b'M', b'P', b'Y', major, minor]), _) => {
                npy::read([major, minor], source)
            }
            // This format has no magic number: it opens with the length of a JSON object.
            (Ok(length), Some(b'{'))
            | (Ok(length @ [.., 0, 0, 0, 0]), None | Some(b' ' | b'\n')) => {
                safetensors::read(length, source)
            }
            _ => Err(FileError::OtherFormat(guess_format(&start))),
        }
    }
}

fn guess_format(start: &[u8]) -> &'static str {
    match start {
        [] => "empty",
        [b'P', b'K', ..] => "a zip archive, as from numpy.savez or torch.save",
        [0x1f, 0x8b, ..] => "compressed with gzip",
        b"version " => "a Git LFS pointer, not yet replaced by `git lfs pull`",
        _ if start.len() < 8 => "cut short, before its header",
        _ => "neither .npy nor .safetensors",
    }
}

/// Reads a file without trusting the lengths in its header.
struct Source {
    reader: BufReader<File>,
    /// Unread bytes, unless it is a pipe.
    left: Option<u64>,
}

impl Source {
    fn up_to(&mut self, count: u64) -> Result<Vec<u8>, FileError> {
        // A pipe's buffer grows only as bytes arrive.
        let known = usize::try_from(count.min(self.left.unwrap_or(0))).unwrap_or(usize::MAX);
        let mut bytes = memory::with_capacity(known).map_err(|_| FileError::TooLarge(count))?;
        (&mut self.reader).take(count).read_to_end(&mut bytes)?;
        self.left = self.left.map(|left| left.saturating_sub(bytes.len() as u64));
        Ok(bytes)
    }

    /// Reads a header, unless it is longer than any that the format's own library would read.
    fn header(&mut self, length: u64, limit: u64) -> Result<Vec<u8>, FileError> {
        if length > limit && self.left.is_none_or(|left| left >= length) {
            return Err(FileError::Header(format!(
                "it claims {length} bytes; the limit is {limit}"
            )));
        }
        let text = self.exactly(length, "header")?;
        memory::check(PARSED_SIZE * text.len()).map_err(|_| FileError::TooLarge(length))?;
        Ok(text)
    }

    fn exactly(&mut self, wanted: u64, part: &'static str) -> Result<Vec<u8>, FileError> {
        if let Some(found) = self.left.filter(|&left| left < wanted) {
            return Err(FileError::Cut { part, wanted, found });
        }
        match self.up_to(wanted)? {
            bytes if bytes.len() as u64 == wanted => Ok(bytes),
            bytes => Err(FileError::Cut { part, wanted, found: bytes.len() as u64 }),
        }
    }
}

/// Turns elements of the given byte order to native order, or back.
pub(crate) fn swap_unless_native(big_endian: bool, data_type: DataType, elements: &mut [u8]) {
    if big_endian != cfg!(target_endian = "big") {
        elements.chunks_exact_mut(data_type.size()).for_each(<[u8]>::reverse);
    }
}
