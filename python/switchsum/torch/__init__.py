"""The `switchsum` backend for `torch.distributed`. Importing this module registers it.

import switchsum.torch
torch.distributed.init_process_group("switchsum")
"""

try:
    import torch.distributed as dist
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "switchsum.torch needs PyTorch; install it, as with `pip install torch`", name="torch"
    ) from None

from ._backend import DEVICES, ProcessGroup, create
from ._feedback import ErrorFeedback
from ._hook import allreduce_hook

__all__ = ["ErrorFeedback", "ProcessGroup", "allreduce_hook"]


def _register() -> None:
    """The `torch.distributed.backends` entry point, by which PyTorch finds the backend itself."""
    if "switchsum" not in dist.Backend.backend_list:
        dist.Backend.register_backend("switchsum", create, extended_api=True, devices=DEVICES)


_register()
