//! Errors and panics, as a code and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use switchsum::ErrorKind;

/// The kinds in the order of the header's codes, from 1. The next code is for all others.
const KINDS: [ErrorKind; 12] = [
    ErrorKind::Settings,
    ErrorKind::Argument,
    ErrorKind::Unreachable,
    ErrorKind::Refused,
    ErrorKind::NoRoom,
    ErrorKind::Mismatch,
    ErrorKind::RankLost,
    ErrorKind::SwitchLost,
    ErrorKind::Network,
    ErrorKind::Timeout,
    ErrorKind::Interrupted,
    ErrorKind::Aborted,
];

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub struct Error(pub ErrorKind, pub String);

pub type Result<T> = std::result::Result<T, Error>;

impl From<switchsum::Error> for Error {
    fn from(error: switchsum::Error) -> Self {
        Self(error.kind(), error.to_string())
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error(ErrorKind::Argument, message.into())
}

pub fn null(name: &str) -> Error {
    invalid(format!("`{name}` is NULL"))
}

/// Runs the body of an exported function, and gives its status.
pub fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    let panicked = |_| Err(Error(ErrorKind::Other, "switchsum panicked; stderr says where".into()));
    let Err(Error(kind, message)) = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked)
    else {
        return 0;
    };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A handler of `atexit` runs after its thread's storage is gone.
    let _ = LAST_ERROR.try_with(|it| it.replace(message));
    KINDS.iter().position(|it| *it == kind).unwrap_or(KINDS.len()) as c_int + 1
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_last_error() -> *const c_char {
    LAST_ERROR.try_with(|it| it.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
