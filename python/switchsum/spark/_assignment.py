"""How tasks become the ranks of a job: what each offers, what it is told, and how it joins."""

from __future__ import annotations

import os
import pickle
import socket
import threading
import traceback
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from pyspark import TaskContext

from .._error import Error
from .._group import Group
from ._channel import Channel, dumps

#: Each is read from `spark.switchsum.NAME`, else from `SWITCHSUM_NAME`.
SETTINGS = ("switch", "algorithm", "slots", "lanes", "timeout", "ifname", "key")
#: Errors that another attempt may not meet.
RETRYABLE_KINDS = ("rank_lost", "switch_lost", "network", "aborted", "interrupted")
TICK = 0.05
_WARNED: dict[Any, Any] = {}


class Cancelled(Exception):
    """The driver gave up on this job, or is gone."""


def variables() -> dict[str, str]:
    """The settings in this process's environment."""
    found = {name: os.environ.get(f"SWITCHSUM_{name.upper()}", "").strip() for name in SETTINGS}
    return {name: value for name, value in found.items() if value}


def task_context() -> TaskContext:
    context = TaskContext.get()
    assert context is not None
    return context


@dataclass(frozen=True)
class Offer:
    """A task that is ready to be a rank."""

    index: int
    stage: int
    host: str
    #: Free ports, in case this task is to host a job or its host's merge.
    ports: tuple[int, int]
    variables: dict[str, str] = field(repr=False)

    @classmethod
    def make(cls, channel: Channel) -> Offer:
        context = task_context()
        with ExitStack() as stack:
            first, second = (stack.enter_context(socket.socket()) for _ in range(2))
            first.bind((channel.host, 0))
            second.bind(("127.0.0.1", 0))
            ports = (first.getsockname()[1], second.getsockname()[1])
        return cls(context.partitionId(), context.stageId(), channel.host, ports, variables())


@dataclass(frozen=True)
class Assignment:
    """The arguments of one rank's `Group`."""

    rank: int
    world_size: int
    settings: dict[str, Any] = field(repr=False)

    def join(self, channel: Channel) -> Group:
        """Joins, unless the driver speaks first: it knows at once of a rank that never will."""
        joined: Future[Group] = Future()

        def attempt() -> None:
            try:
                joined.set_result(Group(self.rank, self.world_size, **self.settings))
            except BaseException as error:
                joined.set_exception(error)

        threading.Thread(target=attempt, daemon=True).start()
        while not wait([joined], TICK).done:
            if channel.has_message():
                joined.add_done_callback(_leave)
                raise Cancelled
        group = joined.result()
        if self.rank == 0 and group.info.fallback:
            channel.send(OnRing(group.info.fallback))
        return group


def _leave(joined: Future[Group]) -> None:
    if joined.exception() is None:
        joined.result().close()


@dataclass(frozen=True)
class OnRing:
    """Tells the driver why a job is on the ring, since nobody reads an executor's log."""

    reason: str

    def warn(self) -> None:
        # No line of source is to blame, so none is shown.
        message = f"switchsum is using the ring, because {self.reason}"
        warnings.warn_explicit(message, UserWarning, "switchsum.spark", 0, registry=_WARNED)


def assign(offers: Sequence[Offer], configured: dict[str, str], name: str) -> list[Assignment]:
    """Makes one job of `offers`, in their order. `name` is never used by another attempt."""
    first = offers[0]
    job = f"spark-stage{first.stage}-{name}"
    # An executor's own variables come before the driver's: in a tree, each has its own switch.
    chosen = [{**variables(), **offer.variables, **configured} for offer in offers]
    without = sorted({o.host for o, it in zip(offers, chosen, strict=True) if "switch" not in it})
    if without and any("switch" in it for it in chosen):
        raise Error(
            f"SWITCHSUM_SWITCH is set on some executors, but not on {', '.join(without)}; set it "
            "on all of them, or set spark.switchsum.switch",
            "settings",
        )
    if without and chosen[0].get("algorithm", "auto") == "auto":
        OnRing("neither spark.switchsum.switch nor SWITCHSUM_SWITCH is set").warn()
        chosen = [{**it, "algorithm": "ring"} for it in chosen]
    meeting = {"rendezvous": f"{first.host}:{first.ports[0]}"} if without else {}
    return [
        Assignment(rank, len(offers), {**_typed(it), **meeting, "job": job})
        for rank, it in enumerate(chosen)
    ]


def assign_on_one_host(offers: Sequence[Offer], name: str) -> list[Assignment]:
    """Makes a ring over loopback of tasks that share a host."""
    meeting = f"127.0.0.1:{offers[0].ports[1]}"
    settings = {"job": f"spark-host-{name}", "rendezvous": meeting, "algorithm": "ring"}
    return [Assignment(rank, len(offers), settings) for rank in range(len(offers))]


def number(name: str, text: str, kind: type[int] | type[float]) -> Any:
    try:
        return kind(text)
    except ValueError:
        what = "a whole number" if kind is int else "a number"
        message = f"the setting spark.switchsum.{name} is {text!r}, and must be {what}"
        raise Error(message, "settings") from None


def _typed(settings: dict[str, str]) -> dict[str, Any]:
    kinds: dict[str, type[int] | type[float]] = {"slots": int, "lanes": int, "timeout": float}
    return {
        name: number(name, text, kinds[name]) if name in kinds else text
        for name, text in settings.items()
    }


class TaskTraceback(Exception):
    """Shows where in a task an exception was raised."""


@dataclass(frozen=True)
class TaskError:
    """An exception on its way from a task to the driver."""

    pickled: bytes
    text: str
    retryable: bool

    @classmethod
    def of(cls, error: BaseException) -> TaskError:
        pickled = b""
        with suppress(Exception):
            pickled = dumps(error)
        # A task whose JVM dies may live long enough to see its input end.
        retryable = isinstance(error, EOFError | ConnectionError | Cancelled) or (
            isinstance(error, Error) and error.kind in RETRYABLE_KINDS
        )
        return cls(pickled, "".join(traceback.format_exception(error)), retryable)

    def exception(self) -> Exception:
        error: object = None
        with suppress(Exception):
            error = pickle.loads(self.pickled)
        if not isinstance(error, Exception):
            error = RuntimeError(f"a task failed: {self.text.splitlines()[-1]}")
        error.__cause__ = TaskTraceback(f"\n{self.text}")
        return error
