"""The rounding errors that DDP's hook carries from one step to the next."""

import torch
import torch.distributed as dist
from torch import Tensor

from .._arrays import checked_bits
from .._group import Group
from ._backend import ProcessGroup


class ErrorFeedback:
    """A state for `allreduce_hook` that adds what rounding took from a gradient to the next one.

    `bits` is 16 or 8, and by default the group's setting. Make one for each model. It takes as much
    memory as the gradients do.
    """

    def __init__(self, group: Group | ProcessGroup, bits: int | None = None) -> None:
        self.group = group
        self.bits = checked_bits(bits)
        #: By a bucket's index: the ids of its parameters, and their errors.
        self._buckets: dict[int, tuple[list[int], Tensor]] = {}
        self._has_overflowed = False

    def _error_of(self, bucket: dist.GradBucket) -> Tensor:
        # `GradScaler` skips a whole step for one Inf or NaN, so nothing of that step may stay.
        # DDP starts a step with bucket 0, once all of the last step's have ended.
        if bucket.index() == 0 and self._has_overflowed:
            self._buckets, self._has_overflowed = {}, False
        layout = [id(it) for it in bucket.parameters()]
        # DDP deals the parameters anew after its first step.
        if self._buckets.get(bucket.index(), ([],))[0] != layout:
            self._buckets[bucket.index()] = layout, torch.zeros_like(bucket.buffer(), device="cpu")
        return self._buckets[bucket.index()][1]

    def _note_result(self, average: Tensor) -> None:
        if not average.sum(dtype=torch.float32).isfinite():
            self._has_overflowed = True
