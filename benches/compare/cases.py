"""What the comparison measures."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

KIB = 1 << 10
MIB = 1 << 20
PEERS = ("mpi", "gloo")
MPI, GLOO = PEERS[:1], PEERS[1:]
ALL = ("switch", "ring", *PEERS)
DIRECT = ("direct", *PEERS)
DEFAULT = ("auto", *PEERS)
# The program of "mpi", with libswitchsum_mpi.so preloaded.
PRELOAD = ("preload", *MPI)
CONTENDERS = tuple(dict.fromkeys(DEFAULT + ALL + DIRECT + PRELOAD))
# The names under which another build of switchsum runs beside ours.
BASELINES = {"switch": "baseline_switch", "ring": "baseline_ring"}
# The rack's shaper saves up this much while a link is idle.
BURST_BYTES = 256 * KIB
# The least speed against the faster peer that any case may have, and one of under 64 KiB.
FLOOR, SMALL_FLOOR = 0.95, 1.0

TYPES = ("f32", "bf16", "f16", "i8", "f64", "i64")
REDUCTIONS = ("all_reduce", "reduce", "reduce_scatter")
COLLECTIVES = (*REDUCTIONS, "broadcast", "all_gather", "all_to_all", "gather", "scatter")
# Steps of training, which stand where a collective does. The second queues its all-gathers.
STEPS = ("fsdp2", "fsdp2_queued")


@dataclass(frozen=True)
class Links:
    """One rack. `rate` is in Mbit/s, and None for unshaped links; `delay` is in milliseconds.

    By default each rank has a host of its own.
    """

    ranks: int
    rate: int | None
    loss: float = 0.0
    hosts: int | None = None
    delay: int = 0

    def options(self) -> list[str]:
        shaped = ["--rate", f"{self.rate}mbit"] if self.rate else []
        lossy = ["--loss", str(self.loss)] if self.loss else []
        shared = ["--hosts", str(self.hosts)] if self.hosts else []
        long = ["--delay", f"{self.delay}ms"] if self.delay else []
        return ["-n", str(self.ranks), *shaped, *lossy, *shared, *long]


@dataclass(frozen=True)
class Case:
    """One row of a table. `size` is as in `switchsum bench`; `slots` is a pool of our choosing.

    For a step, `size` is that of the parameters in bf16, and `data_type` that of the gradients.
    """

    links: Links
    size: int
    slots: int | None = None
    contenders: tuple[str, ...] = ALL
    data_type: str = "f32"
    collective: str = "all_reduce"
    bits: int = 32
    # The share of blocks that are zero on all ranks.
    zeros: float = 0.0
    # Reduction servers on a bridge, in place of a switch between the ranks.
    servers: int = 0
    # The first of them is "slow", with a tenth of the rate, or is "killed" in the warm-up call.
    first_server: str = ""
    # A cell of the grid, which asks only whether switchsum is slower than a peer.
    is_cell: bool = False
    # The speed that we aim for, as a multiple of that of the fastest of some peers.
    targets: dict[tuple[str, ...], float] = field(default_factory=dict, compare=False)

    @property
    def calls(self) -> int:
        """Enough to send 8 MiB, which is long against the burst; small calls wait on latency."""
        width = 16 if self.data_type in ("bf16", "f16") else 32
        sent = self.size * (1 - self.zeros) * min(1, self.bits / width)
        return min(200, math.ceil(8 * MIB / sent))

    @property
    def warmup(self) -> int:
        """A large call on short, shaped links needs none: calls of 1 MiB opened the windows."""
        # Servers' shares, like the window of a long link, take a call to settle.
        is_needed = self.size <= MIB or not self.links.rate or self.links.delay or self.servers
        return max(1, self.calls // 10) if is_needed else 0

    def for_peers(self) -> "Case":
        """The peers send every byte whatever it means, so one run of theirs serves many cases."""
        is_moved = self.collective in COLLECTIVES and self.collective not in REDUCTIONS
        data_type = "f32" if is_moved else self.data_type
        return replace(self, bits=32, zeros=0.0, servers=0, first_server="", data_type=data_type)

    def admits(self, contender: str) -> bool:
        # Open MPI has no sum of 16-bit floats.
        return contender != "mpi" or self.for_peers().data_type not in ("bf16", "f16")

    def turns(self, repeats: int) -> int:
        """Where no link sets the pace, times vary with whatever else the CPU does."""
        return repeats if self.links.rate else 3 * repeats


FOUR = Links(4, 500)
PLAIN = Case(FOUR, 0, contenders=DEFAULT)
TWO_HOSTS, FOUR_HOSTS = Links(8, 500, hosts=2), Links(8, 500, hosts=4)


def row(
    targets: dict[tuple[str, ...], float], sizes: tuple[int, ...] = (8, 64), **unlike_plain: Any
) -> list[Case]:
    """A row of the table, at some sizes in MiB."""
    return [replace(PLAIN, size=size * MIB, targets=targets, **unlike_plain) for size in sizes]


def grid(sizes: tuple[int, ...], contenders: tuple[str, ...]) -> list[Case]:
    return [
        Case(Links(ranks, 500), size, None, contenders, data_type, collective, is_cell=True)
        for ranks in (2, 4, 8)
        for collective in COLLECTIVES
        for size in sizes
        for data_type in ("f32", "bf16", "i8")
    ]


TABLE: dict[str, list[Case]] = {
    "types": [
        case for it in TYPES for case in row({PEERS: 1.45 if it == "f32" else 1.4}, data_type=it)
    ],
    "collectives": [
        *row({PEERS: 0.97}, collective="all_gather"),
        *row({GLOO: 1.85, PEERS: FLOOR}, collective="reduce_scatter"),
        *row({PEERS: FLOOR}, collective="reduce"),
        *row({PEERS: FLOOR}, collective="broadcast"),
    ],
    "hosts": [
        *row({GLOO: 1.5, MPI: 0.95}, links=TWO_HOSTS),
        *row({GLOO: 1.5, MPI: 1.35}, links=FOUR_HOSTS),
        *row({GLOO: 0.85}, links=FOUR_HOSTS, data_type="bf16"),
        *row({GLOO: 1.6}, links=FOUR_HOSTS, data_type="bf16", bits=16),
    ],
    "one_host": row({MPI: 1.3}, (64,), links=Links(4, None, hosts=1)),
    "zeros": row({PEERS: 6}, zeros=0.9),
    "bits": [*row({PEERS: 2.7}, bits=16), *row({PEERS: 5}, bits=8)],
    "fsdp": [
        case
        for step in STEPS
        for it in ("bf16", "f32")
        for case in row(
            {GLOO: 1.6}, (16,), contenders=("auto", "gloo"), collective=step, data_type=it
        )
    ],
}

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
        Case(FOUR, size * MIB, None, DIRECT, data_type, collective)
        for collective, data_types in (
            ("all_reduce", ("f32", "bf16", "i8")),
            ("all_gather", ("f32",)),
            ("all_to_all", ("f32",)),
        )
        for data_type in data_types
        for size in (8, 64)
    ],
    "preload": [
        Case(Links(4, 1000), size, None, PRELOAD, data_type)
        for data_type, sizes in (("f32", (16, 16 * KIB, MIB, 64 * MIB)), ("f64", (64 * MIB,)))
        for size in sizes
    ],
    **TABLE,
    "table": [case for cases in TABLE.values() for case in cases],
    "links": [
        *row({PEERS: 1.2}, (64,), links=Links(4, None)),
        *row({PEERS: 1.7}, (64,), links=Links(8, 1000)),
        *row({PEERS: FLOOR}, (64,), links=Links(4, 1000, delay=10)),
    ],
    "servers": [
        case
        for servers, first, target in (
            (1, "", 1.08),
            (2, "", 1.18),
            (4, "", 1.35),
            (4, "slow", 1.2),
            (4, "killed", 1.2),
        )
        for case in row({PEERS: target}, (64,), servers=servers, first_server=first)
    ],
    "grid": grid((64 * KIB, MIB, 16 * MIB), DEFAULT),
    "small_grid": grid((256, 16 * KIB), ("auto", "gloo")),
}
