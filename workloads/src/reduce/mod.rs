//! One rank's all-reduce of a tensor file.

mod agree;
mod pieces;
mod window;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use switchsum::{Group, Reduction};

use crate::file::{Format, Output, Tensor, TensorFile, swap_unless_native};
use crate::together::{gather, or_abort, zeros};
use crate::{Error, FileError};
use pieces::Cutting;
use window::Window;

/// A rank's input, whose header is read, and an output that it can write.
pub struct Task {
    transfer: Transfer,
    output: Output,
}

/// Takes the input's elements through the job to the output, a piece at a time.
struct Transfer {
    file: TensorFile,
    reduction: Reduction,
    input_path: PathBuf,
    output_path: PathBuf,
}

impl Task {
    /// Does all that needs no other rank. Every `{rank}` in the paths is replaced.
    pub fn prepare(
        input: &Path,
        output: &Path,
        rank: usize,
        reduction: Reduction,
    ) -> Result<Self, Error> {
        let (path, output_path) = (for_rank(input, rank), for_rank(output, rank));
        let output = Output::check(&output_path).map_err(cannot_write(&output_path))?;
        let file = TensorFile::open(&path).map_err(cannot_read(&path))?;

        let extension = output_path.extension().unwrap_or_default();
        let is_named = |format: &Format| extension.eq_ignore_ascii_case(format.extension());
        if Format::ALL.into_iter().find(is_named).is_some_and(|named| named != file.format) {
            return Err(Error::Request(format!(
                "{} is a .{format} file and so is the result; give {} the extension .{format}",
                path.display(),
                output_path.display(),
                format = file.format.extension(),
            )));
        }
        Ok(Self { transfer: Transfer { file, reduction, input_path: path, output_path }, output })
    }

    /// Bytes of elements in the input.
    pub fn bytes(&self) -> u64 {
        self.transfer.file.elements.bytes()
    }

    /// Reduces every tensor and writes the output. `progress` hears of the bytes of each call.
    pub fn run(self, group: &mut Group, progress: impl FnMut(u64)) -> Result<(), Error> {
        let Self { mut transfer, mut output } = self;
        // Rank 0's header and order of tensors stand for all, so that the outputs are the same.
        let (order, cutting) = agree::on_tensors(group, &transfer.file, transfer.reduction)?;
        let mut header = std::mem::take(&mut transfer.file.header);
        let length = gather(group, header.len() as u64)?[0] as usize;
        if group.rank() != 0 {
            header = or_abort(group, zeros(length))?;
        }
        group.broadcast(&mut header, 0)?;

        let path = transfer.output_path.clone();
        let staged = output.stage_with(|out| {
            out.write_all(&header).map_err(cannot_write(&path))?;
            transfer.run(group, &order, cutting, out, progress)
        });
        or_abort(group, staged.map_err(cannot_write(&path)).flatten())?;
        // No output appears until every rank has written all of its own.
        group.barrier()?;
        output.commit().map_err(cannot_write(&path))
    }
}

impl Transfer {
    /// Writes the results of the tensors in `order`.
    fn run(
        &mut self,
        group: &mut Group,
        order: &[Tensor],
        cutting: Cutting,
        out: &mut dyn Write,
        mut progress: impl FnMut(u64),
    ) -> Result<(), Error> {
        let Self { file: TensorFile { tensors, elements, .. }, input_path, output_path, .. } = self;
        if order != tensors {
            elements.allow_any_order().map_err(cannot_read(input_path))?;
        }
        let starts = tensors.iter().scan(0, |end, tensor| {
            Some((&tensor.name, std::mem::replace(end, *end + tensor.bytes()?)))
        });
        let starts: HashMap<_, _> = starts.collect();
        let mut write_oldest = |window: &mut Window| {
            let Some((tensor, mut result)) = window.take()? else { return Ok(false) };
            swap_unless_native(false, tensor.data_type, &mut result);
            out.write_all(&result).map_err(cannot_write(output_path))?;
            progress(result.len() as u64);
            Ok::<_, Error>(true)
        };
        let mut window = Window::default();
        for tensor in order {
            for piece in cutting.pieces(tensor) {
                while window.is_full() || window.has_result() {
                    write_oldest(&mut window)?;
                }
                let at = (starts[&tensor.name] + piece.start) as u64;
                let own = elements.read(at, piece.len(), tensor.data_type);
                let own = own.map_err(cannot_read(input_path))?;
                window.push(group, (tensor, piece.start), own, self.reduction)?;
            }
        }
        while write_oldest(&mut window)? {}
        elements.finish().map_err(cannot_read(input_path))
    }
}

fn cannot_read(path: &Path) -> impl FnOnce(FileError) -> Error {
    move |cause| Error::Read { path: path.into(), cause }
}

fn cannot_write(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |cause| Error::Write { path: path.into(), cause }
}

/// Works on bytes, as a path need not be UTF-8.
fn for_rank(pattern: &Path, rank: usize) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let [first, others @ ..] = rest {
        if let Some(after) = rest.strip_prefix(b"{rank}") {
            path.extend(rank.to_string().bytes());
            rest = after;
        } else {
            path.push(*first);
            rest = others;
        }
    }
    OsString::from_vec(path).into()
}
