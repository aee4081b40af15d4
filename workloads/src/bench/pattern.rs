//! A benchmark's inputs, and the results that they must give.
//!
//! The results come from plain integer arithmetic and owe nothing to the number formats under
//! test. Float inputs are multiples of one power of two, short enough that their sum is exact, so
//! every result has exactly one right bit pattern. For a sum in fewer bits they are so short that
//! no rounding moves them.

use switchsum::{Bits, DataType, Op, bf16, f16};

use crate::together::scramble;

/// Elements after which the pattern repeats. It is prime, so a chunk in the wrong place shows.
const PERIOD: usize = 4099;

/// One period of this rank's input and of the result.
pub(super) struct Pattern {
    size: usize,
    input: Vec<u8>,
    result: Vec<u8>,
}

impl Pattern {
    /// `packed` is the width at which the elements travel, if they are rounded to one.
    pub fn new(
        data_type: DataType,
        op: Op,
        packed: Option<Bits>,
        rank: usize,
        world: usize,
    ) -> Self {
        let value =
            |rank, index| shortened(value(data_type, rank, world, index), data_type, packed, world);
        let (mut input, mut result) = (Vec::new(), Vec::new());
        for index in 0..PERIOD {
            let values = (0..world).map(|rank| value(rank, index));
            let reduced = values.reduce(match op {
                Op::Sum | Op::Avg => i64::wrapping_add,
                Op::Min => i64::min,
                Op::Max => i64::max,
            });
            push(&mut input, data_type, value(rank, index), 1);
            push(
                &mut result,
                data_type,
                reduced.unwrap_or(0),
                if op == Op::Avg { world } else { 1 },
            );
        }
        Self { size: data_type.size(), input, result }
    }

    /// Writes the input, from element `start` of the pattern on.
    pub fn fill(&self, start: usize, mut tensor: &mut [u8]) {
        for piece in self.pieces(&self.input, start, tensor.len()) {
            let (head, tail) = tensor.split_at_mut(piece.len());
            head.copy_from_slice(piece);
            tensor = tail;
        }
    }

    /// Counts the elements that differ from the result.
    pub fn wrong(&self, start: usize, tensor: &[u8]) -> u64 {
        self.differences(&self.result, start, tensor)
    }

    /// Counts the elements that differ from the input.
    pub fn changed(&self, start: usize, tensor: &[u8]) -> u64 {
        self.differences(&self.input, start, tensor)
    }

    /// Counts the elements that have any bit set.
    pub fn not_zero(&self, tensor: &[u8]) -> u64 {
        if tensor.iter().fold(0, |bits, byte| bits | byte) == 0 {
            return 0;
        }
        tensor.chunks(self.size).filter(|it| it.iter().any(|&byte| byte != 0)).count() as u64
    }

    fn differences(&self, period: &[u8], start: usize, mut tensor: &[u8]) -> u64 {
        let mut wrong = 0;
        for piece in self.pieces(period, start, tensor.len()) {
            let (head, tail) = tensor.split_at(piece.len());
            if head != piece {
                let pairs = head.chunks(self.size).zip(piece.chunks(self.size));
                wrong += pairs.filter(|(found, right)| found != right).count() as u64;
            }
            tensor = tail;
        }
        wrong
    }

    fn pieces<'a>(
        &self,
        period: &'a [u8],
        start: usize,
        mut bytes: usize,
    ) -> impl Iterator<Item = &'a [u8]> {
        let mut start = start % PERIOD * self.size;
        std::iter::from_fn(move || {
            let piece = &period[std::mem::take(&mut start)..];
            let piece = &piece[..piece.len().min(bytes)];
            bytes -= piece.len();
            (!piece.is_empty()).then_some(piece)
        })
    }
}

/// Bits in a value, with its sign. A float's are what both its type and a lane of 1024 ranks hold.
fn bits(data_type: DataType) -> u32 {
    match data_type {
        DataType::Bf16 => 9,
        DataType::F16 => 12,
        DataType::F32 => 21,
        DataType::F64 => 43,
        _ => 8 * data_type.size() as u32,
    }
}

fn value(data_type: DataType, rank: usize, world: usize, index: usize) -> i64 {
    let random = scramble((rank * PERIOD + index) as u64);
    match data_type {
        // Mostly false or mostly true by turns: even odds would make every `or` and `and` the same.
        DataType::Bool => {
            i64::from(random.is_multiple_of(world as u64 + 1) == index.is_multiple_of(2))
        }
        DataType::U8 => (random >> 56) as i64,
        _ => random as i64 >> (64 - bits(data_type)),
    }
}

/// Clears the bits of `value` that a field of `packed` bits might lose: it has headroom for the sum
/// of `world` values, and a bit more goes if the block's scale is raised.
fn shortened(value: i64, data_type: DataType, packed: Option<Bits>, world: usize) -> i64 {
    let Some(packed) = packed else { return value };
    let kept = packed.count().saturating_sub(world.next_power_of_two().ilog2() + 1);
    value & (-1 << bits(data_type).saturating_sub(kept))
}

/// Appends `value / divisor` as an element. Floats are scaled so that inputs lie between -1 and 1.
fn push(bytes: &mut Vec<u8>, data_type: DataType, value: i64, divisor: usize) {
    // The quotient is too far from any tie of a shorter type for rounding twice to matter.
    let float = value as f64 / (divisor as f64 * (1u64 << (bits(data_type) - 1)) as f64);
    match data_type {
        DataType::F64 => bytes.extend(float.to_ne_bytes()),
        DataType::F32 => bytes.extend((float as f32).to_ne_bytes()),
        DataType::F16 => bytes.extend(f16::from_f32(float as f32).to_ne_bytes()),
        DataType::Bf16 => bytes.extend(bf16::from_f32(float as f32).to_ne_bytes()),
        DataType::I64 => bytes.extend(value.to_ne_bytes()),
        DataType::I32 => bytes.extend((value as i32).to_ne_bytes()),
        DataType::I16 => bytes.extend((value as i16).to_ne_bytes()),
        DataType::I8 | DataType::U8 => bytes.push(value as u8),
        DataType::Bool => bytes.push(u8::from(value != 0)),
    }
}

#[cfg(test)]
mod tests {
    use switchsum_protocol::number::reduce_gathered;

    use super::*;

    #[test]
    fn the_expected_results_are_those_of_the_number_formats_at_any_world_size() {
        for (&data_type, world) in
            DataType::ALL.iter().flat_map(|it| [1, 3, 129, 1023].map(|n| (it, n)))
        {
            let mut gathered = Vec::new();
            for (rank, index) in (0..world).flat_map(|rank| (0..PERIOD).map(move |it| (rank, it))) {
                push(&mut gathered, data_type, value(data_type, rank, world, index), 1);
            }
            for &op in Op::ALL.iter().filter(|&&op| op != Op::Avg || data_type.is_float()) {
                let mut result = vec![0; gathered.len() / world];
                reduce_gathered(data_type, op.into(), world, &gathered, &mut result);
                let wrong = Pattern::new(data_type, op, None, 0, world).wrong(0, &result);
                assert_eq!(wrong, 0, "{op} of {world} x {data_type}");
            }
        }
    }

    #[test]
    fn flipped_bits_and_stale_or_unreduced_results_count_as_wrong() {
        let alone = Pattern::new(DataType::F32, Op::Sum, None, 0, 1);
        let mut tensor = vec![0; 4 * 10_000];
        alone.fill(7, &mut tensor);
        assert_eq!(alone.wrong(7, &tensor), 0);
        assert!(alone.wrong(8, &tensor) > 9_990);
        assert!(Pattern::new(DataType::F32, Op::Sum, None, 0, 2).wrong(7, &tensor) > 9_990);
        for byte in [0, 1, 4 * PERIOD, 39_999] {
            tensor[byte] ^= 1;
        }
        assert_eq!(alone.wrong(7, &tensor), 3);
    }
}
