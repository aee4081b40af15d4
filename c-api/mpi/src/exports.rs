//! The functions of MPI that this library defines in its place.
//!
//! Every `unsafe` block here hands on the program's own arguments, for which it answers as to MPI.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::ffi::c_int;

use switchsum::Collective;

use crate::abi::{Code, ERR_COUNT, Handle, Mpi, pmpi, symbol};
use crate::collectives::{Buffer, Site};
use crate::{communicator, report};

/// Defines `$export`, which gives what `$ours` does, or else calls MPI's own `$name`. And `$large`, its
/// form for 64-bit counts in MPI 4, which other ranks may match with the plain one.
macro_rules! interpose {
    (
        $collective:ident: $export:ident = $name:ident, $large:ident = $large_name:ident,
        ($($argument:ident: $type:ty $(| $wide:ty)?),*), |$site:ident| $ours:expr
    ) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $export($($argument: $type,)* comm: Handle) -> Code {
            Site::of(comm).and_then(|$site| unsafe { $ours }).unwrap_or_else(|| {
                report::count_passed(Collective::$collective);
                unsafe { pmpi!($name($($argument => $type,)* comm => Handle)) }
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $large($($argument: interpose!(@last $type $(| $wide)?),)* comm: Handle) -> Code {
            #[allow(clippy::useless_conversion)]
            let narrowed = || Some(unsafe { $export($($argument.try_into().ok()?,)* comm) });
            narrowed().unwrap_or_else(|| match has(stringify!($large_name), Collective::$collective) {
                true => unsafe {
                    pmpi!($large_name($($argument => interpose!(@last $type $(| $wide)?),)* comm => Handle))
                },
                false => ERR_COUNT,
            })
        }
    };
    (@last $type:ty) => { $type };
    (@last $type:ty | $wide:ty) => { $wide };
}

/// For a call whose counts need 64 bits: whether MPI has the function to leave it to.
fn has(name: &str, collective: Collective) -> bool {
    report::count_passed(collective);
    !symbol(&format!("PMPI_{name}")).is_null()
}

interpose!(
    AllReduce: MPI_Allreduce = Allreduce, MPI_Allreduce_c = Allreduce_c,
    (input: Buffer, output: Buffer, count: c_int | i64, datatype: Handle, op: Handle),
    |site| site.reduce((input, output), count, (datatype, op), None)
);

interpose!(
    Reduce: MPI_Reduce = Reduce, MPI_Reduce_c = Reduce_c,
    (input: Buffer, output: Buffer, count: c_int | i64, datatype: Handle, op: Handle, root: c_int),
    |site| site.reduce((input, output), count, (datatype, op), Some(root))
);

interpose!(
    ReduceScatter: MPI_Reduce_scatter_block = Reduce_scatter_block,
    MPI_Reduce_scatter_block_c = Reduce_scatter_block_c,
    (input: Buffer, output: Buffer, count: c_int | i64, datatype: Handle, op: Handle),
    |site| site.reduce_scatter((input, output), &vec![count; site.size], (datatype, op))
);

interpose!(
    Broadcast: MPI_Bcast = Bcast, MPI_Bcast_c = Bcast_c,
    (data: Buffer, count: c_int | i64, datatype: Handle, root: c_int),
    |site| site.broadcast(data, count, datatype, root)
);

interpose!(
    AllGather: MPI_Allgather = Allgather, MPI_Allgather_c = Allgather_c,
    (
        input: Buffer, input_count: c_int | i64, input_type: Handle,
        output: Buffer, count: c_int | i64, datatype: Handle
    ),
    |site| site.all_gather((input, input_count, input_type), (output, count, datatype))
);

/// The array of a count for each of so many `ranks`.
unsafe fn counts_of<'a, T>(ranks: usize, counts: *const T) -> Option<&'a [T]> {
    (!counts.is_null()).then(|| unsafe { std::slice::from_raw_parts(counts, ranks) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Reduce_scatter(
    input: Buffer,
    output: Buffer,
    counts: *const c_int,
    datatype: Handle,
    op: Handle,
    comm: Handle,
) -> Code {
    let ours = |site: Site| unsafe {
        site.reduce_scatter((input, output), counts_of(site.size, counts)?, (datatype, op))
    };
    Site::of(comm).and_then(ours).unwrap_or_else(|| unsafe {
        report::count_passed(Collective::ReduceScatter);
        pmpi!(Reduce_scatter(
            input => Buffer, output => Buffer, counts => *const c_int, datatype => Handle, op => Handle,
            comm => Handle
        ))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Reduce_scatter_c(
    input: Buffer,
    output: Buffer,
    counts: *const i64,
    datatype: Handle,
    op: Handle,
    comm: Handle,
) -> Code {
    let wide = unsafe { counts_of(communicator::place(comm).1, counts) }.unwrap_or_default();
    match wide.iter().map(|&it| it.try_into()).collect::<Result<Vec<c_int>, _>>() {
        Ok(it) if !it.is_empty() => unsafe {
            MPI_Reduce_scatter(input, output, it.as_ptr(), datatype, op, comm)
        },
        _ if has("Reduce_scatter_c", Collective::ReduceScatter) => unsafe {
            pmpi!(Reduce_scatter_c(
                input => Buffer, output => Buffer, counts => *const i64, datatype => Handle, op => Handle,
                comm => Handle
            ))
        },
        _ => ERR_COUNT,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Barrier(comm: Handle) -> Code {
    Site::of(comm).and_then(|site| site.barrier()).unwrap_or_else(|| {
        report::count_passed(Collective::Barrier);
        unsafe { pmpi!(Barrier(comm => Handle)) }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Finalize() -> Code {
    let _ = std::panic::catch_unwind(|| Mpi::get().map(communicator::finalize));
    unsafe { pmpi!(Finalize()) }
}
