"""Keeps a group's calls in order when one cannot be handed to the host agent at once.

All ranks must start their collectives in the same order. A plan of several steps, or one that waits
for a GPU, starts its calls on a thread of its own, and so must all that are made meanwhile.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from datetime import timedelta
from typing import Any

from torch import Tensor

from .._call import Call
from .._group import Group
from .._handle import Handle
from .._member import describe
from ._plan import Plan


def _memory(tensors: Iterable[Tensor]) -> set[int]:
    """What tensors have in common if they may share elements."""
    return {id(it) if it.is_sparse else it.untyped_storage().data_ptr() for it in tensors} - {0}


class Deferred:
    """Plans that have yet to start their calls. It is waited for like a `Handle`."""

    def __init__(self, group: Group, tensors: Sequence[Tensor], is_message: bool) -> None:
        self.group = group
        self.is_staged = not all(it.is_cpu for it in tensors)
        self.memory = _memory(tensors)
        self.is_message = is_message
        #: The calls that are still in the background once all have been started.
        self.started: futures.Future[list[Handle[Any]]] = futures.Future()

    def done(self) -> bool:
        if not self.started.done():
            return False
        return bool(self.started.exception()) or all(it.done() for it in self.started.result())

    def wait(self, timeout: float | timedelta | None = None) -> Any:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        began = time.monotonic()
        try:
            futures.wait([self.started], seconds)
        except BaseException:
            self.group.abort("interrupted")
            raise
        if not self.started.done():
            raise TimeoutError(f"the call has not ended after {seconds} s, and goes on")
        result = None
        for handle in self.started.result():
            result = handle.wait(seconds and max(0, began + seconds - time.monotonic()))
        return result

    def add_done_callback(self, callback: Callable[[Deferred], object]) -> None:
        def task() -> None:
            with contextlib.suppress(Exception):
                self.wait()
            callback(self)

        member = self.group._member
        self.started.add_done_callback(lambda _: member.finish_later(task, not self.is_message))


class Sequencer:
    """One for each group. While it is idle, it does not keep that alive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: Its first is being started. There is a thread for as long as it has any.
        self._queue: deque[tuple[Deferred, Iterable[Plan]]] = deque()
        #: Those on a GPU's tensors that have been started, and have not ended.
        self._staged: set[Deferred] = set()

    def must_defer(self, tensors: Sequence[Tensor], is_message: bool) -> bool:
        """Whether calls on these tensors would break the order if they started now."""
        if not self._queue:
            return False
        if not is_message:
            return True
        # A message may be what the other rank needs before it can join the collective.
        with self._lock:
            memory = _memory(tensors)
            return any(it.is_message or it.memory & memory for it, _ in self._queue)

    def defer(self, deferred: Deferred, plans: Iterable[Plan]) -> None:
        """Starts `plans` in turn, after all earlier ones. Asking for the next may block."""
        deferred.group._member.check_process()
        with self._lock:
            self._queue.append((deferred, plans))
            if len(self._queue) == 1:
                threading.Thread(
                    target=self._serve, name="switchsum-sequencer", daemon=True
                ).start()

    def drain(self) -> None:
        """Waits until all calls have been started."""
        with self._lock:
            started = [it.started for it, _ in self._queue if not it.group._member.is_inherited()]
        futures.wait(started)

    def _serve(self) -> None:
        has_more = True
        while has_more:
            deferred, plans = self._queue[0]
            try:
                deferred.started.set_result(self._start(deferred, plans))
            except Exception as error:
                # The other ranks would wait for the calls that are left.
                deferred.group.abort(describe(error))
                deferred.started.set_exception(error)
            with self._lock:
                self._queue.popleft()
                has_more = bool(self._queue)

    def _start(self, deferred: Deferred, plans: Iterable[Plan]) -> list[Handle[Any]]:
        # The host agent does not see a GPU's memory, so it cannot order calls by that.
        for earlier in self._staged.copy():
            # Two messages often use different parts of one tensor, and one may wait for the other.
            are_messages = earlier.is_message and deferred.is_message
            if earlier.memory & deferred.memory and not are_messages:
                earlier.wait()
        if deferred.is_staged:
            self._staged.add(deferred)
            deferred.add_done_callback(self._staged.discard)
        group, handles = deferred.group, list[Handle[Any]]()
        for plan in plans:
            if isinstance(plan, Call):
                handles.append(Handle(group, group._member, plan, None))
                continue
            # A blocking call would keep the program's messages waiting.
            with contextlib.closing(plan):
                for call in plan:
                    Handle(group, group._member, call, None).wait()
        return handles
