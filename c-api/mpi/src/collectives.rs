//! The collectives that we take over. Each gives `None` to leave a call to MPI, and decides that from
//! what the standard makes the same on all ranks. Invalid arguments are left to MPI, which reports them.
//!
//! # Safety
//!
//! The arguments of each are those of an MPI call.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use switchsum::{Collective, DataType, Op, Operation, Reduction, Result};

use crate::abi::{Code, Handle, Mpi, SUCCESS};
use crate::communicator::{self, lock, place};
use crate::joining::Job;
use crate::memory::{Buffers, Elements, bytes};
use crate::{report, sums};

pub type Buffer = *const c_void;

/// A call's communicator, and this process's place in it.
pub struct Site {
    mpi: &'static Mpi,
    comm: Handle,
    rank: usize,
    pub size: usize,
}

impl Site {
    /// `None` for an inter-communicator, whose arguments have other meanings.
    pub fn of(comm: Handle) -> Option<Self> {
        let mpi = Mpi::get()?;
        let comm = mpi.handle(comm).filter(|it| communicator::is_usable(*it))?;
        let (rank, size) = place(comm);
        Some(Self { mpi, comm, rank, size })
    }

    fn root(&self, root: c_int) -> Option<usize> {
        root.try_into().ok().filter(|it| *it < self.size)
    }

    /// Runs a call of `length` bytes. `work` gives how many of them it summed in rank order.
    fn take_over(
        &self,
        collective: Collective,
        (length, is_float_sum): (usize, bool),
        work: impl FnOnce(&mut Job) -> Result<usize>,
    ) -> Option<Code> {
        let run = || {
            let Some(job) = communicator::job(self.mpi, self.comm)? else { return Ok(None) };
            let mut job = lock(&job);
            let is_slower =
                is_float_sum && !job.is_fixed_point && sums::is_slower(&job.group, length);
            (length >= job.min_bytes && !is_slower)
                .then(|| work(&mut job).map_err(|it| job.explain(&it)))
                .transpose()
        };
        match catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err("it panicked".into())) {
            Ok(in_rank_order) => report::count_taken(collective, length, in_rank_order?),
            Err(message) => return Some(self.mpi.fail(self.comm, &message)),
        }
        Some(SUCCESS)
    }

    /// All-reduce, and with a `root`, reduce.
    pub unsafe fn reduce(
        &self,
        (input, output): (Buffer, Buffer),
        count: c_int,
        (datatype, op): (Handle, Handle),
        root: Option<c_int>,
    ) -> Option<Code> {
        let (op, data_type, size) = self.mpi.reduction(datatype, op)?;
        let length = usize::try_from(count).ok()? * size;
        let root = root.map(|it| self.root(it).ok_or(())).transpose().ok()?;
        let is_written = root.is_none_or(|it| it == self.rank);
        let (input, output) = match (self.mpi.is_in_place(input), is_written) {
            (true, true) => (output, output),
            (false, true) => (input, output),
            (false, false) => (input, input),
            (true, false) => return None,
        };
        if length > 0 && (input.is_null() || output.is_null() || self.mpi.is_in_place(output)) {
            return None;
        }
        // SAFETY: the module's promise.
        let mut buffers = unsafe {
            match input == output {
                true => Buffers::InPlace(bytes(output, length)),
                false => Buffers::Apart(bytes(input, length), bytes(output, length)),
            }
        };
        let operation =
            |it| root.map_or(Operation::AllReduce(it), |root| Operation::Reduce(it, root));
        self.take_over(
            operation(op.into()).collective(),
            (length, is_float_sum(op, data_type)),
            |job| reduce(job, operation, op, data_type, &mut buffers),
        )
    }

    pub unsafe fn reduce_scatter(
        &self,
        (input, output): (Buffer, Buffer),
        counts: &[c_int],
        (datatype, op): (Handle, Handle),
    ) -> Option<Code> {
        let (op, data_type, size) = self.mpi.reduction(datatype, op)?;
        let lengths = counts.iter().map(|&it| Some(usize::try_from(it).ok()? * size));
        let lengths: Vec<_> = lengths.collect::<Option<_>>()?;
        let (length, own) = (lengths.iter().sum(), lengths[self.rank]);
        let input = if self.mpi.is_in_place(input) { output } else { input };
        if (length > 0 && input.is_null()) || (own > 0 && output.is_null()) {
            return None;
        }
        let is_even = lengths.iter().all(|it| *it == own);
        self.take_over(Collective::ReduceScatter, (length, is_float_sum(op, data_type)), |job| {
            // SAFETY: the module's promise. If they are one buffer, only one slice is in use at a time.
            let (terms, share) =
                (|| unsafe { &*bytes(input, length) }, || unsafe { bytes(output, own) });
            if is_even && input != output {
                let mut buffers = Buffers::Apart(terms(), share());
                return reduce(job, Operation::ReduceScatter, op, data_type, &mut buffers);
            }
            let (operation, start, mut sums): (fn(_) -> _, usize, _) = match is_even {
                true => (Operation::ReduceScatter, 0, vec![0; own]),
                false => (Operation::AllReduce, lengths[..self.rank].iter().sum(), vec![0; length]),
            };
            let done =
                reduce(job, operation, op, data_type, &mut Buffers::Apart(terms(), &mut sums))?;
            share().copy_from_slice(&sums[start..][..own]);
            Ok(done)
        })
    }

    pub unsafe fn broadcast(
        &self,
        data: Buffer,
        count: c_int,
        datatype: Handle,
        root: c_int,
    ) -> Option<Code> {
        // SAFETY: the module's promise.
        let data = unsafe { Elements::new(self.mpi, data, count, datatype) }?;
        let root = self.root(root)?;
        self.take_over(Collective::Broadcast, (data.length, false), |job| {
            let access = (self.rank == root, self.rank != root);
            data.with_bytes(self.comm, access, |it| job.group.broadcast(it, root)).map(|()| 0)
        })
    }

    /// Each side has its buffer, a rank's count and its datatype.
    pub unsafe fn all_gather(
        &self,
        (input, input_count, input_type): (Buffer, c_int, Handle),
        (output, count, datatype): (Buffer, c_int, Handle),
    ) -> Option<Code> {
        let (count, is_in_place) =
            (count.checked_mul(self.size as c_int)?, self.mpi.is_in_place(input));
        // SAFETY: the module's promise.
        let output = unsafe { Elements::new(self.mpi, output, count, datatype) }?;
        let share = output.length / self.size;
        let input = match is_in_place {
            true => None,
            // SAFETY: the module's promise.
            false => Some(unsafe { Elements::new(self.mpi, input, input_count, input_type) }?),
        };
        if input.is_some_and(|it| it.length != share) {
            return None;
        }
        self.take_over(Collective::AllGather, (output.length, false), |job| {
            let gathered = output.with_bytes(self.comm, (is_in_place, true), |all| match input {
                Some(input) => {
                    input.with_bytes(self.comm, (true, false), |own| job.group.all_gather(own, all))
                }
                None => {
                    let own = all[self.rank * share..][..share].to_vec();
                    job.group.all_gather(&own, all)
                }
            });
            gathered.map(|()| 0)
        })
    }

    pub fn barrier(&self) -> Option<Code> {
        self.take_over(Collective::Barrier, (0, false), |job| job.group.barrier().map(|()| 0))
    }
}

fn is_float_sum(op: Op, data_type: DataType) -> bool {
    op == Op::Sum && data_type.is_float()
}

fn reduce(
    job: &mut Job,
    operation: impl Fn(Reduction) -> Operation,
    op: Op,
    data_type: DataType,
    buffers: &mut Buffers<'_>,
) -> Result<usize> {
    match is_float_sum(op, data_type) && !job.is_fixed_point {
        true => sums::sum(&mut job.group, operation(op.precise()), data_type, buffers),
        false => job.group.call(operation(op.into()), data_type, buffers).map(|()| 0),
    }
}
