"""Plans for reductions: in the switch where it can, and else on the ranks, in rank order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from .._arrays import TYPES
from .._call import Copy
from .._error import Error
from . import _moves
from ._plan import Plan, Steps
from ._tensors import SIGNED, Parts, bytes_of, check_alike, copies, listed, prepare, scratch

_FOLDS: dict[str, np.ufunc] = {
    "sum": np.add,
    "avg": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "product": np.multiply,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}
#: Bytes before each share that say what its sender is doing. Any element's alignment divides it.
_LABEL_BYTES = 64


@dataclass(frozen=True, slots=True)
class Reduction:
    op: str
    precise: bool
    #: What `PREMUL_SUM` multiplies this rank's elements by.
    factor: float | Tensor | None = None

    @classmethod
    def of(cls, options: Any, precise: bool) -> "Reduction":
        """The one in a collective's options, or given in their place."""
        op: Any = getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)
        name = getattr(op, "op", op).name.lower()
        if name == "premul_sum":
            return cls("sum", precise, op.__getstate__()[1])
        if name not in _FOLDS:
            raise NotImplementedError(f"switchsum does not support ReduceOp.{name.upper()}")
        return cls(name, precise)


@cache
def _is_native(op: str, dtype: torch.dtype) -> bool:
    """Whether it is the host agent's to do, or to refuse. Raises if it has no meaning."""
    name = str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")
    is_float = name.startswith(("float", "bfloat")) and "_x2" not in name
    is_integer = not is_float and (name in TYPES or name in SIGNED)
    if dtype.is_complex:
        is_defined = op in ("sum", "avg", "product")
    else:
        is_defined = is_integer or (is_float and not op.startswith("b"))
    if not is_defined or (op == "avg" and name in SIGNED):
        raise TypeError(f"ReduceOp.{op.upper()} is not defined for {dtype}; convert the tensor")
    return (op in ("sum", "avg", "min", "max") and name in TYPES) or (op == "sum" and is_integer)


def _widened(tensor: Tensor) -> Tensor:
    """`tensor` in a type that NumPy has, and that needs no rounding between ranks."""
    if tensor.is_complex():
        return tensor.to(torch.promote_types(tensor.dtype, torch.complex64))
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _filler(name: str, input: Parts, flat: Tensor, how: Reduction) -> Copy:
    """The copy of this rank's terms into the start of `flat`."""
    copy, _ = copies(name, input, flat, is_written=False)
    if (factor := how.factor) is None:
        return copy
    if not (flat.is_floating_point() or flat.is_complex()):
        raise TypeError(f"ReduceOp.PREMUL_SUM is not defined for {flat.dtype}; convert the tensor")
    number = factor.item() if isinstance(factor, Tensor) else factor

    @torch.inference_mode()
    def fill() -> None:
        copy.run()
        flat.copy_(_widened(flat).mul_(number))

    return Copy(fill, copy.memory)


def _in_rank_order(
    flat: Tensor, op: str, count: int, ranks: int, fill: Copy, keep: Copy | None
) -> Steps:
    """Each rank reduces one share of `flat` and gives it to all, who thus get the same bits."""
    share_bytes = flat.nbytes // ranks
    label = f"{op} of {count} x {flat.dtype}".encode().ljust(_LABEL_BYTES)
    sent = scratch(torch.uint8, ranks, _LABEL_BYTES + share_bytes)
    received = torch.empty_like(sent)

    def pack() -> None:
        fill.run()
        rows = bytes_of(sent).reshape(sent.shape)
        rows[:, :_LABEL_BYTES] = np.frombuffer(label, np.uint8)
        rows[:, _LABEL_BYTES:] = bytes_of(flat).reshape(ranks, share_bytes)

    counts = [sent.shape[1]] * ranks
    exchange = _moves.all_to_all(sent, counts, received, counts)
    exchange.copy_in = Copy(pack, fill.memory)
    yield exchange
    for rank, theirs in enumerate(row[:_LABEL_BYTES].numpy().tobytes() for row in received):
        if theirs != label:
            calls = [it.decode(errors="replace").strip() for it in (theirs, label)]
            message = (
                f"ranks disagree: rank {rank} asks for the {calls[0]}, this one the {calls[1]}"
            )
            raise Error(message, "mismatch")
    terms = _widened(received[:, _LABEL_BYTES:].view(flat.dtype)).numpy()
    with np.errstate(all="ignore"):
        for term in terms[1:]:
            _FOLDS[op](terms[0], term, out=terms[0])
        result = torch.from_numpy(terms[0] / ranks if op == "avg" else terms[0])
    gathering = prepare("all_gather", result.to(flat.dtype), flat)
    gathering.copy_back = keep
    yield gathering


def _part_of_all_reduce(
    name: str, input: Parts, output: Tensor | None, start: int, how: Reduction, ranks: int
) -> Plan:
    """An all-reduce into a buffer, of which `output` gets the elements from `start`."""
    tensors = listed(input)
    dtype, count = tensors[0].dtype, sum(it.numel() for it in tensors)
    is_native = _is_native(how.op, dtype)
    flat = scratch(dtype, count if is_native else -(-count // ranks) * ranks)
    bytes_of(flat[count:]).fill(0)
    fill = _filler(name, tensors, flat, how)
    keep = None if output is None else copies(name, output, flat[start:], is_written=True)[1]
    if not is_native:
        return _in_rank_order(flat, how.op, count, ranks, fill, keep)
    call = prepare("all_reduce", flat, flat, how.op, how.precise)
    call.copy_in, call.copy_back = fill, keep
    return call


def _is_one_call(how: Reduction, tensor: Tensor) -> bool:
    return _is_native(how.op, tensor.dtype) and how.factor is None


def all_reduce(tensor: Tensor, how: Reduction, ranks: int) -> Plan:
    if _is_one_call(how, tensor):
        return prepare("all_reduce", tensor, tensor, how.op, how.precise)
    return _part_of_all_reduce("all_reduce", tensor, tensor, 0, how, ranks)


def reduce(tensor: Tensor, how: Reduction, root: int, rank: int, ranks: int) -> Plan:
    if _is_one_call(how, tensor):
        return prepare("reduce", tensor, tensor, how.op, how.precise, root, is_written=rank == root)
    return _part_of_all_reduce("reduce", tensor, tensor if rank == root else None, 0, how, ranks)


def reduce_scatter(
    inputs: Sequence[Tensor], output: Tensor, how: Reduction, rank: int, ranks: int
) -> Plan:
    """`inputs` has a tensor for each rank, or one for all."""
    counts = _moves.sizes(inputs) if len(inputs) > 1 else [inputs[0].numel() // ranks] * ranks
    is_even = len(set(counts)) == 1
    if is_even and _is_one_call(how, output):
        return prepare("reduce_scatter", inputs, output, how.op, how.precise)
    check_alike("reduce_scatter", [*inputs, output], in_size=False)
    if (counts[rank], sum(counts)) != (output.numel(), sum(_moves.sizes(inputs))):
        raise ValueError(
            f"reduce_scatter got inputs of {_moves.sizes(inputs)} elements, which leave rank "
            f"{rank} of {ranks} no share as long as its output's {output.numel()}"
        )
    return _part_of_all_reduce("reduce_scatter", inputs, output, sum(counts[:rank]), how, ranks)
