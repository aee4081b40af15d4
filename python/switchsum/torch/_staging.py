"""Tensors on a GPU go through pinned memory, in pieces, so that copying overlaps sending.

Copies run on two streams of our own, one for each direction. They follow what the caller's stream
held when the call was made, and a call ends only when its results are on the device. So the
caller's stream never waits for us, and any stream may use the results.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from .._call import Call
from ._plan import Plan, Steps, Task, followed_by
from ._tensors import check, check_writable, is_flat

#: Bytes of a piece's longest tensor. The first copy out and the last copy back are not hidden.
PIECE_BYTES = 4 << 20
#: Pieces are cut at whole blocks, and are not so short as to be summed precisely. So they give the
#: bits that the whole tensor would.
_BLOCK = 256
_LEAST_COLUMNS = 8 * _BLOCK


class Device:
    """All that staging asks of CUDA."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.outward, self.inward = torch.cuda.Stream(device), torch.cuda.Stream(device)

    def current_stream(self) -> Any:
        return torch.cuda.current_stream(self._device)

    def on(self, stream: Any) -> Any:
        return torch.cuda.stream(stream)

    def pinned(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


_cuda = cache(Device)


def device_of(name: str, tensors: Sequence[Tensor]) -> Device:
    devices = sorted({str(it.device) for it in tensors})
    if len(devices) > 1:
        raise ValueError(f"{name} needs tensors on one device, but got {' and '.join(devices)}")
    if not tensors[0].is_cuda:
        raise NotImplementedError(
            f"switchsum takes CPU and CUDA tensors, and {name} got one on {devices[0]}; "
            "move it with .cpu(), or use that device's own backend"
        )
    return _cuda(tensors[0].device)


def _cuts(task: Task) -> list[int]:
    """The columns at which pieces meet. They depend only on sizes that all ranks share."""
    if task.rows > 1 and task.columns % _BLOCK:
        return [0, task.columns]
    column_bytes = task.rows * (task.inputs or task.outputs)[0].element_size()
    step = max(_LEAST_COLUMNS, PIECE_BYTES // column_bytes // _BLOCK * _BLOCK)
    return [0, *range(step, task.columns - _LEAST_COLUMNS + 1, step), task.columns]


class _Piece:
    """Parts of a task's tensors, their likes in pinned memory, and the plan for those."""

    def __init__(self, device: Device, task: Task, parts: dict[int, Tensor]) -> None:
        pinned = {key: device.pinned(it.shape, it.dtype) for key, it in parts.items()}
        self.read = [(pinned[id(it)], parts[id(it)]) for it in task.inputs]
        self.written = [(parts[id(it)], pinned[id(it)]) for it in task.outputs]
        self.plan = task.plan([it[0] for it in self.read], [it[1] for it in self.written])


@torch.inference_mode()
def _enqueue(device: Device, stream: Any, copies: Sequence[tuple[Tensor, Tensor]]) -> Any:
    """Puts copies, each a target and a source, on `stream`. Gives the event that follows them."""
    with device.on(stream):
        for target, source in copies:
            target.copy_(source, non_blocking=True)
    return stream.record_event()


def stage(name: str, task: Task) -> Iterator[Plan]:
    """Checks the task at once, on the caller's thread. Taking each plan waits for its elements."""
    tensors = [*task.inputs, *task.outputs]
    device = device_of(name, tensors)
    if tensors[0].is_sparse:
        plan = task.plan(task.inputs, task.outputs)
        assert not isinstance(plan, Call)
        return iter([_on_own_stream(device, plan, device.current_stream().record_event())])
    for tensor in tensors:
        check(name, tensor)
    for tensor in task.outputs:
        check_writable(name, tensor)
    cuts = _cuts(task)
    whole = {id(it): it.detach() for it in tensors}
    flat = {key: it if is_flat(it) else it.new_empty(it.shape) for key, it in whole.items()}
    parts = [flat]
    if len(cuts) > 2:
        rows = {key: it.view(-1, task.columns) for key, it in flat.items()}
        parts = [{key: it[:, a:b] for key, it in rows.items()} for a, b in pairwise(cuts)]
    pieces = [_Piece(device, task, it) for it in parts]
    copied = [key for key in whole if flat[key] is not whole[key]]
    pieces[0].read[:0] = [(flat[it], whole[it]) for it in map(id, task.inputs) if it in copied]
    pieces[-1].written += [(whole[it], flat[it]) for it in map(id, task.outputs) if it in copied]
    return _plans(device, pieces, device.current_stream().record_event())


def _plans(device: Device, pieces: Sequence[_Piece], ready: Any) -> Iterator[Plan]:
    def copy_back(piece: _Piece) -> None:
        # The event is waited for here, so that no result is promised before it is in place.
        _enqueue(device, device.inward, piece.written).synchronize()

    device.outward.wait_event(ready)
    arrivals = [_enqueue(device, device.outward, it.read) for it in pieces]
    for piece, arrival in zip(pieces, arrivals, strict=True):
        arrival.synchronize()
        yield followed_by(piece.plan, partial(copy_back, piece))


def _on_own_stream(device: Device, steps: Steps, ready: Any) -> Steps:
    """For a plan that makes its own copies, as their sizes depend on the elements."""
    device.outward.wait_event(ready)
    with device.on(device.outward):
        yield from steps
    device.outward.record_event().synchronize()
