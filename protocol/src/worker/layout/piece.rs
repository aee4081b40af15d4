//! Chunks, by what they hold and which part of the tensor that is.

use std::ops::Range;
use std::sync::Arc;

use crate::number::{Codec, OwnWidth};
use crate::wire::{Combine, Encoding, LANE_BYTES};

/// What a chunk holds.
#[derive(Clone, Copy)]
pub enum Payload {
    /// Nothing: the chunk only meets the other ranks'.
    Empty,
    /// A segment's scales, and where it has values that are not finite, in so many lanes.
    Scales(usize),
    /// Elements, as lanes.
    Values(Codec),
    /// Floats that a switch may widen into such lanes.
    Widened(Codec),
    /// Such lanes, rounded, with so many in each.
    Packed(Codec, usize),
    /// Elements of an exact reduction, at their own width.
    OwnWidth(OwnWidth),
    /// Raw bytes that one rank brings while the others bring zeros.
    Bytes,
    /// The upper halves of 64-bit order keys.
    Upper,
    /// Their lower halves, from the ranks whose upper half won.
    Lower,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It alone brings the chunk, and so needs no result.
    Source,
    /// It alone wants the result, and so need not send its own part.
    Sink,
}

/// The one rank that brings a chunk, or that wants its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub rank: usize,
    pub role: Role,
    /// It owns the whole call.
    pub is_root: bool,
}

/// Ranges of elements that travel as if nothing lay between them, each with its place in that order.
#[derive(Default)]
pub struct Runs(Vec<(usize, Range<usize>)>);

impl Runs {
    pub fn push(&mut self, range: Range<usize>) {
        let place = self.len();
        match self.0.last_mut() {
            Some((_, last)) if last.end == range.start => last.end = range.end,
            _ => self.0.push((place, range)),
        }
    }

    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |(place, range)| place + range.len())
    }
}

/// Elements, or bytes for [`Payload::Bytes`], that travel together.
#[derive(Clone)]
pub struct Piece {
    pub call: u64,
    pub payload: Payload,
    pub owner: Option<Owner>,
    /// Places in `runs`, or else in the tensor.
    range: Range<usize>,
    runs: Option<Arc<Runs>>,
}

/// A piece that is cut into consecutive chunks.
pub struct Span {
    pub whole: Piece,
    per_chunk: usize,
}

impl Span {
    pub fn new(whole: Piece, per_chunk: usize) -> Self {
        Self { whole, per_chunk }
    }

    pub fn chunks(&self) -> usize {
        self.whole.count().div_ceil(self.per_chunk)
    }

    pub fn piece(&self, index: usize) -> Piece {
        let start = self.whole.range.start + index * self.per_chunk;
        Piece {
            range: start..self.whole.range.end.min(start + self.per_chunk),
            ..self.whole.clone()
        }
    }

    /// Keeps the first `chunks`, and returns the rest.
    pub fn split_off(&mut self, chunks: usize) -> Self {
        let Range { start, end } = self.whole.range;
        self.whole.range.end = end.min(start + chunks * self.per_chunk);
        Self::new(Piece { range: self.whole.range.end..end, ..self.whole.clone() }, self.per_chunk)
    }
}

impl Piece {
    pub fn new(call: u64, payload: Payload, range: Range<usize>, owner: Option<Owner>) -> Self {
        Self { call, payload, owner, range, runs: None }
    }

    pub fn of_runs(call: u64, payload: Payload, runs: Runs, owner: Option<Owner>) -> Self {
        match &runs.0[..] {
            [(_, only)] => Self::new(call, payload, only.clone(), owner),
            _ => Self { call, payload, owner, range: 0..runs.len(), runs: Some(Arc::new(runs)) },
        }
    }

    pub fn count(&self) -> usize {
        self.range.len()
    }

    /// Its part of the tensor, unless that has gaps.
    pub fn range(&self) -> Option<Range<usize>> {
        self.runs.is_none().then(|| self.range.clone())
    }

    /// Its parts of the tensor, each with its place in the piece.
    #[inline]
    pub fn runs(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let runs = self.runs.as_ref().map_or(&[][..], |it| &it.0);
        let first = runs.partition_point(|(place, run)| place + run.len() <= self.range.start);
        let parts = runs[first..].iter().map_while(|(place, run)| {
            let (here, there) = overlap(&self.range, &(*place..place + run.len()))?;
            Some((here.start, run.start + there.start..run.start + there.end))
        });
        self.range().map(|whole| (0, whole)).into_iter().chain(parts)
    }

    /// Whether its result is elements of a reduction.
    pub fn has_elements(&self) -> bool {
        use Payload::{OwnWidth, Packed, Values, Widened};
        matches!(self.payload, Values(_) | Widened(_) | Packed(..) | OwnWidth(_))
    }

    pub fn combine(&self) -> Combine {
        match self.payload {
            Payload::Empty | Payload::Bytes => Combine::Add,
            Payload::Scales(_) | Payload::Upper | Payload::Lower => Combine::Max,
            Payload::Values(codec) | Payload::Widened(codec) | Payload::Packed(codec, _) => {
                codec.combine()
            }
            Payload::OwnWidth(keys) => keys.combine(),
        }
    }

    /// How its chunk is encoded for anyone who merges chunks as they are.
    pub fn encoding(&self) -> Encoding {
        match self.payload {
            Payload::OwnWidth(keys) => keys.encoding(),
            _ => Encoding::Lanes,
        }
    }

    /// Bytes of such a chunk that mean something.
    pub fn bytes(&self) -> usize {
        let count = self.count();
        LANE_BYTES
            * match self.payload {
                Payload::Empty => 0,
                Payload::Scales(lanes) => lanes,
                Payload::Values(codec) | Payload::Widened(codec) => {
                    count * codec.lanes_per_element()
                }
                Payload::Packed(_, fields) => count.div_ceil(fields),
                Payload::OwnWidth(keys) => return count * keys.size(),
                Payload::Bytes => count.div_ceil(LANE_BYTES),
                Payload::Upper | Payload::Lower => count,
            }
    }
}

/// What two ranges share, counted from the start of each.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Option<(Range<usize>, Range<usize>)> {
    let (start, end) = (a.start.max(b.start), a.end.min(b.end));
    (start < end).then(|| (start - a.start..end - a.start, start - b.start..end - b.start))
}
