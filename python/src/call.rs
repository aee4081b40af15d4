//! A Python `Call`, as the host agent takes it.

use std::str::FromStr;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use switchsum::{Collective, DataType, Operation, Reduction, Transfer, UnknownName};

use crate::bytes::Buffers;

/// The fields of `switchsum._call.Call`.
#[derive(FromPyObject)]
pub struct Call<'py> {
    collective: String,
    data_type: String,
    input: Bound<'py, PyAny>,
    output: Bound<'py, PyAny>,
    op: String,
    precise: bool,
    bits: Option<i64>,
    error: Option<Bound<'py, PyAny>>,
    root: usize,
    route: Option<Route>,
}

/// The fields of `switchsum._call.Route`.
#[derive(FromPyObject)]
struct Route {
    peer: Option<usize>,
    tag: u64,
    send_counts: Option<Vec<usize>>,
    recv_counts: Option<Vec<usize>>,
}

pub enum Request {
    Operation(Operation),
    Transfer(Transfer),
}

fn parse<T: FromStr<Err = UnknownName>>(name: &str) -> PyResult<T> {
    name.parse().map_err(|error: UnknownName| PyValueError::new_err(error.to_string()))
}

impl Call<'_> {
    pub fn parts(self) -> PyResult<(Request, DataType, Buffers)> {
        let (root, mut reduction) = (self.root, Reduction::new(parse(&self.op)?, self.precise));
        reduction.bits = self.bits.map(|it| parse(&it.to_string())).transpose()?;
        let request = match self.route {
            Some(Route { peer, tag, send_counts, recv_counts }) => {
                Request::Transfer(match &*self.collective {
                    "send" => Transfer::Send { to: peer.unwrap_or_default(), tag },
                    "recv" => Transfer::Recv { from: peer, tag },
                    "gather" => Transfer::Gather { root, counts: recv_counts },
                    "scatter" => Transfer::Scatter { root, counts: send_counts },
                    _ => Transfer::AllToAll { send_counts, recv_counts },
                })
            }
            None => Request::Operation(match parse(&self.collective)? {
                Collective::AllReduce => Operation::AllReduce(reduction),
                Collective::Reduce => Operation::Reduce(reduction, root),
                Collective::ReduceScatter => Operation::ReduceScatter(reduction),
                Collective::Broadcast => Operation::Broadcast(root),
                Collective::AllGather => Operation::AllGather,
                Collective::Barrier => Operation::Barrier,
            }),
        };
        let buffers = Buffers::new(&self.input, &self.output, self.error.as_ref())?;
        Ok((request, parse(&self.data_type)?, buffers))
    }
}
