"""Runs a group's tasks: at once where it can, and else in the sequencer's order."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch._C._autograd import (
    _profiler_enabled,
    _record_function_with_args_enter,
    _record_function_with_args_exit,
)

from .._call import Call
from .._group import Group
from .._handle import Handle
from .._member import describe
from . import _staging
from ._plan import Plan, Steps, Task, steps
from ._sequencer import Deferred, Sequencer
from ._work import Work

_NO_TIME = timedelta()
_sequencers: WeakKeyDictionary[Group, Sequencer] = WeakKeyDictionary()


class Runner:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._sequencer = _sequencers.setdefault(group, Sequencer())
        self.drain = self._sequencer.drain

    def run(
        self, name: str, tasks: Sequence[Task], options: Any, results: list[Tensor] | None = None
    ) -> Work:
        """The work's `results` are by default the tasks' outputs."""
        outputs = [it for task in tasks for it in task.outputs]
        inputs = [it for task in tasks for it in task.inputs]
        tensors, results = inputs + outputs, outputs if results is None else results
        if not _profiler_enabled():
            return self._run(name, tasks, tensors, options, results)
        record = _record_function_with_args_enter(f"switchsum:{name}", *(inputs or outputs))
        work = Work([], results)
        try:
            work = self._run(name, tasks, tensors, options, results)
        finally:
            if work.is_completed():
                _record_function_with_args_exit(record)
            else:
                torch.ops.profiler._call_end_callbacks_on_jit_fut(record, work.get_future())
        return work

    def _run(
        self,
        name: str,
        tasks: Sequence[Task],
        tensors: Sequence[Tensor],
        options: Any,
        results: list[Tensor],
    ) -> Work:
        group, member, is_message = self._group, self._group._member, name in ("send", "recv")
        # The thread that completes futures cannot wait for one, as PowerSGD's callbacks would.
        is_blocking = not getattr(options, "asyncOp", True) or member.is_finisher()
        timeout = getattr(options, "timeout", _NO_TIME)
        plans: Iterable[Plan]
        if is_on_cpu := all(it.is_cpu for it in tensors):
            plans = [it.plan(it.inputs, it.outputs) for it in tasks]
        else:
            plans = chain.from_iterable([_staging.stage(name, it) for it in tasks])
        if timeout > _NO_TIME:
            plans = [self._within(timeout, plans)]
        if is_on_cpu and not self._sequencer.must_defer(tensors, is_message):
            if is_blocking:
                return Work([], results, self._block(plans))
            calls = [it for it in plans if isinstance(it, Call)]
            if len(calls) == len(tasks):
                return Work([Handle(group, member, it, None) for it in calls], results)
        deferred = Deferred(group, tensors, is_message)
        self._sequencer.defer(deferred, plans)
        if is_blocking:
            deferred.wait()
        return Work([deferred], results)

    def _block(self, plans: Iterable[Plan]) -> int | None:
        """For a message, gives the rank at the other end."""
        member, peer = self._group._member, None
        for plan in plans:
            if isinstance(plan, Call):
                peer = member.call(plan)
                continue
            try:
                for call in plan:
                    member.call(call)
            except BaseException as error:
                # The other ranks would wait for the calls that are left.
                self._group.abort(describe(error))
                raise
        return peer

    def _within(self, timeout: timedelta, plans: Iterable[Plan]) -> Steps:
        with self._group._with_timeout(timeout.total_seconds()):
            for plan in plans:
                yield from steps(plan)
