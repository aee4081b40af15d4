"""The caller's end of a call in the background."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Generator
from datetime import timedelta
from typing import Any, Generic, TypeVar, cast

from ._call import Call
from ._member import Member

T = TypeVar("T")


class Handle(Generic[T]):
    """A call in the background. Wait on it or await it; until then, leave its arrays alone.

    Dropping a handle, or cancelling a task that awaits it, does not cancel the call, since the
    other ranks count on it.
    """

    __module__ = "switchsum"

    def __init__(self, owner: object, member: Member, call: Call, result: T) -> None:
        # A group that nothing refers to is closed.
        self._owner = owner
        self._member = member
        self._result = result
        self._call = member.start(call)
        self._native = self._call.native
        self._is_message, self._is_recv = call.is_message, call.collective == "recv"
        if call.copy_back:
            member.finish_later(self._settle, not self._is_message)

    def done(self) -> bool:
        """Whether the call has ended, well or not."""
        self._member.check_process()
        if not self._native.wait_for(0):
            return False
        self._settle()
        return True

    def wait(self, timeout: float | timedelta | None = None) -> T:
        """Blocks until the call ends, and returns what its blocking form would.

        Raises the call's `Error`, or `TimeoutError` after `timeout` seconds, while the call goes
        on. Ctrl-C aborts the group.
        """
        self._member.check_process()
        if isinstance(timeout, timedelta):
            timeout = timeout.total_seconds()
        if not self._member.wait(self._call, math.inf if timeout is None else timeout):
            raise TimeoutError(f"the call has not ended after {timeout} s, and goes on")
        self._call.finish()
        return cast(T, self._call.peer) if self._is_recv else self._result

    def _settle(self) -> None:
        # Whoever waits next is told of any error.
        with contextlib.suppress(Exception):
            self.wait()

    def add_done_callback(self, callback: Callable[[Handle[T]], object]) -> None:
        """Calls `callback(handle)` once the call has ended, on a thread of the group's."""
        self._member.check_process()

        def task() -> None:
            self._settle()
            callback(self)

        self._member.finish_later(task, not self._is_message)

    def __await__(self) -> Generator[Any, None, T]:
        # Here, since it is slow to import and whoever awaits has done so already.
        import asyncio

        if not self.done():
            loop, ended = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: object) -> None:
                # The loop may have closed since.
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(ended.set)

            self.add_done_callback(wake)
            yield from ended.wait().__await__()
        return self.wait()
