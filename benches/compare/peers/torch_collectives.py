"""Collectives of `torch.distributed`, with the inputs and the method of `mpi_rank.c`."""

import time

import torch
import torch.distributed as dist

BATCH_BYTES = 16 << 20
PERIOD = 4099
IN_PLACE = ("all_reduce", "reduce", "broadcast")


class Calls:
    """Calls of one collective on one size and type of tensor."""

    def __init__(self, collective: str, dtype: torch.dtype, size: int) -> None:
        self.collective, self.size = collective, size
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        self.count = size // dtype.itemsize
        self.part = self.count // self.world
        # Every partial sum is exact in the type.
        limit = PERIOD if dtype.itemsize >= 4 else 127 // self.world
        values = (torch.arange(PERIOD) + torch.arange(self.world)[:, None]) % limit
        self.inputs, self.sums = values.to(dtype), values.sum(0).to(dtype)

    @staticmethod
    def repeated(period: torch.Tensor, start: int, count: int) -> torch.Tensor:
        return period.roll(-start).repeat(-(-count // PERIOD))[:count]

    def tensors(self, call: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A call's input and output."""
        count = self.part if self.collective in ("all_gather", "gather") else self.count
        source = self.repeated(self.inputs[self.rank], call * self.world, count)
        if self.collective in IN_PLACE:
            return source, source
        count = self.part if self.collective in ("reduce_scatter", "scatter") else self.count
        return source, torch.full((count,), -1, dtype=source.dtype)

    def parts_at_root(self, tensor: torch.Tensor) -> list[torch.Tensor] | None:
        return list(tensor.chunk(self.world)) if self.rank == 0 else None

    def run(self, source: torch.Tensor, output: torch.Tensor) -> None:
        match self.collective:
            case "all_reduce":
                dist.all_reduce(output)
            case "reduce":
                dist.reduce(output, 0)
            case "broadcast":
                dist.broadcast(output, 0)
            case "reduce_scatter":
                dist.reduce_scatter_tensor(output, source)
            case "all_gather":
                dist.all_gather_into_tensor(output, source)
            case "all_to_all":
                dist.all_to_all_single(output, source)
            case "gather":
                dist.gather(source, self.parts_at_root(output), 0)
            case _:
                dist.scatter(output, self.parts_at_root(source), 0)

    def wrong(self, call: int, output: torch.Tensor) -> int:
        if self.rank > 0 and self.collective in ("reduce", "gather"):
            return 0
        periods = list(
            self.inputs[:1] if self.collective in ("broadcast", "scatter") else self.inputs
        )
        periods = [self.sums] if "reduce" in self.collective else periods
        is_own_part = self.collective in ("all_to_all", "reduce_scatter", "scatter")
        start = call * self.world + is_own_part * self.rank * self.part
        return sum(
            int((part != self.repeated(period, start, len(part))).count_nonzero())
            for part, period in zip(output.chunk(len(periods)), periods, strict=True)
        )

    def time(self, calls: int) -> tuple[float, int]:
        """Returns the seconds that the calls took, and the number of wrong elements."""
        seconds, wrong, most = 0.0, 0, max(1, BATCH_BYTES // self.size)
        for first in range(0, calls, most):
            batch = {call: self.tensors(call) for call in range(first, min(calls, first + most))}
            dist.barrier()
            start = time.perf_counter()
            for source, output in batch.values():
                self.run(source, output)
            seconds += time.perf_counter() - start
            dist.barrier()
            wrong += sum(self.wrong(call, output) for call, (_, output) in batch.items())
        return seconds, wrong
