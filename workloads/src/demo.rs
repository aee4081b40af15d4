//! One rank of `switchsum demo`: sums made-up gradients, times that, and checks the result.

use std::hash::{DefaultHasher, Hasher};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use switchsum::{Algorithm, Bits, Config, Group, Op, Reduction};

use crate::Error;
use crate::together::{gather, or_abort, scramble, totals, zeros};

/// Elements that share a scale, by the number promises.
const BLOCK: usize = 256;
/// Elements in the untimed first call, which opens the ring's connections and their windows.
const WARM_UP: usize = 1 << 18;
/// The sums are checked against the full width's bound, whatever `SWITCHSUM_BITS` says.
const SUM: Reduction = Op::Sum.with_bits(Bits::Full);

/// How one sum went. Every rank gets the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outcome {
    /// What did the work: the switch or the ring.
    pub algorithm: Algorithm,
    /// The time of the slowest rank.
    pub seconds: f64,
    /// By rank, the bytes sent during the timed call.
    pub bytes_sent: Vec<u64>,
    /// Elements further from their `f64` sum than the promised bound.
    pub wrong: u64,
    /// A hash of the result's bits, or `None` if ranks got different bits.
    pub digest: Option<u64>,
}

/// The same sum through the switch and round the ring.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Race {
    /// Through the switch.
    pub switch: Outcome,
    /// Round the ring.
    pub ring: Outcome,
}

impl Race {
    /// Whether both sums are within the bound, with the same bits on every rank and by both ways.
    pub fn is_right(&self) -> bool {
        check(&[self.switch.clone(), self.ring.clone()]).is_ok()
    }
}

/// Fails unless all sums are within the bound, with the same bits on every rank and by every way.
fn check(sums: &[Outcome]) -> Result<(), Error> {
    for Outcome { algorithm, wrong, digest, .. } in sums {
        if *wrong > 0 {
            return Err(Error::WrongResult(format!(
                "{wrong} elements of the {algorithm}'s sum are outside the error bound"
            )));
        }
        if digest.is_none() || *digest != sums[0].digest {
            return Err(Error::WrongResult(format!(
                "the {algorithm}'s sum does not have the same bits everywhere"
            )));
        }
    }
    Ok(())
}

/// What the switch's sum and the ring's show, or the ring's alone. It is an error if one is wrong.
pub fn conclusion(sums: &[Outcome]) -> Result<String, Error> {
    check(sums)?;
    let [switch, ring] = sums else {
        return Ok(
            "The sum is right, with the same bits on every rank. A bridge sums nothing, so \
                   only the ring ran."
                .into(),
        );
    };
    let right = "Both sums are right, with the same bits on every rank.";
    let ratio = ring.seconds / switch.seconds;
    Ok(match switch.bytes_sent.len() {
        1 => right.into(),
        _ => format!("{right} The switch was {ratio:.2}x as fast as the ring."),
    })
}

/// Sums `count` `f32` gradients through the switch and then round the ring, as two jobs.
/// `bytes_sent` is as for [`sum_counting`].
pub fn race(
    config: &Config,
    count: usize,
    bytes_sent: impl FnMut(&Group) -> u64,
) -> Result<Race, Error> {
    race_with(Algorithm::Switch, config, count, bytes_sent)
}

/// [`race`], with `first` as the algorithm of the first job. Servers need [`Algorithm::Auto`], under
/// which the ranks sum what those cannot carry.
pub fn race_with(
    first: Algorithm,
    config: &Config,
    count: usize,
    mut bytes_sent: impl FnMut(&Group) -> u64,
) -> Result<Race, Error> {
    let mut run = |algorithm| {
        let mut config = config.clone();
        config.algorithm = algorithm;
        config.job = format!("{}-{algorithm}", config.job);
        sum_counting(&mut Group::join(config)?, count, &mut bytes_sent)
    };
    Ok(Race { switch: run(first)?, ring: run(Algorithm::Ring)? })
}

/// Sums `count` `f32` gradients, with the bytes sent as the host agent counts them.
pub fn sum(group: &mut Group, count: usize) -> Result<Outcome, Error> {
    sum_counting(group, count, |group| group.stats().bytes_sent)
}

/// Sums `count` `f32` gradients. `bytes_sent` reads a counter of this rank's traffic, such as its
/// link's, before and after the timed call.
pub fn sum_counting(
    group: &mut Group,
    count: usize,
    mut bytes_sent: impl FnMut(&Group) -> u64,
) -> Result<Outcome, Error> {
    let (rank, world) = (group.rank(), group.world_size());
    let mut tensor: Vec<f32> = or_abort(group, zeros(count))?;
    group.all_reduce(&mut tensor[..count.min(WARM_UP)], SUM)?;
    for (index, block) in tensor.chunks_mut(BLOCK).enumerate() {
        block.iter_mut().zip(gradients(rank, index)).for_each(|(element, value)| *element = value);
    }

    // Ranks may share cores. The barriers keep one's other work out of another's time.
    group.barrier()?;
    let before = bytes_sent(group);
    // No rank sends until all have read their counters, which may be of other ranks' links.
    group.barrier()?;
    let start = Instant::now();
    group.all_reduce(&mut tensor, SUM)?;
    let elapsed = start.elapsed();
    group.barrier()?;
    let sent = bytes_sent(group).saturating_sub(before);

    // All ranks must hold the same bits, so each need check only its share of the blocks.
    let share = tensor.chunks(BLOCK).enumerate().skip(rank).step_by(world);
    let [wrong] = totals(group, [share.map(|(index, sums)| wrong(world, index, sums)).sum()])?;
    let digests = gather(group, digest(&tensor))?;
    let nanoseconds = gather(group, elapsed.as_nanos() as u64)?.into_iter().fold(0, u64::max);
    Ok(Outcome {
        algorithm: group.info().algorithm,
        seconds: nanoseconds as f64 / 1e9,
        bytes_sent: gather(group, sent)?,
        wrong,
        digest: digests.iter().all(|it| *it == digests[0]).then_some(digests[0]),
    })
}

/// One block of a rank's tensor. As in real gradients, most values are far below the block's
/// largest, and blocks differ by orders of magnitude.
fn gradients(rank: usize, block: usize) -> impl Iterator<Item = f32> {
    let scale = 1.0 / (2 << (scramble(block as u64) % 16)) as f32;
    let first = ((rank as u64) << 48) + (block * BLOCK) as u64;
    (first..first + BLOCK as u64).map(move |counter| {
        let uniform = scramble(counter) as i32 as f32 / i32::MAX as f32;
        uniform * uniform * uniform * scale
    })
}

/// Counts the sums of one block that break the promise: n² · M · 2⁻²⁹, plus one rounding.
fn wrong(world: usize, block: usize, sums: &[f32]) -> u64 {
    let (mut truths, mut largest) = ([0.0; BLOCK], 0.0f32);
    for rank in 0..world {
        for (truth, value) in truths[..sums.len()].iter_mut().zip(gradients(rank, block)) {
            *truth += f64::from(value);
            largest = largest.max(value.abs());
        }
    }
    let bound = (world * world) as f64 * f64::from(largest) / f64::from(1 << 29);
    let is_right = |(&sum, truth): (&f32, f64)| {
        let rounding = (truth.abs() + bound) * f64::from(f32::EPSILON) / 2.0;
        (f64::from(sum) - truth).abs() <= bound + rounding
    };
    sums.iter().zip(truths).map(|pair| u64::from(!is_right(pair))).sum()
}

fn digest(tensor: &[f32]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(zerocopy::IntoBytes::as_bytes(tensor));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_conclusion_gives_the_ratio_only_if_both_sums_are_right() {
        let sum = |algorithm, seconds, wrong, digest| Outcome {
            algorithm,
            seconds,
            bytes_sent: vec![1, 1],
            wrong,
            digest,
        };
        let conclude = |wrong, digest| {
            let sums =
                [sum(Algorithm::Switch, 2.0, 0, Some(7)), sum(Algorithm::Ring, 3.0, wrong, digest)];
            conclusion(&sums).map_err(|error| error.to_string())
        };
        assert!(conclude(0, Some(7)).unwrap().ends_with("1.50x as fast as the ring."));
        assert!(conclude(4, Some(7)).unwrap_err().starts_with("4 elements of the ring's sum"));
        for digest in [None, Some(8)] {
            assert!(conclude(0, digest).unwrap_err().contains("not have the same bits"));
        }
    }

    #[test]
    fn a_missing_rank_a_nan_or_an_error_past_the_bound_counts_as_wrong() {
        let sum = |(a, b): (f32, f32)| a + b;
        let mut sums: Vec<f32> = gradients(0, 5).zip(gradients(1, 5)).map(sum).collect();
        assert_eq!(wrong(2, 5, &sums), 0);
        assert!(wrong(3, 5, &sums) > 240);
        let largest = sums.iter().fold(0.0, |largest, it| it.abs().max(largest));
        sums[0] = f32::NAN;
        sums[255] += largest * 1e-6;
        assert_eq!(wrong(2, 5, &sums), 2);
    }
}
