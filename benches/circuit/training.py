"""Training on four simulated circuits, against the CPU."""

import json
import time
from pathlib import Path
from typing import Any

from .tools import MODELS, BenchError, cpu_seconds, heading, row, run, verdict

TABLES = [
    ("breast-cancer", "logistic", "accuracy"),
    ("breast-cancer", "svm", "accuracy"),
    ("diabetes", "linear", "r2"),
    ("digits", "network", "accuracy"),
]


def train(switchsum: Path, scratch: Path, stem: Path, model: str, device: str) -> list[Any]:
    files = ["--data", f"{stem}-train.csv", "--test", f"{stem}-test.csv"]
    flags = ["--weights", str(scratch / "weights"), "--overwrite", "--device", device, "--json"]
    command: list[str | Path] = [switchsum, "train", MODELS / f"{model}.model", *files, *flags]
    lines = run(switchsum, "run", "-n", "4", "--", *command).splitlines()
    return [json.loads(line) for line in lines]


def scores(switchsum: Path, scratch: Path, tables: Path | None, only: str) -> bool:
    if tables is None:
        raise BenchError("training needs --tables")
    heading("Table", "Model", "CPU's score", "Circuit's", "Cycles", "Seconds", "CPU seconds", "")
    all_met = True
    for table, model, metric in (it for it in TABLES if only in it[0]):
        cpu = train(switchsum, scratch, tables / table, model, "cpu")
        started, used = time.monotonic(), cpu_seconds()
        circuit = train(switchsum, scratch, tables / table, model, "circuit")
        seconds, used = time.monotonic() - started, cpu_seconds() - used
        theirs, ours = (epochs[-1]["held_out"][metric] for epochs in (cpu, circuit))
        met = abs(ours - theirs) <= 0.01 and seconds < 300
        all_met &= met
        cycles = sum(epoch["cycles"] for epoch in circuit)
        times = (f"{seconds:.0f}", f"{used:.0f}")
        row(table, model, f"{theirs:.4f}", f"{ours:.4f}", cycles, *times, verdict(met))
    return all_met
