"""From tensors to calls on bytes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .._arrays import wire_type
from .._call import Bytes, Call, Copy

#: One tensor, or several that a call treats as their concatenation.
Parts = Tensor | Sequence[Tensor]

#: Unsigned sums wrap to the bits of signed ones.
SIGNED = {"uint16": "int16", "uint32": "int32", "uint64": "int64"}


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
    """Refuses a tensor whose elements are not plainly in memory."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else tensor.layout
        kind = "quantized" if tensor.is_quantized else kind
        raise NotImplementedError(f"switchsum's {name} does not support {kind} tensors")
    if tensor.numel() and not (tensor.data_ptr() and tensor.untyped_storage().nbytes()):
        raise ValueError(f"{name} got a {type(tensor).__name__} that has no memory of its own")


def check_writable(name: str, tensor: Tensor) -> None:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    if tensor.numel() and any(size > 1 and step == 0 for size, step in steps):
        raise ValueError(f"{name} cannot write to an expanded tensor; pass tensor.clone()")


def check_alike(name: str, tensors: Sequence[Tensor], *, in_size: bool) -> None:
    """Refuses tensors that differ in type, and if asked, in size."""
    first = tensors[0]
    for it in tensors:
        if it.dtype != first.dtype or (in_size and it.numel() != first.numel()):
            raise ValueError(
                f"{name} needs tensors of one {'size and ' * in_size}type, but got "
                f"{first.numel()} x {first.dtype} and {it.numel()} x {it.dtype}"
            )


def is_flat(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def listed(parts: Parts) -> list[Tensor]:
    return [parts] if isinstance(parts, Tensor) else list(parts)


# A tensor made in inference mode can be written only in it, and the mode belongs to a thread.
@torch.inference_mode()
def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def scratch(dtype: torch.dtype, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def copies(name: str, parts: Parts, flat: Tensor, *, is_written: bool) -> tuple[Copy, Copy]:
    """The copy from `parts` into the start of `flat`, in C order, and the copy back."""
    tensors = listed(parts)
    check_alike(name, tensors, in_size=False)
    for tensor in tensors:
        check(name, tensor)
        if is_written:
            check_writable(name, tensor)
    sizes = [it.numel() for it in tensors]
    pieces = zip(flat[: sum(sizes)].split(sizes), tensors, strict=True)
    rows = [piece.view(it.shape) for piece, it in pieces]
    memory = [_footprint(it) for it in tensors]
    return Copy(partial(_copy, rows, tensors), memory), Copy(partial(_copy, tensors, rows), memory)


def _flat(name: str, parts: Parts, *, is_written: bool) -> tuple[Tensor, Copy | None, Copy | None]:
    """A tensor for the elements in C order, and any copies in and back."""
    tensors = listed(parts)
    first = tensors[0]
    check(name, first)
    if len(tensors) == 1 and is_flat(first):
        return first, None, None
    flat = scratch(first.dtype, sum(it.numel() for it in tensors))
    copy_in, copy_back = copies(name, tensors, flat, is_written=is_written)
    return flat, copy_in, copy_back if is_written else None


def prepare(
    collective: str,
    input: Parts,
    output: Parts,
    op: str = "sum",
    precise: bool = False,
    root: int = 0,
    *,
    is_written: bool = True,
) -> Call:
    """Checks the tensors of a call. For a call in place, `input` is `output`.

    Unless it `is_written` on this rank, the output may be any view.
    """
    target, copy_in, copy_back = _flat(collective, output, is_written=is_written)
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
    name = str(dtype).removeprefix("torch.")
    is_sum = op == "sum" and "reduce" in collective
    data_type = wire_type(collective, SIGNED.get(name, name) if is_sum else name)
    return Call(collective, data_type, read, written, op, precise, root, copy_in, copy_back)
