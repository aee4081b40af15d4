//! Text as editors and spreadsheets save it.

use std::path::Path;

use encoding_rs::{UTF_8, WINDOWS_1252};
use switchsum_workloads::memory;
use unicode_normalization::UnicodeNormalization;

use super::bytes::too_large;
use crate::error::Result;

/// Decodes UTF-8, UTF-16 with its byte-order mark, or Windows-1252. Lines end in `\n`.
pub fn decode(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let is_ascii = bytes.is_ascii();
    let copies = if is_ascii { 1 } else { 3 };
    memory::check(copies * bytes.len()).map_err(|no_room| too_large(path, no_room))?;
    // Not a guess from the letters' frequencies, which takes a column of "µg" for Chinese.
    let body = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let encoding = if str::from_utf8(body).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let mut text = encoding.decode(body).0.into_owned();
    drop(bytes);
    if !is_ascii {
        // Files that were joined have byte-order marks in the middle too. macOS writes an accent as
        // a character of its own, which would make a label differ.
        text = text.chars().filter(|c| *c != '\u{feff}').nfc().collect();
    }
    // DOS ends a file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\u{1a}').len());
    if text.contains('\r') {
        let mut previous = ' ';
        text.retain(|c| (std::mem::replace(&mut previous, c), c) != ('\r', '\n'));
        text = text.replace('\r', "\n");
    }
    Ok(text)
}
