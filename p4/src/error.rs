//! Why a P4 program could not be compiled or programmed.

use std::io;
use std::path::PathBuf;

/// What went wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A P4 tool is not on `PATH`.
    #[error("bmv2 needs {program} on PATH; get it from {home}, or use --target emulator")]
    Missing {
        /// The program's name.
        program: &'static str,
        /// Where its makers publish it.
        home: &'static str,
    },
    /// The compiler refused the program. Its words are given as they were.
    #[error("{} does not compile:\n{said}", program.display())]
    Compile {
        /// The program's main file.
        program: PathBuf,
        /// What the compiler printed.
        said: String,
    },
    /// The program compiles, but the controller could not drive it.
    #[error("the P4 program needs {0}; docs/p4.md lists what a program must have")]
    Contract(String),
    /// A setting or a job is outside what the target takes.
    #[error("{0}")]
    Limit(String),
    /// A running switch cannot be reached, or refused a call.
    #[error("{0}")]
    Switch(String),
    /// A file or a process failed.
    #[error("cannot {action}: {source}")]
    System {
        /// What was being done.
        action: String,
        /// What the system said.
        source: io::Error,
    },
}

pub(crate) fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> Error {
    |source| Error::System { action: action.into(), source }
}
