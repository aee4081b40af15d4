//! The host agent's reading of a rank's settings, and a rendezvous that is opened ahead of a join.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::prelude::*;
use switchsum::ErrorKind;

use crate::hooks::{self, raise};

pub type Variables = HashMap<String, String>;

/// It may look the master's name up, so other threads run meanwhile.
pub fn read(py: Python<'_>, variables: &Variables) -> PyResult<switchsum::Config> {
    py.detach(|| switchsum::Config::from_vars(|name| variables.get(name).cloned())).map_err(raise)
}

/// The seconds that a rank waits for a late one, unless it is told otherwise.
#[pyfunction]
pub fn default_timeout() -> f64 {
    switchsum::Config::new(0, 1).timeout.as_secs_f64()
}

/// A `HOST[:PORT]`, with its default port filled in.
#[pyclass(frozen, get_all, module = "switchsum._native")]
pub struct Address {
    host: String,
    port: u16,
    is_always_loopback: bool,
}

/// What a set of variables comes to.
#[pyclass(frozen, module = "switchsum._native")]
pub struct Config(switchsum::Config);

#[pymethods]
impl Config {
    #[new]
    fn new(py: Python<'_>, variables: Variables) -> PyResult<Self> {
        read(py, &variables).map(Self)
    }

    #[getter]
    fn job(&self) -> &str {
        &self.0.job
    }

    #[getter]
    fn switch(&self) -> Option<&str> {
        self.0.switch.as_deref()
    }

    /// The switch, or else the rendezvous.
    #[getter]
    fn controller(&self) -> PyResult<Option<Address>> {
        Ok(self.0.controller_address().map_err(raise)?.map(|it| Address {
            host: it.host().into(),
            port: it.port(),
            is_always_loopback: it.is_always_loopback(),
        }))
    }

    /// The address that `SWITCHSUM_IFNAME` stands for.
    fn source_address(&self) -> PyResult<Option<String>> {
        Ok(self.0.source_address().map_err(raise)?.map(|it| it.to_string()))
    }

    /// Opens a rendezvous at `ip`, on a free port that `SWITCHSUM_PORTS` allows.
    fn open_rendezvous(&self, ip: &str) -> PyResult<Rendezvous> {
        let open = switchsum::Rendezvous::on_free_port(ip.parse()?, &self.0);
        open.map(Rendezvous::new).map_err(|error| hooks::error(ErrorKind::Network, error))
    }
}

/// A controller that listens until this is dropped, so that its port can be announced first.
#[pyclass(frozen, module = "switchsum._native")]
pub struct Rendezvous {
    open: Option<Arc<switchsum::Rendezvous>>,
    process: u32,
    #[pyo3(get)]
    port: u16,
}

impl Rendezvous {
    fn new(open: Arc<switchsum::Rendezvous>) -> Self {
        Self { port: open.port(), open: Some(open), process: std::process::id() }
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        // A forked child has no thread to wait for, and must not stop its parent's.
        if std::process::id() != self.process {
            std::mem::forget(self.open.take());
        }
    }
}
