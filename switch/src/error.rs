//! Why a switch cannot start or go on.

use std::io::{self, Write};
use std::net::SocketAddrV4;

/// Why a switch cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting cannot work. The text names it and the fix.
    #[error("{0}")]
    Config(String),
    /// The process may not open raw sockets.
    #[error(
        "no permission to open a raw socket on {interface}\n  \
         grant it once:       sudo setcap cap_net_raw,cap_net_admin+ep \"$(command -v switchsum)\"\n  \
         or run without it:   switchsum switch --listen 0.0.0.0"
    )]
    Permission {
        /// The port.
        interface: String,
    },
    /// Nothing answered at the parent's address.
    #[error("no switch answers at the parent address {parent}: {why}; start the parent first")]
    NoParent {
        /// Where the parent should be.
        parent: SocketAddrV4,
        /// What happened instead.
        why: String,
    },
    /// The parent refused this leaf, or went away.
    #[error("{0}")]
    ParentLost(String),
    /// The system refused something.
    #[error("cannot {action}: {source}")]
    Io {
        /// What the switch tried.
        action: String,
        /// The refusal.
        source: io::Error,
    },
}

/// For `map_err`: says what the switch was trying to do.
pub(crate) fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action: action.into(), source }
}

/// Reports trouble that the switch survives. A closed stderr must not end it.
pub(crate) fn warn(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("warning: {message}\n").as_bytes());
}

/// Tells of a slower way that the system has forced on the switch.
pub(crate) fn note(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("note: {message}\n").as_bytes());
}
