//! Float sums that lose nothing to fixed point.
//!
//! A block whose bits all fit the lanes of a precise sum goes through the switch, and gets the true sum,
//! rounded once. Any other is summed in floating point, in rank order.

use std::ops::Range;

use switchsum::{DataType, Group, Op, Operation, Result, Tensor, Transfer, add_floats};
use switchsum_protocol::number::{BLOCK, is_exact, spans};

use crate::memory::Buffers;

/// Up to this many bytes from all ranks together, sending everything to everyone takes less time than
/// a second call would.
const GATHERED_BYTES: usize = 8 << 10;

/// Whether MPI would send less for a sum of `length` bytes. It adds a host's floats before they leave
/// it, where we would have to send three limbs.
pub fn is_slower(group: &Group, length: usize) -> bool {
    let world = group.world_size();
    length * world > GATHERED_BYTES && (2..world).contains(&group.info().hosts)
}

/// Does a precise sum. Gives how many bytes of its input were summed in floating point.
pub fn sum(
    group: &mut Group,
    operation: Operation,
    data_type: DataType,
    buffers: &mut Buffers<'_>,
) -> Result<usize> {
    let (rank, world, length) = (group.rank(), group.world_size(), buffers.input().len());
    // Where this rank's output lies in the whole sum.
    let kept = match operation {
        Operation::ReduceScatter(_) => rank * (length / world)..(rank + 1) * (length / world),
        Operation::Reduce(_, root) if root != rank => 0..0,
        _ => 0..length,
    };
    if length * world <= GATHERED_BYTES {
        let mut terms = vec![0; length * world];
        group.call(
            Operation::AllGather,
            data_type,
            &mut Buffers::Apart(buffers.input(), &mut terms),
        )?;
        keep(buffers.output(), &kept, 0, add_rows(data_type, &mut terms, length));
        return Ok(length);
    }
    let mut spans = spans(data_type, buffers.input());
    group.all_reduce(spans.as_flattened_mut(), Op::Max)?;
    let block = BLOCK * data_type.size();
    let harmed = (0..spans.len()).filter(|&it| !is_exact(spans[it], world));
    let harmed: Vec<_> = harmed.map(|it| it * block..length.min((it + 1) * block)).collect();
    // Those go through the switch as well, and then cost up to twice as much again.
    if harmed.len() * 3 > spans.len() {
        let share = own_share(group, data_type, buffers.input())?;
        match operation {
            Operation::ReduceScatter(_) => buffers.output().copy_from_slice(&share),
            _ => keep(buffers.output(), &kept, 0, &all_shares(group, &share)?),
        }
        return Ok(length);
    }
    let input = buffers.input();
    let terms = harmed.iter().map(|it| &input[it.clone()]).collect::<Vec<_>>().concat();
    group.call(operation, data_type, buffers)?;
    if !terms.is_empty() {
        let share = own_share(group, data_type, &terms)?;
        let sums = all_shares(group, &share)?;
        for (place, sums) in harmed.iter().zip(sums.chunks(block)) {
            keep(buffers.output(), &kept, place.start, &sums[..place.len()]);
        }
    }
    Ok(terms.len())
}

/// Writes what `sums`, which begin at `start`, have in common with `kept`.
fn keep(output: &mut [u8], kept: &Range<usize>, start: usize, sums: &[u8]) {
    let (from, to) = (start.max(kept.start), (start + sums.len()).min(kept.end));
    if from < to {
        output[from - kept.start..to - kept.start].copy_from_slice(&sums[from - start..to - start]);
    }
}

/// This rank's share of the sum of all ranks' `terms`. The last shares are padded to the same length.
fn own_share(group: &mut Group, data_type: DataType, terms: &[u8]) -> Result<Vec<u8>> {
    let (world, size) = (group.world_size(), data_type.size());
    let (count, share) = (terms.len() / size, (terms.len() / size).div_ceil(world));
    let sends: Vec<_> = (0..world).map(|it| count.saturating_sub(it * share).min(share)).collect();
    let own = sends[group.rank()];
    let mut rows = vec![0; own * size * world];
    let transfer = Transfer::AllToAll { send_counts: Some(sends), recv_counts: None };
    group.transfer(transfer, data_type, &mut Buffers::Apart(terms, &mut rows))?;
    add_rows(data_type, &mut rows, own * size);
    rows.resize(share * size, 0);
    Ok(rows)
}

fn all_shares(group: &mut Group, share: &[u8]) -> Result<Vec<u8>> {
    let mut all = vec![0; share.len() * group.world_size()];
    group.all_gather(share, &mut all).map(|()| all)
}

/// Adds the rows of `length` bytes to the first, in their order.
fn add_rows(data_type: DataType, rows: &mut [u8], length: usize) -> &[u8] {
    let (sums, rest) = rows.split_at_mut(length);
    rest.chunks(length.max(1)).for_each(|row| add_floats(data_type, sums, row));
    sums
}
