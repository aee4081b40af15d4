//! Writes a checkpoint in one step, and without a second copy of it in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde::Serialize;
use switchsum_workloads::Output;

use super::{Header, KEY, MAX_HEADER_BYTES, State, VERSION, tensor_name};
use crate::error::{Error, Result};
use crate::graph::Graph;

#[derive(Serialize)]
struct Versioned<'a> {
    version: u64,
    #[serde(flatten)]
    header: &'a Header,
}

fn unwritable(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::file(path, format!("cannot write the checkpoint: {error}"))
}

/// Calling this before training finds a bad path early.
pub fn check_writable(path: &Path) -> Result<Output> {
    match path.metadata() {
        Ok(existing) if !existing.is_file() => {
            Err(unwritable(path, "this is not a regular file; give --weights a file name"))
        }
        Ok(existing) if existing.permissions().readonly() => {
            Err(unwritable(path, "the file is read-only"))
        }
        _ => Output::check(path).map_err(|error| unwritable(path, error)),
    }
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut output = check_writable(path)?;
    let staged = output.stage_with(write).flatten();
    staged.and_then(|()| output.commit()).map_err(|error| unwritable(path, error))
}

/// Puts back a checkpoint that was opened before it was replaced.
pub fn restore(path: &Path, mut old: File) -> Result<()> {
    replace(path, |out| io::copy(&mut old, out).map(drop))
}

pub fn write(path: &Path, header: &Header, graph: &Graph, state: &State) -> Result<()> {
    let mut tensors = Vec::new();
    for (layer, values) in state.iter().enumerate() {
        let named = graph.params.iter().map(|param| (tensor_name(layer, &param.name), param));
        tensors.extend(named.zip(values));
    }
    tensors.sort_by(|((a, _), _), ((b, _), _)| a.cmp(b));
    let mut end = 0;
    let entries = tensors.iter().map(|((name, param), values)| {
        let start = end;
        end += size_of_val(&values[..]);
        let shape = param.shape.clone();
        (name.clone(), TensorInfo { dtype: Dtype::F32, shape, data_offsets: (start, end) })
    });
    let entries = entries.collect();
    replace(path, |out| {
        let json = serde_json::to_string(&Versioned { version: VERSION, header })?;
        let table = Metadata::new(Some(HashMap::from([(KEY.to_owned(), json)])), entries);
        let mut table = serde_json::to_vec(&table.map_err(io::Error::other)?)?;
        table.resize(table.len().next_multiple_of(8), b' ');
        if table.len() > MAX_HEADER_BYTES {
            return Err(io::Error::other(format!(
                "its columns and labels are past safetensors' limit of {MAX_HEADER_BYTES} bytes; \
                 use fewer or shorter ones"
            )));
        }
        out.write_all(&(table.len() as u64).to_le_bytes())?;
        out.write_all(&table)?;
        let mut bytes = Vec::new();
        tensors.iter().flat_map(|(_, values)| values.chunks(1 << 16)).try_for_each(|values| {
            bytes.clear();
            bytes.extend(values.iter().map(|value| value.to_le_bytes()));
            out.write_all(bytes.as_flattened())
        })
    })
}
