"""The collectives on NumPy arrays."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, cast

from numpy.typing import NDArray

from . import _transfers
from ._arrays import checked_root, prepare
from ._call import Call
from ._handle import Handle
from ._member import Member, describe
from ._settings import Settings, as_variables, over_environment
from ._transfers import Counts

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

__all__ = ["Group", "Handle", "Info", "Stats"]

Op = Literal["sum", "avg", "min", "max"]
A = TypeVar("A", bound=NDArray[Any])
T = TypeVar("T")


@dataclass(frozen=True)
class Info:
    """What a job was granted."""

    job: str
    #: `switch`, or `ring` for any path with no switch.
    algorithm: str
    slots: int
    lanes: int
    #: Why the job is off the switch, unless it asked for that.
    fallback: str | None
    #: Whether the kernel takes this rank's packets for the switch in batches.
    offload: bool
    #: The way that its latest collective took: `switch`, `direct`, `ring` or `shm`.
    path: str = ""
    #: For a group that `shrink` gave: what each of its ranks was in the old one.
    former_ranks: tuple[int, ...] = ()
    #: The hosts that its ranks are on. Ranks that do not share memory count as on different ones.
    hosts: int = 0
    #: The width of its float sums, unless a call names another.
    bits: int = 32


@dataclass(frozen=True)
class Stats:
    """What a rank has done, as of its last finished call."""

    calls: int
    packets_sent: int
    bytes_sent: int
    packets_received: int
    retransmits: int
    probes: int
    kernel_drops: int


class Group:
    """One rank's end of a job. Making one returns when all ranks have joined.

    All ranks must make the same calls in the same order. Calls work in place, and return the array
    that they wrote. `TypeError` and `ValueError` come before anything is sent. After an `Error` or
    Ctrl-C the arrays hold unspecified values, and every later call fails.

    The arguments are those of the variables `SWITCHSUM_SWITCH` and so on, which only `from_env`
    reads. `timeout` and `heartbeat_timeout` are in seconds, and `ports` is `"LOW-HIGH"`.
    """

    __module__ = "switchsum"

    def __init__(
        self,
        rank: int,
        world_size: int,
        *,
        switch: str | None = None,
        job: str = "default",
        rendezvous: str | None = None,
        algorithm: str = "auto",
        slots: int | None = None,
        lanes: int | None = None,
        timeout: float | timedelta | None = None,
        ifname: str | None = None,
        key: str | None = None,
        heartbeat_timeout: float | timedelta | None = None,
        ports: str | None = None,
        bits: int | None = None,
        shm: bool | None = None,
    ) -> None:
        settings = Settings(
            rank=rank,
            world_size=world_size,
            switch=switch,
            job=None if job == "default" else job,
            rendezvous=rendezvous,
            algorithm=algorithm,
            slots=slots,
            lanes=lanes,
            timeout=timeout,
            ifname=ifname,
            key=key,
            heartbeat_timeout=heartbeat_timeout,
            ports=ports,
            bits=bits,
            shm=shm,
        )
        self._adopt(Member(as_variables(settings)))

    @classmethod
    def from_env(cls, **overrides: Unpack[Settings]) -> Self:
        """Joins the job that the launcher's variables describe.

        An argument of `Group` takes its variable's place, unless it is `None`.
        """
        return cls._joined(over_environment(overrides))

    @classmethod
    def _joined(cls, variables: dict[str, str]) -> Self:
        return cls._of(Member(variables))

    @classmethod
    def _of(cls, member: Member) -> Self:
        group = cls.__new__(cls)
        group._adopt(member)
        return group

    def _adopt(self, member: Member) -> None:
        self._member = member
        self._finalizer = weakref.finalize(self, self._member.release)

    @property
    def rank(self) -> int:
        """This rank, from 0."""
        return self._member.native.rank

    @property
    def world_size(self) -> int:
        """Ranks in the job."""
        return self._member.native.world_size

    @property
    def info(self) -> Info:
        """What the job was granted."""
        fields = self._member.refreshed().info()
        return Info(**{**fields, "former_ranks": tuple(fields["former_ranks"])})

    @property
    def stats(self) -> Stats:
        """What this rank has done."""
        return Stats(*self._member.refreshed().stats())

    @property
    def timeout(self) -> float:
        """Seconds to wait for a rank that is alive but late. Setting it affects queued calls."""
        return self._member.native.timeout()

    @timeout.setter
    def timeout(self, timeout: float | timedelta) -> None:
        self._member.set_timeout(
            timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        )

    @contextlib.contextmanager
    def _with_timeout(self, seconds: float) -> Iterator[None]:
        usual, self.timeout = self.timeout, seconds
        try:
            yield
        finally:
            self.timeout = usual

    def all_reduce(
        self,
        array: A,
        op: Op = "sum",
        *,
        precise: bool = False,
        bits: int | None = None,
        error: NDArray[Any] | None = None,
    ) -> A:
        """Replaces `array` on every rank with the reduction of all ranks' arrays.

        `precise` gives a float sum the error bound of float64, for three times the traffic.
        `bits` of 16 or 8 rounds its elements at random to that width, in place of the group's.
        `error` carries that rounding over: it is added to `array` first, and then holds what this
        call's rounding took. Start with zeros, and keep one for each array.
        """
        call = prepare("all_reduce", array, array, op, precise, bits=bits, error=error)
        return self._call(call, array)

    def reduce(
        self,
        array: A,
        op: Op = "sum",
        root: int = 0,
        *,
        precise: bool = False,
        bits: int | None = None,
    ) -> A:
        """Replaces `array` on `root` with the reduction. Other ranks keep theirs."""
        call = prepare("reduce", array, array, op, precise, self._root(root), bits)
        return self._call(call, array)

    def reduce_scatter(
        self,
        input: NDArray[Any],
        output: A,
        op: Op = "sum",
        *,
        precise: bool = False,
        bits: int | None = None,
    ) -> A:
        """Cuts the reduction of `input` into equal shares, and gives rank r share r in `output`."""
        call = prepare("reduce_scatter", input, output, op, precise, bits=bits)
        return self._call(call, output)

    def broadcast(self, array: A, root: int = 0) -> A:
        """Replaces `array` on every rank with that of `root`, bit for bit."""
        return self._call(prepare("broadcast", array, array, root=self._root(root)), array)

    def all_gather(self, input: NDArray[Any], output: A) -> A:
        """Fills `output` with every rank's `input` in rank order, bit for bit."""
        return self._call(prepare("all_gather", input, output), output)

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._call(Call.barrier(), None)

    def all_to_all(
        self, input: NDArray[Any], output: A, send_counts: Counts = None, recv_counts: Counts = None
    ) -> A:
        """Sends part r of `input` to rank r, and fills part r of `output` from it.

        The counts give each part's elements. Without them the parts are equal.
        """
        call = _transfers.all_to_all(self.world_size, input, output, send_counts, recv_counts)
        return self._call(call, output)

    def gather(
        self, input: NDArray[Any], output: A | None = None, root: int = 0, counts: Counts = None
    ) -> A | None:
        """Fills the root's `output` with every rank's `input`. Only its `counts` matter."""
        call = _transfers.gather(self.rank, self.world_size, input, output, root, counts)
        return self._call(call, output)

    def scatter(
        self, input: NDArray[Any] | None, output: A, root: int = 0, counts: Counts = None
    ) -> A:
        """Gives rank r part r of the root's `input`. Only its `counts` matter."""
        call = _transfers.scatter(self.rank, self.world_size, input, output, root, counts)
        return self._call(call, output)

    def send(self, array: NDArray[Any], dst: int, tag: int = 0) -> None:
        """Sends `array` to rank `dst`. It may wait for the `recv`, which must match its size."""
        self._call(_transfers.send(self.world_size, array, dst, tag), None)

    def recv(self, array: NDArray[Any], src: int | None = None, tag: int = 0) -> int:
        """Fills `array` with the next message with `tag` from `src`, or any. Returns the sender."""
        return cast(int, self._member.call(_transfers.recv(self.world_size, array, src, tag)))

    def all_reduce_async(
        self,
        array: A,
        op: Op = "sum",
        *,
        precise: bool = False,
        bits: int | None = None,
        error: NDArray[Any] | None = None,
    ) -> Handle[A]:
        """Starts `all_reduce` in the background."""
        call = prepare("all_reduce", array, array, op, precise, bits=bits, error=error)
        return self._start(call, array)

    def reduce_async(
        self,
        array: A,
        op: Op = "sum",
        root: int = 0,
        *,
        precise: bool = False,
        bits: int | None = None,
    ) -> Handle[A]:
        """Starts `reduce` in the background."""
        call = prepare("reduce", array, array, op, precise, self._root(root), bits)
        return self._start(call, array)

    def reduce_scatter_async(
        self,
        input: NDArray[Any],
        output: A,
        op: Op = "sum",
        *,
        precise: bool = False,
        bits: int | None = None,
    ) -> Handle[A]:
        """Starts `reduce_scatter` in the background."""
        call = prepare("reduce_scatter", input, output, op, precise, bits=bits)
        return self._start(call, output)

    def broadcast_async(self, array: A, root: int = 0) -> Handle[A]:
        """Starts `broadcast` in the background."""
        return self._start(prepare("broadcast", array, array, root=self._root(root)), array)

    def all_gather_async(self, input: NDArray[Any], output: A) -> Handle[A]:
        """Starts `all_gather` in the background."""
        return self._start(prepare("all_gather", input, output), output)

    def barrier_async(self) -> Handle[None]:
        """Starts `barrier` in the background."""
        return self._start(Call.barrier(), None)

    def all_to_all_async(
        self, input: NDArray[Any], output: A, send_counts: Counts = None, recv_counts: Counts = None
    ) -> Handle[A]:
        """Starts `all_to_all` in the background."""
        call = _transfers.all_to_all(self.world_size, input, output, send_counts, recv_counts)
        return self._start(call, output)

    def gather_async(
        self, input: NDArray[Any], output: A | None = None, root: int = 0, counts: Counts = None
    ) -> Handle[A | None]:
        """Starts `gather` in the background."""
        call = _transfers.gather(self.rank, self.world_size, input, output, root, counts)
        return self._start(call, output)

    def scatter_async(
        self, input: NDArray[Any] | None, output: A, root: int = 0, counts: Counts = None
    ) -> Handle[A]:
        """Starts `scatter` in the background."""
        call = _transfers.scatter(self.rank, self.world_size, input, output, root, counts)
        return self._start(call, output)

    def send_async(self, array: NDArray[Any], dst: int, tag: int = 0) -> Handle[None]:
        """Starts `send` in the background."""
        return self._start(_transfers.send(self.world_size, array, dst, tag), None)

    def recv_async(self, array: NDArray[Any], src: int | None = None, tag: int = 0) -> Handle[int]:
        """Starts `recv` in the background. The handle gives the sender."""
        return self._start(_transfers.recv(self.world_size, array, src, tag), 0)

    def shrink(self) -> Self:
        """After a rank has died, gives the others a new group, numbered in their old order.

        Every rank that lives must call it, or close its group. Survivors may differ on whether the
        last call finished, so broadcast the program's state next. A rank that is not among more
        than half of the old ranks, or exactly half that the controller admits, gets an `Error`.
        """
        return self._of(self._member.shrink())

    def _root(self, root: int) -> int:
        return checked_root(root, self.world_size)

    def _call(self, call: Call, result: T) -> T:
        self._member.call(call)
        return result

    def _start(self, call: Call, result: T) -> Handle[T]:
        return Handle(self, self._member, call, result)

    def abort(self, reason: str) -> None:
        """Ends the job on every rank, with an error that names this rank and `reason`.

        Any thread or signal handler may call it. A call in progress then fails.
        """
        self._member.abort(str(reason))

    def close(self) -> None:
        """Finishes the calls in the background, then leaves the job."""
        self._member.close()
        self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.abort(describe(error))
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Group cannot be pickled or copied; join one in each process")

    def __repr__(self) -> str:
        return f"<switchsum.Group: rank {self.rank} of {self.world_size} in job {self.info.job!r}>"
