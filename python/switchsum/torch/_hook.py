"""DDP's gradients through the switch, whatever backend does the rest."""

# DDP checks a hook's annotations, so they must not be strings.

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .._call import ROUNDED_TYPES, Call
from .._group import Group
from ._backend import ProcessGroup
from ._feedback import ErrorFeedback
from ._plan import Task
from ._runner import Runner
from ._tensors import bytes_of, prepare

State = Group | ProcessGroup | ErrorFeedback


def allreduce_hook(state: State, bucket: dist.GradBucket) -> Future[Tensor]:
    """Averages a bucket of gradients over the ranks of `state`, which must be the model's.

    model.register_comm_hook(switchsum.Group.from_env(), switchsum.torch.allreduce_hook)
    """
    future: Future[Tensor] = _average_uncompiled(state, bucket)
    return future


def _job(state: object) -> tuple[Group, bool]:
    """The group behind a state, and whether its sums are precise."""
    if isinstance(state, ProcessGroup):
        return state.group, state._precise
    if isinstance(state, Group):
        return state, False
    raise TypeError(
        f"the hook's state is {state!r}; register it with switchsum.Group.from_env(), "
        'or with torch.distributed.new_group(backend="switchsum")'
    )


def _average(state: State, bucket: dist.GradBucket) -> Future[Tensor]:
    feedback = state if isinstance(state, ErrorFeedback) else None
    group, precise = _job(feedback.group if feedback else state)
    gradients = bucket.buffer()

    def plan(inputs: Sequence[Tensor], _: object) -> Call:
        call = prepare("all_reduce", inputs[0], inputs[0], "avg", precise)
        if feedback and call.data_type in ROUNDED_TYPES:
            call.bits = feedback.bits
            call.feed_back(bytes_of(feedback._error_of(bucket)))
        return call

    def result(done: Future[list[Tensor]]) -> Tensor:
        average = done.value()[0]
        if feedback:
            feedback._note_result(average)
        return average

    task = Task([gradients], [gradients], plan, 0 if feedback else gradients.numel())
    return Runner(group).run("all_reduce", [task], None).get_future().then(result)


_average_uncompiled = torch.compiler.disable(_average)
