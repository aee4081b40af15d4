//! How one call is cut into chunks, and how a chunk is filled from its tensor and emptied into it.
//!
//! Every rank must cut a call the same way, so the cut depends only on the call, the job and
//! results that all ranks see.

use std::ops::Range;

use super::Tensor;
use crate::Rank;
use crate::call::{Call, Collective, DataType, Op, Reduction};
use crate::number::{self, BLOCK, Codec, Scale};
use crate::wire::{Combine, LANE_BYTES};

/// A call is small if all ranks' elements together fit in this many bytes and this many chunks.
const SMALL_BYTES: usize = 16 * 1024;
const SMALL_CHUNKS: usize = 12;
/// Elements of a 64-bit min or max whose upper halves a rank remembers at once.
const HALVES_SEGMENT: usize = 1 << 20;

/// The job's part in the cut.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rank: Rank,
    pub world: usize,
    pub lanes: usize,
}

/// What the lanes of a chunk hold.
#[derive(Clone, Copy)]
pub enum Payload {
    /// Nothing: the chunk only meets the other ranks'.
    Empty,
    /// Whether a segment has a value that is not finite, then the scale of each of its blocks.
    Scales,
    /// Elements.
    Values(Codec),
    /// Raw bytes that one rank brings while the others bring zeros.
    Bytes,
    /// The upper halves of 64-bit order keys.
    Upper,
    /// Their lower halves, from the ranks whose upper half won.
    Lower,
}

/// Consecutive chunks with one kind of payload. `range` counts elements, or bytes for `Bytes`.
pub struct Span {
    pub call: u64,
    payload: Payload,
    range: Range<usize>,
    per_chunk: usize,
}

/// One chunk of a span.
#[derive(Clone)]
pub struct Piece {
    pub call: u64,
    payload: Payload,
    range: Range<usize>,
}

impl Span {
    pub fn chunks(&self) -> usize {
        self.range.len().div_ceil(self.per_chunk)
    }

    pub fn piece(&self, index: usize) -> Piece {
        let start = self.range.start + index * self.per_chunk;
        let range = start..self.range.end.min(start + self.per_chunk);
        Piece { call: self.call, payload: self.payload, range }
    }
}

impl Piece {
    pub fn combine(&self) -> Combine {
        match self.payload {
            Payload::Empty | Payload::Bytes => Combine::Add,
            Payload::Scales | Payload::Upper | Payload::Lower => Combine::Max,
            Payload::Values(codec) => codec.combine(),
        }
    }

    /// Bytes of the chunk that mean something.
    pub fn bytes(&self) -> usize {
        let count = self.range.len();
        LANE_BYTES
            * match self.payload {
                Payload::Empty => 0,
                Payload::Scales => 1 + count.div_ceil(BLOCK),
                Payload::Values(codec) => count * codec.lanes_per_element(),
                Payload::Bytes => count.div_ceil(LANE_BYTES),
                Payload::Upper | Payload::Lower => count,
            }
    }
}

enum Method {
    /// One pass with nothing to agree on first. Its first chunk is the call's lead.
    Direct { payload: Payload, total: usize, per_chunk: usize },
    /// A lead chunk of scales for each segment, whose result says how to send the segment.
    Scaled { non_finite: Vec<Option<bool>> },
    /// The switch has no 64-bit max: each segment sends upper halves, then lower halves.
    Halves,
}

/// One unfinished call.
pub struct Layout {
    pub number: u64,
    pub call: Call,
    pub check: u32,
    /// Chunks given to a stream, sent, and answered.
    pub dealt: usize,
    pub sent: usize,
    answered: usize,
    shape: Shape,
    method: Method,
    leads_dealt: usize,
    spans_dealt: usize,
    scales: Vec<Scale>,
    /// Every rank's raw elements, in a small call.
    gathered: Vec<u8>,
    upper_halves: Vec<i32>,
}

impl Layout {
    pub fn new(number: u64, call: Call, shape: Shape) -> Self {
        let mut layout = Self {
            number,
            call,
            check: call.check(number),
            dealt: 0,
            sent: 0,
            answered: 0,
            shape,
            method: Method::Halves,
            leads_dealt: 0,
            spans_dealt: 0,
            scales: Vec::new(),
            gathered: Vec::new(),
            upper_halves: Vec::new(),
        };
        layout.method = layout.choose_method();
        layout
    }

    fn choose_method(&mut self) -> Method {
        let Call { collective, data_type, count, reduction, .. } = self.call;
        let (own, chunk) = (count * data_type.size(), self.shape.lanes * LANE_BYTES);
        let all = own * self.shape.world;
        let bytes = |total| Method::Direct { payload: Payload::Bytes, total, per_chunk: chunk };
        if count == 0 {
            return Method::Direct { payload: Payload::Empty, total: 1, per_chunk: 1 };
        }
        let Some(Reduction { op, .. }) = reduction else {
            return bytes(if collective == Collective::AllGather { all } else { own });
        };
        let scaled = Codec::is_scaled(data_type, op);
        let halved = data_type.size() == 8 && matches!(op, Op::Min | Op::Max);
        if !scaled && !halved {
            let Span { payload, per_chunk, .. } = self.values(0..count, false);
            Method::Direct { payload, total: count, per_chunk }
        } else if all <= SMALL_BYTES.min(SMALL_CHUNKS * chunk) {
            // Cheaper than a second round trip: every rank gets all elements and reduces them itself.
            self.gathered = vec![0; all];
            bytes(all)
        } else if scaled {
            self.scales = vec![0; count.div_ceil(BLOCK)];
            Method::Scaled { non_finite: vec![None; count.div_ceil(self.segment_size())] }
        } else {
            self.upper_halves = vec![0; count.min(HALVES_SEGMENT)];
            Method::Halves
        }
    }

    fn reduction(&self) -> Reduction {
        self.call.reduction.unwrap_or(Op::Sum.into())
    }

    /// Elements whose scales fit in one chunk, beside the flag.
    fn segment_size(&self) -> usize {
        (self.shape.lanes - 1) * BLOCK
    }

    fn segment(&self, index: usize, size: usize) -> Range<usize> {
        index * size..self.call.count.min((index + 1) * size)
    }

    fn span(&self, payload: Payload, range: Range<usize>, per_chunk: usize) -> Span {
        Span { call: self.number, payload, range, per_chunk }
    }

    fn values(&self, range: Range<usize>, non_finite: bool) -> Span {
        let codec = Codec::new(self.call.data_type, self.reduction(), self.shape.world, non_finite);
        self.span(Payload::Values(codec), range, self.shape.lanes / codec.lanes_per_element())
    }

    /// How many lead chunks and how many spans of data chunks the call has.
    fn totals(&self) -> (usize, usize) {
        match &self.method {
            Method::Direct { total, per_chunk, .. } => (1, usize::from(total > per_chunk)),
            Method::Scaled { non_finite } => (non_finite.len(), non_finite.len()),
            Method::Halves => (1, 2 * self.call.count.div_ceil(HALVES_SEGMENT)),
        }
    }

    /// The next chunk for the lead slots.
    pub fn next_lead(&mut self) -> Option<Span> {
        if self.leads_dealt == self.totals().0 {
            return None;
        }
        let span = match self.method {
            Method::Direct { payload, total, per_chunk } => {
                self.span(payload, 0..total.min(per_chunk), per_chunk)
            }
            Method::Scaled { .. } => {
                let size = self.segment_size();
                self.span(Payload::Scales, self.segment(self.leads_dealt, size), size)
            }
            Method::Halves => self.span(Payload::Empty, 0..1, 1),
        };
        self.leads_dealt += 1;
        self.dealt += 1;
        Some(span)
    }

    /// The next chunks for the data slots, if all that they depend on has come.
    pub fn next_span(&mut self) -> Option<Span> {
        if self.leads_dealt == 0 || self.is_dealt() {
            return None;
        }
        let index = self.spans_dealt;
        let span = match &self.method {
            &Method::Direct { payload, total, per_chunk } => {
                self.span(payload, per_chunk..total, per_chunk)
            }
            Method::Scaled { non_finite } => {
                self.values(self.segment(index, self.segment_size()), non_finite[index]?)
            }
            Method::Halves if index > 0 && self.answered < self.dealt => return None,
            Method::Halves => {
                let payload = [Payload::Upper, Payload::Lower][index % 2];
                self.span(payload, self.segment(index / 2, HALVES_SEGMENT), self.shape.lanes)
            }
        };
        self.spans_dealt += 1;
        self.dealt += span.chunks();
        Some(span)
    }

    /// About how many data chunks wait for scales that have been dealt.
    pub fn chunks_awaiting_scales(&self) -> usize {
        let Method::Scaled { .. } = self.method else { return 0 };
        let edge = |segments: usize| self.call.count.min(segments * self.segment_size());
        (edge(self.leads_dealt) - edge(self.spans_dealt)).div_ceil(self.shape.lanes)
    }

    pub fn is_dealt(&self) -> bool {
        (self.leads_dealt, self.spans_dealt) == self.totals()
    }

    pub fn is_answered(&self) -> bool {
        self.answered == self.dealt && self.is_dealt()
    }

    /// The elements of the reduction that this rank keeps.
    fn kept(&self) -> Range<usize> {
        let Shape { rank, world, .. } = self.shape;
        let share = self.call.count / world;
        match self.call.collective {
            Collective::ReduceScatter => {
                share * usize::from(rank.0)..share * usize::from(rank.0 + 1)
            }
            Collective::Reduce if self.call.root != Some(rank) => 0..0,
            _ => 0..self.call.count,
        }
    }

    fn in_bytes(&self, elements: Range<usize>) -> Range<usize> {
        elements.start * self.call.data_type.size()..elements.end * self.call.data_type.size()
    }

    fn keys<'a>(
        &self,
        range: Range<usize>,
        input: &'a [u8],
    ) -> impl Iterator<Item = i64> + use<'a> {
        let (data_type, op) = (self.call.data_type, self.reduction().op);
        let (elements, _) = input[self.in_bytes(range)].as_chunks();
        elements.iter().map(move |&element| number::order_key(data_type, op, element))
    }

    /// Fills `lanes`, which has [`Piece::bytes`]. It gives the same lanes until the piece's result
    /// is stored, so nothing is kept for a retransmit.
    pub fn encode(&mut self, piece: &Piece, input: &[u8], lanes: &mut [u8]) {
        let range = piece.range.clone();
        let words = lanes.as_chunks_mut::<LANE_BYTES>().0;
        match piece.payload {
            Payload::Empty => {}
            Payload::Values(codec) => {
                codec.encode(
                    &input[self.in_bytes(range.clone())],
                    range.start,
                    &self.scales,
                    lanes,
                );
            }
            Payload::Scales => {
                let elements = &input[self.in_bytes(range.clone())];
                let scales = &mut self.scales[range.start / BLOCK..range.end.div_ceil(BLOCK)];
                let flag = number::scan(self.call.data_type, elements, scales);
                for (word, lane) in words.iter_mut().zip([flag.into()].iter().chain(&*scales)) {
                    *word = lane.to_be_bytes();
                }
            }
            Payload::Bytes => {
                lanes.fill(0);
                let start = match self.call.collective {
                    Collective::Broadcast if self.call.root != Some(self.shape.rank) => return,
                    Collective::Broadcast => 0,
                    _ => input.len() * usize::from(self.shape.rank.0),
                };
                if let Some((there, here)) = overlap(&range, &(start..start + input.len())) {
                    lanes[there].copy_from_slice(&input[here]);
                }
            }
            Payload::Upper => {
                for (word, key) in words.iter_mut().zip(self.keys(range, input)) {
                    *word = ((key >> 32) as i32).to_be_bytes();
                }
            }
            Payload::Lower => {
                let winners = &self.upper_halves[range.start % HALVES_SEGMENT..];
                for ((word, key), &winner) in
                    words.iter_mut().zip(self.keys(range, input)).zip(winners)
                {
                    // Flipping the top bit makes the switch's signed max an unsigned one.
                    let lower = if (key >> 32) as i32 == winner { key as i32 } else { 0 };
                    *word = (lower ^ i32::MIN).to_be_bytes();
                }
            }
        }
    }

    /// Stores a piece's result, which has [`Piece::bytes`].
    pub fn decode(&mut self, piece: &Piece, lanes: &[u8], tensor: &mut dyn Tensor) {
        let range = piece.range.clone();
        let mut words = lanes.as_chunks().0.iter().map(|&word| i32::from_be_bytes(word));
        let kept = overlap(&range, &self.kept());
        match (piece.payload, kept) {
            (Payload::Values(codec), Some((here, there))) => {
                let width = codec.lanes_per_element() * LANE_BYTES;
                let output = &mut tensor.output()[self.in_bytes(there)];
                let lanes = &lanes[here.start * width..here.end * width];
                codec.decode(lanes, range.start + here.start, &self.scales, output);
            }
            (Payload::Scales, _) => {
                let segment = range.start / self.segment_size();
                if let Method::Scaled { non_finite } = &mut self.method {
                    non_finite[segment] = Some(words.next() != Some(0));
                }
                self.scales[range.start / BLOCK..].iter_mut().zip(words).for_each(|(a, b)| *a = b);
            }
            (Payload::Bytes, _) if !self.gathered.is_empty() => {
                self.gathered[range.clone()].copy_from_slice(&lanes[..range.len()]);
            }
            (Payload::Bytes, _) if self.call.root != Some(self.shape.rank) => {
                let output = &mut tensor.output()[range.clone()];
                store_bytes(self.call.data_type, output, &lanes[..range.len()]);
            }
            (Payload::Upper, _) => {
                let winners = &mut self.upper_halves[range.start % HALVES_SEGMENT..];
                winners.iter_mut().zip(words).for_each(|(winner, word)| *winner = word);
            }
            (Payload::Lower, Some((here, there))) => {
                let halves = self.upper_halves[range.start % HALVES_SEGMENT..].iter().zip(words);
                let (output, _) = tensor.output()[self.in_bytes(there)].as_chunks_mut();
                for (element, (&upper, lower)) in output.iter_mut().zip(halves.skip(here.start)) {
                    let key = i64::from(upper) << 32 | i64::from((lower ^ i32::MIN) as u32);
                    *element =
                        number::from_order_key(self.call.data_type, self.reduction().op, key);
                }
            }
            _ => {}
        }
        self.answered += 1;
        if !self.gathered.is_empty() && self.is_answered() {
            self.reduce_gathered(tensor.output());
        }
    }

    /// The bytes of the output that hold a piece's result, if they do on every rank.
    pub fn stored_at(&self, piece: &Piece) -> Option<Range<usize>> {
        match (piece.payload, self.call.collective) {
            (Payload::Values(_), Collective::AllReduce) => Some(self.in_bytes(piece.range.clone())),
            (Payload::Bytes, Collective::AllGather) => Some(piece.range.clone()),
            _ => None,
        }
    }

    /// Stores a piece's result from the bytes that another rank has [`Layout::stored_at`]. Says
    /// whether they are as many.
    pub fn store(&mut self, piece: &Piece, elements: &[u8], tensor: &mut dyn Tensor) -> bool {
        let Some(range) = self.stored_at(piece).filter(|it| it.len() == elements.len()) else {
            return false;
        };
        store_bytes(self.call.data_type, &mut tensor.output()[range], elements);
        self.answered += 1;
        true
    }

    fn reduce_gathered(&self, output: &mut [u8]) {
        let (Call { data_type, count, .. }, world) = (self.call, self.shape.world);
        let reduce = |to: &mut [u8]| {
            number::reduce_gathered(data_type, self.reduction(), world, &self.gathered, to)
        };
        let kept = self.in_bytes(self.kept());
        if kept.len() == count * data_type.size() {
            reduce(output);
        } else if !kept.is_empty() {
            let mut whole = vec![0; count * data_type.size()];
            reduce(&mut whole);
            output.copy_from_slice(&whole[kept]);
        }
    }
}

/// Copies elements that came over the network, which must put nothing but 0 or 1 into a Rust `bool`.
pub fn store_bytes(data_type: DataType, output: &mut [u8], elements: &[u8]) {
    match data_type {
        DataType::Bool => {
            output.iter_mut().zip(elements).for_each(|(to, it)| *to = u8::from(*it != 0))
        }
        _ => output.copy_from_slice(elements),
    }
}

/// What two ranges share, counted from the start of each.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Option<(Range<usize>, Range<usize>)> {
    let (start, end) = (a.start.max(b.start), a.end.min(b.end));
    (start < end).then(|| (start - a.start..end - a.start, start - b.start..end - b.start))
}
