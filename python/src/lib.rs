//! `switchsum._native`: the host agent and the command, for the Python package to build on.
//!
//! It knows arrays only as runs of bytes. Shapes, types, threads and the public API are in Python:
//!
//! ```python
//! with switchsum.Group.from_env() as group:
//!     group.all_reduce(gradients)
//! ```

mod bytes;
mod call;
mod config;
mod group;
mod handle;
mod hooks;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::config::{Address, Config, Rendezvous, default_timeout};
    #[pymodule_export]
    use crate::group::Group;
    #[pymodule_export]
    use crate::handle::Handle;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs one command line and returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, args: Vec<OsString>, launcher: Vec<OsString>) -> u8 {
        py.detach(|| switchsum_cli::main(args, &launcher))
    }
}
