//! The bits that the first release gave, which every later one must.

use switchsum_protocol::call::{DataType, Op, Reduction};

use crate::gather;

const COUNT: usize = 3000;

/// Random bits. Most floats have exponents near each other, so that every rank shows in a sum; the
/// last 500 have any, and may be NaN or infinite.
fn elements(data_type: DataType, rank: u64) -> Vec<u8> {
    let (size, mut state) = (data_type.size(), rank + 1);
    let sign = 1u64 << (8 * size - 1);
    let fraction_bits = match data_type {
        DataType::F16 => Some(10),
        DataType::Bf16 => Some(7),
        DataType::F32 => Some(23),
        DataType::F64 => Some(52),
        _ => None,
    };
    let element = |index: usize| {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let bits = state >> (64 - 8 * size);
        let near = fraction_bits.filter(|_| index < COUNT - 500);
        let bits = near.map_or(bits, |fraction| bits & (sign | ((8 << fraction) - 1)) | sign >> 1);
        bits.to_le_bytes().into_iter().take(size)
    };
    (0..COUNT).flat_map(element).collect()
}

/// Each hash is FNV-1a of what `switchsum reduce` of that release wrote on three ranks, for every
/// type that takes the operation but `bool`.
#[test]
#[cfg(target_endian = "little")]
fn every_type_and_operation_has_the_released_bits() {
    let hashes: [(Reduction, u64); 5] = [
        (Op::Sum.into(), 0x8d7a_d5ed_a91d_f81c),
        (Op::Avg.into(), 0x60e8_8d27_3342_bb1e),
        (Op::Sum.precise(), 0xa9a8_33b0_b047_96b3),
        (Op::Min.into(), 0x1802_40dc_1143_90fa),
        (Op::Max.into(), 0x63e4_b3f7_32f3_436e),
    ];
    for (reduction, expected) in hashes {
        let takes =
            |it: &&DataType| **it != DataType::Bool && (it.is_float() || reduction.op != Op::Avg);
        let result_of = |&data_type: &DataType| {
            gather(data_type, reduction, &[0, 1, 2].map(|rank| elements(data_type, rank)))
        };
        let bytes = DataType::ALL.iter().filter(takes).flat_map(result_of);
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325u64, |hash, it| {
            (hash ^ u64::from(it)).wrapping_mul(0x100_0000_01b3)
        });
        assert_eq!(hash, expected, "{reduction:?}");
    }
}
