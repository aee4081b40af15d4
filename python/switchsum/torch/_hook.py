"""DDP's gradients through the switch, whatever backend does the rest."""

# DDP checks a hook's annotations, so they must not be strings.

import torch
import torch.distributed as dist

from .._group import Group
from .._handle import Handle
from ._backend import ProcessGroup
from ._tensors import prepare
from ._work import Work


def allreduce_hook(
    state: Group | ProcessGroup, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Averages a bucket of gradients over the ranks of `state`, which must be the model's.

    model.register_comm_hook(switchsum.Group.from_env(), switchsum.torch.allreduce_hook)
    """
    future: torch.futures.Future[torch.Tensor] = _average_uncompiled(state, bucket.buffer())
    return future


def _average(
    state: Group | ProcessGroup, gradients: torch.Tensor
) -> torch.futures.Future[torch.Tensor]:
    if isinstance(state, ProcessGroup):
        work = state.allreduce(gradients, dist.ReduceOp.AVG)
    elif isinstance(state, Group):
        call = prepare("all_reduce", gradients, gradients, "avg")
        work = Work([Handle(state, state._member, call, None)], [gradients])
    else:
        raise TypeError(
            f"the hook's state is {state!r}; register it with switchsum.Group.from_env(), "
            'or with torch.distributed.new_group(backend="switchsum")'
        )
    return work.get_future().then(lambda done: done.value()[0])


_average_uncompiled = torch.compiler.disable(_average)
