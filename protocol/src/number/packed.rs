//! Float sums in 16 or 8 bits an element.
//!
//! An element's usual lane is rounded at random to its top bits, its *field*. Fields have headroom
//! as lanes do, so several add correctly inside one lane, on a switch that knows nothing of them.

use fearless_simd::{Level, dispatch};

use super::fixed::Fixed;
use super::float::Format;
use super::scale::{exponent_of, scan_raising};
use super::{BLOCK, LANE, Scale, vector};
use crate::Rank;
use crate::call::{Bits, DataType, Op};
use crate::hash::hash;

/// One rank's rounding in one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Packing {
    data_type: DataType,
    fixed: Fixed,
    bits: u32,
    world: usize,
    seed: u64,
}

impl Packing {
    /// `data_type` is a float of at most 32 bits, and `number` the call's.
    pub fn new(
        (data_type, op, bits): (DataType, Op, Bits),
        world: usize,
        number: u64,
        rank: Rank,
    ) -> Self {
        let format = Format::of(data_type).expect("only floats are packed");
        let fixed = Fixed::new(format, op.into(), world, false);
        Self { data_type, fixed, bits: bits.count(), world, seed: 0 }.seeded(number, rank)
    }

    /// With the random numbers of call `number`.
    pub fn seeded(self, number: u64, rank: Rank) -> Self {
        Self { seed: hash([number, rank.0.into()]), ..self }
    }

    /// Fields in a lane.
    fn fields(&self) -> usize {
        (i32::BITS / self.bits) as usize
    }

    /// The bits of a lane that lie below its field.
    fn dropped(&self) -> u32 {
        i32::BITS - self.bits
    }

    /// [`super::scan`], with the scale raised where a field could round up past its headroom. Only
    /// a world of a power of two has none to spare.
    pub fn scan(&self, elements: &[u8], scales: &mut [Scale]) -> bool {
        let kept = self.fixed.width as u32 - self.dropped();
        scan_raising(self.data_type, elements, scales, self.world.is_power_of_two().then_some(kept))
    }

    /// Rounds each element's first lane to its field: up, with the chance that leaves no bias. The
    /// elements have `stride` lanes each, and start at `first` in their tensor.
    pub fn round(&self, lanes: &mut [u8], stride: usize, first: usize) {
        let (bits, mask) = (self.bits, -1 << self.dropped());
        let (start, key) =
            ((self.seed as u32).wrapping_add(first as u32), (self.seed >> 32) as u32);
        let round = move |lane: &mut [u8; LANE], index: usize| {
            let noise = noise(start.wrapping_add(index as u32), key) >> bits;
            *lane = (i32::from_be_bytes(*lane).wrapping_add(noise as i32) & mask).to_be_bytes();
        };
        let lanes = lanes.as_chunks_mut().0.iter_mut();
        match stride {
            1 => dispatch!(Level::new(), _ => {
                for (index, lane) in lanes.enumerate() {
                    round(lane, index);
                }
            }),
            _ => lanes.step_by(stride).enumerate().for_each(|(index, lane)| round(lane, index)),
        }
    }

    /// Packs rounded lanes. Lane i of n takes elements i, n + i and so on, the first lowest.
    pub fn pack(&self, lanes: &[u8], packed: &mut [u8]) {
        packed.fill(0);
        let (packed, _) = packed.as_chunks_mut::<LANE>();
        for (field, lanes) in lanes.as_chunks().0.chunks(packed.len()).enumerate() {
            let shift = self.dropped() - field as u32 * self.bits;
            dispatch!(Level::new(), _ => {
                for (to, lane) in packed.iter_mut().zip(lanes) {
                    let field = i32::from_be_bytes(*lane) >> shift;
                    *to = i32::from_be_bytes(*to).wrapping_add(field).to_be_bytes();
                }
            });
        }
    }

    /// Gives the sum of the lanes from the sum of what [`Packing::pack`] made of them.
    pub fn unpack(&self, packed: &[u8], lanes: &mut [u8]) {
        // A negative field has borrowed from the one above. With half its range added, none does.
        let bias = (1..=self.fields() as u32).fold(0, |bias, it| bias | 1 << (it * self.bits - 1));
        let ((packed, _), mask) = (packed.as_chunks::<LANE>(), -1 << self.dropped());
        for (field, lanes) in lanes.as_chunks_mut().0.chunks_mut(packed.len()).enumerate() {
            let shift = self.dropped() - field as u32 * self.bits;
            dispatch!(Level::new(), _ => {
                for (lane, from) in lanes.iter_mut().zip(packed) {
                    let biased = i32::from_be_bytes(*from).wrapping_add(bias) << shift;
                    *lane = ((biased & mask) ^ i32::MIN).to_be_bytes();
                }
            });
        }
    }

    /// Keeps an average of finite values finite, though they were rounded up. The arguments are as
    /// for [`Packing::round`], with all the tensor's `scales`.
    pub fn clamp_average(&self, sums: &mut [u8], stride: usize, first: usize, scales: &[Scale]) {
        let (format, (sums, _)) = (self.fixed.format, sums.as_chunks_mut::<LANE>());
        let blocks = first / BLOCK..(first + sums.len() / stride).div_ceil(BLOCK);
        let is_near_the_top = |&block: &usize| exponent_of(scales[block]) >= format.bias();
        for block in
            blocks.filter(|it| self.fixed.divisor == self.world as u32 && is_near_the_top(it))
        {
            let (largest, exponent) = format.split(format.infinity() - 1);
            let units = 2f64.powi(exponent - self.fixed.unit(exponent_of(scales[block])));
            let limit = (largest as f64 * units * self.world as f64) as i32;
            let within = (block * BLOCK).saturating_sub(first)..(block + 1) * BLOCK - first;
            for sum in sums.iter_mut().step_by(stride).take(within.end).skip(within.start) {
                *sum = i32::from_be_bytes(*sum).clamp(-limit, limit).to_be_bytes();
            }
        }
    }

    /// Takes from each of `elements` the value of its rounded lane. One that is not finite gives 0.
    pub fn subtract(
        &self,
        (lanes, stride): (&[u8], usize),
        first: usize,
        scales: &[Scale],
        elements: &mut [u8],
    ) {
        let (format, mut done) = (self.fixed.format, 0);
        let (count, mut values) = (elements.len() / format.size(), [[0; LANE]; BLOCK]);
        while done < count {
            let block = (first + done) / BLOCK;
            let end = count.min((block + 1) * BLOCK - first);
            let mut lanes = &lanes.as_chunks().0[done * stride..end * stride];
            if stride > 1 {
                values.iter_mut().zip(lanes.iter().step_by(stride)).for_each(|(to, it)| *to = *it);
                lanes = &values[..end - done];
            }
            let unit = self.fixed.unit(exponent_of(scales[block]));
            let elements = &mut elements[done * format.size()..end * format.size()];
            dispatch!(Level::new(), _ => vector::subtract(format, unit, lanes, elements));
            done = end;
        }
    }
}

/// A bijection of `counter` that looks random, and differently so for each `key`. It is part of the
/// number format. The multipliers are those of MurmurHash3's finaliser.
#[inline(always)]
fn noise(counter: u32, key: u32) -> u32 {
    let x = (counter ^ (counter >> 16)).wrapping_mul(0x85eb_ca6b) ^ key;
    let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b)
}
