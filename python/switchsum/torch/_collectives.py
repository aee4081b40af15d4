"""The methods that PyTorch calls, each as tasks."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NoReturn

import torch.distributed as dist
from torch import Tensor

from .._arrays import checked_root
from .._call import Call
from .._group import Group
from . import _moves, _reductions, _sparse
from ._compiler import never_compiled
from ._monitor import monitored_barrier
from ._plan import Task
from ._reductions import Reduction
from ._runner import Runner
from ._tensors import prepare
from ._work import Work

Tensors = Sequence[Tensor]


def _one(tensors: Tensor | Tensors) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise NotImplementedError(f"switchsum takes one tensor a rank, and got {len(tensors)}")
    return tensors[0]


@never_compiled
class Collectives:
    """What a process group and a backend have in common."""

    def _adopt(self, group: Group, precise: bool) -> None:
        #: The job: for `info`, `stats` and `abort`.
        self.group = group
        self._precise = precise
        self._place = group.rank, group.world_size
        self._runner = Runner(group)
        self._run = self._runner.run
        #: What each rank is called in the default group.
        self._global_ranks: Sequence[int] = range(group.world_size)
        # DDP's `join` hands a count's work to C++, which does not keep a Python object alive.
        self._counts: deque[Work] = deque(maxlen=64)

    def _root(self, options: Any) -> int:
        return checked_root(getattr(options, "rootRank", options or 0), self._place[1])

    def _shares(self, name: str, lists: Any) -> Tensors:
        """A list with a tensor for each rank, which PyTorch may wrap in another."""
        shares: Tensors = lists[0] if lists and isinstance(lists[0], list) else lists
        if len(shares) != (ranks := self._place[1]):
            raise ValueError(f"{name} needs a list of {ranks} tensors, and got {len(shares)}")
        return shares

    def _by_shares(self, inputs: Tensors, outputs: Tensors, share: Tensor, plan: Any) -> Task:
        """A task with `share` on one side, and on the other one like it for each rank, if so."""
        count, ranks = share.numel(), self._place[1]
        sizes = sorted(it.numel() for it in (*inputs, *outputs))
        is_even = sizes in ([count] * (ranks + 1), [count, count * ranks])
        return Task(inputs, outputs, plan, count if is_even else 0, ranks)

    # PyTorch's short forms give `op` and `root` in place of options.

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> Work:
        tensor = _one(tensors)
        work = self._run("all_reduce", [self._all_reduce(tensor, opts if op is None else op)], opts)
        if tensor.numel() == 1:
            self._counts.append(work)
        return work

    allreduce_sparse = allreduce

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._run("all_reduce", [self._all_reduce(it, opts) for it in tensors], opts)

    def _all_reduce(self, tensor: Tensor, opts: Any) -> Task:
        how, place, both = Reduction.of(opts, self._precise), self._place, [tensor]
        if tensor.is_sparse:
            return Task(both, both, lambda i, _: _sparse.all_reduce(i[0], how, *place))
        plan = lambda i, _: _reductions.all_reduce(i[0], how, place[1])  # noqa: E731
        return Task(both, both, plan, tensor.numel())

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> Work:
        tensor, opts, place = _one(tensors), root if opts is None else opts, self._place
        how, root = (
            Reduction.of(op if isinstance(opts, int) else opts, self._precise),
            self._root(opts),
        )
        written = [tensor] if place[0] == root else []
        task = Task(
            [tensor],
            written,
            lambda i, _: _reductions.reduce(i[0], how, root, *place),
            tensor.numel(),
        )
        return self._run("reduce", [task], opts, [tensor])

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> Work:
        tensor, root, rank = _one(tensors), self._root(opts or root), self._place[0]
        read, written = ([tensor], []) if rank == root else ([], [tensor])
        task = Task(
            read, written, lambda i, o: _moves.broadcast((i or o)[0], root, rank), tensor.numel()
        )
        return self._run("broadcast", [task], opts, [tensor])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        task = self._all_gather(_one(inputs), self._shares("all_gather", outputs))
        return self._run("all_gather", [task], opts)

    def _all_gather(self, input: Tensor, shares: Tensors) -> Task:
        rank = self._place[0]
        return self._by_shares(
            [input], shares, input, lambda i, o: _moves.all_gather(i[0], o, rank)
        )

    def allgather_coalesced(
        self, lists: Sequence[Tensors], inputs: Tensors, opts: Any = None
    ) -> Work:
        by_input = zip(inputs, zip(*lists, strict=True), strict=True)
        tasks = [self._all_gather(it, self._shares("all_gather", own)) for it, own in by_input]
        return self._run("all_gather", tasks, opts, [it for tensors in lists for it in tensors])

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        tasks = [
            self._by_shares([input], [output], input, lambda i, o: prepare("all_gather", i, o))
            for input, output in zip(inputs, outputs, strict=True)
        ]
        return self._run("all_gather", tasks, opts)

    def reduce_scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, *, op: Any = None
    ) -> Work:
        shares = self._shares("reduce_scatter", inputs)
        task = self._reduce_scatter(shares, _one(outputs), opts if op is None else op)
        return self._run("reduce_scatter", [task], opts)

    def _reduce_scatter(self, inputs: Tensors, output: Tensor, opts: Any) -> Task:
        how, place = Reduction.of(opts, self._precise), self._place
        return self._by_shares(
            inputs, [output], output, lambda i, o: _reductions.reduce_scatter(i, o[0], how, *place)
        )

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        pairs = zip(inputs, outputs, strict=True)
        tasks = [self._reduce_scatter([input], output, opts) for input, output in pairs]
        return self._run("reduce_scatter", tasks, opts)

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        is_root = self._place[0] == self._root(opts)
        return self._gather(self._shares("gather", outputs) if is_root else [], _one(inputs), opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self._gather([output] if self._place[0] == self._root(opts) else [], input, opts)

    def _gather(self, outputs: Tensors, input: Tensor, opts: Any) -> Work:
        task = Task([input], outputs, lambda i, o: _moves.gather(i[0], o, self._place[1]))
        return self._run("gather", [task], opts)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        root, place = self._root(opts), self._place
        given = self._shares("scatter", inputs) if place[0] == root else []
        task = Task(given, [_one(outputs)], lambda i, o: _moves.scatter(i, o[0], root, *place))
        return self._run("scatter", [task], opts)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        task = Task(
            self._shares("all_to_all", inputs),
            self._shares("all_to_all", outputs),
            lambda i, o: _moves.all_to_all(i, _moves.sizes(i), o, _moves.sizes(o)),
        )
        return self._run("all_to_all", [task], opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int] = (),
        input_split_sizes: Sequence[int] = (),
        opts: Any = None,
    ) -> Work:
        sends = _moves.split(input, input_split_sizes, self._place[1])
        receives = _moves.split(output, output_split_sizes, self._place[1])
        task = Task([input], [output], lambda i, o: _moves.all_to_all(i, sends, o, receives))
        return self._run("all_to_all", [task], opts)

    def send(self, tensors: Any, dst: int, tag: int = 0) -> Work:
        return self._message("send", _one(tensors), checked_root(dst, self._place[1], "dst"), tag)

    def recv(self, tensors: Any, src: int, tag: int = 0) -> Work:
        return self._message("recv", _one(tensors), checked_root(src, self._place[1], "src"), tag)

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        return self._message("recv", _one(tensors), None, tag)

    def _message(self, name: str, tensor: Tensor, peer: int | None, tag: int) -> Work:
        read, written = ([tensor], []) if name == "send" else ([], [tensor])
        # PyTorch's tags are a C `int`. Those above are ours.
        task = Task(
            read, written, lambda i, o: _moves.message(name, (i or o)[0], peer, tag % 2**32)
        )
        return self._run(name, [task], None, [tensor])

    def barrier(self, opts: Any = None) -> Work:
        return self._run("barrier", [Task([], [], lambda _, __: Call.barrier())], opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        """Names every late rank, whatever `wait_all_ranks` says. A backend is given options."""
        limit = getattr(timeout, "timeout", timeout)
        if limit is None or limit < timedelta() or limit == dist.constants.default_pg_timeout:
            limit = timedelta(seconds=self.group.timeout)
        monitored_barrier(self.group, limit.total_seconds(), self._global_ranks)

    def set_timeout(self, timeout: timedelta) -> None:
        self._runner.drain()
        self.group.timeout = timeout

    # The names that PyTorch used before 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
    _set_default_timeout = set_timeout
    # The name by which C++ looks for it.
    recvAnysource = recv_anysource

    supports_coalescing = supports_splitting = False

    def _start_coalescing(self, device: object) -> NoReturn:
        raise NotImplementedError(
            "switchsum does not coalesce on a device, as queued calls overlap anyway; "
            "leave the device out, or make the calls with async_op=True"
        )

    def shutdown(self) -> None:
        self._runner.drain()
        self.group.close()

    def abort(self) -> None:
        self.group.abort("its process group was aborted")
        self.group.close()

    def getBackendName(self) -> str:
        return "switchsum"
