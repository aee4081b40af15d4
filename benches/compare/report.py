"""Tables from the measurements."""

from dataclasses import dataclass
from statistics import median

from .cases import (
    ALL,
    BASELINES,
    DEFAULT,
    DIRECT,
    FLOOR,
    KIB,
    MIB,
    PEERS,
    PRELOAD,
    SMALL_FLOOR,
    Case,
)
from .contenders import Answer, Answers

LABELS = {
    "auto": "switchsum",
    "switch": "switchsum",
    "ring": "our ring",
    "direct": "direct",
    "mpi": "Open MPI",
    "gloo": "Gloo",
    "preload": "With the preload",
    "baseline_switch": "baseline",
    "baseline_ring": "baseline's ring",
}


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


def times_of(runs: dict[str, list[Answer]]) -> dict[str, list[float]]:
    return {name: [it["time_us"] for it in answers] for name, answers in runs.items()}


def speedup(times: dict[str, list[float]], ours: str, *others: str) -> float | None:
    """How many times as fast as the fastest of `others` we are, if both sides ran."""
    theirs = [median(times[name]) for name in others if name in times]
    return min(theirs) / median(times[ours]) if theirs and ours in times else None


def speedup_text(times: dict[str, list[float]], ours: str, *others: str) -> str:
    return f"{ratio:.2f}x" if (ratio := speedup(times, ours, *others)) else ""


def case_text(case: Case, has_size: bool = True) -> str:
    links = case.links
    words = [] if "switch" in case.contenders else [f"{case.data_type} {case.collective}"]
    words += [size_text(case.size)] * has_size + [f"{links.ranks} ranks"]
    words[-1] += f" on {links.hosts} host{'s' * (links.hosts > 1)}" if links.hosts else ""
    words += [rate_text(links.rate)]
    words += [f"{links.loss:.1%} loss"] if links.loss else []
    words += [f"{links.delay} ms delay"] if links.delay else []
    words += [f"{case.servers} server{'s' * (case.servers > 1)}"] if case.servers else []
    words += [f"one {case.first_server}"] if case.first_server else []
    words += [f"{case.slots} slots"] if case.slots else []
    words += [f"bits={case.bits}"] if case.bits < 32 else []
    words += [f"{case.zeros:.0%} zeros"] if case.zeros else []
    return ", ".join(words)


def values_of(key: str, answers: list[Answer]) -> str:
    return ", ".join(dict.fromkeys(it.get(key, "") for it in answers))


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
        for contenders in (DEFAULT, DIRECT, PRELOAD):
            if contenders[0] in case.contenders:
                return Table(contenders)
        return Table(ALL, tuple(BASELINES.items()) if has_baseline else ())

    def header(self) -> str:
        cells = ["Case", *(LABELS[name] for name in self.contenders)]
        if self.contenders == DEFAULT:
            cells += ["Our path", "Open MPI's algorithm"]
            cells += [f"Against {LABELS[name]}" for name in PEERS]
        else:
            cells += [f"{LABELS[self.contenders[0]]}, Gbit/s", "Against the faster peer"]
        for _, baseline in self.baselines:
            cells += [LABELS[baseline], f"Against the {LABELS[baseline]}"]
        return table_line(cells) + "\n" + "|---" * len(cells) + "|"

    def goodput_text(self, case: Case, times: dict[str, list[float]]) -> str:
        ours = self.contenders[0]
        if ours not in times:
            return ""
        rate = gbit(case, median(times[ours]))
        # Only through the switch does a link carry the tensor exactly once.
        if case.links.rate and ours == "switch":
            return f"{rate:.3f} ({rate * 1000 / case.links.rate:.1%})"
        return f"{rate:.3f}"

    def row(self, case: Case, runs: dict[str, list[Answer]]) -> str:
        ours, times = self.contenders[0], times_of(runs)
        texts = {name: time_text(it) for name, it in times.items()}
        cells = [case_text(case), *(texts.get(name, "") for name in self.contenders)]
        if self.contenders == DEFAULT:
            cells += [values_of("path", runs.get(ours, []))]
            cells += [values_of("algorithm", runs.get("mpi", []))]
            cells += [speedup_text(times, ours, name) for name in PEERS]
        else:
            cells += [self.goodput_text(case, times), speedup_text(times, ours, *PEERS)]
        for name, baseline in self.baselines:
            cells += [texts.get(baseline, ""), speedup_text(times, name, baseline)]
        return table_line(cells)


def targets(measured: Answers) -> str:
    """Our speed in each row of the table beside its target. A miss is in bold."""
    rows: dict[tuple[str, str, float], dict[int, str]] = {}
    for case, runs in measured.items():
        for peers, target in case.targets.items():
            if ratio := speedup(times_of(runs), "auto", *peers):
                against = " and ".join(LABELS[name] for name in peers if name in runs)
                cells = rows.setdefault((case_text(case, has_size=False), against, target), {})
                cells[case.size] = f"{ratio:.2f}x" if ratio >= target else f"**{ratio:.2f}x**"
    if not rows:
        return ""
    sizes = sorted({size for cells in rows.values() for size in cells})
    lines = ["", table_line(["Case", "Against the faster of", *map(size_text, sizes), "Target"])]
    lines += ["|---" * (3 + len(sizes)) + "|"]
    for (name, against, target), cells in rows.items():
        texts = [cells.get(size, "") for size in sizes]
        lines.append(table_line([name, against, *texts, f"{target}x"]))
    return "\n".join(lines) + "\n"


def grid(measured: Answers) -> str:
    """Our speed against the faster peer in each cell of the grid, and then its worst cells."""
    ratios = {
        case: ratio
        for case, runs in measured.items()
        if case.is_cell and (ratio := speedup(times_of(runs), "auto", *PEERS))
    }
    if not ratios:
        return ""
    margins = {
        case: ratio / (FLOOR if case.size >= 64 * KIB else SMALL_FLOOR)
        for case, ratio in ratios.items()
    }
    sizes = sorted({case.size for case in ratios})
    rows: dict[tuple[str, int], dict[int, list[str]]] = {}
    for case, ratio in ratios.items():
        cell = rows.setdefault((case.collective, case.links.ranks), {}).setdefault(case.size, [])
        cell.append(f"{ratio:.2f}" if margins[case] >= 1 else f"**{ratio:.2f}**")
    types = ", ".join(dict.fromkeys(case.data_type for case in ratios))
    lines = ["", f"Against the faster peer, for {types}:", ""]
    lines += [table_line(["Collective", "Ranks", *map(size_text, sizes)])]
    lines += ["|---" * (2 + len(sizes)) + "|"]
    for (collective, ranks), cells in sorted(rows.items()):
        texts = [" ".join(cells.get(size, [])) for size in sizes]
        lines.append(table_line([collective, str(ranks), *texts]))
    under = sum(margin < 1 for margin in margins.values())
    floors = f"{FLOOR}x, or {SMALL_FLOOR}x below 64 KiB"
    lines += ["", f"{under} of {len(ratios)} cells are under {floors}. The worst:", ""]
    worst, table = sorted(margins, key=margins.__getitem__)[: max(5, under)], Table(DEFAULT)
    lines += [table.header(), *(table.row(case, measured[case]) for case in worst)]
    return "\n".join(lines) + "\n"
