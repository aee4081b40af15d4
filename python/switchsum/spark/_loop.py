"""A function that runs once in each task of a barrier stage, with a `Group`."""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark import RDD, BarrierTaskContext

from .._error import Error
from .._group import Group
from ._assignment import Assignment, Cancelled, Offer, Rendezvous, TaskError, assign
from ._attempt import Attempt, Cluster, Ended, Lost, positive
from ._channel import Address, Channel, Closed, dumps

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

T = TypeVar("T")
Function = Callable[[Group, Iterator[Any]], Any]

#: In Spark's refusal of a barrier stage that has a union or a coalesce behind it.
UNSUPPORTED_LINEAGE = "SPARK-24820"
BATCH_ROWS = 256
CHECK_SECONDS = 1.0


def run_ranks(
    data: RDD[Any] | DataFrame,
    function: Callable[[Group, Iterator[Any]], T],
    *,
    ranks: int | None = None,
) -> list[T]:
    """Calls `function(group, rows)` on every rank of one barrier stage, and lists the results.

    `rows` yields the rank's share of `data`: an RDD's elements, or a DataFrame's rows as
    `pyarrow.RecordBatch`es. There is a rank for each task slot, unless `ranks` asks for fewer.
    If an executor dies, all ranks start again from the beginning, in a new job. An exception in
    `function` ends every rank, and is raised here.
    """
    positive("ranks", ranks)
    if not callable(function):
        raise TypeError(f"function must be callable, not {type(function).__name__}")
    if isinstance(data, RDD):
        context = data.context
    elif hasattr(data, "mapInArrow"):
        context = data.sparkSession.sparkContext
    else:
        raise TypeError(f"data must be an RDD or a DataFrame, not {type(data).__name__}")
    cluster = Cluster(context)
    wanted = [ranks]

    def once(attempt: Attempt) -> list[T]:
        slots = _await_slots(cluster)
        # After a death, those that are left share the work.
        asked = wanted.pop() if wanted else min(ranks or slots, slots)
        if asked is not None and asked > slots:
            raise ValueError(
                f"ranks is {asked}, but the executors can run only {slots} tasks at once; ask for "
                "fewer, or add executors"
            )
        size, task = asked or slots, _Task(attempt.address, function, cluster.settings.get("ports"))
        if isinstance(data, RDD):
            attempt.start(lambda: _run_on_rdd(data, task, size))
        else:
            attempt.start(lambda: _run_on_frame(data, task, size))
        return [pickle.loads(result) for _, result in sorted(_watch(attempt, size))]

    return cluster.retry(once)


def _await_slots(cluster: Cluster) -> int:
    deadline = time.monotonic() + cluster.timeout
    while (slots := cluster.task_slots()) == 0:
        # Such a cluster starts executors only for tasks, and would then refuse ours.
        if cluster.get("spark.dynamicAllocation.enabled", "false").lower() == "true":
            raise Error(
                "Spark has no executor, and runs no barrier stage under dynamic allocation; set "
                "spark.dynamicAllocation.enabled to false, and spark.executor.instances",
                "settings",
            )
        if time.monotonic() > deadline:
            raise Error(f"Spark has had no executor for {cluster.timeout:g} s", "timeout")
        time.sleep(0.2)
    return slots


@dataclass(frozen=True)
class _Task:
    address: Address
    function: Function
    ports: str | None

    def __call__(self, rows: Iterable[Any]) -> list[tuple[int, bytes]]:
        with Channel.connect(self.address) as channel:
            try:
                host = Rendezvous(self.ports)
                channel.send((host.offer(channel), len(BarrierTaskContext.get().getTaskInfos())))
                given = channel.receive()
                if not isinstance(given, Assignment):
                    raise Cancelled
                with given.join(channel) as group:
                    result = dumps(self.function(group, iter(rows)))
            except Exception as error:
                channel.send(TaskError.of(error))
                # Once the driver has it, Spark's own account of the failure cannot overtake it.
                channel.receive()
                raise
            channel.send(None)
        return [(given.rank, result)]


def _run_on_rdd(rdd: RDD[Any], task: _Task, size: int) -> list[tuple[int, bytes]]:
    if rdd.getNumPartitions() == size:
        try:
            return rdd.barrier().mapPartitions(task).collect()
        except Exception as error:
            if UNSUPPORTED_LINEAGE not in str(error):
                raise

    # Spark allows no `coalesce` in a barrier stage, so the rows take a shuffle.
    def deal(index: int, rows: Iterable[Any]) -> Iterator[tuple[int, list[Any]]]:
        rest = iter(rows)
        batches = iter(lambda: list(islice(rest, BATCH_ROWS)), [])
        return ((turn % size, batch) for turn, batch in enumerate(batches, index))

    dealt = rdd.mapPartitionsWithIndex(deal).partitionBy(size, int).values()
    return dealt.barrier().mapPartitions(lambda it: task(chain.from_iterable(it))).collect()


def _run_on_frame(frame: DataFrame, task: _Task, size: int) -> list[tuple[int, bytes]]:
    def on_batches(batches: Iterable[Any]) -> Iterator[Any]:
        import pyarrow

        [(rank, result)] = task(batches)
        yield pyarrow.RecordBatch.from_pydict({"rank": [rank], "result": [result]})

    results = frame.repartition(size).mapInArrow(on_batches, "rank long, result binary", True)
    rows = results.collect()
    # Spark plans no tasks for a frame that it knows to be empty.
    if not rows:
        return _run_on_rdd(frame.sparkSession.sparkContext.parallelize([], size), task, size)
    return [(row.rank, bytes(row.result)) for row in rows]


def _watch(attempt: Attempt, size: int) -> list[tuple[int, bytes]]:
    """Assigns the ranks once all tasks have connected, and waits for the job's end."""
    cluster = attempt.cluster
    offers: dict[Channel, Offer] = {}
    running: set[Channel] = set()
    while True:
        channel, message = attempt.receive(CHECK_SECONDS)
        match message:
            case (Offer() as offer, int(tasks)):
                offers[channel] = offer
                running.add(channel)
                if len(offers) == tasks:
                    channels = sorted(offers, key=lambda it: offers[it].index)
                    assignments = assign(
                        [offers[it] for it in channels], cluster.settings, attempt.name
                    )
                    for each, given in zip(channels, assignments, strict=True):
                        each.send(given)
            case None if channel is not None:
                running.discard(channel)
            case None if not offers and (slots := cluster.task_slots()) < size:
                # Spark would wait for ever.
                raise Lost(f"only {slots} task slots are left for {size} ranks")
            case TaskError(retryable=False):
                raise message.exception()
            case TaskError():
                _await_cause(attempt, running - {channel})
                error = message.exception()
                raise Lost(f"rank {offers[channel].index} met an error: {error}") from error
            case Closed() if channel in running:
                raise Lost(f"rank {offers[channel].index} on {offers[channel].host} died")
            case Ended(error=None):
                return list(message.result)
            case Ended(error=BaseException() as failure):
                if message.is_a_death():
                    raise Lost("an executor or its Python worker died") from failure
                raise failure


def _await_cause(attempt: Attempt, others: set[Channel]) -> None:
    """A rank that was told of another's exception may report before that rank does."""
    deadline = time.monotonic() + 2 * CHECK_SECONDS
    while others and (left := deadline - time.monotonic()) > 0:
        channel, message = attempt.receive(left)
        if isinstance(message, TaskError) and not message.retryable:
            raise message.exception()
        if isinstance(message, TaskError | Closed):
            others.discard(channel)
