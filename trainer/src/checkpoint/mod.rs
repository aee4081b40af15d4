//! A `.safetensors` file with the weights, and all that resuming and predicting need.

pub mod fingerprint;
mod save;

use std::collections::BTreeMap;
use std::path::Path;

use safetensors::tensor::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use switchsum_workloads::memory;

use crate::data::encoding::{Coding, Encoding};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::language::{Model, Sizes};
use crate::train::Settings;
use fingerprint::Comparison;
pub use save::{check_writable, restore, write};

const VERSION: u64 = 1;
/// The one metadata key. With several, their order would differ from run to run, and so would the file.
const KEY: &str = "switchsum";
/// The format's own limit.
const MAX_HEADER_BYTES: usize = 100_000_000;
/// Three copies of the largest model, and the longest header.
const MAX_BYTES: usize = 12 * crate::limits::MAX_VALUES + MAX_HEADER_BYTES;
/// Bytes of memory for each byte of a header while it is parsed. Short labels take the most.
const PARSED_SIZE: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub struct Header {
    /// See [`fingerprint::of_graph`].
    pub model: u32,
    /// See [`fingerprint::of_source`]. Checkpoints of switchsum 0.1.0 lack it.
    pub source: Option<u32>,
    /// A checksum of the training data's values.
    pub data: u32,
    pub constants: BTreeMap<String, f64>,
    pub sizes: Sizes,
    pub settings: Settings,
    /// Epochs done.
    pub epoch: u64,
    pub encoding: Encoding,
}

#[derive(Deserialize)]
struct Version {
    version: u64,
}

/// Tensors in the order of the graph's parameters: the weights, then each of the optimizer's moments.
pub type State = Vec<Vec<Vec<f32>>>;

fn tensor_name(layer: usize, param: &str) -> String {
    format!("{}{param}", ["", "adam.mean.", "adam.square."][layer])
}

pub struct Checkpoint<'a> {
    path: &'a Path,
    tensors: SafeTensors<'a>,
    pub header: Header,
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = crate::data::read_bytes(path, MAX_BYTES)?;
    let header = bytes.first_chunk().map_or(0, |length| u64::from_le_bytes(*length)) as usize;
    if header < bytes.len() {
        memory::check(PARSED_SIZE * header).map_err(|no_room| too_large(path, no_room))?;
    }
    Ok(bytes)
}

fn too_large(path: &Path, no_room: memory::NoRoom) -> Error {
    Error::file(path, format!("{no_room} to load it; give the process more memory"))
}

impl<'a> Checkpoint<'a> {
    pub fn parse(path: &'a Path, bytes: &'a [u8]) -> Result<Self> {
        let foreign = |error| {
            Error::file(path, format!("this is not a checkpoint, or it is damaged: {error}"))
        };
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(foreign)?;
        let json = metadata.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
        let json = json.ok_or_else(|| {
            Error::file(path, "these tensors were not written by switchsum train")
        })?;
        let damaged =
            |error| Error::file(path, format!("the checkpoint's header is damaged: {error}"));
        let Version { version } = serde_json::from_str(json).map_err(damaged)?;
        if version != VERSION {
            return Err(Error::file(
                path,
                format!(
                    "the checkpoint is version {version}, but this switchsum reads version {VERSION}"
                ),
            ));
        }
        let header = serde_json::from_str(json).map_err(damaged)?;
        Ok(Self { path, tensors: SafeTensors::deserialize(bytes).map_err(foreign)?, header })
    }

    /// The first `layers` of the state, once it is clear that they belong to `model`, which compiled
    /// to `graph`. `note` hears if that cannot be told for sure.
    pub fn state(
        &self,
        (model, graph): (&Model, &Graph),
        layers: usize,
        note: impl FnOnce(String),
    ) -> Result<State> {
        let load = |name: String, shape: &[usize]| {
            let wrong = |why: String| {
                Error::file(self.path, format!("{why}; give the model that it was trained with"))
            };
            let tensor = self
                .tensors
                .tensor(&name)
                .map_err(|_| wrong(format!("it has no tensor {name}")))?;
            if (tensor.dtype(), tensor.shape()) != (Dtype::F32, shape) {
                return Err(wrong(format!(
                    "its {name} is {:?} {:?}, but the model's is F32 {shape:?}",
                    tensor.dtype(),
                    tensor.shape()
                )));
            }
            let elements = tensor.data().as_chunks().0;
            let mut values = memory::with_capacity(elements.len())
                .map_err(|no_room| too_large(self.path, no_room))?;
            values.extend(elements.iter().map(|bytes| f32::from_le_bytes(*bytes)));
            match values.iter().find(|value| !value.is_finite()) {
                Some(value) => Err(Error::file(
                    self.path,
                    format!("the checkpoint is damaged: {name} holds {value}"),
                )),
                None => Ok(values),
            }
        };
        let layer = |layer| {
            graph
                .params
                .iter()
                .map(|param| load(tensor_name(layer, &param.name), &param.shape))
                .collect()
        };
        let state = (0..layers).map(layer).collect::<Result<_>>()?;
        match fingerprint::compare(&self.header, model, graph) {
            Comparison::Same => {}
            Comparison::SameOutline => note(format!(
                "{}: it fits the model's constants, fields and parameters, but was written by an \
                 older compiler, so its equations cannot be compared",
                self.path.display()
            )),
            Comparison::Different => {
                return Err(Error::file(
                    self.path,
                    "it was trained with other equations or constants; give the model that it was trained with",
                ));
            }
        }
        match self.header.is_sound(graph) {
            true => Ok(state),
            false => Err(Error::file(
                self.path,
                "the checkpoint is damaged: its encoding does not fit its model",
            )),
        }
    }
}

impl Header {
    /// Where the run stopped, if that was before its end.
    pub fn unfinished(&self) -> Option<String> {
        let epochs = self.settings.epochs.filter(|epochs| self.epoch < *epochs)?;
        Some(format!("it holds a run stopped after epoch {} of {epochs}", self.epoch))
    }

    /// The most memory that writing this takes: its JSON, which grows by doubling, and that again
    /// as a string in the file's header.
    pub fn bytes_to_write(&self) -> usize {
        /// A scale's two numbers and their keys.
        const SCALE: usize = 80;
        let text = |list: &[String]| list.iter().map(|text| text.len() + 8).sum::<usize>();
        let field =
            |coding: &Coding| coding.labels().map_or(SCALE * coding.width(), |it| text(&it.list));
        let fields: usize = self.encoding.fields.iter().map(|it| field(&it.coding)).sum();
        3 * (fields + text(self.encoding.table.names.as_deref().unwrap_or_default()))
    }

    /// Whether encoding by this header stays inside the table's columns and the graph's tensors.
    fn is_sound(&self, graph: &Graph) -> bool {
        let Encoding { table, fields } = &self.encoding;
        let fits =
            |(encoded, field): (&crate::data::encoding::FieldEncoding, &crate::graph::Field)| {
                let (columns, labels) = match &encoded.coding {
                    Coding::Numbers(scales) => (scales.len(), true),
                    Coding::Binary(labels) | Coding::Sign(labels) => (1, labels.list.len() == 2),
                    Coding::Id(labels) => {
                        (1, field.ids.is_some_and(|ids| labels.list.len() <= ids))
                    }
                    Coding::OneHot(_) => (1, true),
                };
                let inside = encoded
                    .columns
                    .iter()
                    .all(|column| *column < table.count && !table.unused.contains(column));
                let ids = field.ids.is_some() == matches!(encoded.coding, Coding::Id(_));
                labels
                    && inside
                    && ids
                    && encoded.columns.len() == columns
                    && encoded.coding.width() == field.shape.iter().product::<usize>()
            };
        let named = table.names.as_ref().is_none_or(|names| names.len() == table.count);
        let ordered = fields.iter().rev().skip(1).all(|input| input.columns.is_sorted());
        named
            && ordered
            && table.count <= crate::limits::MAX_COLUMNS
            && fields.len() == graph.fields.len()
            && fields.iter().zip(&graph.fields).all(fits)
    }
}
