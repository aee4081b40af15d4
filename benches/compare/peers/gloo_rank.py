"""One rank of PyTorch's Gloo in the comparison. Its orders and inputs are those of `mpi_rank.c`."""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

BATCH_BYTES = 16 << 20
PERIOD = 4099
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i8": torch.int8}


class Calls:
    """Calls of one collective on one size and type of tensor."""

    def __init__(self, collective: str, dtype: torch.dtype, size: int) -> None:
        self.collective, self.size = collective, size
        self.rank, self.world = dist.get_rank(), dist.get_world_size()
        self.count = size // dtype.itemsize
        self.part = self.count // self.world
        # Every partial sum is exact in the type.
        limit = PERIOD if dtype == torch.float32 else 127 // self.world
        values = (torch.arange(PERIOD) + torch.arange(self.world)[:, None]) % limit
        self.inputs, self.sums = values.to(dtype), values.sum(0).to(dtype)

    @staticmethod
    def repeated(period: torch.Tensor, start: int, count: int) -> torch.Tensor:
        return period.roll(-start).repeat(-(-count // PERIOD))[:count]

    def tensors(self, call: int) -> tuple[torch.Tensor, torch.Tensor]:
        """A call's input and output."""
        count = self.part if self.collective == "all_gather" else self.count
        source = self.repeated(self.inputs[self.rank], call * self.world, count)
        if self.collective == "all_reduce":
            return source, source
        return source, torch.full((self.count,), -1, dtype=source.dtype)

    def run(self, source: torch.Tensor, output: torch.Tensor) -> None:
        if self.collective == "all_reduce":
            dist.all_reduce(output)
        elif self.collective == "all_gather":
            dist.all_gather_into_tensor(output, source)
        else:
            dist.all_to_all_single(output, source)

    def wrong(self, call: int, output: torch.Tensor) -> int:
        own_part = self.rank * self.part if self.collective == "all_to_all" else 0
        periods = [self.sums] if self.collective == "all_reduce" else list(self.inputs)
        start = call * self.world + own_part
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


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    with (Path(sys.argv[1]) / str(dist.get_rank())).open() as orders:
        for order in orders:
            collective, data_type, *numbers = order.split()
            size, calls, warmup, _ = map(int, numbers)
            case = Calls(collective, TYPES[data_type], size)
            _, wrong_in_warmup = case.time(warmup)
            seconds, wrong = case.time(calls)
            worst = torch.tensor([seconds, wrong + wrong_in_warmup], dtype=torch.float64)
            dist.all_reduce(worst, dist.ReduceOp.MAX)
            if dist.get_rank() == 0:
                answer = {"time_us": float(worst[0]) / calls * 1e6, "wrong": int(worst[1])}
                print(json.dumps(answer), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
