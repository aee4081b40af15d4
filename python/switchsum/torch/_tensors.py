"""From tensors to calls on bytes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .._arrays import wire_type
from .._call import Bytes, Call, Copy

#: One tensor, or several of one size that a call treats as their concatenation.
Parts = Tensor | Sequence[Tensor]


class _Memory:
    """A tensor's memory, for NumPy.

    `Tensor.numpy` would forbid resizing the tensor for good, which FSDP relies on.
    """

    def __init__(
        self, tensor: Tensor, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
    ) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": shape,
            "strides": strides,
            "data": (tensor.data_ptr(), False),
        }


def bytes_of(tensor: Tensor) -> Bytes:
    """The bytes of a contiguous tensor."""
    if not tensor.numel():
        return np.empty(0, np.uint8)
    return np.asarray(_Memory(tensor, (tensor.nbytes,)))


def _footprint(tensor: Tensor) -> Bytes:
    """The bytes that a tensor of any strides occupies."""
    if tensor.is_contiguous():
        return bytes_of(tensor)
    width = tensor.element_size()
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    shape, strides = zip(*((size, step * width) for size, step in axes if size > 1), strict=True)
    return np.asarray(_Memory(tensor, (*shape, width), (*strides, 1)))


def check(name: str, tensor: Tensor) -> None:
    """Refuses a tensor whose elements are not plainly in this process's memory."""
    if not tensor.is_cpu:
        raise NotImplementedError(
            f"switchsum is CPU only, and {name} got a tensor on {tensor.device}; "
            "move it with .cpu(), or use that device's own backend"
        )
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else tensor.layout
        kind = "quantized" if tensor.is_quantized else kind
        raise NotImplementedError(f"switchsum's {name} does not support {kind} tensors")
    if tensor.numel() and not (tensor.data_ptr() and tensor.untyped_storage().nbytes()):
        raise ValueError(f"{name} got a {type(tensor).__name__} that has no memory of its own")


def _is_flat(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


# A tensor made in inference mode can be written only in it, and the mode belongs to a thread.
@torch.inference_mode()
def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _flat(name: str, parts: Parts, *, is_written: bool) -> tuple[Tensor, Copy | None, Copy | None]:
    """A tensor for the elements in C order, and any copies in and back."""
    tensors = [parts] if isinstance(parts, Tensor) else list(parts)
    for tensor in tensors:
        check(name, tensor)
    first = tensors[0]
    if len(tensors) == 1 and _is_flat(first):
        return first, None, None
    for it in tensors:
        if (it.numel(), it.dtype) != (first.numel(), first.dtype):
            raise ValueError(
                f"{name} needs tensors of one size and type, but got "
                f"{first.numel()} x {first.dtype} and {it.numel()} x {it.dtype}"
            )
        steps = zip(it.shape, it.stride(), strict=True)
        if is_written and it.numel() and any(size > 1 and step == 0 for size, step in steps):
            raise ValueError(f"{name} cannot write to an expanded tensor; pass tensor.clone()")
    flat = torch.empty(len(tensors), first.numel(), dtype=first.dtype, device="cpu")
    rows = [row.view(it.shape) for row, it in zip(flat, tensors, strict=True)]
    memory = [_footprint(it) for it in tensors]
    copy_in, copy_back = partial(_copy, rows, tensors), partial(_copy, tensors, rows)
    return flat, Copy(copy_in, memory), Copy(copy_back, memory)


def prepare(
    collective: str,
    input: Parts,
    output: Parts,
    op: str = "sum",
    precise: bool = False,
    root: int = 0,
) -> Call:
    """Checks the tensors of a call. For a call in place, `input` is `output`."""
    target, copy_in, copy_back = _flat(collective, output, is_written=True)
    read = written = bytes_of(target)
    dtype = target.dtype
    if input is not output:
        source, copy_in, _ = _flat(collective, input, is_written=False)
        if source.dtype != dtype:
            raise TypeError(
                f"{collective} needs one type, but the input is {source.dtype} "
                f"and the output {dtype}"
            )
        read = bytes_of(source)
    if dtype.is_complex and op in ("sum", "avg"):
        dtype = dtype.to_real()
    data_type = wire_type(collective, str(dtype).removeprefix("torch."))
    return Call(collective, data_type, read, written, op, precise, root, copy_in, copy_back)


def share_of(call: Call, index: int, shares: int, target: Tensor) -> Copy:
    """The copy of one of the equal `shares` of a call's output into `target`."""
    if not target.numel():
        return Copy(lambda: None, [])
    share = torch.from_numpy(call.output).view(target.dtype).view(shares, *target.shape)[index]
    return Copy(partial(_copy, [target], [share]), [_footprint(target)])
