use std::io;
use std::path::PathBuf;

use crate::FileError;

/// Why a rank's work failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job failed.
    #[error(transparent)]
    Job(#[from] switchsum::Error),
    /// The input cannot be used.
    #[error("cannot read {}: {cause}", path.display())]
    Read {
        /// The input.
        path: PathBuf,
        /// What is wrong with it.
        cause: FileError,
    },
    /// The output cannot be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The output.
        path: PathBuf,
        /// What stands in the way.
        cause: io::Error,
    },
    /// The ranks' inputs do not match. The text says who differs and how.
    #[error("{0}")]
    Mismatch(String),
    /// A result is not what it must be. The text says which.
    #[error("{0}")]
    WrongResult(String),
    /// What was asked for cannot be done. The text says why, and what can.
    #[error("{0}")]
    Request(String),
}
