"""The process group, and how PyTorch makes one."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend as C10dBackend

from .._group import Group
from .._settings import over_environment
from ._collectives import Collectives
from ._compiler import never_compiled
from ._rendezvous import join

DEVICES = ["cpu", "cuda"]


@never_compiled
class ProcessGroup(Collectives, dist.ProcessGroup):
    """What `init_process_group("switchsum")` and `new_group` make. Each is a job of its own."""

    def __init__(self, group: Group, precise: bool = False) -> None:
        dist.ProcessGroup.__init__(self, group.rank, group.world_size)
        self._adopt(group, precise)
        self._name = self._description = ""

    # C++ looks these up by name. Its own versions ask a C++ backend, and this group has none.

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
        return self if device.type in DEVICES else super()._get_backend(device)

    @property
    def _device_types(self) -> list[torch.device]:
        # While PyTorch sets a group up, it takes a device for the sign of a C++ backend, and
        # attaches a flight recorder that needs one.
        if self not in dist.distributed_c10d._world.pg_map:
            return []
        return [torch.device(it) for it in DEVICES if it == "cpu" or torch.cuda.is_available()]


class Backend(Collectives, C10dBackend):
    """Serves one device in a process group of PyTorch's own, as for `cpu:switchsum,cuda:nccl`."""

    def __init__(self, group: Group, precise: bool) -> None:
        C10dBackend.__init__(self, group.rank, group.world_size)
        self._adopt(group, precise)


def _is_mixed(caller: Mapping[str, Any]) -> bool:
    """Whether the group has another backend too, which only PyTorch's own variables show."""
    config = caller.get("backend_config")
    return config is not None and len(set(config.get_device_backend_map().values())) > 1


def create(options: Any, pg_options: object) -> ProcessGroup | Backend:
    """Joins the job of one process group. PyTorch calls this."""
    # A process group of ours would take the place of all the other backends.
    is_mixed = _is_mixed(sys._getframe(1).f_locals)
    # A class of pybind11 that Python cannot extend has an `__init__` with no signature.
    if is_mixed and "rank" not in (C10dBackend.__init__.__doc__ or ""):
        raise NotImplementedError(
            f"PyTorch {torch.__version__} cannot put a backend that is written in Python beside "
            'another; upgrade it, or use "switchsum" alone and new_group(backend="nccl")'
        )
    if is_mixed and not isinstance(pg_options, Mapping):
        # All of a group's backends are given the same options.
        pg_options = None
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
    made = (Backend if is_mixed else ProcessGroup)(
        join(options, over_environment(settings)), precise
    )
    made._global_ranks = options.global_ranks_in_group or made._global_ranks
    return made
