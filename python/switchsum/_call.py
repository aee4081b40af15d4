"""A collective on bytes, and the copies between those bytes and the caller's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

#: The types whose sums can travel in fewer bits.
ROUNDED_TYPES = ("f32", "f16", "bf16")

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
    #: The width of a float sum's elements. With `None`, the group's setting holds.
    bits: int | None = None
    #: See `feed_back`.
    error: Bytes | None = None

    def __post_init__(self) -> None:
        # Results arrive while input is still being read.
        if self.input is not self.output and np.may_share_memory(self.input, self.output):
            given, self.input = self.input, np.empty_like(self.input)
            self.copy_in = Copy(partial(np.copyto, self.input, given), [given])

    @classmethod
    def barrier(cls) -> Call:
        nothing = np.empty(0, np.uint8)
        return cls("barrier", "u8", nothing, nothing)

    def feed_back(self, error: Bytes) -> None:
        """Has this all-reduce add `error` to its elements, and leave its rounding error there."""
        if self.data_type not in ROUNDED_TYPES or self.op not in ("sum", "avg"):
            raise ValueError(
                "only a sum or avg of float32, float16 or bfloat16 has a rounding error to carry "
                f"over, not {self.op} of {self.data_type}; leave error out"
            )
        if _any_overlap([error], self._memory()):
            raise ValueError("error shares memory with the array; make it with numpy.zeros")
        self.error = error

    def _memory(self) -> list[NDArray[Any]]:
        """All that the call and its copies touch."""
        copied = [it for copy in (self.copy_in, self.copy_back) if copy for it in copy.memory]
        return [it for it in (self.input, self.output, self.error, *copied) if it is not None]

    @property
    def has_hidden_writes(self) -> bool:
        """Whether it writes to memory that the host agent does not order calls by."""
        return self.copy_back is not None or self.error is not None

    @property
    def is_message(self) -> bool:
        """Collectives end in the order that they were started, and messages in any."""
        return self.collective in ("send", "recv")

    def must_wait_for(self, earlier: Call) -> bool:
        """Whether a copy would break their order if this started before `earlier` is finished.

        The host agent orders calls whose own buffers overlap, but it does not see the copies.
        """
        if self.error is not None or earlier.error is not None:
            # The error is added as the call is submitted.
            return _any_overlap(self._memory(), earlier._memory())
        written = earlier.copy_back.memory if earlier.copy_back else [earlier.output]
        if self.copy_in and _any_overlap(self.copy_in.memory, written):
            return True
        # A message may end before or after any other call, and so may the copy that follows.
        copied = self.copy_back.memory if self.copy_back else []
        is_unordered = self.is_message or earlier.is_message
        if is_unordered and _any_overlap(copied, [earlier.input, *written]):
            return True
        return bool(earlier.copy_back) and _any_overlap([self.input, self.output], written)
