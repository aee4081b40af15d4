"""The reductions that a switch cannot do, and tensors and lists of unusual forms."""

import functools
import operator

import pytest

from support import in_processes

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch.distributed import ReduceOp  # noqa: E402

import switchsum.torch  # noqa: E402

RANKS = 3
ON_NUMBERS = {
    ReduceOp.SUM: operator.add,
    ReduceOp.PRODUCT: operator.mul,
    ReduceOp.MIN: min,
    ReduceOp.MAX: max,
}
ON_BITS = {ReduceOp.BAND: operator.and_, ReduceOp.BOR: operator.or_, ReduceOp.BXOR: operator.xor}


def check_reductions(rank, rows, op, expected):
    """`rows` has each rank's input. Ranks differ in which calls they queue."""
    whole, on_root, count = rows[rank].clone(), rows[rank].clone(), len(expected)
    shares = list(rows[rank].tensor_split([count // 4, count // 2]))
    share = torch.empty_like(shares[rank])
    works = [
        dist.all_reduce(whole, op, async_op=rank != 0),
        dist.reduce(on_root, 1, op, async_op=rank != 1),
        dist.reduce_scatter(share, shares, op, async_op=True),
    ]
    assert all(it.wait() for it in works if it)
    assert whole.tolist() == expected, (op, whole.dtype)
    assert on_root.tolist() == (expected if rank == 1 else rows[rank].tolist())
    start = [0, count // 4, count // 2][rank]
    assert share.tolist() == expected[start : start + len(share)]


def reduces_in_rank_order(rank):
    dist.init_process_group("switchsum")
    torch.manual_seed(0)
    for count in (0, 1, 100):
        for bits in (8, 16, 32, 64):
            dtype = getattr(torch, f"uint{bits}")
            rows = torch.randint(-(2**63), 2**63 - 1, (RANKS, count)).to(dtype)
            for op, fold in (ON_NUMBERS | ON_BITS).items():
                folded = [functools.reduce(fold, it) % 2**bits for it in rows.T.tolist()]
                check_reductions(rank, rows, op, folded)
        for dtype in (torch.float8_e4m3fn, torch.float8_e5m2):
            rows = torch.randn(RANKS, count).to(dtype)
            for op, fold in ON_NUMBERS.items():
                folded = torch.tensor([functools.reduce(fold, it) for it in rows.T.tolist()])
                check_reductions(rank, rows, op, folded.to(dtype).tolist())
            check_reductions(rank, rows, ReduceOp.AVG, (rows.float().sum(0) / 3).to(dtype).tolist())
        rows = torch.randn(RANKS, count, dtype=torch.float64)
        check_reductions(rank, rows, ReduceOp.PRODUCT, (rows[0] * rows[1] * rows[2]).tolist())
        check_reductions(rank, rows > 0, ReduceOp.PRODUCT, (rows > 0).all(0).tolist())
        rows, factor = (rows * 8).round(), [0.5, torch.tensor([2.0]), -1.0][rank]
        weighted = rows[0] / 2 + rows[1] * 2 - rows[2]
        check_reductions(rank, rows, dist._make_nccl_premul_sum(factor), weighted.tolist())
    with pytest.raises(switchsum.Error, match=r"disagree.*bor of 2 x torch.int64"):
        dist.all_reduce(torch.tensor([1, 2]), ReduceOp.BOR if rank else ReduceOp.BAND)


def test_every_operation_and_type_reduces_as_python_does(switch, job):
    outcomes = in_processes(
        RANKS, reduces_in_rank_order, SWITCHSUM_SWITCH=switch, SWITCHSUM_JOB=job
    )
    assert outcomes == [None] * RANKS


def queues_steps(rank):
    dist.init_process_group("switchsum")
    tensor, other, note = torch.full((50_000,), rank + 2), torch.ones(3), torch.tensor(rank)
    if rank == 1:
        dist.recv(note, 0)
    works = [
        dist.all_reduce(tensor, async_op=True),
        dist.all_reduce(tensor, ReduceOp.PRODUCT, async_op=True),
        dist.all_reduce(other, async_op=True),
        dist.all_reduce(tensor, async_op=True),
    ]
    if rank == 0:
        # Rank 1 has begun none of the four, and waits for this.
        dist.send(note, 1)
    works[-1].get_future().wait()
    assert all(it.is_completed() for it in works)
    return tensor.unique().item(), other.unique().item(), note.item()


def test_calls_keep_their_order_around_one_of_two_steps_and_messages_pass_it():
    assert in_processes(2, queues_steps) == [(50, 2, 0)] * 2


def sums_sparse_tensors(rank):
    dist.init_process_group("switchsum")
    torch.manual_seed(0)
    # With repeated indices, and none on rank 1.
    terms = [
        torch.sparse_coo_tensor(
            torch.randint(4, (2, it)),
            torch.randint(9, (it, 5)) * 3.0,
            (4, 6, 5),
            check_invariants=True,
        )
        for it in (30, 0, 7)
    ]
    total = sum(it.to_dense() for it in terms)
    summed, averaged = terms[rank].clone(), terms[rank].clone()
    future = dist.all_reduce(summed, async_op=True).get_future()
    dist.all_reduce(averaged, ReduceOp.AVG)
    assert future.wait()[0].to_dense().equal(total)
    assert (summed.is_coalesced(), averaged.to_dense().equal(total / 3)) == (True, True)
    with pytest.raises(switchsum.Error, match="disagree on a sparse"):
        dist.all_reduce(torch.ones(2 + rank).to_sparse())


def test_sparse_tensors_are_summed():
    assert in_processes(RANKS, sums_sparse_tensors) == [None] * RANKS


def reads_any_view(rank):
    dist.init_process_group("switchsum")
    expanded, other = torch.tensor([rank + 1.0]).expand(4), torch.zeros(4)
    dist.broadcast(other if rank else expanded, 0)
    assert other.tolist() == [rank] * 4
    dist.reduce(other if rank else expanded, 1)
    assert other.tolist() == [2 * rank] * 4
    uneven = [torch.zeros(4), torch.zeros(2, 3)[:, 0]]
    dist.all_gather(uneven, expanded[: 4 - 2 * rank])
    assert [it.tolist() for it in uneven] == [[1] * 4, [2] * 2]
    dist.all_to_all_single(other, expanded)
    dist.all_to_all_single(other, other)
    assert other.tolist() == [rank + 1] * 4


def test_a_tensor_that_is_only_read_may_be_any_view():
    assert in_processes(2, reads_any_view) == [None] * 2
