//! How a chunk is filled from its tensor, and how its result is emptied into it.

use std::ops::Range;

use super::scales::blocks_of;
use super::{HALVES_SEGMENT, Layout, Payload, Piece, Shape, overlap};
use crate::call::{Call, Collective, DataType};
use crate::number::{self, Codec, Scale};
use crate::wire::{Encoding, LANE_BYTES};
use crate::worker::Tensor;

fn times(range: Range<usize>, width: usize) -> Range<usize> {
    range.start * width..range.end * width
}

impl Layout {
    /// The elements of the reduction that this rank keeps.
    fn kept(&self) -> Range<usize> {
        let Shape { rank, world, .. } = self.shape;
        let share = self.call.count / world;
        match self.call.collective {
            Collective::ReduceScatter => times(rank.0.into()..usize::from(rank.0) + 1, share),
            Collective::Reduce if self.call.root != Some(rank) => 0..0,
            _ => 0..self.call.count,
        }
    }

    fn in_bytes(&self, elements: Range<usize>) -> Range<usize> {
        times(elements, self.data_type().size())
    }

    /// For each part of a piece that this rank keeps: its places in the piece, its first element in
    /// the reduction, and its bytes in the output.
    fn kept_parts(
        &self,
        piece: &Piece,
    ) -> impl Iterator<Item = (Range<usize>, usize, Range<usize>)> {
        let kept = self.kept();
        piece.runs().filter_map(move |(place, run)| {
            let (here, there) = overlap(&run, &kept)?;
            let places = place + here.start..place + here.end;
            Some((places, run.start + here.start, self.in_bytes(there)))
        })
    }

    fn keys<'a>(
        &self,
        range: Range<usize>,
        input: &'a [u8],
    ) -> impl Iterator<Item = i64> + use<'a> {
        let (data_type, op) = (self.data_type(), self.reduction().op);
        let (elements, _) = input[self.in_bytes(range)].as_chunks();
        elements.iter().map(move |&element| number::order_key(data_type, op, element))
    }

    /// Fills `lanes`, which has [`Piece::bytes`]. It gives the same lanes until the piece's result
    /// is stored, so nothing is kept for a retransmit.
    pub fn encode(&mut self, piece: &Piece, tensor: &mut dyn Tensor, lanes: &mut [u8]) {
        let range = piece.range().unwrap_or_default();
        let words = lanes.as_chunks_mut::<LANE_BYTES>().0;
        match piece.payload {
            Payload::Empty => {}
            Payload::Values(codec) | Payload::Widened(codec) => {
                self.encode_values(piece, codec, tensor, lanes)
            }
            Payload::Packed(codec, _) => {
                let mut full = std::mem::take(&mut self.scratch[0]);
                full.resize(piece.count() * LANE_BYTES, 0);
                self.encode_values(piece, codec, tensor, &mut full);
                self.packing.inspect(|it| it.pack(&full, lanes));
                self.scratch[0] = full;
            }
            Payload::OwnWidth(keys) => keys.encode(&tensor.input()[self.in_bytes(range)], lanes),
            Payload::Scales(_) => {
                let (data_type, packing, input) = (self.data_type(), self.packing, tensor.input());
                let scan = |range: Range<usize>, scales: &mut [Scale]| {
                    let elements = &input[times(range, data_type.size())];
                    match packing {
                        Some(packing) => packing.scan(elements, scales),
                        None => number::scan(data_type, elements, scales),
                    }
                };
                self.scales.encode(range, scan, lanes);
            }
            Payload::Bytes => {
                lanes.fill(0);
                let input = tensor.input();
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
                for (word, key) in words.iter_mut().zip(self.keys(range, tensor.input())) {
                    *word = ((key >> 32) as i32).to_be_bytes();
                }
            }
            Payload::Lower => {
                let winners = &self.upper_halves[range.start % HALVES_SEGMENT..];
                for ((word, key), &winner) in
                    words.iter_mut().zip(self.keys(range, tensor.input())).zip(winners)
                {
                    // Flipping the top bit makes the switch's signed max an unsigned one.
                    let lower = if (key >> 32) as i32 == winner { key as i32 } else { 0 };
                    *word = (lower ^ i32::MIN).to_be_bytes();
                }
            }
        }
    }

    fn encode_values(
        &mut self,
        piece: &Piece,
        codec: Codec,
        tensor: &mut dyn Tensor,
        lanes: &mut [u8],
    ) {
        let (stride, scales) = (codec.lanes_per_element(), &self.scales.values);
        for (place, run) in piece.runs() {
            let lanes = &mut lanes[times(place..place + run.len(), stride * LANE_BYTES)];
            let (first, bytes) = (run.start, self.in_bytes(run));
            codec.encode(&tensor.input()[bytes.clone()], first, scales, lanes);
            let Some(packing) = &self.packing else { continue };
            let seeded = tensor.rounding_seed().map(|it| packing.seeded(it, self.shape.rank));
            seeded.as_ref().unwrap_or(packing).round(lanes, stride, first);
            if tensor.rounding_error().is_some() {
                // Through a buffer, as a tensor lends its parts one at a time.
                let error = &mut self.scratch[1];
                tensor.input()[bytes.clone()].clone_into(error);
                packing.subtract((lanes, stride), first, scales, error);
                if let Some(whole) = tensor.rounding_error() {
                    whole[bytes].copy_from_slice(error);
                }
            }
        }
    }

    /// The encoding in which a switch that widens floats takes a piece, if not in its usual one.
    pub fn widened(&self, piece: &Piece) -> Option<Encoding> {
        matches!(piece.payload, Payload::Widened(_))
            .then(|| Encoding::Floats(self.data_type(), self.reduction()))
    }

    /// Fills a whole `chunk` in the [`Layout::widened`] encoding.
    pub fn encode_floats(&self, piece: &Piece, input: &[u8], chunk: &mut [u8]) {
        let (Some(widening), Some((_, first))) = (&self.widening, piece.runs().next()) else {
            return;
        };
        let blocks = piece.runs().flat_map(|(_, run)| blocks_of(&run));
        widening.write_prefix(first.start, blocks.map(|it| self.scales.values[it]), chunk);
        let elements = &mut chunk[widening.prefix_bytes()..];
        for (place, run) in piece.runs() {
            let places = self.in_bytes(place..place + run.len());
            elements[places].copy_from_slice(&input[self.in_bytes(run)]);
        }
        elements[self.in_bytes(0..piece.count()).end..].fill(0);
    }

    /// The bytes of a piece's result that mean something, if it can have that `encoding`.
    pub fn result_bytes(&self, piece: &Piece, encoding: Encoding) -> Option<usize> {
        match (encoding, piece.payload) {
            (Encoding::Elements, Payload::Bytes) => Some(piece.count()),
            (Encoding::Elements, _) if piece.has_elements() => {
                Some(self.in_bytes(0..piece.count()).end)
            }
            _ => (encoding == piece.encoding()).then(|| piece.bytes()),
        }
    }

    /// Stores a piece's result, which has [`Layout::result_bytes`]. A credit has none.
    pub fn complete(
        &mut self,
        piece: &Piece,
        result: Option<(Encoding, &[u8])>,
        tensor: &mut dyn Tensor,
    ) {
        match result {
            Some((Encoding::Elements, elements)) if piece.has_elements() => {
                for (places, _, bytes) in self.kept_parts(piece) {
                    let elements = &elements[self.in_bytes(places)];
                    store_bytes(self.data_type(), &mut tensor.output()[bytes], elements);
                }
            }
            Some((_, lanes)) => self.decode(piece, lanes, tensor.output()),
            None => {}
        }
        self.answered += 1;
        if self.answered == self.gathered.len().div_ceil(self.per_chunk) {
            self.reduce_gathered(tensor.output());
        }
    }

    fn decode(&mut self, piece: &Piece, lanes: &[u8], output: &mut [u8]) {
        let range = piece.range().unwrap_or_default();
        let words = lanes.as_chunks().0.iter().map(|&word| i32::from_be_bytes(word));
        match piece.payload {
            Payload::Empty => {}
            Payload::Values(codec) | Payload::Widened(codec) | Payload::Packed(codec, _) => {
                let Some(packing) = self.packing else {
                    return self.decode_values(piece, codec, lanes, output);
                };
                let (mut full, stride) =
                    (std::mem::take(&mut self.scratch[0]), codec.lanes_per_element());
                full.resize(piece.count() * stride * LANE_BYTES, 0);
                match piece.payload {
                    Payload::Packed(..) => packing.unpack(lanes, &mut full),
                    _ => full.copy_from_slice(lanes),
                }
                for (place, run) in piece.runs() {
                    let sums = &mut full[times(place..place + run.len(), stride * LANE_BYTES)];
                    packing.clamp_average(sums, stride, run.start, &self.scales.values);
                }
                self.decode_values(piece, codec, &full, output);
                self.scratch[0] = full;
            }
            Payload::OwnWidth(keys) => {
                for (places, _, bytes) in self.kept_parts(piece) {
                    keys.decode(&lanes[self.in_bytes(places)], &mut output[bytes]);
                }
            }
            Payload::Scales(_) => {
                self.scales.decode(range.clone(), lanes);
                let kept = self.kept();
                for (_, there) in self.scales.skipped(range).filter_map(|it| overlap(&it, &kept)) {
                    output[self.in_bytes(there)].fill(0);
                }
            }
            Payload::Bytes if !self.gathered.is_empty() => {
                self.gathered[range.clone()].copy_from_slice(&lanes[..range.len()]);
            }
            Payload::Bytes if self.call.root == Some(self.shape.rank) => {}
            Payload::Bytes => {
                store_bytes(self.data_type(), &mut output[range.clone()], &lanes[..range.len()]);
            }
            Payload::Upper => {
                let winners = &mut self.upper_halves[range.start % HALVES_SEGMENT..];
                winners.iter_mut().zip(words).for_each(|(winner, word)| *winner = word);
            }
            Payload::Lower => {
                let Some((places, _, bytes)) = self.kept_parts(piece).next() else { return };
                let halves = self.upper_halves[range.start % HALVES_SEGMENT..].iter().zip(words);
                let (output, _) = output[bytes].as_chunks_mut();
                for (element, (&upper, lower)) in output.iter_mut().zip(halves.skip(places.start)) {
                    let key = i64::from(upper) << 32 | i64::from((lower ^ i32::MIN) as u32);
                    *element = number::from_order_key(self.data_type(), self.reduction().op, key);
                }
            }
        }
    }

    fn decode_values(&self, piece: &Piece, codec: Codec, lanes: &[u8], output: &mut [u8]) {
        for (places, first, bytes) in self.kept_parts(piece) {
            let lanes = &lanes[times(places, codec.lanes_per_element() * LANE_BYTES)];
            codec.decode(lanes, first, &self.scales.values, &mut output[bytes]);
        }
    }

    /// The bytes of the output that hold a piece's result, if they do on every rank.
    pub fn stored_at(&self, piece: &Piece) -> Option<Range<usize>> {
        match (piece.payload, self.call.collective) {
            (Payload::Bytes, Collective::AllGather) => piece.range(),
            (_, Collective::AllReduce) if piece.has_elements() => {
                Some(self.in_bytes(piece.range()?))
            }
            _ => None,
        }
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
        _ => number::copy(output, elements),
    }
}
