use std::path::{Path, PathBuf};

use crate::language::ModelError;

/// Why training or predicting stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model file has a mistake.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A file cannot be read or written, or holds the wrong thing.
    #[error("{}: {message}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        message: String,
    },
    /// A setting is out of range, or differs between ranks or from the checkpoint's.
    #[error("{0}")]
    Settings(String),
    /// A number stopped being finite. No checkpoint ever holds it.
    #[error(
        "{what} in epoch {epoch}, step {step}\n  \
         lower --rate, or look in the model for a log, sqrt, division or exp that leaves its range;\n  \
         --overwrite replaces this run's checkpoint, if it left one"
    )]
    Diverged {
        /// Which number, and what it became.
        what: String,
        /// The epoch, from 1.
        epoch: u64,
        /// The step of that epoch, from 1.
        step: u64,
    },
    /// The device that computes the gradients failed.
    #[error("{0}")]
    Device(String),
    /// A collective failed.
    #[error(transparent)]
    Group(#[from] switchsum::Error),
}

impl Error {
    pub(crate) fn file(path: &Path, message: impl ToString) -> Self {
        Self::File { path: path.to_owned(), message: message.to_string() }
    }
}

/// The result of a trainer call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A user's text as a message shows it: quoted, escaped and cut short.
pub(crate) fn quote(text: &str) -> String {
    let shown: String = text.chars().take(40).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// The first few items, for a message.
pub(crate) fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 10;
    let more = if items.len() > SHOWN { ", ..." } else { "" };
    items.take(SHOWN).collect::<Vec<_>>().join(", ") + more
}
