"""One rank of `torch.distributed` in the comparison. It takes orders as `mpi_rank.c` does."""

import functools
import importlib
import json
import sys
from pathlib import Path
from typing import Protocol

import torch
import torch.distributed as dist

from .torch_collectives import Calls

TYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f64": torch.float64,
    "i8": torch.int8,
    "i64": torch.int64,
}


class Work(Protocol):
    def time(self, calls: int, /) -> tuple[float, int]:
        """Returns the seconds that the calls took, and the number of wrong elements."""


@functools.lru_cache(maxsize=1)
def work_for(name: str, dtype: torch.dtype, size: int) -> Work:
    if not name.startswith("fsdp2"):
        return Calls(name, dtype, size)
    # Only now: FSDP takes seconds to import.
    from .torch_fsdp import Steps

    return Steps(dtype, size, name == "fsdp2_queued")


def main() -> None:
    directory, backend = sys.argv[1:]
    if backend == "switchsum":
        importlib.import_module("switchsum.torch")
    torch.set_num_threads(1)
    dist.init_process_group(backend)
    with (Path(directory) / str(dist.get_rank())).open() as orders:
        for order in orders:
            name, data_type, size, calls, warmup = order.split()
            work = work_for(name, TYPES[data_type], int(size))
            _, wrong_in_warmup = work.time(int(warmup))
            seconds, wrong = work.time(int(calls))
            worst = torch.tensor([seconds, wrong + wrong_in_warmup], dtype=torch.float64)
            dist.all_reduce(worst, dist.ReduceOp.MAX)
            if dist.get_rank() == 0:
                answer = {"time_us": float(worst[0]) / int(calls) * 1e6, "wrong": int(worst[1])}
                print(json.dumps(answer), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
