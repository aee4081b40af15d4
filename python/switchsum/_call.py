"""A collective on bytes, and the copies between those bytes and the caller's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

#: Bounds NumPy's search for a shared element, which is exponential at worst.
_MOST_WORK = 1000


@dataclass(frozen=True, slots=True)
class Copy:
    """A copy to or from a buffer of the call's own."""

    run: Callable[[], object]
    #: The caller's side of it.
    memory: Sequence[NDArray[Any]]


@dataclass(frozen=True, slots=True)
class Route:
    """The arguments of a call that goes from rank to rank."""

    #: The other end of a message; for `recv`, `None` is any rank.
    peer: int | None = None
    tag: int = 0
    send_counts: list[int] | None = None
    recv_counts: list[int] | None = None


def _overlaps(first: NDArray[Any], second: NDArray[Any]) -> bool:
    # Two columns of a matrix lie between each other's ends, and still share nothing.
    return bool(np.may_share_memory(first, second, _MOST_WORK))  # type: ignore[arg-type, unused-ignore]


def _any_overlap(first: Sequence[NDArray[Any]], second: Sequence[NDArray[Any]]) -> bool:
    return any(_overlaps(a, b) for a in first for b in second)


@dataclass(slots=True)
class Call:
    """A collective on flat, contiguous bytes. Making one reads none of the caller's elements."""

    collective: str
    data_type: str
    input: Bytes
    output: Bytes
    op: str = "sum"
    precise: bool = False
    root: int = 0
    #: Fills `input`, if that is not the caller's memory.
    copy_in: Copy | None = None
    #: Moves the result to where the caller wants it, if that is not `output`.
    copy_back: Copy | None = None
    route: Route | None = None

    def __post_init__(self) -> None:
        # Results arrive while input is still being read.
        if self.input is not self.output and np.may_share_memory(self.input, self.output):
            given, self.input = self.input, np.empty_like(self.input)
            self.copy_in = Copy(partial(np.copyto, self.input, given), [given])

    @classmethod
    def barrier(cls) -> Call:
        nothing = np.empty(0, np.uint8)
        return cls("barrier", "u8", nothing, nothing)

    @property
    def is_message(self) -> bool:
        """Collectives end in the order that they were started, and messages in any."""
        return self.collective in ("send", "recv")

    def must_wait_for(self, earlier: Call) -> bool:
        """Whether a copy would break their order if this started before `earlier` is finished.

        The host agent orders calls whose own buffers overlap, but it does not see the copies.
        """
        written = earlier.copy_back.memory if earlier.copy_back else [earlier.output]
        if self.copy_in and _any_overlap(self.copy_in.memory, written):
            return True
        # A message may end before or after any other call, and so may the copy that follows.
        copied = self.copy_back.memory if self.copy_back else []
        is_unordered = self.is_message or earlier.is_message
        if is_unordered and _any_overlap(copied, [earlier.input, *written]):
            return True
        return bool(earlier.copy_back) and _any_overlap([self.input, self.output], written)
