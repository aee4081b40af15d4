"""Runs switchsum's paths, Open MPI and Gloo, interleaved on identical links."""

import argparse
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import contenders, footprint
from .cases import BASELINES, BURST_BYTES, CONTENDERS, SERIES, Case
from .contenders import PEERS, Answer, BenchError, Programs

ROOT = Path(__file__).resolve().parents[2]
# Keys may be added within a version.
FORMAT_VERSION = 1


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def prepare(
    switchsum: Path | None, baseline: Path | None, scratch: Path
) -> tuple[Programs, dict[str, Any]]:
    """Builds the programs, and describes them and the machine."""
    if not (shutil.which("mpicc") and shutil.which("mpirun")):
        raise BenchError("Open MPI is missing; install openmpi-bin and libopenmpi-dev")
    try:
        torch, _ = map(importlib.metadata.version, ("torch", "matplotlib"))
    except importlib.metadata.PackageNotFoundError as error:
        raise BenchError(f"{error.name} is missing; install it into {sys.executable}") from error
    if switchsum is None:
        subprocess.run(["cargo", "build", "--release", "--bin", "switchsum"], cwd=ROOT, check=True)
        switchsum = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/switchsum"
    programs = Programs(switchsum.resolve(), scratch / "mpi_rank", baseline and baseline.resolve())
    output_of("mpicc", "-O3", "-Wall", "-Werror", PEERS / "mpi_rank.c", "-o", programs.mpi_rank)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return programs, {
        "switchsum": output_of(programs.switchsum, "--version"),
        "baseline": programs.baseline and output_of(programs.baseline, "--version"),
        "open_mpi": output_of("mpirun", "--version").splitlines()[0],
        "torch": torch,
        "cpu": next((it.split(": ")[1] for it in lines if it.startswith("model name")), "unknown"),
        "cores": len(os.sched_getaffinity(0)),
        "linux": platform.release().split("-")[0],
        "burst_bytes": BURST_BYTES,
    }


def entrants(case: Case, chosen: list[str], has_baseline: bool) -> list[str]:
    """Who runs the case, in the order of their turns."""
    names = []
    for name in case.contenders:
        if name in chosen:
            names += [name, BASELINES[name]] if has_baseline and name in BASELINES else [name]
    return names


def measure(
    programs: Programs, cases: dict[Case, list[str]], repeats: int
) -> dict[Case, dict[str, list[Answer]]]:
    """Measures cases that share their links. Contenders take turns, so drift hits all alike."""
    answers: dict[Case, dict[str, list[Answer]]] = {case: {} for case in cases}
    links = next(iter(cases)).links
    with ExitStack() as stack:
        everyone = dict.fromkeys(name for names in cases.values() for name in names)
        running = {name: contenders.start(name, programs, links, stack) for name in everyone}
        for case, names in cases.items():
            for name in names * case.turns(repeats):
                answer = running[name].measure(case)
                if answer["wrong"]:
                    raise BenchError(f"{name} got {answer['wrong']} elements wrong in {case}")
                answers[case].setdefault(name, []).append(answer)
    return answers


def compare(arguments: argparse.Namespace, scratch: Path) -> None:
    chosen = arguments.series or [*SERIES, "footprint"]
    has_baseline = arguments.baseline is not None
    cases = {
        case: names
        for series in chosen
        for case in SERIES.get(series, [])
        if (names := entrants(case, arguments.contenders, has_baseline))
    }
    if not cases and "footprint" not in chosen:
        raise BenchError("none of those contenders runs in those series; choose others")
    programs, machine = prepare(arguments.switchsum, arguments.baseline, scratch)
    # Only now, so that a missing matplotlib has been explained.
    from . import report

    arguments.output.mkdir(parents=True, exist_ok=True)
    times: report.Times = {}
    results = []
    table: report.Table | None = None
    for links in dict.fromkeys(case.links for case in cases):
        sharing = {case: names for case, names in cases.items() if case.links == links}
        for case, answers in measure(programs, sharing, arguments.repeats).items():
            times[case] = {name: [it["time_us"] for it in runs] for name, runs in answers.items()}
            about = {"size": case.size, "slots": case.slots, "calls": case.calls}
            what = {"type": case.data_type, "collective": case.collective}
            results.append({**asdict(links), **about, **what, "runs": answers})
            previous, table = table, report.Table.of(case, has_baseline)
            if table != previous:
                print("\n" + table.header())
            print(table.row(case, times[case]), flush=True)
    figures, baseline_figures = (
        footprint.measure(program) if program and "footprint" in chosen else {}
        for program in (programs.switchsum, programs.baseline)
    )
    for name, figure in figures.items():
        print(
            f"{name}: {figure}" + (f" (baseline {baseline_figures[name]})" if has_baseline else "")
        )
    record = {"version": FORMAT_VERSION, "machine": machine, "footprint": figures, "cases": results}
    if has_baseline:
        record["baseline_footprint"] = baseline_figures
    (arguments.output / "performance.json").write_text(json.dumps(record) + "\n")
    report.plot(times, arguments.output / "performance.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.compare", description=__doc__)
    parser.add_argument("--series", nargs="+", choices=[*SERIES, "footprint"], help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="turns each; unshaped, 3 times it")
    parser.add_argument("--output", type=Path, default=ROOT / "target/compare", help="a folder")
    parser.add_argument("--switchsum", type=Path, help="a binary to use in place of building one")
    parser.add_argument(
        "--baseline", type=Path, metavar="BINARY", help="another build, to run beside ours"
    )
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="default: all"
    )
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments, Path(scratch))
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
