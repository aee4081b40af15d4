"""A rank's membership of a job, made safe for threads, forks and the interpreter's exit."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import chain
from typing import TypeVar

from . import _fork, _native
from ._call import Call
from ._error import Error
from ._settings import printable

T = TypeVar("T")

#: Seconds between a waiting thread's looks at Ctrl-C.
_TICK = 0.05


class Started:
    """A call in the background, and the copy that follows it."""

    def __init__(self, native: _native.Handle, call: Call) -> None:
        self.native = native
        #: Until it is finished.
        self.call: Call | None = call
        self.peer: int | None = None
        self._lock = threading.Lock()

    def finish(self) -> None:
        """For a call that has ended: raises its error, or puts its result in place."""
        self.peer = self.native.check()
        with self._lock:
            if self.call and self.call.copy_back:
                self.call.copy_back.run()
            self.call = None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def describe(error: BaseException) -> str:
    """An exception, as the reason that the other ranks are given."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Member:
    """What `Group` and the PyTorch backend share."""

    def __init__(self, variables: dict[str, str], native: _native.Group | None = None) -> None:
        self.native = native or _native.Group(variables, _is_main_thread())
        self._variables = variables
        self._process = os.getpid()
        if self.native.world_size > 1:
            _fork.disown_in_children(self.native, variables)
        # Re-entrant, so that a signal handler that uses the group gets an error and no deadlock.
        self._lock = threading.RLock()
        self._finisher: threading.Thread | None = None
        self._to_finish: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._finisher_lock = threading.RLock()
        self._is_closed = False
        #: Collectives in the background, oldest first, and those of them with hidden writes.
        self._unfinished: deque[Started] = deque()
        self._hidden_writers: deque[Started] = deque()
        self._messages: list[Started] = []
        self._queue_lock = threading.RLock()
        #: A controller that was opened for this job, and must outlive it.
        self.rendezvous: _native.Rendezvous | None = None

    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that joined."""
        return os.getpid() != self._process

    def check_process(self) -> None:
        if self.is_inherited():
            raise Error(
                f"the group belongs to process {self._process}, and this is a fork of it; "
                "make the call there, or join a group here",
                "argument",
            )

    def call(self, call: Call) -> int | None:
        """For a message, returns the rank at the other end."""
        peer = self._submit(call, lambda: self.native.call(call, _is_main_thread()))
        self.finish_ended()
        if call.copy_back:
            call.copy_back.run()
        return peer

    def start(self, call: Call) -> Started:
        def start() -> Started:
            started = Started(self.native.call_async(call), call)
            with self._queue_lock:
                (self._messages if call.is_message else self._unfinished).append(started)
                if call.has_hidden_writes and not call.is_message:
                    self._hidden_writers.append(started)
            return started

        return self._submit(call, start)

    def _submit(self, call: Call, submit: Callable[[], T]) -> T:
        """Fills the input and submits the call, once no earlier call is in the way of a copy."""
        self.check_process()
        while True:
            with self._lock:
                earlier = self._obstacle(call)
                if earlier is None:
                    if call.copy_in:
                        call.copy_in.run()
                    return submit()
            self.wait(earlier, math.inf)

    def _obstacle(self, call: Call) -> Started | None:
        # Another thread may have taken a call off the queues, and still be copying its result.
        with self._queue_lock:
            if not (self._unfinished or self._messages):
                return None
            self.finish_ended()
            is_plain = not (call.copy_in or call.has_hidden_writes)
            collectives = self._hidden_writers if is_plain else self._unfinished
            for started in chain(reversed(collectives), self._messages):
                if (earlier := started.call) and call.must_wait_for(earlier):
                    return started
        return None

    def wait(self, started: Started, seconds: float) -> bool:
        """Waits for at most `seconds`, and says whether the call has ended. Ctrl-C aborts."""
        deadline = time.monotonic() + seconds
        try:
            while not started.native.wait_for(min(_TICK, deadline - time.monotonic())):
                if not time.monotonic() < deadline:
                    return False
        except BaseException:
            self.abort("interrupted")
            raise
        self.finish_ended()
        return True

    def finish_ended(self) -> None:
        """Puts the results of ended calls in place, so that no later call seems to end first."""
        with self._queue_lock:
            ended = [it for it in self._messages if it.native.wait_for(0)]
            for started in ended:
                self._messages.remove(started)
            while self._unfinished and self._unfinished[0].native.wait_for(0):
                ended.append(self._unfinished.popleft())
                if self._hidden_writers and self._hidden_writers[0] is ended[-1]:
                    self._hidden_writers.popleft()
            for started in ended:
                # Whoever waits for that call is told of any error.
                with contextlib.suppress(Exception):
                    started.finish()

    def refreshed(self) -> _native.Group:
        """The native group, with its info and stats read anew unless a call has it."""
        if not self.is_inherited() and self._lock.acquire(blocking=False):
            try:
                self.native.refresh()
            finally:
                self._lock.release()
        return self.native

    def set_timeout(self, seconds: float) -> None:
        self.check_process()
        with self._lock:
            self.native.set_timeout(seconds)

    def shrink(self) -> Member:
        self.check_process()
        with self._lock:
            smaller = Member(self._variables, self.native.shrink(_is_main_thread()))
        self.close()
        return smaller

    def is_finisher(self) -> bool:
        """Whether this is the thread that runs callbacks."""
        return threading.current_thread() is self._finisher

    def finish_later(self, task: Callable[[], object], in_order: bool = True) -> None:
        """Runs `task` on the finisher, after the tasks before it, or else on a thread of its own.

        The thread that moves packets never runs Python code for a call: the link would idle
        whenever another thread held the GIL.
        """
        if not in_order:
            return threading.Thread(target=task, name="switchsum-message", daemon=True).start()
        with self._finisher_lock:
            if not self._is_closed:
                if self._finisher is None:
                    # A daemon, since Python joins other threads before it closes groups at exit.
                    self._finisher = threading.Thread(
                        target=self._finish, name="switchsum-finisher", daemon=True
                    )
                    self._finisher.start()
                self._to_finish.put(task)
                return
        task()

    def _finish(self) -> None:
        while task := self._to_finish.get():
            try:
                task()
            except Exception:
                logging.getLogger("switchsum").exception("a callback failed")
            # Or the call's arrays would live until the next call.
            del task

    def abort(self, reason: str) -> None:
        if self.is_inherited():
            return
        # The first ends any blocking call, and the second waits until no array is in use.
        self.native.abort(printable(reason))
        with self._lock:
            self.native.abort(printable(reason))

    def close(self) -> None:
        if self.is_inherited():
            return
        try:
            with self._lock:
                self.native.refresh()
                self.native.close(_is_main_thread())
                self.rendezvous = None
        finally:
            _fork.forget(self.native)
            self.finish_ended()
            with self._finisher_lock:
                self._is_closed = True
                self._to_finish.put(None)
        if self._finisher and not self.is_finisher():
            self._finisher.join()

    def release(self) -> None:
        """Closes a group that its owner dropped, or left open at exit."""
        if self.is_inherited():
            return
        is_exiting = not threading.main_thread().is_alive()
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        if is_exiting and uncaught is not None:
            self.abort(describe(uncaught))
        elif self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self.abort("its interpreter exited during a call")
        self.close()
