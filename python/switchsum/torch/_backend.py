"""The process group."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from .._arrays import checked_root
from .._call import Call
from .._group import Group
from .._handle import Handle
from .._settings import over_environment
from ._compiler import never_compiled
from ._rendezvous import join
from ._tensors import check, prepare, share_of
from ._work import Work

_OPS = {"SUM": "sum", "AVG": "avg", "MIN": "min", "MAX": "max"}


def _op(options: Any) -> str:
    """The operation in a collective's options, or given in their place."""
    op = getattr(options, "reduceOp", dist.ReduceOp.SUM if options is None else options)
    name = getattr(op, "op", op).name
    if name not in _OPS:
        raise NotImplementedError(
            f"switchsum does not support ReduceOp.{name}; use one of {', '.join(_OPS)}"
        )
    return _OPS[name]


def _one(tensors: Tensor | Sequence[Tensor]) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise NotImplementedError(f"switchsum takes one tensor a rank, and got {len(tensors)}")
    return tensors[0]


def _unsupported(name: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise NotImplementedError(
            f"switchsum does not support {name}; "
            'pass it a group made by torch.distributed.new_group(backend="gloo")'
        )

    return refuse


@never_compiled
class ProcessGroup(dist.ProcessGroup):
    """What `init_process_group("switchsum")` and `new_group` make. Each is a job of its own."""

    def __init__(self, group: Group, precise: bool = False) -> None:
        super().__init__(group.rank, group.world_size)
        #: The job: for `info`, `stats` and `abort`.
        self.group = group
        self._precise = precise
        self._name = self._description = ""
        # DDP's `join` hands a count's work to C++, which does not keep a Python object alive.
        self._counts: deque[Work] = deque(maxlen=64)

    def _run(self, calls: Sequence[Call], outputs: Sequence[Tensor], options: object) -> Work:
        member = self.group._member
        # The thread that completes futures cannot wait for one, as PowerSGD's callbacks would.
        if getattr(options, "asyncOp", True) and not member.is_finisher():
            handles = [Handle(self.group, member, call, None) for call in calls]
            return Work(handles, list(outputs))
        for call in calls:
            member.call(call)
        return Work([], list(outputs))

    def _root(self, options: Any) -> int:
        return checked_root(getattr(options, "rootRank", options or 0), self.size())

    def _shares(self, name: str, lists: Any) -> Sequence[Tensor]:
        """A list with a tensor for each rank, which PyTorch wraps in another."""
        shares: Sequence[Tensor] = lists[0] if lists and isinstance(lists[0], list) else lists
        if len(shares) != self.size():
            raise ValueError(f"{name} needs a list of {self.size()} tensors, and got {len(shares)}")
        return shares

    # PyTorch's short forms give `op` and `root` in place of options.

    def allreduce(self, tensors: Any, opts: Any = None, *, op: Any = None) -> Work:
        tensor = _one(tensors)
        work = self.allreduce_coalesced([tensor], opts if op is None else op)
        if tensor.numel() == 1:
            self._counts.append(work)
        return work

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Any = None) -> Work:
        calls = [prepare("all_reduce", it, it, _op(opts), self._precise) for it in tensors]
        return self._run(calls, tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None, op: Any = None, *, root: int = 0) -> Work:
        tensor, opts = _one(tensors), root if opts is None else opts
        how = _op(op if isinstance(opts, int) else opts)
        call = prepare("reduce", tensor, tensor, how, self._precise, self._root(opts))
        return self._run([call], [tensor], opts)

    def broadcast(self, tensors: Any, opts: Any = None, *, root: int = 0) -> Work:
        tensor = _one(tensors)
        call = prepare("broadcast", tensor, tensor, root=self._root(opts or root))
        return self._run([call], [tensor], opts)

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        shares = self._shares("all_gather", outputs)
        return self._run([prepare("all_gather", _one(inputs), shares)], shares, opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        calls = [prepare("all_gather", *pair) for pair in zip(inputs, outputs, strict=True)]
        return self._run(calls, outputs, opts)

    def allgather_coalesced(
        self, lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        by_input = zip(inputs, zip(*lists, strict=True), strict=True)
        calls = [prepare("all_gather", input, shares) for input, shares in by_input]
        return self._run(calls, [it for tensors in lists for it in tensors], opts)

    def reduce_scatter(
        self, outputs: Any, inputs: Any, opts: Any = None, *, op: Any = None
    ) -> Work:
        output, shares = _one(outputs), self._shares("reduce_scatter", inputs)
        call = prepare(
            "reduce_scatter", shares, output, _op(opts if op is None else op), self._precise
        )
        return self._run([call], [output], opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Work:
        calls = [
            prepare("reduce_scatter", input, output, _op(opts), self._precise)
            for input, output in zip(inputs, outputs, strict=True)
        ]
        return self._run(calls, outputs, opts)

    def gather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        """An all-gather whose result only the root keeps."""
        if self.rank() == self._root(opts):
            return self.allgather(outputs, inputs, opts)
        input = _one(inputs)
        check("gather", input)
        unused = input.new_empty(self.size(), input.numel())
        return self._run([prepare("all_gather", input, unused)], [], opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Work:
        if self.rank() == self._root(opts):
            return self.all_gather_single(output, input, opts)
        return self.gather([], input, opts)

    def scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        """A broadcast of all shares, of which each rank keeps its own."""
        output, root = _one(outputs), self._root(opts)
        check("scatter", output)
        given = self._shares("scatter", inputs) if self.rank() == root else None
        if given and len(given) == 1:
            return self._run([prepare("all_gather", given, output)], [output], opts)
        shares = [output.new_empty(output.shape) for _ in range(self.size())]
        shares[self.rank()] = output
        call = prepare("broadcast", given or shares, shares, root=root)
        if given and call.input.size == call.output.size:
            # A broadcast works in place, so the root takes its share from the input's buffer.
            call.output = call.input
            call.copy_back = share_of(call, root, self.size(), output)
        return self._run([call], [output], opts)

    def barrier(self, opts: Any = None) -> Work:
        return self._run([Call.barrier()], [], opts)

    # The names that PyTorch used before 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    send = _unsupported("send")
    recv = recv_anysource = _unsupported("recv")
    alltoall = _unsupported("all_to_all")
    alltoall_base = all_to_all_single = _unsupported("all_to_all_single")
    monitored_barrier = _unsupported("monitored_barrier")
    _start_coalescing = _unsupported("coalescing on a device")

    def shutdown(self) -> None:
        self.group.close()

    def abort(self) -> None:
        self.group.abort("its process group was aborted")
        self.group.close()

    # C++ looks these up by name. Its own versions ask a C++ backend, and this group has none.

    def getBackendName(self) -> str:
        return "switchsum"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _get_backend(self, device: torch.device) -> Any:
        """PyTorch asks a group's backend what it supports, and this group is its own."""
        return self if device.type == "cpu" else super()._get_backend(device)

    supports_coalescing = supports_splitting = False

    @property
    def _device_types(self) -> list[torch.device]:
        # While PyTorch sets a group up, it takes a device for the sign of a C++ backend, and
        # attaches a flight recorder that needs one.
        return [torch.device("cpu")] if self in dist.distributed_c10d._world.pg_map else []


def create(options: Any, pg_options: object) -> ProcessGroup:
    """Joins the job of one process group. PyTorch calls this."""
    if not isinstance(pg_options, Mapping | None):
        raise TypeError(
            f"switchsum's pg_options is a dict of settings, not {type(pg_options).__name__}"
        )
    settings = dict(pg_options or {})
    precise = bool(settings.pop("precise", False))
    # PyTorch always passes a timeout, and its default must not hide SWITCHSUM_TIMEOUT.
    if options.timeout != dist.constants.default_pg_timeout:
        settings.setdefault("timeout", options.timeout)
    settings.update(rank=options.group_rank, world_size=options.group_size)
    if options.group_size == 1 and options.global_ranks_in_group:
        # Device meshes make many groups of one, which would only use up the switch's slots.
        settings.update(switch="", algorithm="ring")
    return ProcessGroup(join(options, over_environment(settings)), precise)
