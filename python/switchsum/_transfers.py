"""From NumPy arrays to the calls that go from rank to rank."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import checked_array, checked_root, prepare
from ._call import Call, Route

Counts = Sequence[int] | None


def _nothing_like(name: str, array: object) -> NDArray[Any]:
    return np.empty(0, checked_array(name, array).dtype)


def _message(name: str, input: object, output: object, peer: int | None, tag: int) -> Call:
    if not 0 <= operator.index(tag) < 1 << 64:
        raise ValueError(f"the tag is {tag}, and must be from 0 to 2**64 - 1")
    call = prepare(name, input, output)
    call.route = Route(peer, tag)
    return call


def send(world_size: int, array: object, dst: int, tag: int) -> Call:
    dst = checked_root(dst, world_size, "dst")
    return _message("send", array, _nothing_like("send", array), dst, tag)


def recv(world_size: int, array: object, src: int | None, tag: int) -> Call:
    src = None if src is None else checked_root(src, world_size, "src")
    return _message("recv", _nothing_like("recv", array), array, src, tag)


def _cut(call: Call, array: object, counts: Counts, world_size: int) -> list[int]:
    """Each rank's part of `array`, in the elements that the call's type travels as."""
    whole = checked_array(call.collective, array)
    if counts is None:
        if whole.size % world_size:
            raise ValueError(
                f"{call.collective} cannot cut {whole.size} elements into {world_size} equal "
                "parts; give counts"
            )
        counts = [whole.size // world_size] * world_size
    parts = [operator.index(it) for it in counts]
    if len(parts) != world_size or min(parts) < 0 or sum(parts) != whole.size:
        raise ValueError(
            f"{call.collective} needs {world_size} counts that come to {whole.size} elements, "
            f"and got {parts}"
        )
    unit = whole.itemsize if call.data_type == "u8" else 1
    return [it * unit for it in parts]


def all_to_all(
    world_size: int, input: object, output: object, send_counts: Counts, recv_counts: Counts
) -> Call:
    # A view, so that an array which is both is seen to overlap itself, and is copied.
    call = prepare("all_to_all", checked_array("all_to_all", input).view(), output)
    sends = _cut(call, input, send_counts, world_size)
    call.route = Route(send_counts=sends, recv_counts=_cut(call, output, recv_counts, world_size))
    return call


def gather(
    rank: int, world_size: int, input: object, output: object, root: int, counts: Counts
) -> Call:
    is_root = rank == checked_root(root, world_size)
    call = prepare(
        "gather", input, output if is_root else _nothing_like("gather", input), root=root
    )
    call.route = Route(recv_counts=_cut(call, output, counts, world_size) if is_root else None)
    return call


def scatter(
    rank: int, world_size: int, input: object, output: object, root: int, counts: Counts
) -> Call:
    is_root = rank == checked_root(root, world_size)
    given = input if is_root else _nothing_like("scatter", output)
    call = prepare("scatter", given, output, root=root)
    call.route = Route(send_counts=_cut(call, input, counts, world_size) if is_root else None)
    return call
