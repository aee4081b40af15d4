"""The driver's half of `split_aggregate`.

It is an ordinary stage, so that Spark may merge partitions without a shuffle and retry a lost
task by itself. The tasks that are ready reduce together as a *wave*, which is one job. Usually
there is a single wave. The driver counts a wave whole or not at all, and each task once.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from pyspark import RDD

from ._assignment import TaskError, assign, assign_on_one_host
from ._attempt import Attempt, Cluster, Ended, Lost, positive
from ._channel import Channel, Closed
from ._fold import PIECE_BYTES, Done, Fold, Merge, Order, Piece, Ready, Receipt, Reduced, hand_over
from ._values import (
    Blank,
    Partial,
    at,
    check_op,
    convert,
    include_zero,
    leaves,
    op_at,
    outline,
    pack_zero,
)

T = TypeVar("T")
U = TypeVar("U")

#: How long ready tasks hold their task slots while others have none.
WAVE_DELAY_SECONDS = 2.0


def split_aggregate(
    rdd: RDD[T],
    zero: U,
    seq_op: Callable[[U, T], U],
    op: Any = "sum",
    *,
    split: Callable[[U], Any] | None = None,
    concat: Callable[[Any], U] | None = None,
    precise: bool = False,
    tasks: int | None = None,
) -> U:
    """Like `rdd.treeAggregate(zero, seq_op, comb_op)`, where `comb_op` is `op` on each element.

    The aggregate is a NumPy array, a number, or any nest of them in tuples, lists and dicts. For
    another object, `split` turns it into such a nest and `concat` turns the total back. `op` is
    "sum", "min" or "max", or a nest of these that follows the aggregate's. `precise` gives float32
    sums the error bound of float64. Partitions are merged into `tasks` tasks, by default one for
    each task slot.
    """
    if not isinstance(rdd, RDD):
        raise TypeError(f"rdd must be an RDD, not {type(rdd).__name__}; a DataFrame has `.rdd`")
    if not callable(seq_op):
        raise TypeError(f"seq_op must be callable, not {type(seq_op).__name__}")
    if (split is None) != (concat is None):
        raise TypeError("split and concat go together; pass both or neither")
    check_op(op)
    positive("tasks", tasks)
    fold = Fold(pack_zero(zero), seq_op, split, op)
    partitions = rdd.getNumPartitions()
    if partitions == 0:
        return pickle.loads(fold.zero)  # type: ignore[no-any-return]
    cluster = Cluster(rdd.context)

    def once(attempt: Attempt) -> _Tally:
        size = tasks or cluster.task_slots() or rdd.context.defaultParallelism
        folded: RDD[Any] = rdd.mapPartitionsWithIndex(fold)
        if partitions > size:
            folded = folded.map(hand_over).coalesce(size)
        tally = _Tally(attempt, folded.getNumPartitions(), op, precise)
        merge = Merge(attempt.address, op, cluster.settings.get("ports"))
        attempt.start(folded.mapPartitions(merge).collect)
        tally.run()
        return tally

    tally = cluster.retry(once)
    total, empty = tally.total and tally.total.value, tally.empty_partitions
    if empty and (zero is not None or tally.total is None):
        fresh = pickle.loads(fold.zero)
        if zero is None:
            return fresh  # type: ignore[no-any-return]
        nest = split(fresh) if split else fresh
        # None may stand in for what rows bring.
        outline(convert(nest, lambda _, leaf: 0 if leaf is None else leaf), op)
        total, empty = (total, empty) if tally.total else (nest, empty - 1)
        total = include_zero(total, nest, empty, op) if empty else total
    return concat(total) if concat else total  # type: ignore[return-value]


class _Wave:
    """Tasks that reduce together, and the total as it arrives."""

    def __init__(self, members: dict[Channel, Ready], op: Any) -> None:
        self.members = members
        self.busy = {channel for channel, ready in members.items() if ready.outline}
        outlines = [ready.outline for ready in members.values() if ready.outline]
        self.total: Partial | None = None
        self.pieces: list[Piece] = []
        if outlines:
            merged = reduce(lambda a, b: a.merge(b, op), outlines)
            for path, leaf in leaves(merged.value):
                if isinstance(leaf, Blank):
                    step, how = PIECE_BYTES // leaf.dtype.itemsize, op_at(op, path)
                    starts = range(0, leaf.size, step)
                    self.pieces += [Piece(path, it, it + step, leaf.dtype, how) for it in starts]
            self.total = Partial(convert(merged.value, _allocate), merged.partition)
        if not self.pieces:
            self.busy.clear()

    def give_orders(self, settings: dict[str, str], name: str, precise: bool) -> None:
        hosts: dict[str, list[Channel]] = {}
        for channel, ready in self.members.items():
            if channel in self.busy:
                hosts.setdefault(ready.offer.host, []).append(channel)
        # A host's link then carries one copy, however many cores it has. One host has no link.
        teams = list(hosts.values())
        if len(teams) == 1:
            teams = [[channel] for channel in teams[0]]
        leaders = assign([self.members[team[0]].offer for team in teams], settings, name)
        for team, leader in zip(teams, leaders, strict=True):
            assignments = assign_on_one_host(
                [self.members[channel].offer for channel in team], name
            )
            for channel, own in zip(team, assignments, strict=True):
                on_host, across = own if len(team) > 1 else None, leader if own.rank == 0 else None
                channel.send(Order(on_host, across, self.pieces, precise))

    def store(self, reduced: Reduced) -> None:
        assert self.total is not None
        piece = self.pieces[reduced.index]
        at(self.total.value, piece.path).reshape(-1)[piece.start : piece.stop] = reduced.values


def _allocate(_: object, leaf: Any) -> Any:
    return np.empty(leaf.shape, leaf.dtype) if isinstance(leaf, Blank) else leaf


class _Tally:
    """Forms waves until every task has been counted."""

    def __init__(self, attempt: Attempt, tasks: int, op: Any, precise: bool) -> None:
        self.total: Partial | None = None
        self.empty_partitions = 0
        self._attempt, self._op, self._precise = attempt, op, precise
        self._uncounted = set(range(tasks))
        self._waiting: dict[Channel, Ready] = {}
        self._served: set[Channel] = set()
        self._last_arrival = 0.0
        self._wave: _Wave | None = None
        self._waves = self._failures = 0

    def run(self) -> None:
        while True:
            channel, message = self._attempt.receive(WAVE_DELAY_SECONDS / 4)
            if isinstance(message, Ended):
                return self._end(message)
            self._handle(channel, message)
            if self._wave is None:
                self._start_wave_if_due()
            if self._wave and not self._wave.busy:
                self._count(self._wave)

    def _end(self, ended: Ended) -> None:
        if not self._uncounted:
            return
        assert ended.error is not None, "a task ends only once it is counted"
        if ended.is_a_death():
            raise Lost("an executor or its Python worker died") from ended.error
        raise ended.error

    def _handle(self, channel: Channel, message: object) -> None:
        # Whatever a task still sends for a wave that failed falls through: it is in no wave.
        wave = self._wave if self._wave and channel in self._wave.busy else None
        match message:
            case Ready():
                self._waiting[channel] = message
                self._served.add(channel)
                self._last_arrival = time.monotonic()
            case Reduced() if wave:
                wave.store(message)
            case Done() if wave:
                wave.busy.remove(channel)
            case TaskError(retryable=False) if wave or channel not in self._served:
                raise message.exception()
            case TaskError() if wave:
                self._fail(wave, message.exception())
            case Closed() if wave:
                self._fail(wave, None)
            case Closed():
                self._waiting.pop(channel, None)

    def _start_wave_if_due(self) -> None:
        # A retried or speculative task may repeat one that is counted, or that also waits.
        chosen: dict[int, Channel] = {}
        for channel, ready in list(self._waiting.items()):
            if ready.offer.index in self._uncounted:
                chosen.setdefault(ready.offer.index, channel)
            else:
                del self._waiting[channel]
                channel.send(Receipt(counted=True))
        if not chosen or (len(chosen) < len(self._uncounted) and not self._blocks_others()):
            return
        members = {channel: self._waiting.pop(channel) for _, channel in sorted(chosen.items())}
        self._wave = _Wave(members, self._op)
        self._waves += 1
        if self._wave.busy:
            name = f"{self._attempt.name}-{self._waves}"
            self._wave.give_orders(self._attempt.cluster.settings, name, self._precise)

    def _blocks_others(self) -> bool:
        """Whether some task has no task slot, and may get none until those that wait have gone."""
        if time.monotonic() - self._last_arrival < WAVE_DELAY_SECONDS:
            return False
        stage_id = next(iter(self._waiting.values())).offer.stage
        stage = self._attempt.cluster.context.statusTracker().getStageInfo(stage_id)
        if stage is None or stage.numActiveTasks < len(self._uncounted):
            return True
        # Spark's count is only advice: it lags, and it includes speculative copies.
        return time.monotonic() - self._last_arrival > 15 * WAVE_DELAY_SECONDS

    def _count(self, wave: _Wave) -> None:
        if wave.total:
            self.total = self.total.merge(wave.total, self._op) if self.total else wave.total
        for channel, ready in wave.members.items():
            self._uncounted.remove(ready.offer.index)
            self.empty_partitions += ready.empty_partitions
            channel.send(Receipt(counted=True))
        self._wave = None

    def _fail(self, wave: _Wave, error: Exception | None) -> None:
        """The survivors still hold their aggregates, and Spark runs the lost task again."""
        self._failures += 1
        if error and self._failures >= self._attempt.cluster.attempts:
            raise error
        for channel in wave.members:
            channel.send(Receipt(counted=False))
        self._wave = None
