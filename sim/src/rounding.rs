//! What a sum in 16 or 8 bits must give, worked out from `docs/numbers.md` one element at a time.

use half::{bf16, f16};
use switchsum_protocol::call::{DataType, Op};
use switchsum_protocol::number::BLOCK;

fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

fn noise(number: u64, rank: usize, index: usize) -> u32 {
    let seed = mix(mix(number) ^ rank as u64);
    let x = (seed as u32).wrapping_add(index as u32);
    let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b) ^ (seed >> 32) as u32;
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b)
}

fn values(data_type: DataType, bytes: &[u8]) -> Vec<f64> {
    let halves = bytes.as_chunks().0.iter();
    match data_type {
        DataType::F16 => halves.map(|&it| f16::from_ne_bytes(it).into()).collect(),
        DataType::Bf16 => halves.map(|&it| bf16::from_ne_bytes(it).into()).collect(),
        _ => bytes.as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it).into()).collect(),
    }
}

/// The nearest element. Zero has no sign.
fn element(data_type: DataType, value: f64) -> Vec<u8> {
    let (fraction_bits, least) = match data_type {
        DataType::F16 => (10, -24),
        DataType::Bf16 => (7, -133),
        _ => (23, -149),
    };
    let step = 2f64.powi((exponent(value.abs()) - fraction_bits).max(least));
    let nearest = if value.is_finite() { (value / step).round_ties_even() * step } else { value };
    let single = if value.is_nan() { f32::NAN } else { nearest as f32 + 0.0 };
    match data_type {
        DataType::F16 => f16::from_f32(single).to_ne_bytes().into(),
        DataType::Bf16 => bf16::from_f32(single).to_ne_bytes().into(),
        _ => single.to_ne_bytes().into(),
    }
}

fn exponent(magnitude: f64) -> i32 {
    (magnitude.to_bits() >> 52) as i32 - 1023
}

/// The result of call `number`, and each rank's rounding error.
pub fn reduce(
    data_type: DataType,
    op: Op,
    bits: i32,
    number: u64,
    inputs: &[Vec<u8>],
) -> (Vec<u8>, Vec<Vec<u8>>) {
    let inputs: Vec<_> = inputs.iter().map(|it| values(data_type, it)).collect();
    let (world, count) = (inputs.len(), inputs[0].len());
    let headroom = world.next_power_of_two().ilog2() as i32;
    let largest_finite = match data_type {
        DataType::F16 => f16::MAX.into(),
        DataType::Bf16 => bf16::MAX.into(),
        _ => f64::from(f32::MAX),
    };
    let (mut result, mut errors) = (Vec::new(), vec![Vec::new(); world]);
    for start in (0..count).step_by(BLOCK) {
        let block = start..count.min(start + BLOCK);
        let all = inputs.iter().flat_map(|it| &it[block.clone()]);
        let largest = all.filter(|it| it.is_finite()).fold(1e-200, |a: f64, b| a.max(b.abs()));
        let mut step = 2f64.powi(exponent(largest) + 2 + headroom - bits);
        if (largest / step).ceil() * world as f64 >= 2f64.powi(bits - 1) {
            step *= 2.0;
        }
        let fine = 2f64.powi(32 - bits);
        for index in block {
            let mut sum = 0.0;
            for (rank, input) in inputs.iter().enumerate() {
                let (value, noise) = (input[index], f64::from(noise(number, rank, index) >> bits));
                let sent =
                    (((value / step * fine).round_ties_even() + noise) / fine).floor() * step;
                errors[rank]
                    .extend(element(data_type, if value.is_finite() { value - sent } else { 0.0 }));
                sum += sent;
            }
            if (op == Op::Avg || world == 1) && sum.is_finite() {
                sum = (sum / world as f64).clamp(-largest_finite, largest_finite);
            }
            result.extend(element(data_type, sum));
        }
    }
    (result, errors)
}
