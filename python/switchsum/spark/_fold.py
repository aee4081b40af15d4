"""The tasks' half of `split_aggregate`: fold, merge, and reduce when the driver says so."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import SparkFiles, cloudpickle

from .._error import Error
from .._handle import Handle
from ._assignment import Assignment, Cancelled, Offer, Rendezvous, TaskError
from ._channel import Address, Channel, Closed
from ._values import Partial, Path, at, leaves, outline, to_wire

#: A whole number of blocks for every type, so that pieces round as the whole array would.
PIECE_BYTES = 2 << 20
PIECES_IN_FLIGHT = 4
#: Spark's default `spark.buffer.size`.
SPARK_BUFFER_BYTES = 1 << 16


@dataclass(frozen=True)
class Ready:
    """A task has folded its partitions. `outline` is `None` if all were empty."""

    offer: Offer
    outline: Partial | None
    empty_partitions: int


@dataclass(frozen=True)
class Piece:
    """A stretch of one array, flattened."""

    path: Path
    start: int
    stop: int
    dtype: np.dtype[Any]
    op: Any


@dataclass(frozen=True)
class Order:
    """Tells a task to reduce: first with the others on its host, and then for all of them."""

    on_host: Assignment | None
    across: Assignment | None
    pieces: list[Piece]
    precise: bool


@dataclass(frozen=True)
class Reduced:
    """The total of the order's piece `index`."""

    index: int
    values: NDArray[Any]


class Done:
    """A task has sent all its pieces."""


@dataclass(frozen=True)
class Receipt:
    """Whether the driver has counted this task's aggregate. If not, the task offers it again."""

    counted: bool


@dataclass(frozen=True)
class Fold:
    """Turns a partition into its aggregate, `None` if it is empty, or the `TaskError` with it."""

    zero: bytes
    seq_op: Callable[[Any, Any], Any]
    split: Callable[[Any], Any] | None
    op: Any

    def __call__(self, index: int, rows: Iterable[Any]) -> Iterator[Partial | TaskError | None]:
        rest, seq_op = iter(rows), self.seq_op
        for first in rest:
            value = seq_op(pickle.loads(self.zero), first)
            for row in rest:
                value = seq_op(value, row)
            value = self.split(value) if self.split else value
            try:
                outline(value, self.op)
            except Error as error:
                yield TaskError.of(error)
            else:
                yield Partial(value, index)
            return
        yield None


def hand_over(folded: Partial | TaskError | None) -> object:
    """Passes a large aggregate by file to the Python worker that merges, in the same task.

    That takes two copies, where the way through the JVM takes about eight.
    """
    if not isinstance(folded, Partial):
        return folded
    if sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(folded.value)) < SPARK_BUFFER_BYTES:
        return folded
    # Spark removes this directory with the application, should the task die in between.
    descriptor, path = tempfile.mkstemp(prefix="switchsum-", dir=SparkFiles.getRootDirectory())
    with open(descriptor, "wb") as file:
        cloudpickle.dump(folded, file, protocol=5)  # type: ignore[no-untyped-call]
    # The JVM passes nothing on until its buffer is full, and files would pile up meanwhile.
    return path, bytes(SPARK_BUFFER_BYTES)


def _take_over(item: Any) -> Partial | TaskError | None:
    if isinstance(item, tuple):
        with open(item[0], "rb") as file:
            os.unlink(item[0])
            item = pickle.load(file)
    return item  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Merge:
    """Merges a task's partitions, and holds the result until the driver has counted it."""

    address: Address
    op: Any
    ports: str | None

    def __call__(self, items: Iterable[object]) -> list[None]:
        merged: Partial | None = None
        failure: TaskError | None = None
        empty = 0
        for folded in map(_take_over, items):
            if folded is None:
                empty += 1
            elif isinstance(folded, TaskError):
                failure = folded
            else:
                try:
                    merged = merged.merge(folded, self.op) if merged else folded
                except Error as error:
                    failure = TaskError.of(error)
            if failure:
                break
        with Channel.connect(self.address) as channel:
            if failure:
                channel.send(failure)
                channel.receive()
                raise failure.exception()
            self._serve(channel, merged, empty)
        return []

    def _serve(self, channel: Channel, merged: Partial | None, empty: int) -> None:
        sketch = merged and Partial(outline(merged.value, self.op), merged.partition)
        host = Rendezvous(self.ports)
        while True:
            channel.send(Ready(host.offer(channel), sketch, empty))
            message = channel.receive()
            if isinstance(message, Order):
                assert merged is not None
                try:
                    _reduce(channel, message, merged.value)
                    channel.send(Done())
                except (Error, Cancelled) as error:
                    channel.send(TaskError.of(error))
                message = channel.receive()
            if isinstance(message, Closed):
                raise Cancelled("the driver has given up this aggregation")
            if message.counted:
                return


def _reduce(channel: Channel, order: Order, value: Any) -> None:
    """Ranks take turns as the root, so the driver's one copy arrives while the rest is reduced."""
    in_flight: deque[tuple[int, NDArray[Any], Handle[Any]]] = deque()
    path, flat = None, np.empty(0)
    with ExitStack() as stack:
        on_host = order.on_host and stack.enter_context(order.on_host.join(channel))
        across = order.across and stack.enter_context(order.across.join(channel))

        def collect(keep: int) -> None:
            while across and len(in_flight) > keep:
                index, values, handle = in_flight.popleft()
                handle.wait()
                if index % across.world_size == across.rank:
                    to_wire(values, order.pieces[index].op)
                    channel.send(Reduced(index, values))

        for index, piece in enumerate(order.pieces):
            if piece.path != path:
                path, flat = piece.path, at(value, piece.path).reshape(-1)
            # A copy, so that the aggregate outlives a job that fails.
            values = flat[piece.start : piece.stop].astype(piece.dtype)
            wire = to_wire(values, piece.op)
            precise = order.precise and piece.op == "sum" and wire.dtype == np.float32
            if on_host:
                on_host.reduce(wire, piece.op, precise=precise)
            if across:
                root = index % across.world_size
                handle = across.reduce_async(wire, piece.op, root, precise=precise)
                in_flight.append((index, values, handle))
                collect(PIECES_IN_FLIGHT - 1)
        collect(0)
