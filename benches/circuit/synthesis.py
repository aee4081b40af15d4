"""The planner's estimates against Yosys, and a design's clock rate on the ECP5."""

import json
import re
from pathlib import Path

from .tools import Planned, Shape, heading, plan, row, run, verdict

TOP = "switchsum_accelerator"
# Wide multiplexers made of several look-up tables cost more than they save in this design.
SYNTHESIS = {
    "ecp5-corner": "synth_ecp5 -nowidelut",
    "zynq-7020": "synth_xilinx -family xc7 -nowidelut -noiopad",
    "vu9p": "synth_xilinx -family xcup -nowidelut -noiopad -uram",
}
# What each cell counts as. Distributed RAM and carry cells count as the look-up tables they fill.
CELLS = {
    "dsps": {"MULT18X18D|DSP48E[12]": 1},
    "luts": {
        r"LUT\d|INV|SRL\w+": 1,
        "CCU2C": 2,
        "TRELLIS_DPR16X4": 6,
        r"RAM(32|64)M|RAM128X1D": 4,
        r"RAM(32|64)X1D": 2,
        r"RAM32M16|RAM64M8|RAM256X1D|RAM32X16DR8|RAM64X8SW": 8,
    },
    "flip_flops": {"TRELLIS_FF|FD[RSCP]E": 1},
    "block_rams": {"DP16KD|PDPW16KD|RAMB18E[12]": 1, "RAMB36E[12]": 2},
    "ultra_rams": {"URAM288": 1},
}
# A corner of the ECP5, with each part of the template once, so that routing takes minutes.
ROUTED = (Shape("logistic-30", "logistic", 30), "ecp5-corner", 64)
DESIGNS = [
    ROUTED,
    (Shape("network-64x128x10", "network", 64, 10), "zynq-7020", 16),
    (Shape("network-784x784x10", "network", 784, 10, "hidden=784"), "vu9p", 1024),
    (Shape("recommender-30000", "collaborative", 30_000, constant="factors=10"), "vu9p", 10_000),
]


def synthesise(planned: Planned, chip: str) -> dict[str, int]:
    script = f"{SYNTHESIS[chip]} -top {TOP}; tee -o cells.txt stat; write_json netlist.json"
    run("yosys", "-q", "-p", script, *planned.sources(), cwd=planned.folder)
    # The last table is of the whole design.
    table = (planned.folder / "cells.txt").read_text().rsplit("Number of cells", 1)[1]
    cells = re.findall(r"^ +(\S+) +(\d+)$", table, re.MULTILINE)
    return {
        resource: sum(
            weight * int(count)
            for pattern, weight in weights.items()
            for cell, count in cells
            if re.fullmatch(pattern, cell)
        )
        for resource, weights in CELLS.items()
    }


def estimates(switchsum: Path, scratch: Path, only: str) -> bool:
    heading(
        "Shape", "Chip", "Threads x rows x columns", *(f"{it}: planned, Yosys" for it in CELLS), ""
    )
    all_met = True
    for shape, chip, batch in DESIGNS:
        if only in shape.name:
            planned = plan(switchsum, scratch, shape, chip, batch)
            used, estimate = synthesise(planned, chip), planned.report["plan"]["resources"]
            met = all(abs(used[it] - estimate[it]) <= 0.2 * estimate[it] for it in CELLS)
            all_met &= met
            pairs = (f"{estimate[it]}, {used[it]}" for it in CELLS)
            row(shape.name, chip, planned.matrix(), *pairs, verdict(met))
    return all_met


def route(switchsum: Path, scratch: Path) -> bool:
    shape, chip, batch = ROUTED
    planned = plan(switchsum, scratch, shape, chip, batch)
    synthesise(planned, chip)
    # The AXI ports join other logic on the chip, so they get no pins.
    flags = "--85k --package CABGA756 --speed 6 --out-of-context --router router2 --freq 50"
    flags += " --timing-allow-fail --json netlist.json --report timing.json --log nextpnr.log"
    run("nextpnr-ecp5", *flags.split(), cwd=planned.folder)
    (clock,) = json.loads((planned.folder / "timing.json").read_text())["fmax"].values()
    met = bool(clock["achieved"] >= 50)
    heading("Shape", "Threads x rows x columns", "MHz on the ECP5-85, speed grade 6", "")
    row(shape.name, planned.matrix(), f"{clock['achieved']:.1f}", verdict(met))
    return met
