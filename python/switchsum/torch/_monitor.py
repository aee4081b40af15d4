"""A barrier at which the group's first rank says who is late."""

import time
from collections.abc import Sequence

import numpy as np

from .._error import Error
from .._group import Group

#: Past the tags of PyTorch's own messages.
_TAG = 2**32


def monitored_barrier(group: Group, seconds: float, global_ranks: Sequence[int]) -> None:
    nothing = np.empty(0, np.uint8)
    # The group's own timeout must not come first, and the first rank may itself be late.
    with group._with_timeout(group.timeout + seconds):
        if group.rank > 0:
            group.send(nothing, 0, _TAG)
            group.recv(nothing, 0, _TAG)
            return
        others, deadline = range(1, group.world_size), time.monotonic() + seconds
        arrivals = {rank: group.recv_async(nothing, rank, _TAG) for rank in others}
        late = []
        for rank, arrival in arrivals.items():
            try:
                arrival.wait(max(0, deadline - time.monotonic()))
            except TimeoutError:
                late.append(str(global_ranks[rank]))
        if late:
            whom = f"rank{'s' * (len(late) > 1)} {', '.join(late)}"
            reason = f"{whom} did not reach monitored_barrier within {seconds:g} s"
            group.abort(reason)
            raise Error(reason, "timeout")
        for rank in others:
            group.send(nothing, rank, _TAG)
