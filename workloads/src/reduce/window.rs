//! The calls in flight. Their results come back in order.

use std::collections::VecDeque;

use switchsum::{Group, Handle, Op, Operation, Reduction};

use super::agree::subject;
use crate::Error;
use crate::file::Tensor;
use crate::together::{Buffer, zeros};

/// Enough to fill 10 Gbit/s over a round trip of 25 ms.
const MAX_BYTES: usize = 32 << 20;
/// Each has some memory of its own, however short it is.
const MAX_PIECES: usize = 4096;

struct Piece<'a> {
    tensor: &'a Tensor,
    /// Its first byte in the tensor.
    start: usize,
    result: Handle<Buffer>,
    /// For an average of integers: their minimum, while `result` is their maximum.
    minimum: Option<Handle<Buffer>>,
}

#[derive(Default)]
pub(super) struct Window<'a> {
    pieces: VecDeque<Piece<'a>>,
    bytes: usize,
}

impl<'a> Window<'a> {
    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES || self.pieces.len() >= MAX_PIECES
    }

    /// Whether [`take`](Self::take) would return a result at once.
    pub fn has_result(&self) -> bool {
        self.pieces.front().is_some_and(|piece| piece.result.is_finished())
    }

    /// Starts reducing `elements`, which are those of `tensor` from byte `start`.
    pub fn push(
        &mut self,
        group: &mut Group,
        (tensor, start): (&'a Tensor, usize),
        elements: Vec<u8>,
        mut reduction: Reduction,
    ) -> Result<(), Error> {
        let mut call = |reduction, elements| {
            group.call_async(Operation::AllReduce(reduction), tensor.data_type, Buffer(elements))
        };
        self.bytes += elements.len();
        let mut minimum = None;
        if reduction.op == Op::Avg && !tensor.data_type.is_float() {
            let mut copy = zeros(elements.len())?;
            copy.copy_from_slice(&elements);
            minimum = Some(call(Op::Min.into(), copy));
            reduction = Op::Max.into();
        }
        self.pieces.push_back(Piece { tensor, start, result: call(reduction, elements), minimum });
        Ok(())
    }

    /// Waits for the oldest piece, if there is one.
    pub fn take(&mut self) -> Result<Option<(&'a Tensor, Vec<u8>)>, Error> {
        let Some(Piece { tensor, start, result, minimum }) = self.pieces.pop_front() else {
            return Ok(None);
        };
        let minimum = minimum.map(Handle::wait).transpose()?;
        let Buffer(result) = result.wait()?;
        self.bytes -= result.len();
        if let Some(Buffer(minimum)) = minimum
            && let Some(at) = minimum.iter().zip(&result).position(|(a, b)| a != b)
        {
            let (data_type, element) = (tensor.data_type, (start + at) / tensor.data_type.size());
            return Err(Error::Mismatch(format!(
                "ranks disagree on element {element} of {}, which is {data_type}\n\
                 avg takes such a tensor only if it is equal on all ranks; make it so, convert it \
                 to floats, or use sum, min or max",
                subject(&tensor.name),
            )));
        }
        Ok(Some((tensor, result)))
    }
}
