"""What the comparison measures."""

from dataclasses import dataclass

KIB = 1 << 10
MIB = 1 << 20
ALL = ("switch", "ring", "mpi", "gloo")
DIRECT = ("direct", "mpi", "gloo")
CONTENDERS = tuple(dict.fromkeys(ALL + DIRECT))
# The names under which another build of switchsum runs beside ours.
BASELINES = {"switch": "baseline_switch", "ring": "baseline_ring"}
# The rack's shaper saves up this much while a link is idle.
BURST_BYTES = 256 * KIB


@dataclass(frozen=True)
class Links:
    """One rack. `rate` is in Mbit/s, and None for unshaped links."""

    ranks: int
    rate: int | None
    loss: float = 0.0

    def options(self) -> list[str]:
        shaped = ["--rate", f"{self.rate}mbit"] if self.rate else []
        lossy = ["--loss", str(self.loss)] if self.loss else []
        return ["-n", str(self.ranks), *shaped, *lossy]


@dataclass(frozen=True)
class Case:
    """One row of a table. `size` is the output's bytes, and `slots` the pool if not the default."""

    links: Links
    size: int
    slots: int | None = None
    contenders: tuple[str, ...] = ALL
    data_type: str = "f32"
    collective: str = "all_reduce"
    min_warmup: int = 0

    @property
    def calls(self) -> int:
        """Enough to move 8 MiB, which is long against the burst; small calls wait on latency."""
        return max(1, min(200, 8 * MIB // self.size))

    @property
    def warmup(self) -> int:
        return max(self.min_warmup, self.calls // 10)

    def turns(self, repeats: int) -> int:
        """Where no link sets the pace, times vary with whatever else the CPU does."""
        return repeats if self.links.rate else 3 * repeats


def direct_case(collective: str, data_type: str, size: int) -> Case:
    # Open MPI has no bf16.
    contenders = tuple(it for it in DIRECT if (it, data_type) != ("mpi", "bf16"))
    # The peers' connections stay open between turns and ours do not, which a short call would feel.
    warmup = int(size < 64 * MIB)
    return Case(Links(4, 500), size, None, contenders, data_type, collective, warmup)


SERIES: dict[str, list[Case]] = {
    "size": [Case(Links(8, 1000), 4**power) for power in range(1, 15)],
    "small": [Case(Links(8, None), 4**power) for power in range(1, 6)],
    "ranks": [Case(Links(ranks, 1000), 64 * MIB) for ranks in (2, 4, 8)],
    "many": [Case(Links(16, 100), 16 * MIB)],
    "rate": [Case(Links(4, rate), 64 * MIB) for rate in (1000, 2500, 5000, None)],
    "loss": [Case(Links(4, 1000, loss), 64 * MIB) for loss in (0, 0.001, 0.01)],
    "pool": [Case(Links(4, 1000), 16 * MIB, 4**power, ("switch",)) for power in range(1, 7)],
    "growth": [Case(Links(4, 1000), 640 * MIB, None, ("switch",))],
    "direct": [
        direct_case(collective, data_type, size * MIB)
        for collective, data_types in (
            ("all_reduce", ("f32", "bf16", "i8")),
            ("all_gather", ("f32",)),
            ("all_to_all", ("f32",)),
        )
        for data_type in data_types
        for size in (8, 64)
    ],
}
