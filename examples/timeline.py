"""A timeline of compute and communication that opens in Perfetto, for DDP on any backend."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

Hook = Callable[[Any, dist.GradBucket], torch.futures.Future[torch.Tensor]]


class Timeline:
    """One rank's spans, as (track, name, start, end) in microseconds of the wall clock."""

    def __init__(self) -> None:
        self.spans: list[tuple[str, str, int, int]] = []
        self._last_launch = 0

    @staticmethod
    def now() -> int:
        return time.time_ns() // 1000

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = self.now()
        yield
        # `backward()` computes until it launches its last bucket, and then only waits.
        if self._last_launch > start:
            self.spans.append(("compute", name, start, self._last_launch))
            self.spans.append(("compute", "wait", self._last_launch, self.now()))
        else:
            self.spans.append(("compute", name, start, self.now()))

    def watch(
        self, model: DistributedDataParallel, state: Any = None, average: Hook = allreduce_hook
    ) -> None:
        """Registers the hook `average`, and records each bucket from its launch to its result."""

        def hook(state: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
            # Buckets overlap, and spans on one track must not.
            track, name = f"bucket {bucket.index()}", f"all-reduce {bucket.buffer().nbytes} bytes"
            start = self._last_launch = self.now()

            def record(done: torch.futures.Future[torch.Tensor]) -> torch.Tensor:
                self.spans.append((track, name, start, self.now()))
                return done.value()

            return average(state, bucket).then(record)

        model.register_comm_hook(state, hook)

    def write(self, path: Path) -> None:
        """Gathers all ranks' spans, which rank 0 writes in the Trace Event format."""
        ranks: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(ranks, self.spans)
        if dist.get_rank() != 0:
            return
        events: list[dict[str, object]] = []
        for rank, spans in enumerate(ranks):
            # Viewers treat process and thread 0 specially.
            pid = rank + 1
            label = {"ph": "M", "pid": pid}
            events.append({**label, "name": "process_name", "args": {"name": f"rank {rank}"}})
            tracks = dict.fromkeys(["compute", *(span[0] for span in spans)])
            tids = {track: 1000 * pid + index for index, track in enumerate(tracks)}
            for track, tid in tids.items():
                events.append({**label, "tid": tid, "name": "thread_name", "args": {"name": track}})
            for track, name, start, end in spans:
                place = {"pid": pid, "tid": tids[track], "ts": start, "dur": end - start}
                events.append({"ph": "X", "name": name, **place})
        path.write_text(json.dumps({"traceEvents": events}))
