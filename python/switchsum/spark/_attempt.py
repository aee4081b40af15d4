"""One Spark job, watched from the driver while it runs, and the retries around it."""

from __future__ import annotations

import operator
import queue
import secrets
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from pyspark import InheritableThread, SparkContext

from .. import _native
from .._error import Error
from ._assignment import SETTINGS, OnRing, number, variables
from ._channel import Channel, Listener

T = TypeVar("T")

#: Time for Spark to learn of a death too, and stop counting the executor's task slots.
SETTLE_SECONDS = 1.0
#: How Spark words the death of an executor or of a Python worker.
DEATHS = ("ExecutorLostFailure", "exited unexpectedly", "FetchFailed")


class Lost(Exception):
    """An attempt failed in a way that the next may not. Its cause is the error to show."""


@dataclass(frozen=True)
class Ended:
    """The Spark job's result, or its error."""

    result: Any = None
    error: BaseException | None = None

    def is_a_death(self) -> bool:
        return any(words in str(self.error) for words in DEATHS)


class Cluster:
    """What the driver needs to know of a Spark application."""

    def __init__(self, context: SparkContext) -> None:
        self.context = context
        self._conf = context._jsc.sc().conf()
        given = {name: self.get(f"spark.switchsum.{name}", "") for name in SETTINGS}
        self.settings = {name: value for name, value in given.items() if value}
        timeout = {**variables(), **self.settings}.get("timeout", str(_native.default_timeout()))
        self.timeout: float = number("timeout", timeout, float)
        self.attempts = max(int(self.get("spark.stage.maxConsecutiveAttempts", "4")), 1)

    def get(self, key: str, default: str) -> str:
        return str(self._conf.get(key, default)).strip()

    def task_slots(self) -> int:
        """How many tasks the executors that are up can run at once."""
        context = self.context._jsc.sc()
        profile = context.resourceProfileManager().defaultResourceProfile()
        return int(context.maxNumConcurrentTasks(profile))

    def retry(self, once: Callable[[Attempt], T]) -> T:
        """Spark itself never retries a job's last stage if it is a barrier, or in local mode."""
        for count in range(1, self.attempts + 1):
            attempt = Attempt(self)
            try:
                return once(attempt)
            except Lost as lost:
                last = lost
            finally:
                attempt.close()
            if count < self.attempts:
                warnings.warn(f"switchsum is starting again, because {last}", stacklevel=3)
                time.sleep(SETTLE_SECONDS)
        message = f"gave up after {self.attempts} attempts; the last failed because {last}"
        raise Error(message, "rank_lost") from last.__cause__


class Attempt:
    """Runs a Spark job in the background, and hears from its tasks meanwhile."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        #: Stage numbers repeat between the applications that share a switch.
        self.name = secrets.token_hex(6)
        self._tag = f"switchsum-{self.name}"
        self._inbox: queue.SimpleQueue[tuple[Channel | None, object]] = queue.SimpleQueue()
        self._thread: InheritableThread | None = None
        self._has_ended = False
        host = cluster.get("spark.driver.host", "127.0.0.1")
        port = number("port", cluster.get("spark.switchsum.port", "0"), int)
        if not 0 <= port < 2**16:
            raise Error(f"spark.switchsum.port is {port}, and must be from 0 to 65535", "settings")
        bind = cluster.get("spark.driver.bindAddress", host)
        self._listener = Listener(bind, host, port, lambda *message: self._inbox.put(message))
        self.address = self._listener.address

    def start(self, action: Callable[[], object]) -> None:
        def run() -> None:
            try:
                self.cluster.context.addJobTag(self._tag)
                ended = Ended(result=action())
            except BaseException as error:
                ended = Ended(error=error)
            self._has_ended = True
            self._inbox.put((None, ended))

        # It inherits the caller's job group and scheduler pool.
        self._thread = InheritableThread(run, daemon=True)
        self._thread.start()

    def receive(self, seconds: float) -> tuple[Any, object]:
        """The next message and its channel, or `None` for both after `seconds`."""
        try:
            channel, message = self._inbox.get(timeout=seconds)
        except queue.Empty:
            return None, None
        if isinstance(message, Exception):
            raise message
        if isinstance(message, OnRing):
            message.warn()
        return channel, message

    def close(self) -> None:
        if self._thread is not None and not self._has_ended:
            # The context may have been stopped, and an error is already on its way.
            with suppress(Exception):
                self.cluster.context.cancelJobsWithTag(self._tag)
        self._listener.close()


def positive(name: str, value: int | None) -> int | None:
    """Checks an optional count of tasks."""
    if value is not None and operator.index(value) < 1:
        raise ValueError(f"{name} is {value}, and must be at least 1")
    return value
