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
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from . import footprint
from .cases import (
    BASELINES,
    BURST_BYTES,
    COLLECTIVES,
    CONTENDERS,
    KIB,
    MIB,
    PEERS,
    SERIES,
    STEPS,
    TYPES,
    Case,
    Links,
)
from .contenders import ROOT, Answer, Answers, BenchError, Contenders, Programs, open_mpi

# Keys may be added within a version.
FORMAT_VERSION = 1
# A cell of the grid that switchsum wins by this factor in its first turn has no more turns.
CLEAR_LEAD = 1.25


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def assemble_package(switchsum: Path, scratch: Path) -> Path:
    """Gives a folder with our Python package, whose extension is the one beside `switchsum`."""
    library = switchsum.with_name("libswitchsum_native.so")
    if not library.is_file():
        raise BenchError(f"{library} is missing; build switchsum-python too, or leave out fsdp")
    shutil.copytree(ROOT / "python/switchsum", scratch / "package/switchsum")
    shutil.copy(library, scratch / "package/switchsum/_native.abi3.so")
    return scratch / "package"


def prepare(
    switchsum: Path | None, baseline: Path | None, needs_package: bool, scratch: Path
) -> tuple[Programs, dict[str, Any]]:
    """Builds the programs, and describes them and the machine."""
    mpicc, mpirun = open_mpi("mpicc"), open_mpi("mpirun")
    try:
        torch, _ = map(importlib.metadata.version, ("torch", "matplotlib"))
    except importlib.metadata.PackageNotFoundError as error:
        raise BenchError(f"{error.name} is missing; install it into {sys.executable}") from error
    if switchsum is None:
        build = "cargo build --release" + " --workspace" * needs_package
        subprocess.run(build.split(), cwd=ROOT, check=True)
        switchsum = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/switchsum"
    switchsum = switchsum.resolve()
    package = assemble_package(switchsum, scratch) if needs_package else None
    programs = Programs(switchsum, scratch / "mpi_rank", baseline and baseline.resolve(), package)
    source = Path(__file__).parent / "peers/mpi_rank.c"
    output_of(mpicc, "-O3", "-Wall", "-Werror", source, "-o", programs.mpi_rank)
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return programs, {
        "switchsum": output_of(programs.switchsum, "--version"),
        "baseline": programs.baseline and output_of(programs.baseline, "--version"),
        "open_mpi": output_of(mpirun, "--version").splitlines()[0],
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
        if name in chosen and case.admits(name):
            names += [name, BASELINES[name]] if has_baseline and name in BASELINES else [name]
    return names


def chosen_cases(arguments: argparse.Namespace) -> dict[Case, list[str]]:
    """The cases that pass the filters, with their entrants."""

    def passes(case: Case) -> bool:
        filters = [
            (arguments.types, case.data_type),
            (arguments.collectives, case.collective),
            (arguments.ranks, case.links.ranks),
            (arguments.hosts, case.links.hosts or case.links.ranks),
            (arguments.sizes, case.size),
            (arguments.bits, case.bits),
        ]
        return all(allowed is None or value in allowed for allowed, value in filters)

    return {
        case: names
        for series in arguments.series
        for case in filter(passes, SERIES.get(series, []))
        if (names := entrants(case, arguments.contenders, arguments.baseline is not None))
    }


def is_clear_lead(runs: dict[str, list[Answer]]) -> bool:
    theirs = [runs[name][0]["time_us"] for name in PEERS if name in runs]
    return "auto" in runs and min(theirs, default=0) > CLEAR_LEAD * runs["auto"][0]["time_us"]


def measure(contenders: Contenders, cases: dict[Case, list[str]], repeats: int) -> Answers:
    """Measures cases that are one to the peers. Contenders take turns, so drift hits all alike."""
    answers: Answers = {case: {name: [] for name in names} for case, names in cases.items()}
    for _ in range(next(iter(cases)).turns(repeats)):
        theirs: dict[str, Answer] = {}
        for case, names in cases.items():
            for name in names:
                if name in PEERS and name not in theirs:
                    theirs[name] = contenders.measure(name, case.for_peers())
                answers[case][name].append(theirs.get(name) or contenders.measure(name, case))
        cases = {
            case: names
            for case, names in cases.items()
            if not (case.is_cell and is_clear_lead(answers[case]))
        }
    return answers


def measure_all(
    programs: Programs, cases: dict[Case, list[str]], repeats: int
) -> Iterator[Answers]:
    batches: dict[Links, dict[Case, dict[Case, list[str]]]] = {}
    for case, names in cases.items():
        batches.setdefault(case.links, {}).setdefault(case.for_peers(), {})[case] = names
    for links, sharing in batches.items():
        with ExitStack() as stack:
            contenders = Contenders(programs, links, stack)
            for batch in sharing.values():
                yield measure(contenders, batch, repeats)


def as_record(case: Case, runs: dict[str, list[Answer]]) -> dict[str, Any]:
    about = {"size": case.size, "slots": case.slots, "calls": case.calls, "type": case.data_type}
    what = {"collective": case.collective, "bits": case.bits, "zeros": case.zeros}
    servers = {"servers": case.servers, "first_server": case.first_server}
    return {**asdict(case.links), **servers, **about, **what, "runs": runs}


def compare(arguments: argparse.Namespace, scratch: Path) -> None:
    cases, has_baseline = chosen_cases(arguments), arguments.baseline is not None
    if not cases and "footprint" not in arguments.series:
        raise BenchError("those series have no case for those contenders and filters")
    needs_package = any(it.collective in STEPS and "auto" in names for it, names in cases.items())
    programs, machine = prepare(arguments.switchsum, arguments.baseline, needs_package, scratch)
    # Only now, so that a missing matplotlib has been explained.
    from . import plots, report

    arguments.output.mkdir(parents=True, exist_ok=True)
    record: dict[str, Any] = {"version": FORMAT_VERSION, "machine": machine, "footprint": {}}
    measured: Answers = {}

    def save() -> None:
        record["cases"] = [as_record(*it) for it in measured.items()]
        (arguments.output / "performance.json").write_text(json.dumps(record) + "\n")

    table: report.Table | None = None
    for answers in measure_all(programs, cases, arguments.repeats):
        measured |= answers
        save()
        for case, runs in answers.items():
            previous, table = table, report.Table.of(case, has_baseline)
            if table != previous:
                print("\n" + table.header())
            print(table.row(case, runs), flush=True)
    print(report.targets(measured) + report.grid(measured), end="")
    if "footprint" in arguments.series:
        record["footprint"] = footprint.measure(programs.switchsum)
        if programs.baseline:
            record["baseline_footprint"] = footprint.measure(programs.baseline)
    for name, figure in record["footprint"].items():
        baseline = f" (baseline {record['baseline_footprint'][name]})" if has_baseline else ""
        print(f"{name}: {figure}{baseline}")
    save()
    plots.plot(measured, arguments.output / "performance.png")


def size(text: str) -> int:
    """Bytes, with K or M for powers of 1024."""
    return int(text.upper().rstrip("KM")) * {"K": KIB, "M": MIB}.get(text[-1].upper(), 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.compare", description=__doc__)
    series = [*SERIES, "footprint"]
    parser.add_argument("--series", nargs="+", choices=series, default=series, help="default: all")
    parser.add_argument("--repeats", type=int, default=3, help="turns each; unshaped, 3 times it")
    parser.add_argument("--output", type=Path, default=ROOT / "target/compare", help="a folder")
    parser.add_argument("--switchsum", type=Path, help="a binary to use in place of building one")
    parser.add_argument(
        "--baseline", type=Path, metavar="BINARY", help="another build, to run beside ours"
    )
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="default: all"
    )
    only = parser.add_argument_group("to run only some cases of the series").add_argument
    only("--types", nargs="+", choices=TYPES)
    only("--collectives", nargs="+", choices=COLLECTIVES + STEPS)
    only("--ranks", nargs="+", type=int)
    only("--hosts", nargs="+", type=int)
    only("--sizes", nargs="+", type=size, help="such as 256, 64K or 8M")
    only("--bits", nargs="+", type=int)
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            compare(arguments, Path(scratch))
    except (BenchError, OSError, subprocess.SubprocessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
