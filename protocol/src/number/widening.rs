//! Float sums that travel at their own width. A chunk holds the place of its first element in its
//! block, the scales of the blocks that it touches, and then the elements. The switch widens those
//! into the lanes that a rank would have sent, and rounds once on the way out.

use super::{BLOCK, Codec, LANE, Scale, combine};
use crate::call::{DataType, Reduction};
use crate::limits::MAX_LANES;
use crate::wire::Combine;

/// The place and each scale are big-endian 16-bit numbers.
const FIELD: usize = 2;
const MAX_SCALES: usize = blocks_touched(MAX_LANES * LANE / 2);

const fn blocks_touched(elements: usize) -> usize {
    elements / BLOCK + 2
}

/// The chunks of one float sum, at one chunk size.
#[derive(Clone, Copy, Debug)]
pub struct Widening {
    codec: Codec,
    size: u8,
    prefix: u8,
    elements: u16,
}

impl Widening {
    /// The format for `world` ranks and chunks of `chunk_bytes`.
    ///
    /// # Panics
    ///
    /// As [`Codec::new`], and if a chunk has more than [`MAX_LANES`].
    pub fn new(
        data_type: DataType,
        reduction: Reduction,
        world: usize,
        chunk_bytes: usize,
    ) -> Self {
        assert!(chunk_bytes <= MAX_LANES * LANE, "a chunk of {chunk_bytes} bytes");
        let size = data_type.size();
        let prefix = FIELD * (1 + blocks_touched(chunk_bytes / size));
        Self {
            codec: Codec::new(data_type, reduction, world, false),
            size: size as u8,
            prefix: prefix as u8,
            elements: (chunk_bytes.saturating_sub(prefix) / size) as u16,
        }
    }

    /// Elements in a chunk.
    pub fn elements(&self) -> usize {
        self.elements.into()
    }

    /// Bytes in front of the elements.
    pub(crate) fn prefix_bytes(&self) -> usize {
        self.prefix.into()
    }

    /// Writes the prefix of a chunk that starts at element `first` of its tensor.
    pub(crate) fn write_prefix(
        &self,
        first: usize,
        scales: impl Iterator<Item = Scale>,
        chunk: &mut [u8],
    ) {
        let values = [(first % BLOCK) as Scale].into_iter().chain(scales).chain([0; MAX_SCALES]);
        let (fields, _) = chunk[..self.prefix_bytes()].as_chunks_mut::<FIELD>();
        fields.iter_mut().zip(values).for_each(|(to, it)| *to = (it as u16).to_be_bytes());
    }

    fn read_prefix(&self, chunk: &[u8]) -> (usize, [Scale; MAX_SCALES]) {
        let (fields, _) = chunk[..self.prefix_bytes()].as_chunks::<FIELD>();
        let mut scales = [0; MAX_SCALES];
        for (scale, field) in scales.iter_mut().zip(&fields[1..]) {
            *scale = u16::from_be_bytes(*field).into();
        }
        (usize::from(u16::from_be_bytes(fields[0])) % BLOCK, scales)
    }

    fn element_bytes(&self) -> usize {
        self.elements() * usize::from(self.size)
    }

    fn lane_bytes(&self) -> usize {
        self.elements() * self.codec.lanes_per_element() * LANE
    }

    /// Makes `lanes` those of `chunk`, which must hold an element.
    pub fn widen(&self, chunk: &[u8], lanes: &mut Vec<u8>) {
        let (first, scales) = self.read_prefix(chunk);
        let elements = &chunk[self.prefix_bytes()..][..self.element_bytes()];
        lanes.resize(self.lane_bytes(), 0);
        self.codec.encode(elements, first, &scales, lanes);
    }

    /// Adds the lanes of `chunk` to `sum`, by way of `scratch`.
    pub fn add(&self, chunk: &[u8], sum: &mut Vec<u8>, scratch: &mut Vec<u8>) {
        self.widen(chunk, scratch);
        sum.resize(scratch.len(), 0);
        combine(Combine::Add, sum, scratch);
    }

    /// Fills `result` with the elements of `sum`, and zeros after them. Any `chunk` that is in the
    /// sum gives the scales.
    pub fn narrow(&self, chunk: &[u8], sum: &mut Vec<u8>, result: &mut [u8]) {
        let (first, scales) = self.read_prefix(chunk);
        let (elements, rest) = result.split_at_mut(self.element_bytes());
        sum.resize(self.lane_bytes(), 0);
        self.codec.decode(sum, first, &scales, elements);
        rest.fill(0);
    }
}
