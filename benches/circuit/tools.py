"""Running switchsum and the hardware tools, and making data for them."""

import json
import os
import random
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "trainer/models"
ROWS = 100


class BenchError(Exception):
    """Something that the measurement needs is missing, or failed."""


def run(*command: str | Path, cwd: Path | None = None) -> str:
    if shutil.which(command[0]) is None:
        raise BenchError(f"{command[0]} is missing; docs/performance.md says what is needed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise BenchError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    return done.stdout


def cpu_seconds() -> float:
    """Of all the commands that have ended. On a busy machine it says more than the clock does."""
    times = os.times()
    return times.children_user + times.children_system


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|" + "---|" * len(cells))


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


@dataclass(frozen=True)
class Shape:
    """A bundled model, at one size."""

    name: str
    model: str
    features: int
    classes: int = 2
    constant: str | None = None

    def write_data(self, path: Path) -> None:
        draw = random.Random(0)
        if self.model == "collaborative":
            # Two thirds of the ids are users. Each id is in some row, so the tables are whole.
            users, items = self.features - self.features // 3, self.features // 3
            rows = [[f"u{n}", f"i{n % items}", str(draw.randint(1, 5))] for n in range(users)]
        else:
            rows = [
                [*(f"{draw.gauss(0, 1):.2f}" for _ in range(self.features)), str(n % self.classes)]
                for n in range(ROWS)
            ]
        names = [*(f"x{n}" for n in range(len(rows[0]) - 1)), "target"]
        path.write_text("".join(",".join(cells) + "\n" for cells in [names, *rows]))


@dataclass(frozen=True)
class Planned:
    folder: Path
    report: dict[str, Any]
    seconds: float
    cpu_seconds: float

    def sources(self, part: str = "rtl") -> list[str]:
        return sorted(f"{part}/{path.name}" for path in (self.folder / part).glob("*.v"))

    def matrix(self) -> str:
        plan = self.report["plan"]
        arrays = f", in {plan['arrays']} arrays" if plan["arrays"] > 1 else ""
        return f"{plan['threads']} x {plan['rows_a_thread']} x {plan['columns']}{arrays}"


def plan(switchsum: Path, scratch: Path, shape: Shape, chip: str, batch: int) -> Planned:
    data, folder = scratch / f"{shape.name}.csv", scratch / f"{shape.name}-{chip}-{batch}"
    if not data.exists():
        shape.write_data(data)
    own = Path(__file__).with_name(f"{chip}.toml")
    flags = ["--chip", str(own) if own.exists() else chip, "--batch", str(batch), "--json"]
    flags += ["--set", shape.constant] if shape.constant else []
    model, started, used = MODELS / f"{shape.model}.model", time.monotonic(), cpu_seconds()
    report = run(switchsum, "circuit", model, "--data", data, "--output", folder, *flags)
    return Planned(folder, json.loads(report), time.monotonic() - started, cpu_seconds() - used)
