//! A whole reduction on one host, from every rank's elements.

use super::{BLOCK, Codec, LANE, combine, from_order_key, order_key, scan};
use crate::call::{DataType, Op, Reduction};

/// Reduces `gathered`, which is `world` tensors back to back, into `output`. It gives the bits that
/// a switch or a ring would.
///
/// # Panics
///
/// If `gathered` is not `world` times as long as `output`, if `world` is out of range, or on `avg`
/// of a type that is no float.
pub fn reduce_gathered(
    data_type: DataType,
    reduction: Reduction,
    world: usize,
    gathered: &[u8],
    output: &mut [u8],
) {
    assert_eq!(gathered.len(), world * output.len(), "{world} tensors");
    let inputs: Vec<_> = gathered.chunks(output.len().max(1)).collect();
    reduce(data_type, reduction, &inputs, output);
}

/// [`reduce_gathered`] of tensors that lie apart, each as long as `output`.
pub(crate) fn reduce(
    data_type: DataType,
    reduction: Reduction,
    inputs: &[&[u8]],
    output: &mut [u8],
) {
    let (size, world, op) = (data_type.size(), inputs.len(), reduction.op);
    if size > LANE && matches!(op, Op::Min | Op::Max) {
        return pick_wide(data_type, op, inputs, output.as_chunks_mut().0);
    }
    let [mut slot, mut chunk] = [[0; BLOCK * 4 * LANE]; 2];
    for (index, output) in output.chunks_mut(BLOCK * size).enumerate() {
        let (start, bytes) = (index * BLOCK * size, output.len());
        let block_of = |rank: usize| &inputs[rank][start..][..bytes];

        let (mut scale, mut non_finite) = (0, false);
        if Codec::is_scaled(data_type, op) {
            for rank in 0..world {
                let mut own = [0];
                non_finite |= scan(data_type, block_of(rank), &mut own);
                scale = own[0].max(scale);
            }
        }

        let codec = Codec::new(data_type, reduction, world, non_finite);
        let used = bytes / size * codec.lanes_per_element() * LANE;
        let (slot, chunk) = (&mut slot[..used], &mut chunk[..used]);
        codec.encode(block_of(0), 0, &[scale], slot);
        for rank in 1..world {
            codec.encode(block_of(rank), 0, &[scale], chunk);
            combine(codec.combine(), slot, chunk);
        }
        codec.decode(slot, 0, &[scale], output);
    }
}

/// `min` or `max` of a 64-bit type, whose keys do not fit a lane.
fn pick_wide(data_type: DataType, op: Op, inputs: &[&[u8]], output: &mut [[u8; 8]]) {
    for (index, output) in output.iter_mut().enumerate() {
        let keys = inputs.iter().map(|it| order_key(data_type, op, it.as_chunks().0[index]));
        *output = from_order_key(data_type, op, keys.fold(i64::MIN, i64::max));
    }
}
