//! Sums in 16 and 8 bits: their bound, their lack of bias, and error feedback.

use proptest::prelude::*;
use switchsum::{Bits, Config, ErrorKind, Op, Path};

use crate::world::{LocalSwitch, direct_config, fingerprint, gradients, job, ring_config};

const COUNT: usize = 4096;

fn packed_sum(config: &Config, bits: Bits, inputs: &[Vec<f32>]) -> Vec<f32> {
    let mut sums = job(config, |group| {
        let mut data = inputs[group.rank()].clone();
        group.all_reduce(&mut data, Op::Sum.with_bits(bits)).unwrap();
        data
    });
    assert!(sums.iter().all(|it| fingerprint(it) == fingerprint(&sums[0])));
    sums.remove(0)
}

fn exact_sum(inputs: &[Vec<f32>], index: usize) -> f64 {
    inputs.iter().map(|it| f64::from(it[index])).sum()
}

/// Of the element's block.
fn bound(inputs: &[Vec<f32>], bits: Bits, index: usize) -> f64 {
    let block = inputs.iter().flat_map(|it| &it[index / 256 * 256..][..256]);
    let largest = block.fold(0.0, |most, it| f64::from(it.abs()).max(most));
    inputs.len().pow(2) as f64 * largest * 2f64.powi(3 - bits.count() as i32)
}

/// One value a rank, near a power of two as often as not, or that value times one in a range.
fn inputs() -> impl Strategy<Value = Vec<Vec<f32>>> {
    let fraction = prop_oneof![1.0..2.0f32, 1.98..2.0f32, 1.0..1.001f32];
    let factors = prop_oneof![Just(1.0..=1.0f32), Just(0.0..=1.0f32), Just(-1.0..=1.0f32)];
    (1..=8usize, fraction, -60..60, any::<bool>(), factors).prop_flat_map(
        |(world, fraction, exponent, is_negative, factors)| {
            let value = fraction * 2f32.powi(exponent) * if is_negative { -1.0 } else { 1.0 };
            let rank = proptest::collection::vec(factors.prop_map(move |it| it * value), COUNT);
            proptest::collection::vec(rank, world)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 60, max_shrink_iters: 0, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn sums_keep_their_bound_and_have_no_bias_on_constant_one_sided_and_mixed_inputs(
        inputs in inputs(),
        bits in proptest::sample::select(&[Bits::Sixteen, Bits::Eight][..]),
    ) {
        let sums = packed_sum(&direct_config(inputs.len()), bits, &inputs);
        let error = |index: usize| f64::from(sums[index]) - exact_sum(&inputs, index);
        let bounds: Vec<_> = (0..COUNT).step_by(256).map(|it| bound(&inputs, bits, it)).collect();
        assert!((0..COUNT).all(|it| error(it).abs() <= bounds[it / 256]));
        // By Hoeffding, with each rank's error in a range of at most its share of the bound. Rounding
        // to nearest, or a cap, would be off by some tenths of that range.
        let range = bounds.iter().copied().fold(0.0, f64::max) / inputs.len() as f64;
        let chance = 3.5 * range * (inputs.len() as f64 / COUNT as f64).sqrt();
        let mean = (0..COUNT).map(error).sum::<f64>() / COUNT as f64;
        assert!(mean.abs() <= chance, "a bias of {mean:e}, where chance gives {chance:e}");
    }
}

#[test]
fn every_path_gives_the_same_bits_for_a_half_or_a_quarter_of_the_bytes() {
    let (switch, count) = (LocalSwitch::new(), 300_000);
    let mut in_memory = direct_config(3);
    in_memory.shm = true;
    for (bits, share) in [(Bits::Sixteen, 0.5), (Bits::Eight, 0.25)] {
        let run = |mut config: Config| {
            config.bits = bits;
            job(&config, |group| {
                let mut data = gradients(group.rank(), count);
                data[1000 * (1 + group.rank())] = f32::NEG_INFINITY;
                group.all_reduce(&mut data, Op::Sum).unwrap();
                assert_eq!(data.iter().filter(|it| !it.is_finite()).count(), 3);
                let sent = group.stats().bytes_sent as f64 / (4 * count) as f64;
                (group.info().path, fingerprint(&data), sent)
            })[0]
        };
        let (path, bits, sent) = run(switch.config(3));
        assert!(path == Path::Switch && (share..1.15 * share).contains(&sent), "{path}: {sent}");
        for config in [ring_config(3), direct_config(3), in_memory.clone()] {
            assert_eq!(run(config).1, bits);
        }
    }
}

#[test]
fn feedback_keeps_the_total_of_many_steps_within_the_bound_of_one() {
    const STEPS: usize = 200;
    let inputs = [0, 1].map(|rank| gradients(rank, COUNT));
    let totals = job(&direct_config(2), |group| {
        let (mut error, mut totals) = (vec![0f32; COUNT], vec![0f64; COUNT]);
        for _ in 0..STEPS {
            let mut data = inputs[group.rank()].clone();
            let sum = Op::Sum.with_bits(Bits::Eight);
            group.all_reduce_with_feedback(&mut data, &mut error, sum).unwrap();
            totals.iter_mut().zip(data).for_each(|(total, it)| *total += f64::from(it));
        }
        totals
    });
    for (index, total) in totals[0].iter().enumerate() {
        let error = total - STEPS as f64 * exact_sum(&inputs, index);
        assert!(error.abs() <= bound(&inputs, Bits::Eight, index), "element {index}: {error}");
    }
}

#[test]
fn eight_bits_are_refused_past_eight_ranks_but_only_where_they_matter() {
    let sum = Op::Sum.with_bits(Bits::Eight);
    job(&direct_config(9), |group| {
        let mut counts = [1i32; COUNT];
        group.all_reduce(&mut counts, sum).unwrap();
        assert_eq!(counts, [9; COUNT]);
        let error = group.all_reduce(&mut [1f32; COUNT], sum).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Argument);
        assert!(error.to_string().contains("at most 8 ranks, not 9"), "{error}");
    });
}
