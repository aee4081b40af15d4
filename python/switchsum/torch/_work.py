"""Calls in the background, as PyTorch waits for them."""

import contextlib
import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._handle import Handle
from ._compiler import never_compiled
from ._sequencer import Deferred

Pending = Handle[Any] | Deferred

#: The backward pass that `_wait_after_backward` last saw on each thread.
_seen = threading.local()


def _wait_after_backward(handle: Pending) -> None:
    """Lets Ctrl-C end a backward pass that waits for a late rank.

    DDP waits for its buckets in C++, where signal handlers do not run. So the pass first waits
    here for its first bucket, which ends once every rank has come that far. Waiting for them all
    would keep DDP from unpacking one bucket while the next is on the wire.
    """
    backward = torch._C._current_graph_task_id()
    if backward < 0 or backward == getattr(_seen, "backward", None):
        return
    _seen.backward = backward

    def wait() -> None:
        # Checkpointing nests passes, and the outer one has more to compute meanwhile.
        if torch._C._current_autograd_node() is None:
            handle.wait()

    torch.autograd.Variable._execution_engine.queue_callback(torch.compiler.disable(wait))


@never_compiled
class Work(dist.Work):
    """Calls that end in order. With no handles, calls that have ended already."""

    def __init__(
        self, handles: Sequence[Pending], outputs: list[Tensor], sender: int | None = None
    ) -> None:
        super().__init__()
        self._handles = handles
        self._outputs = outputs
        self._sender = sender
        self._future: Future[list[Tensor]] | None = None
        self._untriggered: list[Future[None]] = []

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Blocks until the calls end. PyTorch's zero `timeout` stands for none."""
        for handle in self._handles:
            handle.wait(timeout or None)
        self._trigger()
        return True

    def _trigger(self, _: object = None) -> None:
        # The waiter and the group's thread race to get here, and `pop` picks one.
        try:
            trigger = self._untriggered.pop()
        except IndexError:
            return
        trigger.set_result(None)

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None:
            handles, outputs = self._handles, self._outputs

            def outcome(_: object) -> list[Tensor]:
                for handle in handles:
                    handle.wait()
                return outputs

            # C++ takes what `set_exception` sets for a value. Only a callback that raises gives a
            # future an error that DDP sees.
            trigger: Future[None] = Future(
                devices=list({it.device for it in outputs if it.is_cuda})
            )
            self._future = trigger.then(outcome)
            self._untriggered.append(trigger)
            if self.is_completed():
                self._trigger()
            else:
                handles[-1].add_done_callback(self._trigger)
                _wait_after_backward(handles[-1])
        return self._future

    def is_completed(self) -> bool:
        return all(handle.done() for handle in self._handles)

    def exception(self) -> Exception | None:
        """The error of a call that has ended, if any has one."""
        for handle in self._handles:
            try:
                with contextlib.suppress(TimeoutError):
                    handle.wait(0)
            except Exception as error:
                return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def source_rank(self) -> int:
        """Who sent the message that a `recv` got."""
        sender: int | None = self._handles[0].wait() if self._handles else self._sender
        if sender is None:
            raise RuntimeError("only the work of a recv has a source rank")
        return sender

    _source_rank = source_rank
