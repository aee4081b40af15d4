"""Plots from the measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .cases import ALL, SERIES, Case
from .contenders import Answers
from .report import LABELS, gbit, rate_text, size_text, times_of

STYLES = {"switch": "o-", "ring": "s--", "mpi": "^:", "gloo": "v-."}


@dataclass(frozen=True)
class Panel:
    series: str
    title: str
    tick: Callable[[Case], str]
    shows_time: bool = False


PANELS = [
    Panel("size", "Size (8 ranks, 1gbit)", lambda case: size_text(case.size)),
    Panel("small", "Small calls (8 ranks, unshaped)", lambda case: size_text(case.size), True),
    Panel("ranks", "Ranks (64 MiB, 1gbit)", lambda case: str(case.links.ranks)),
    Panel("rate", "Link rate (64 MiB, 4 ranks)", lambda case: rate_text(case.links.rate)),
    Panel("loss", "Loss (64 MiB, 4 ranks, 1gbit)", lambda case: f"{case.links.loss:.1%}"),
    Panel("pool", "Slots (16 MiB, 4 ranks, 1gbit)", lambda case: str(case.slots)),
]


def draw(axes: Axes, panel: Panel, measured: Answers) -> None:
    cases = [case for case in SERIES[panel.series] if case in measured]
    for name in [it for it in ALL if cases and it in measured[cases[0]]]:
        values = [
            [
                time if panel.shows_time else gbit(case, time)
                for time in times_of(measured[case])[name]
            ]
            for case in cases
        ]
        middles = [median(it) for it in values]
        spread = [[abs(end(it) - median(it)) for it in values] for end in (min, max)]
        axes.errorbar(
            range(len(cases)), middles, spread, fmt=STYLES[name], label=LABELS[name], markersize=4
        )
    ticks = [panel.tick(case) for case in cases]
    axes.set_xticks(range(len(cases)), ticks, rotation=60 if len(cases) > 6 else 0)
    axes.set_title(panel.title)
    if panel.shows_time:
        axes.set_ylabel("µs a call (lower is better)")
        axes.set_yscale("log")
    else:
        axes.set_ylabel("goodput, Gbit/s")
        axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def plot(measured: Answers, path: Path) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    for index, panel in enumerate(PANELS):
        draw(figure.add_subplot(2, 3, index + 1), panel, measured)
    if labelled := [axes for axes in figure.axes if axes.containers]:
        labelled[0].legend()
    figure.savefig(path, dpi=90)
