//! The `.safetensors` format.

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use switchsum::DataType;

use super::{Elements, FileError, Format, Source, Tensor, TensorFile};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Reads what follows the header's length.
pub(super) fn read(length: [u8; 8], mut source: Source) -> Result<TensorFile, FileError> {
    let text = source.header(u64::from_le_bytes(length), MAX_HEADER_BYTES)?;
    // This checks that the tensors' offsets fit their shapes and leave no gap.
    let table: Metadata =
        serde_json::from_slice(&text).map_err(|error| FileError::Header(error.to_string()))?;
    let mut entries: Vec<_> = table.tensors().into_iter().collect();
    entries.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));

    let mut tensors = Vec::new();
    for (name, entry) in entries {
        let Some(data_type) = data_type(entry.dtype) else {
            return Err(FileError::Type(format!("the type {} of {name:?}", entry.dtype)));
        };
        let tensor = Tensor { name, data_type, shape: entry.shape.clone() };
        if tensor.bytes().is_none() {
            let problem = format!("the shape of {:?} is larger than any can be", tensor.name);
            return Err(FileError::Header(problem));
        }
        tensors.push(tensor);
    }
    let elements = Elements::new(source, table.data_len() as u64, false)?;
    // The header is kept as it is, and with it the metadata and the order of the tensors.
    let header = [&length[..], &text].concat();
    Ok(TensorFile { format: Format::Safetensors, header, tensors, elements })
}

fn data_type(dtype: Dtype) -> Option<DataType> {
    // The format's names are ours in capitals.
    dtype.to_string().parse().ok()
}
