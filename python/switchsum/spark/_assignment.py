"""How tasks become the ranks of a job: what each offers, what it is told, and how it joins."""

from __future__ import annotations

import os
import pickle
import threading
import traceback
import warnings
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

from pyspark import TaskContext

from .. import _native
from .._error import Error
from .._group import Group
from .._settings import as_variables
from ._channel import Channel, dumps

#: Each is read from `spark.switchsum.NAME`, else from `SWITCHSUM_NAME`.
SETTINGS = (
    "switch",
    "algorithm",
    "slots",
    "lanes",
    "timeout",
    "heartbeat_timeout",
    "ports",
    "ifname",
    "key",
    "shm",
)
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
    #: The driver's host, as this task reaches it.
    driver: str
    #: Where this task listens, in case it is to host a job or its host's merge.
    ports: tuple[int, int]
    variables: dict[str, str] = field(repr=False)


class Rendezvous:
    """Holds a task's ports open from before it offers them, so that nothing else takes them."""

    def __init__(self, ports: str | None) -> None:
        alone = {"rank": 0, "world_size": 1}
        allowed = {**alone, "ports": ports or variables().get("ports")}
        self._across = _native.Config(as_variables(allowed)).open_rendezvous("0.0.0.0")
        self._on_host = _native.Config(as_variables(alone)).open_rendezvous("127.0.0.1")

    def offer(self, channel: Channel) -> Offer:
        context, ports = task_context(), (self._across.port, self._on_host.port)
        index, stage = context.partitionId(), context.stageId()
        return Offer(index, stage, channel.host, channel.peer(), ports, variables())


@dataclass(frozen=True)
class Assignment:
    """The arguments of one rank's `Group`."""

    rank: int
    world_size: int
    settings: dict[str, Any] = field(repr=False)
    is_one_host: bool = False

    def join(self, channel: Channel) -> Group:
        """Joins, unless the driver speaks first: it knows at once of a rank that never will."""
        joined: Future[Group] = Future()
        given = as_variables({"rank": self.rank, "world_size": self.world_size, **self.settings})
        if self.is_one_host:
            given["LOCAL_WORLD_SIZE"] = str(self.world_size)

        def attempt() -> None:
            try:
                joined.set_result(Group._joined(given))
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
        chosen = [{**it, "algorithm": "direct"} for it in chosen]
    if without:
        for offer, settings in zip(offers, chosen, strict=True):
            # A task that reaches the driver over loopback is on the driver's host.
            host = offer.driver if ip_address(first.host).is_loopback else first.host
            settings["rendezvous"] = f"{host}:{first.ports[0]}"
    return [
        Assignment(rank, len(offers), {**_typed(it), "job": job}) for rank, it in enumerate(chosen)
    ]


def assign_on_one_host(offers: Sequence[Offer], name: str) -> list[Assignment]:
    """Makes a ring over loopback of tasks that share a host."""
    meeting = f"127.0.0.1:{offers[0].ports[1]}"
    settings = {"job": f"spark-host-{name}", "rendezvous": meeting, "algorithm": "ring"}
    return [
        Assignment(rank, len(offers), settings, is_one_host=True) for rank in range(len(offers))
    ]


def number(name: str, text: str, kind: type[int] | type[float]) -> Any:
    try:
        return kind(text)
    except ValueError:
        what = "a whole number" if kind is int else "a number"
        message = f"the setting spark.switchsum.{name} is {text!r}, and must be {what}"
        raise Error(message, "settings") from None


def _typed(settings: dict[str, str]) -> dict[str, Any]:
    kinds: dict[str, type[int] | type[float]] = {
        "slots": int,
        "lanes": int,
        "timeout": float,
        "heartbeat_timeout": float,
    }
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
