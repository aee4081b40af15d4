"""Tensors on a GPU: always on a stand-in, and on a real one where there is one."""

import threading

import pytest

from support import in_processes

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch.distributed import ReduceOp  # noqa: E402

import stand_in  # noqa: E402
from stand_in import DEVICE, OnDevice  # noqa: E402
from switchsum.torch import _staging  # noqa: E402

PIECE = 4096
#: Three pieces, of which the last takes a rest that alone would be summed precisely.
LENGTH = 3 * PIECE + 512


def results(rank, place):
    """The outputs of every kind of call, all queued at once, on tensors that `place` has moved."""
    torch.manual_seed(rank)
    group, works, outputs = dist.group.WORLD, [], []

    def new(*shape, is_output=True):
        # So wide a range that fixed point shows where its blocks lie.
        memory = torch.randn(shape) * 10.0 ** torch.randint(-6, 6, shape)
        outputs.extend([tensor := place(memory)] * is_output)
        return tensor

    chained, whole = new(LENGTH), new(2 * LENGTH)
    works += [group.allreduce(chained), group.allreduce(chained, op=ReduceOp.PRODUCT)]
    works += [group.allreduce(chained), group.allreduce(new(LENGTH, 2).T), group.allreduce(new(0))]
    works += [group.reduce(new(LENGTH), 1), group.broadcast(new(LENGTH), 1)]
    works += [group._allgather_base(whole, whole[rank * LENGTH :][:LENGTH])]
    for length in (LENGTH, LENGTH + 1):
        works += [group._reduce_scatter_base(new(length), new(2 * length))]
        works += [group.allgather([new(length), new(LENGTH)], new(LENGTH if rank else length))]
    works += [group.alltoall_base(new(2, 5), new(2, 5))]
    works += [group.recv([new(9)], 1 - rank, 0), group.send([new(9)], 1 - rank, 0)]
    for work in works:
        work.get_future().wait()
    return outputs


def stages(rank, is_real):
    dist.init_process_group("switchsum")
    expected = results(rank, lambda it: it)
    if is_real:
        _staging.PIECE_BYTES = 4 * PIECE
        staged = [it.cpu() for it in results(rank, torch.Tensor.cuda)]
    else:
        stand_in.install(4 * PIECE)
        staged = [it.memory for it in results(rank, OnDevice)]
    return [it.equal(other) for it, other in zip(staged, expected, strict=True)]


# Not a skip, which CI would count as a failure. The ids show which ran.
@pytest.mark.parametrize("device", ["stand-in", *["cuda"] * torch.cuda.is_available()])
def test_staged_calls_give_the_bits_of_calls_on_the_cpu(device):
    assert in_processes(2, stages, device == "cuda") == [[True] * 20] * 2


def follows_streams(rank):
    dist.init_process_group("switchsum")
    stand_in.install(4 * PIECE)
    tensor, kernel, rest = OnDevice(torch.zeros(LENGTH)), threading.Event(), threading.Event()
    first_is_back, copy_out, copy_back = threading.Event(), DEVICE.outward.copy, DEVICE.inward.copy
    DEVICE.outward.copy = lambda *it: (DEVICE.outward.copies and rest.wait(), copy_out(*it))
    DEVICE.inward.copy = lambda *it: (copy_back(*it), first_is_back.set())
    DEVICE.default.launch(lambda: (kernel.wait(), tensor.memory.fill_(rank + 1)))
    work = dist.all_reduce(tensor, async_op=True)
    assert not DEVICE.outward.copies, "the copy did not wait for the caller's stream"
    kernel.set()
    first_is_back.wait()
    # The first piece has been summed while the others are still on the device.
    assert tensor.memory[[0, PIECE]].tolist() == [3, rank + 1]
    DEVICE.default.record_event().synchronize()
    assert not work.is_completed()
    rest.set()
    work.wait()
    return tensor.memory.unique().item(), DEVICE.inward.copies


def test_copies_follow_the_callers_stream_without_blocking_it_and_overlap_sending():
    assert in_processes(2, follows_streams) == [(3, [PIECE, PIECE, PIECE + 512])] * 2
