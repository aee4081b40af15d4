"""Steps of FSDP2 in bf16, on a model that has little to compute for its size."""

import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

WIDTH = 1024
# A gradient may be off by this share of its layer's largest. bf16 keeps 8 bits.
TOLERANCE = 2**-5


def network(size: int) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(size // 2 // WIDTH**2))
    )


class Steps:
    """Forward, backward and SGD on one row a rank. `size` is the bytes of the weights in bf16."""

    def __init__(self, reduce_dtype: torch.dtype, size: int, is_queued: bool) -> None:
        rank, world = dist.get_rank(), dist.get_world_size()
        whole = network(size).bfloat16()
        rows = torch.randn(world, WIDTH).bfloat16()
        (whole(rows).sum() / world).backward()
        gradients = [it.grad for it in whole.parameters() if it.grad is not None]
        self.expected = [it.chunk(world)[rank].float() for it in gradients]
        self.row = rows[rank : rank + 1]

        self.model = network(size)
        mesh = init_device_mesh("cpu", (world,))
        policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype)
        for module in [*self.model, self.model]:
            fully_shard(module, mesh=mesh, mp_policy=policy)
        assert isinstance(self.model, FSDPModule)
        # On the CPU, FSDP waits for each call unless it is told this.
        self.model._set_unshard_async_op(is_queued)
        # The weights stay as they are, so every step must give the same gradients.
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.0)
        self.time(1)

    def wrong(self) -> int:
        found = [
            it.grad.to_local() for it in self.model.parameters() if isinstance(it.grad, DTensor)
        ]
        return sum(
            int((~((it - right).abs() <= TOLERANCE * right.abs().max())).count_nonzero())
            for it, right in zip(found, self.expected, strict=True)
        )

    def time(self, steps: int) -> tuple[float, int]:
        """Returns the seconds that the steps took, and the number of wrong gradients."""
        seconds, wrong = 0.0, 0
        for _ in range(steps):
            dist.barrier()
            start = time.perf_counter()
            self.optimizer.zero_grad()
            self.model(self.row).sum().backward()
            self.optimizer.step()
            seconds += time.perf_counter() - start
            dist.barrier()
            wrong += self.wrong()
        return seconds, wrong
