//! NumPy's `.npy` format, versions 1 to 3.

use py_literal::Value;
use switchsum::DataType;

use super::{Elements, FileError, Format, Source, Tensor, TensorFile};

const MAX_HEADER_BYTES: u64 = 1 << 20;
/// NumPy's own limit. It keeps the header that we write within version 1.
const MAX_DIMENSIONS: usize = 64;

/// NumPy's codes, without the mark of byte order. It has none for bf16.
const TYPES: [(&str, DataType); 9] = [
    ("f4", DataType::F32),
    ("f2", DataType::F16),
    ("f8", DataType::F64),
    ("i1", DataType::I8),
    ("u1", DataType::U8),
    ("i2", DataType::I16),
    ("i4", DataType::I32),
    ("i8", DataType::I64),
    ("b1", DataType::Bool),
];

/// Reads what follows the magic number and the version.
pub(super) fn read(version: [u8; 2], mut source: Source) -> Result<TensorFile, FileError> {
    let length = match version {
        [1, 0] => source.exactly(2, "header's length")?,
        [2 | 3, 0] => source.exactly(4, "header's length")?,
        [major, minor] => {
            let problem = format!("it gives .npy version {major}.{minor}, not 1.0, 2.0 or 3.0");
            return Err(FileError::Header(problem));
        }
    };
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | u64::from(byte));
    let text = source.header(length, MAX_HEADER_BYTES)?;
    // Latin-1 and UTF-8 differ only in the names of fields, and types with fields are refused.
    let (descr, fortran_order, shape) = parse(&String::from_utf8_lossy(&text))?;

    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(&descr);
    let Some(&(code, data_type)) = TYPES.iter().find(|it| it.0 == code) else {
        return Err(FileError::Type(format!("NumPy's type {descr:?}{}", explain(code))));
    };
    let tensor = Tensor { name: String::new(), data_type, shape };
    let Some(bytes) = tensor.bytes().filter(|_| tensor.shape.len() <= MAX_DIMENSIONS) else {
        return Err(FileError::Header("its shape is larger than any array can be".into()));
    };

    let big_endian =
        descr.starts_with('>') || (cfg!(target_endian = "big") && !descr.starts_with('<'));
    let elements = if fortran_order && tensor.shape.len() > 1 && bytes > 0 {
        Elements::fortran(source, bytes as u64, big_endian, tensor.shape.clone())?
    } else {
        Elements::new(source, bytes as u64, big_endian)?
    };
    let header = header(code, &tensor);
    Ok(TensorFile { format: Format::Npy, header, tensors: vec![tensor], elements })
}

/// The header's type, whether it is in Fortran order, and its shape.
fn parse(text: &str) -> Result<(String, bool, Vec<usize>), FileError> {
    if text.contains('[') {
        return Err(FileError::Type("a structured type".into()));
    }
    // Python 2 wrote long integers with an L.
    let text = text.replace(char::is_whitespace, "").replace("L,", ",").replace("L)", ")");
    // The parser recurses for each bracket, and is slow on long numbers.
    let is_plain = text.len() < 10_000 && text.matches(['(', '{']).count() <= 2;
    let Some(Ok(Value::Dict(entries))) = is_plain.then(|| text.parse()) else {
        return Err(FileError::Header(
            "it is not a dictionary of a type, an order and a shape".into(),
        ));
    };
    let entry = |key: &str| {
        let found = entries.iter().rfind(|(it, _)| it.as_string().is_some_and(|it| it == key));
        found.map(|(_, value)| value).ok_or(FileError::Header(format!("it lacks '{key}'")))
    };
    let length = |side: &Value| usize::try_from(side.as_integer()?).ok();
    match (entry("descr")?, entry("fortran_order")?, entry("shape")?, entries.len()) {
        (Value::String(descr), Value::Boolean(fortran_order), Value::Tuple(sides), 3) => {
            let shape = sides.iter().map(length).collect::<Option<_>>();
            let wrong = FileError::Header("expected a length for each side of its shape".into());
            Ok((descr.clone(), *fortran_order, shape.ok_or(wrong)?))
        }
        _ => Err(FileError::Header("it has an unknown key, or a value of the wrong kind".into())),
    }
}

fn explain(code: &str) -> &'static str {
    match code.as_bytes() {
        b"V2" => " (perhaps bf16, which only .safetensors can name)",
        [b'u', ..] => " (unsigned)",
        [b'c', ..] => " (complex)",
        [b'O', ..] => " (Python objects)",
        [b'U' | b'S', ..] => " (text)",
        _ => "",
    }
}

/// The header of version 1.0 for a little-endian array in C order.
fn header(code: &str, tensor: &Tensor) -> Vec<u8> {
    let order = if tensor.data_type.size() == 1 { '|' } else { '<' };
    let sides: Vec<_> = tensor.shape.iter().map(usize::to_string).collect();
    let shape = sides.join(", ") + if sides.len() == 1 { "," } else { "" };
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // Ten bytes come before the text and a newline after it, and the elements are aligned to 64.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    let text = format!("{text:width$}\n");
    [&b"\x93NUMPY\x01\x00"[..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}
