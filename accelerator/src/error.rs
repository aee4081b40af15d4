use std::path::{Path, PathBuf};

/// Why a circuit could not be planned, written or simulated.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written, or holds the wrong thing.
    #[error("{}: {message}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        message: String,
    },
    /// The model needs more than the chip has, or than the template can address.
    #[error("{0}")]
    TooLarge(String),
    /// The graph has something that the template cannot compute.
    #[error("the circuit cannot compute {0}; use --device cpu")]
    Unsupported(String),
    /// A number left its fixed-point format, and no format that the data suggests holds it.
    #[error(
        "{0} overflows the circuit's fixed point on the first rows of the data\n  \
         look in the model for a log, sqrt, division or exp that leaves its range"
    )]
    Overflow(String),
    /// Verilator is missing, or the simulation failed.
    #[error("{0}")]
    Simulator(String),
}

impl Error {
    pub(crate) fn file(path: &Path, message: impl ToString) -> Self {
        Self::File { path: path.to_owned(), message: message.to_string() }
    }
}

/// The result of an accelerator call.
pub type Result<T, E = Error> = std::result::Result<T, E>;
