//! Every vector level that this CPU has gives the bits of the scalar definition.

use fearless_simd::{Level, dispatch};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::call::{DataType, Op};
use crate::number::fixed::Fixed;
use crate::number::float::Format;
use crate::number::scale::{exponent_of, scan_at};
use crate::number::{BLOCK, Codec, combine_at};
use crate::wire::Combine;

const FLOATS: &[DataType] = &[DataType::F32, DataType::F16, DataType::Bf16, DataType::F64];

fn levels() -> Vec<Level> {
    let best = Level::new();
    let mut levels = vec![Level::baseline(), best];
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    levels.extend(
        best.as_sse4_2().map(Level::Sse4_2).into_iter().chain(best.as_avx2().map(Level::Avx2)),
    );
    levels.dedup_by_key(|level| std::mem::discriminant(level));
    levels
}

/// A format, and a block's exponent from anywhere in its range.
fn sums() -> impl Strategy<Value = (Fixed, i32)> {
    let worlds = prop_oneof![1..=12usize, 127..=130usize, 1..=1024usize, Just(1024)];
    (select(FLOATS), select(&[Op::Sum, Op::Avg][..]), any::<bool>(), worlds).prop_flat_map(
        |(data_type, op, precise, world)| {
            let format = Format::of(data_type).unwrap();
            let reduction = if precise { op.precise() } else { op.into() };
            let (least, most) = (format.least_exponent(), format.bias());
            let exponents =
                prop_oneof![least..=most, least..=most.min(least + 180), most - 2..=most];
            (Just(Fixed::new(format, reduction, world, false)), exponents)
        },
    )
}

/// Bits of any length that end in a run of zeros or ones, as ties and near ties do.
fn patterns() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64u32, 0..64u32, -1..=1i64)
        .prop_map(|(bits, left, right, nudge)| ((bits << left) >> right).wrapping_add(nudge))
}

/// Lanes whose sum, once divided, is a tie of the output format or next to one.
fn near_tie(fixed: &Fixed, bits: i64, room: u32) -> Vec<i32> {
    let length = fixed.format.fraction_bits + 2;
    let tie = i128::from((bits as u64 >> (64 - length)) | 1 << (length - 1) | 1);
    let tie = tie * i128::from(fixed.divisor);
    let spare = (30 + (fixed.limbs as u32 - 1) * fixed.width as u32).saturating_sub(tie.ilog2());
    let sum =
        ((tie << (room % (spare + 1))) + i128::from(bits % 2)) * if bits & 2 == 0 { 1 } else { -1 };
    let limb = |below: usize| {
        let limb = (sum >> (below as i32 * fixed.width)) as i32;
        if below + 1 == fixed.limbs { limb } else { limb & fixed.limit() }
    };
    (0..fixed.limbs).rev().map(limb).collect()
}

fn assert_decodes_alike(fixed: &Fixed, exponent: i32, lanes: &[i32]) {
    let count = lanes.len() / fixed.limbs;
    let lanes = lanes[..count * fixed.limbs].iter().flat_map(|lane| lane.to_be_bytes());
    let lanes: Vec<u8> = lanes.collect();
    let mut expected = vec![0; count * fixed.format.size()];
    fixed.decode(exponent, &lanes, &mut expected);
    for level in levels() {
        let mut elements = vec![0xaa; expected.len()];
        dispatch!(level, simd => super::decode(simd, fixed, exponent, &lanes, &mut elements));
        assert_eq!(elements, expected, "{level:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_level_encodes_as_the_scalar_code(
        (fixed, exponent) in sums(),
        values in vec((patterns(), prop_oneof![0..3, 0..100, 0..2200], any::<bool>()), 0..80),
    ) {
        let (format, size) = (fixed.format, fixed.format.size());
        let largest = format.nearest(1, exponent + 1) - 1;
        let mut elements = vec![0; values.len() * size];
        for (element, (bits, below, negative)) in elements.chunks_mut(size).zip(&values) {
            let magnitude = format.nearest((*bits as u64).into(), exponent - 63 - below).min(largest);
            format.store(magnitude | if *negative { format.sign() } else { 0 }, element);
        }
        let mut expected = vec![0; values.len() * fixed.limbs * 4];
        fixed.encode(exponent, &elements, &mut expected);
        for level in levels() {
            let mut lanes = vec![0xaa; expected.len()];
            dispatch!(level, simd => super::encode(simd, &fixed, exponent, &elements, &mut lanes));
            prop_assert_eq!(&lanes, &expected, "{:?}", level);
        }
    }

    #[test]
    fn every_level_decodes_any_lanes_as_the_scalar_code(
        (fixed, exponent) in sums(),
        lanes in vec(prop_oneof![patterns().prop_map(|bits| bits as i32), Just(i32::MIN), Just(0)], 0..120),
    ) {
        assert_decodes_alike(&fixed, exponent, &lanes);
    }

    #[test]
    fn every_level_breaks_ties_as_the_scalar_code(
        (fixed, exponent) in sums(),
        ties in vec((any::<i64>(), 0..128u32), 40),
    ) {
        let lanes = ties.iter().flat_map(|&(bits, room)| near_tie(&fixed, bits, room));
        assert_decodes_alike(&fixed, exponent, &lanes.collect::<Vec<_>>());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_level_finds_the_largest_finite_exponent(
        data_type in select(FLOATS),
        values in vec(patterns(), 1..2 * BLOCK),
        mask in patterns(),
    ) {
        let (format, size) = (Format::of(data_type).unwrap(), data_type.size());
        let mut elements = vec![0; values.len() * size];
        for (element, bits) in elements.chunks_mut(size).zip(&values) {
            format.store((bits & mask) as u64, element);
        }
        let magnitudes: Vec<_> = elements.chunks(size).map(|it| format.load(it) & !format.sign()).collect();
        for level in levels() {
            let mut scales = vec![-1; values.len().div_ceil(BLOCK)];
            let non_finite = scan_at(level, data_type, &elements, &mut scales, None);
            prop_assert_eq!(non_finite, magnitudes.iter().any(|&it| it >= format.infinity()));
            for (block, scale) in magnitudes.chunks(BLOCK).zip(scales) {
                let largest = block.iter().filter(|&&it| it < format.infinity()).max().unwrap_or(&0);
                let power = |more| format.nearest(1, exponent_of(scale) + more);
                prop_assert_eq!(scale == 0, *largest == 0);
                prop_assert!(scale == 0 || (power(0)..power(1)).contains(largest));
            }
        }
    }

    #[test]
    fn every_level_combines_lane_by_lane(pairs in vec(any::<(i32, i32)>(), 0..400)) {
        let bytes = |pick: fn(i32, i32) -> i32| -> Vec<u8> {
            pairs.iter().flat_map(|&(a, b)| pick(a, b).to_be_bytes()).collect()
        };
        for level in levels() {
            for (combine, expected) in [(Combine::Add, bytes(i32::wrapping_add)), (Combine::Max, bytes(i32::max))] {
                let mut into = bytes(|a, _| a);
                combine_at(level, combine, &mut into, &bytes(|_, b| b));
                prop_assert_eq!(into, expected);
            }
        }
    }

    #[test]
    fn every_level_codes_unscaled_reductions_as_one_element_at_a_time(
        data_type in select(DataType::ALL),
        op in select(&[Op::Sum, Op::Min, Op::Max][..]),
        bytes in vec(prop_oneof![any::<u8>(), Just(0), Just(0xff)], 1200),
    ) {
        prop_assume!(!Codec::is_scaled(data_type, op) && (op == Op::Sum || data_type.size() < 8));
        let codec = Codec::new(data_type, op.into(), 4, false);
        let (size, stride) = (data_type.size(), codec.lanes_per_element() * 4);
        let run = |codec: Codec, at_once: usize| {
            let (mut lanes, mut elements) = (vec![0; 100 * stride], vec![0; 100 * size]);
            for (from, to) in bytes.chunks(at_once * size).zip(lanes.chunks_mut(at_once * stride)) {
                codec.encode(from, 0, &[], to);
            }
            for (from, to) in bytes.chunks(at_once * stride).zip(elements.chunks_mut(at_once * size)) {
                codec.decode(from, 0, &[], to);
            }
            (lanes, elements)
        };
        for level in levels() {
            prop_assert_eq!(run(codec.at(level), 100), run(codec.at(Level::baseline()), 1));
        }
    }
}
