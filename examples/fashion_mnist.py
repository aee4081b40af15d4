"""Trains a CNN on Fashion-MNIST with DDP. Each rank reads its own shard of the data.

switchsum run -n 4 -- python examples/fashion_mnist.py
switchsum run -n 4 -- python examples/fashion_mnist.py --bits 8
switchsum run -n 4 --target bridge -- python examples/fashion_mnist.py --backend gloo
"""

import argparse
import gzip
import hashlib
import math
import os
import struct
import sys
import time
import zlib
from pathlib import Path
from typing import cast

import torch
import torch.distributed as dist
from timeline import Timeline
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import switchsum.torch


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--backend", choices=["switchsum", "gloo"], default="switchsum")
    add("--bits", type=int, choices=[32, 16, 8], default=32, help="the gradients' width")
    add("--data", type=Path, default="/usr/share/datasets/fashion-mnist", help="the IDX files")
    add("--epochs", type=positive, default=1)
    add("--batch-size", type=positive, default=32, help="images a step on each rank")
    add("--limit", type=positive, help="use only this many training images, and as many test ones")
    add("--threads", type=positive, default=1, help="compute threads on each rank")
    add("--seed", type=int, default=0)
    add("--timeline", type=Path, metavar="FILE", help="write a trace for ui.perfetto.dev")
    arguments = parser.parse_args()
    if "RANK" not in os.environ:
        parser.error("start the ranks with `switchsum run -n N -- python ...` or with torchrun")
    if arguments.bits < 32 and arguments.backend != "switchsum":
        parser.error("--bits needs --backend switchsum")
    writes_timeline = arguments.timeline and os.environ["RANK"] == "0"
    if writes_timeline and (arguments.timeline.is_dir() or not arguments.timeline.parent.is_dir()):
        parser.error(f"--timeline {arguments.timeline} must be a file in a directory that exists")
    return arguments


def read_shard(path: Path, limit: int | None, *, equal: bool) -> Tensor:
    """This rank's rows of an IDX file of bytes. `equal` drops the rows that do not divide."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    packed = path.with_name(f"{path.name}.gz")
    try:
        with path.open("rb") if path.is_file() else gzip.open(packed) as file:
            magic, dimensions = struct.unpack("3sB", file.read(4))
            if magic != b"\0\0\x08":
                raise ValueError("it is not an IDX file of bytes")
            rows, *shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            rows = min(rows, limit or rows)
            if rows < ranks:
                sys.exit(f"error: {rows} images are too few for {ranks} ranks")
            rows -= rows % ranks if equal else 0
            start, end, size = rows * rank // ranks, rows * (rank + 1) // ranks, math.prod(shape)
            file.seek(start * size, os.SEEK_CUR)
            shard = bytearray(file.read((end - start) * size))
            if len(shard) < (end - start) * size:
                raise ValueError("it ends early")
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        sys.exit(
            f"error: cannot read {path}[.gz]: {error}\n"
            "Install Debian's dataset-fashion-mnist, or name the files' directory with --data."
        )
    return torch.frombuffer(shard, dtype=torch.uint8).view(end - start, *shape)


def read_split(arguments: argparse.Namespace, split: str) -> tuple[Tensor, Tensor]:
    # Ranks must take the same number of steps, while every test image must count.
    images, labels = (
        read_shard(arguments.data / f"{split}-{name}", arguments.limit, equal=split == "train")
        for name in ["images-idx3-ubyte", "labels-idx1-ubyte"]
    )
    return images.unsqueeze(1) / 127.5 - 1, labels.long()


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(256)])
    counts = torch.tensor([int((guesses == labels).sum()), len(labels)])
    dist.all_reduce(counts)
    return 100 * int(counts[0]) / int(counts[1])


def report(line: str) -> None:
    # One write, so that the ranks' lines do not interleave.
    print(f"{line}\n", end="", flush=True)


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    dist.init_process_group(arguments.backend)
    (images, labels), test = read_split(arguments, "train"), read_split(arguments, "t10k")

    # Ranks start from different weights, and DDP broadcasts those of rank 0.
    torch.manual_seed(arguments.seed * dist.get_world_size() + dist.get_rank())
    # Small buckets let the dense layers' gradients travel while the convolutions' are computed.
    model = DistributedDataParallel(network(), bucket_cap_mb=0.5)
    timeline = Timeline()
    if arguments.bits < 32:
        world = cast(switchsum.torch.ProcessGroup, dist.group.WORLD)
        feedback = switchsum.torch.ErrorFeedback(world, arguments.bits)
        if arguments.timeline:
            timeline.watch(model, feedback, switchsum.torch.allreduce_hook)
        else:
            model.register_comm_hook(feedback, switchsum.torch.allreduce_hook)
    elif arguments.timeline:
        timeline.watch(model)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    steps = arguments.epochs * math.ceil(len(labels) / arguments.batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    for epoch in range(1, arguments.epochs + 1):
        start = time.perf_counter()
        for batch in torch.randperm(len(labels)).split(arguments.batch_size):
            with timeline.span("forward"):
                loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            with timeline.span("backward"):
                loss.backward()
            with timeline.span("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
        seconds, score = time.perf_counter() - start, accuracy(model.module, *test)
        if dist.get_rank() == 0:
            report(f"epoch {epoch}: test accuracy {score:.2f}% in {seconds:.1f} s")

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy().tobytes()
    report(f"rank {dist.get_rank()}: weights {hashlib.sha256(weights).hexdigest()[:16]}")
    if arguments.timeline:
        timeline.write(arguments.timeline)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
