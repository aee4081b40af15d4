"""Tables and plots from the measurements."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .cases import ALL, BASELINES, DIRECT, KIB, MIB, SERIES, Case

Times = dict[Case, dict[str, list[float]]]

LABELS = {
    "switch": "switchsum",
    "ring": "our ring",
    "direct": "direct",
    "mpi": "Open MPI",
    "gloo": "Gloo",
    "baseline_switch": "baseline",
    "baseline_ring": "baseline's ring",
}
STYLES = {"switch": "o-", "ring": "s--", "mpi": "^:", "gloo": "v-."}


def size_text(size: int) -> str:
    unit, name = (MIB, "MiB") if size >= MIB else (KIB, "KiB") if size >= KIB else (1, "B")
    return f"{size // unit} {name}"


def rate_text(rate: int | None) -> str:
    return "unshaped" if not rate else f"{rate}mbit" if rate < 1000 else f"{rate / 1000:g}gbit"


def gbit(case: Case, time_us: float) -> float:
    return case.size * 8 / time_us / 1000


def time_text(times: list[float]) -> str:
    """The median, and half the range as a share of it."""
    middle = median(times)
    value = f"{middle:.0f} µs" if middle < 10_000 else f"{middle / 1000:.0f} ms"
    return f"{value} ±{50 * (max(times) - min(times)) / middle:.0f}%"


def speedup_text(times: dict[str, list[float]], ours: str, *others: str) -> str:
    """How many times as fast as the fastest of `others` we are, if both sides ran."""
    theirs = [median(times[name]) for name in others if name in times]
    return f"{min(theirs) / median(times[ours]):.2f}x" if theirs and ours in times else ""


def table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cells) + " |"


@dataclass(frozen=True)
class Table:
    """A Markdown table that sets the first of `contenders` against the peers."""

    contenders: tuple[str, ...]
    # Pairs of our name and the baseline's.
    baselines: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def of(case: Case, has_baseline: bool) -> "Table":
        if "direct" in case.contenders:
            return Table(DIRECT)
        return Table(ALL, tuple(BASELINES.items()) if has_baseline else ())

    def header(self) -> str:
        cells = ["Case", *(LABELS[name] for name in self.contenders)]
        cells += [f"{LABELS[self.contenders[0]]}, Gbit/s", "Against the faster peer"]
        for _, baseline in self.baselines:
            cells += [LABELS[baseline], f"Against the {LABELS[baseline]}"]
        return table_line(cells) + "\n" + "|---" * len(cells) + "|"

    def row(self, case: Case, times: dict[str, list[float]]) -> str:
        links, ours = case.links, self.contenders[0]
        words = [f"{case.data_type} {case.collective}"] if ours == "direct" else []
        words += [size_text(case.size), f"{links.ranks} ranks", rate_text(links.rate)]
        words += [f"{links.loss:.1%} loss"] if links.loss else []
        words += [f"{case.slots} slots"] if case.slots else []
        goodput = ""
        if ours in times:
            rate = gbit(case, median(times[ours]))
            goodput = f"{rate:.3f}"
            # Only through the switch does a link carry the tensor exactly once.
            if links.rate and ours == "switch":
                goodput += f" ({rate * 1000 / links.rate:.1%})"
        texts = {name: time_text(runs) for name, runs in times.items()}
        cells = [", ".join(words), *(texts.get(name, "") for name in self.contenders)]
        cells += [goodput, speedup_text(times, ours, "mpi", "gloo")]
        for name, baseline in self.baselines:
            cells += [texts.get(baseline, ""), speedup_text(times, name, baseline)]
        return table_line(cells)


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


def draw(axes: Axes, panel: Panel, measured: Times) -> None:
    cases = [case for case in SERIES[panel.series] if case in measured]
    for name in [it for it in ALL if cases and it in measured[cases[0]]]:
        values = [
            [time if panel.shows_time else gbit(case, time) for time in measured[case][name]]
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


def plot(measured: Times, path: Path) -> None:
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    for index, panel in enumerate(PANELS):
        draw(figure.add_subplot(2, 3, index + 1), panel, measured)
    if labelled := [axes for axes in figure.axes if axes.containers]:
        labelled[0].legend()
    figure.savefig(path, dpi=90)
