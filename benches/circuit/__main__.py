"""Measures the accelerator, prints each table as Markdown, and fails if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from . import speed, synthesis, training
from .tools import ROOT, BenchError, run

PARTS = ["plan", "simulate", "synthesise", "route", "train"]


def measure(args: argparse.Namespace) -> bool:
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    if args.switchsum is None:
        run("cargo", "build", "--release", "--bin", "switchsum", cwd=ROOT)
    switchsum = (args.switchsum or target / "release/switchsum").resolve()
    scratch = target / "circuit"
    scratch.mkdir(parents=True, exist_ok=True)
    shapes = [shape for shape in speed.SHAPES if args.only in shape.name]
    parts = {
        "plan": lambda: speed.plans(switchsum, scratch, shapes),
        "simulate": lambda: speed.simulate(switchsum, scratch, shapes),
        "synthesise": lambda: synthesis.estimates(switchsum, scratch, args.only),
        "route": lambda: synthesis.route(switchsum, scratch),
        "train": lambda: training.scores(switchsum, scratch, args.tables, args.only),
    }
    chosen = args.parts or [part for part in PARTS if part != "train" or args.tables]
    with tempfile.TemporaryDirectory() as cache:
        # An empty cache, so that training's time includes Verilator's.
        os.environ["XDG_CACHE_HOME"] = cache
        missed = [part for part in chosen if not parts[part]()]
    return not missed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benches.circuit", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, help="default: all")
    parser.add_argument("--only", default="", help="a part of the name of the shapes or tables")
    parser.add_argument("--tables", type=Path, help="a folder with NAME-train.csv, NAME-test.csv")
    parser.add_argument("--switchsum", type=Path, help="default: a fresh release build")
    try:
        return 0 if measure(parser.parse_args()) else 1
    except BenchError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
