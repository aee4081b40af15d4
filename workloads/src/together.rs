//! Small things that ranks do together.

use switchsum::{Config, Group, Op};

use crate::{Error, memory};

/// Elements that a call in the background reduces in place.
pub(crate) struct Buffer(pub Vec<u8>);

impl switchsum::Tensor for Buffer {
    fn input(&mut self) -> &[u8] {
        &self.0
    }

    fn output(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// Joins the job only to fail it with `error`, so that no other rank waits for this one.
pub fn join_only_to_abort(config: Config, error: &Error) {
    // If the job cannot be joined, that is what the other ranks will report.
    if config.world_size > 1
        && let Ok(mut group) = Group::join(config)
    {
        group.abort(&error.to_string());
    }
}

/// Passes on `result`, having failed the job if it is an error that only this rank knows of.
pub(crate) fn or_abort<T>(group: &mut Group, result: Result<T, Error>) -> Result<T, Error> {
    result.inspect_err(|error| group.abort(&error.to_string()))
}

/// Each count, summed over all ranks.
pub(crate) fn totals<const N: usize>(group: &mut Group, own: [u64; N]) -> Result<[u64; N], Error> {
    let mut counts = own.map(u64::cast_signed);
    group.all_reduce(&mut counts, Op::Sum)?;
    Ok(counts.map(i64::cast_unsigned))
}

/// Every rank's number, in rank order.
pub(crate) fn gather(group: &mut Group, own: u64) -> Result<Vec<u64>, Error> {
    let mut all = vec![0; group.world_size()];
    group.all_gather(&[own.cast_signed()], &mut all)?;
    Ok(all.into_iter().map(i64::cast_unsigned).collect())
}

/// `count` zeros, or an error if this host lacks the memory.
pub(crate) fn zeros<T: Clone + Default>(count: usize) -> Result<Vec<T>, Error> {
    let mut buffer = memory::with_capacity(count)
        .map_err(|no_room| Error::Request(format!("{no_room}; ask for a smaller size")))?;
    buffer.resize(count, T::default());
    Ok(buffer)
}

/// Random-looking bits that any rank can work out for any other (SplitMix64's output function).
pub(crate) fn scramble(counter: u64) -> u64 {
    let mut bits = counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}
