//! A whole file in memory, decompressed.

use std::io::{ErrorKind, Read};
use std::path::Path;

use switchsum_workloads::memory;

use crate::error::{Error, Result};

/// Read between checks that there is memory for more.
const STEP: usize = 16 << 20;

/// The error for a data file that this process has no memory for.
pub fn too_large(path: &Path, no_room: impl std::fmt::Display) -> Error {
    Error::file(path, format!("{no_room} to read it; use a smaller file, or one for each rank"))
}

/// A file's bytes, decompressed if it is gzip, bzip2 or xz.
pub fn read_bytes(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let past_limit = || Error::file(path, format!("the file is past the limit of {limit} bytes"));
    let read = |source: &mut dyn Read, expected: usize, failure: &str| {
        let mut bytes = Vec::new();
        loop {
            // Growing by an eighth wastes little, and large blocks move without being copied.
            let more = if bytes.is_empty() { expected + 1 } else { STEP.max(bytes.len() / 8) };
            memory::check(more).map_err(|_| {
                too_large(
                    path,
                    format!("this host has no room for over {} bytes", expected.max(bytes.len())),
                )
            })?;
            bytes.reserve_exact(more);
            let count = source.take(more as u64).read_to_end(&mut bytes).map_err(|error| {
                match error.kind() {
                    ErrorKind::OutOfMemory => too_large(path, "this host has no room"),
                    _ => Error::file(path, format!("{failure}: {error}")),
                }
            })?;
            if bytes.len() > limit {
                return Err(past_limit());
            } else if count < more {
                return Ok(bytes);
            }
        }
    };
    let mut file = std::fs::File::open(path)
        .map_err(|error| Error::file(path, format!("cannot open it: {error}")))?;
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    if length > limit as u64 {
        return Err(past_limit());
    }
    let bytes = read(&mut file, length as usize, "cannot read it")?;
    let (format, mut decoder): (_, Box<dyn Read>) = match &bytes[..] {
        all @ [0x1f, 0x8b, ..] => ("gzip", Box::new(flate2::bufread::MultiGzDecoder::new(all))),
        // Text may start with "BZh" too, so look at the mark of the first block, or of the end.
        all @ ([b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, ..]) => {
            ("bzip2", Box::new(bzip2::bufread::MultiBzDecoder::new(all)))
        }
        all @ [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            ("xz", Box::new(lzma_rust2::XzReader::new(all, true)))
        }
        _ => return Ok(bytes),
    };
    read(&mut decoder, bytes.len(), &format!("the {format} stream is damaged or cut short"))
}

/// What a file is and what to do about it, if it is of a kind that people take for a table.
pub fn other_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [b'P', b'K', 3, 4, ..] => {
            Some("this is a zip archive or a spreadsheet; unpack it, or save it as CSV")
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("this is compressed with zstd; run unzstd on it"),
        _ if bytes.get(257..263) == Some(b"ustar\0")
            || bytes.get(257..265) == Some(b"ustar  \0") =>
        {
            Some("this is a tar archive; unpack it, and give the file of data")
        }
        _ => None,
    }
}
