"""A sparse all-reduce: every rank gets all ranks' entries, and adds them in rank order."""

import zlib

import torch
from torch import Tensor

from .._error import Error
from . import _moves
from ._plan import Steps
from ._reductions import Reduction
from ._tensors import prepare, scratch


def all_reduce(tensor: Tensor, how: Reduction, rank: int, ranks: int) -> Steps:
    can_average = tensor.is_floating_point() or tensor.is_complex()
    if how.factor is not None or not (how.op == "sum" or (how.op == "avg" and can_average)):
        raise NotImplementedError(
            "a sparse all_reduce takes ReduceOp.SUM, or AVG of floats; for others, use to_dense()"
        )
    return _steps(tensor, how.op, rank, ranks)


def _steps(tensor: Tensor, op: str, rank: int, ranks: int) -> Steps:
    own = tensor.detach().coalesce().cpu()
    axes, shape = own.sparse_dim(), own.shape
    call = f"{op} of {tuple(shape)} x {own.dtype}, with {axes} sparse dimensions"
    digest, headers = zlib.crc32(call.encode()), scratch(torch.int64, ranks, 2)
    yield prepare("all_gather", torch.tensor([digest, own._nnz()], device="cpu"), headers)
    digests, counts = headers.T.tolist()
    if others := [it for it, theirs in enumerate(digests) if theirs != digest]:
        message = f"ranks disagree on a sparse all_reduce: rank {others[0]}'s is not the {call}"
        raise Error(message, "mismatch")
    indices = [scratch(torch.int64, axes, it) for it in counts]
    values = [scratch(own.dtype, it, *shape[axes:]) for it in counts]
    yield _moves.all_gather(own.indices(), indices, rank)
    yield _moves.all_gather(own.values(), values, rank)
    # `coalesce` makes no promise about the order in which it adds.
    entries = torch.cat(indices, dim=1)
    offsets = entries.new_zeros(entries.shape[1])
    for index, length in zip(entries, shape, strict=False):
        offsets = offsets * length + index
    distinct, rows = offsets.unique(return_inverse=True)
    places = scratch(torch.int64, axes, len(distinct)).index_copy_(1, rows, entries)
    sums = scratch(own.dtype, len(distinct), *shape[axes:]).zero_()
    for own_rows, terms in zip(rows.split(counts), values, strict=True):
        sums.index_add_(0, own_rows, terms)
    sums = sums / ranks if op == "avg" else sums
    result = torch.sparse_coo_tensor(places, sums, shape, is_coalesced=True, check_invariants=False)
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(result.to(tensor.device))
