//! The number promises, held against exact arithmetic on big integers.

mod exact;
mod float_sums;
mod other_reductions;
mod released;

use proptest::prelude::*;
use switchsum_protocol::call::{DataType, Reduction};
use switchsum_protocol::number::{BLOCK, Codec, combine, reduce_gathered, scan};

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, failure_persistence: None, ..ProptestConfig::default() }
}

/// World sizes, with those where the headroom changes or is used up.
fn worlds() -> impl Strategy<Value = usize> {
    let edges = proptest::sample::select(&[32, 33, 64, 128, 129, 256, 257, 1023, 1024][..]);
    prop_oneof![6 => 1..=10usize, 3 => edges, 1 => 1..=1024usize]
}

/// Reduces as a job does, in chunks of `chunk` elements that arrive last rank first, and checks
/// that the gathered path gives the same bits.
fn reduce(data_type: DataType, reduction: Reduction, ranks: &[Vec<u8>], chunk: usize) -> Vec<u8> {
    let (size, length) = (data_type.size(), ranks[0].len());
    let mut blocks = vec![(0, false); length.div_ceil(BLOCK * size)];
    for rank in ranks {
        for (elements, (scale, non_finite)) in rank.chunks(BLOCK * size).zip(&mut blocks) {
            let mut own = [0];
            *non_finite |= scan(data_type, elements, &mut own);
            *scale = own[0].max(*scale);
        }
    }
    let scales: Vec<_> = blocks.iter().map(|block| block.0).collect();

    let mut output = vec![0xaa; length];
    for (index, output) in output.chunks_mut(chunk * size).enumerate() {
        let (offset, count) = (index * chunk, output.len() / size);
        let touched = &blocks[offset / BLOCK..(offset + count).div_ceil(BLOCK)];
        let codec = Codec::new(data_type, reduction, ranks.len(), touched.iter().any(|it| it.1));
        let encode = |rank: &Vec<u8>| {
            // One byte in front takes away the alignment.
            let mut lanes = vec![0xaa; 1 + count * codec.lanes_per_element() * 4];
            codec.encode(&rank[offset * size..][..count * size], offset, &scales, &mut lanes[1..]);
            lanes
        };
        let slot = ranks.iter().rev().map(encode).reduce(|mut slot, lanes| {
            combine(codec.combine(), &mut slot[1..], &lanes[1..]);
            slot
        });
        codec.decode(&slot.unwrap()[1..], offset % BLOCK, &scales[offset / BLOCK..], output);
    }
    assert_eq!(gather(data_type, reduction, ranks), output, "the gathered path gives other bits");
    output
}

fn gather(data_type: DataType, reduction: Reduction, ranks: &[Vec<u8>]) -> Vec<u8> {
    let mut output = vec![0x55; ranks[0].len()];
    reduce_gathered(data_type, reduction, ranks.len(), &ranks.concat(), &mut output);
    output
}

/// The elements whose bits are the low bits of these.
fn pack(data_type: DataType, elements: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let native = |bits: u64| {
        let mut bytes = bits.to_le_bytes()[..data_type.size()].to_vec();
        if cfg!(target_endian = "big") {
            bytes.reverse();
        }
        bytes
    };
    elements.into_iter().flat_map(native).collect()
}

fn unpack(data_type: DataType, bytes: &[u8]) -> Vec<u64> {
    let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    let bits = |element: &[u8]| match cfg!(target_endian = "big") {
        true => element.iter().fold(0, push),
        false => element.iter().rev().fold(0, push),
    };
    bytes.chunks(data_type.size()).map(bits).collect()
}
