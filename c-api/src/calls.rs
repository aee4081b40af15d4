//! The collectives and messages.

use std::ffi::{c_int, c_void};

use switchsum::{DataType, Op, Operation, Reduction, Transfer};

use crate::buffers::{Buffer, Buffers};
use crate::group::{Group, Out};
use crate::handle::Handle;
use crate::status::{Result, invalid, null, status};

const ANY_RANK: c_int = -1;

/// In the order of the header's `switchsum_op`. Its `switchsum_type` has that of [`DataType::ALL`].
const OPS: [Reduction; 6] = [
    Reduction::new(Op::Sum, false),
    Reduction::new(Op::Avg, false),
    Reduction::new(Op::Min, false),
    Reduction::new(Op::Max, false),
    Op::Sum.precise(),
    Op::Avg.precise(),
];

enum Request {
    Operation(Operation),
    Transfer(Transfer),
}

/// A count, and the type that it counts.
type Elements = (usize, DataType);

fn choice<T: Copy>(name: &str, choices: &[T], code: c_int) -> Result<T> {
    let found = usize::try_from(code).ok().and_then(|it| choices.get(it).copied());
    found.ok_or_else(|| invalid(format!("`{name}` is {code}, which is no switchsum_{name}")))
}

/// The host agent checks the upper limit.
fn rank(name: &str, rank: c_int) -> Result<usize> {
    rank.try_into().map_err(|_| invalid(format!("`{name}` is {rank}, and must be a rank")))
}

/// Runs or starts the call that `describe` gives.
fn call(
    group: Option<&Group>,
    (count, data_type): (usize, c_int),
    handle: Out<Handle>,
    describe: impl FnOnce(&Group, Elements) -> Result<(Request, Buffers)>,
) -> c_int {
    status(|| {
        let handle = handle.map(|it| it.write(None));
        let group = group.ok_or_else(|| null("group"))?;
        let data_type = choice("type", DataType::ALL, data_type)?;
        let (request, mut buffers) = describe(group, (count, data_type))?;
        let mut group = group.lock();
        match (request, handle) {
            (Request::Operation(it), None) => group.call(it, data_type, &mut buffers)?,
            (Request::Transfer(it), None) => drop(group.transfer(it, data_type, &mut buffers)?),
            (Request::Operation(it), Some(handle)) => {
                *handle = Some(Handle::Operation(group.call_async(it, data_type, buffers)).into());
            }
            (Request::Transfer(it), Some(handle)) => {
                *handle =
                    Some(Handle::Transfer(group.transfer_async(it, data_type, buffers)).into());
            }
        }
        Ok(())
    })
}

/// An input and an output, each with its number of shares. See [`Buffers::new`] for `share`.
fn pair(
    (input, input_shares): (*const c_void, usize),
    (output, output_shares): (*mut c_void, usize),
    elements: Elements,
    share: Option<usize>,
) -> Result<Buffers> {
    let input = Buffer::new("input", input, input_shares, elements)?;
    Buffers::new(input, Buffer::new("output", output, output_shares, elements)?, share)
}

/// How many shares a buffer has that only the root uses.
fn shares_at(root: usize, group: &Group) -> usize {
    if group.rank == root { group.world_size } else { 0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_all_reduce(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    op: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |_, elements| {
        let operation = Operation::AllReduce(choice("op", &OPS, op)?);
        Ok((Request::Operation(operation), pair((input, 1), (output, 1), elements, Some(0))?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_reduce(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    op: c_int,
    root: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |group, elements| {
        let root = rank("root", root)?;
        // The other ranks' outputs are never written.
        let output = if group.rank == root { output } else { input.cast_mut() };
        let operation = Operation::Reduce(choice("op", &OPS, op)?, root);
        Ok((Request::Operation(operation), pair((input, 1), (output, 1), elements, Some(0))?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_reduce_scatter(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    op: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |group, elements| {
        let buffers = pair((input, group.world_size), (output, 1), elements, None)?;
        Ok((Request::Operation(Operation::ReduceScatter(choice("op", &OPS, op)?)), buffers))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_broadcast(
    group: Option<&Group>,
    data: *mut c_void,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |_, elements| {
        let buffers = Buffers::in_place(Buffer::new("data", data, 1, elements)?);
        Ok((Request::Operation(Operation::Broadcast(rank("root", root)?)), buffers))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_all_gather(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |group, elements| {
        let buffers = pair((input, 1), (output, group.world_size), elements, Some(group.rank))?;
        Ok((Request::Operation(Operation::AllGather), buffers))
    })
}

#[unsafe(no_mangle)]
extern "C" fn switchsum_barrier(group: Option<&Group>, handle: Out<Handle>) -> c_int {
    let buffers = Buffers::in_place(Buffer::EMPTY);
    call(group, (0, 0), handle, |_, _| Ok((Request::Operation(Operation::Barrier), buffers)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_all_to_all(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |&Group { world_size, .. }, elements| {
        let transfer = Transfer::AllToAll { send_counts: None, recv_counts: None };
        let buffers = pair((input, world_size), (output, world_size), elements, None)?;
        Ok((Request::Transfer(transfer), buffers))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_gather(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |group, elements| {
        let root = rank("root", root)?;
        let buffers = pair((input, 1), (output, shares_at(root, group)), elements, None)?;
        Ok((Request::Transfer(Transfer::Gather { root, counts: None }), buffers))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_scatter(
    group: Option<&Group>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    data_type: c_int,
    root: c_int,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |group, elements| {
        let root = rank("root", root)?;
        let buffers = pair((input, shares_at(root, group)), (output, 1), elements, None)?;
        Ok((Request::Transfer(Transfer::Scatter { root, counts: None }), buffers))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_send(
    group: Option<&Group>,
    data: *const c_void,
    count: usize,
    data_type: c_int,
    to: c_int,
    tag: u64,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |_, elements| {
        let buffers = Buffers::new(Buffer::new("data", data, 1, elements)?, Buffer::EMPTY, None)?;
        Ok((Request::Transfer(Transfer::Send { to: rank("to", to)?, tag }), buffers))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn switchsum_recv(
    group: Option<&Group>,
    data: *mut c_void,
    count: usize,
    data_type: c_int,
    from: c_int,
    tag: u64,
    handle: Out<Handle>,
) -> c_int {
    call(group, (count, data_type), handle, |_, elements| {
        let from = (from != ANY_RANK).then(|| rank("from", from)).transpose()?;
        let buffers = Buffers::new(Buffer::EMPTY, Buffer::new("data", data, 1, elements)?, None)?;
        Ok((Request::Transfer(Transfer::Recv { from, tag }), buffers))
    })
}
