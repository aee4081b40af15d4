"""Cycles a row for CoSMIC's shapes on the VU9P, as planned and as Verilator counts them."""

import re
from pathlib import Path

from .tools import BenchError, Shape, heading, plan, row, run, verdict

BATCH = 1024
LONG_BATCH = 10_000
SHAPES = [
    Shape("network-784x784x10", "network", 784, 10, "hidden=784"),
    Shape("network-351x1000x40", "network", 351, 40, "hidden=1000"),
    Shape("linear-8000", "linear", 8000),
    Shape("linear-16384", "linear", 16_384),
    Shape("logistic-2000", "logistic", 2000),
    Shape("logistic-6033", "logistic", 6033),
    Shape("svm-1740", "svm", 1740),
    Shape("svm-7129", "svm", 7129),
    Shape("recommender-30000", "collaborative", 30_000, constant="factors=10"),
]


def plans(switchsum: Path, scratch: Path, shapes: list[Shape]) -> bool:
    heading(
        *("Shape", "Threads x rows x columns", "Cycles a row", "Bound", "Share", "Threads' gain"),
        *(f"Share at {LONG_BATCH} rows", "Seconds", "CPU seconds", ""),
    )
    all_met = True
    for shape in shapes:
        planned, long = (plan(switchsum, scratch, shape, "vu9p", n) for n in (BATCH, LONG_BATCH))
        report = planned.report
        met = all(it.report["share_of_bound"] >= 0.7 and it.seconds < 30 for it in (planned, long))
        all_met &= met
        row(
            *(shape.name, planned.matrix(), f"{report['cycles_a_row']:.1f}"),
            *(f"{max(report['bound'].values()):.1f}", f"{report['share_of_bound']:.1%}"),
            *(f"{report['gain_over_one_thread']:.2f}", f"{long.report['share_of_bound']:.1%}"),
            *(f"{planned.seconds:.1f}", f"{planned.cpu_seconds:.1f}", verdict(met)),
        )
    return all_met


def simulate(switchsum: Path, scratch: Path, shapes: list[Shape]) -> bool:
    """A test bench fails unless its bits are the reference's and its cycles the planner's."""
    heading("Shape", "Threads x rows x columns", "Cycles for 100 rows: planned, and Verilator's")
    for shape in shapes:
        planned = plan(switchsum, scratch, shape, "vu9p", BATCH)
        rtl, folder = planned.sources(), planned.folder
        run("verilator", "--lint-only", "-Wall", *rtl, cwd=folder)
        flags = ["--binary", "-j", "0", "-MAKEFLAGS", "OPT_FAST=-O0"]
        flags += ["--top-module", "switchsum_testbench"]
        run("verilator", *flags, *planned.sources("testbench"), *rtl, cwd=folder)
        output = run(folder / "obj_dir/Vswitchsum_testbench", cwd=folder)
        passed = re.search(r"PASS: .* (\d+) cycles, as planned", output)
        if passed is None:
            raise BenchError(f"the test bench of {shape.name} did not pass:\n{output}")
        row(shape.name, planned.matrix(), passed[1])
    return True
