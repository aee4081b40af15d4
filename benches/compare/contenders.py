"""The ways to run a collective, each in a rack of its own with the same links."""

import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import IO, Any, Protocol

from .cases import BASELINES, MIB, Case, Links

PEERS = Path(__file__).parent / "peers"
PATIENCE_SECONDS = 300
# In the order of the tuned component's numbers, without those for two ranks only.
MPI_ALGORITHMS = {
    "all_reduce": (
        "its own choice",
        "basic linear",
        "reduce and broadcast",
        "recursive doubling",
        "ring",
        "segmented ring",
        "Rabenseifner",
    ),
    "all_gather": ("its own choice", "linear", "Bruck", "recursive doubling", "ring", "neighbor"),
    "all_to_all": ("its own choice", "linear", "pairwise", "modified Bruck", "linear sync"),
}

Answer = dict[str, Any]


class BenchError(Exception):
    """The comparison cannot go on."""


@dataclass(frozen=True)
class Programs:
    switchsum: Path
    mpi_rank: Path
    baseline: Path | None


class Contender(Protocol):
    def measure(self, case: Case) -> Answer:
        """Times the case once. The answer has at least `time_us` and `wrong`."""


class Switchsum:
    """`switchsum bench`, through the emulator or with no switch on a bridge."""

    def __init__(self, program: Path, algorithm: str) -> None:
        self.program, self.algorithm = str(program), algorithm

    def measure(self, case: Case) -> Answer:
        target = "emulator" if self.algorithm == "switch" else "bridge"
        rack = [*case.links.options(), "--target", target]
        if case.slots:
            rack += ["--slots", str(case.slots), "--switch-memory", "64M"]
        bench = f"-b {case.size} -e {case.size} -n {case.calls} -w {case.warmup} --json"
        command = [self.program, "run", *rack, "--", self.program, "bench", *bench.split()]
        command += ["--algorithm", self.algorithm, "-d", case.data_type]
        # A baseline may be older than this flag, and than the key `path`.
        if case.collective != "all_reduce":
            command += ["--collective", case.collective]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        if ran.returncode != 0:
            raise BenchError(f"{shlex.join(command)} failed:\n{ran.stderr}")
        row = json.loads(ran.stdout)
        if (path := row.get("path", row["algorithm"])) != self.algorithm:
            raise BenchError(f"{shlex.join(command)} took the path {path}")
        return {key: row[key] for key in ("time_us", "wrong", "retransmits", "slots", "lanes")}


class Peer:
    """Ranks that take long to start, and so stay up and wait for orders on named pipes."""

    answers: IO[bytes]

    def __init__(self, programs: Programs, links: Links, stack: ExitStack) -> None:
        self.stack = stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.run = [str(programs.switchsum), "run", *links.options(), "--target", "bridge", "--"]
        self.pipes = []
        for rank in range(links.ranks):
            os.mkfifo(self.directory / str(rank))
            # For reading too, so that opening does not wait for the rank.
            self.pipes.append(os.open(self.directory / str(rank), os.O_RDWR))
            stack.callback(os.close, self.pipes[-1])

    def start(self, command: list[str]) -> tuple[int, IO[bytes]]:
        """Returns the process's id and output. It is killed when the stack unwinds."""
        with (self.directory / "log").open("ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, bufsize=0
            )
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        assert process.stdout is not None
        return process.pid, process.stdout

    def read(self, output: IO[bytes]) -> bytes:
        is_ready = select.select([output], [], [], PATIENCE_SECONDS)[0]
        line = output.readline() if is_ready else b""
        if not line:
            log = (self.directory / "log").read_text(errors="replace")
            raise BenchError(f"{type(self).__name__} gave no answer:\n{log}")
        return line

    def order(self, case: Case, calls: int, warmup: int, algorithm: int = 0) -> Answer:
        text = f"{case.collective} {case.data_type} {case.size} {calls} {warmup} {algorithm}\n"
        for pipe in self.pipes:
            os.write(pipe, text.encode())
        while not (line := self.read(self.answers)).startswith(b"{"):
            pass
        answer: Answer = json.loads(line)
        return answer


class Gloo(Peer):
    def __init__(self, programs: Programs, links: Links, stack: ExitStack) -> None:
        super().__init__(programs, links, stack)
        rank = [sys.executable, str(PEERS / "gloo_rank.py"), str(self.directory)]
        _, self.answers = self.start(self.run + rank)
        # It opens the connections and their windows, and shows that all ranks are up.
        self.order(Case(links, MIB), 1, 0)

    def measure(self, case: Case) -> Answer:
        return self.order(case, case.calls, case.warmup)


class OpenMpi(Peer):
    """Open MPI over TCP alone, with `switchsum exec` as its launch agent."""

    def __init__(self, programs: Programs, links: Links, stack: ExitStack) -> None:
        super().__init__(programs, links, stack)
        rack, hosts = self.start([*self.run, "sh", "-c", "echo; exec sleep infinity"])
        for _ in range(links.ranks):
            self.read(hosts)
        enter = [str(programs.switchsum), "exec", "--rack", str(rack)]
        settings = {
            "plm_rsh_agent": " ".join([*enter, "--shell"]),
            "plm_rsh_no_tree_spawn": "1",
            "orte_tmpdir_base": str(self.directory),
            "pml": "ob1",
            "btl": "tcp,self",
            "btl_tcp_if_include": "eth0",
            "oob_tcp_if_include": "eth0",
            "coll_tuned_use_dynamic_rules": "1",
            "mpi_yield_when_idle": str(int(links.ranks > len(os.sched_getaffinity(0)))),
        }
        command = [*enter, "rank0", "--", "mpirun", "--allow-run-as-root", "--bind-to", "none"]
        command += ["--host", ",".join(f"rank{rank}" for rank in range(links.ranks))]
        command += [word for setting in settings.items() for word in ("--mca", *setting)]
        _, self.answers = self.start([*command, str(programs.mpi_rank), str(self.directory)])
        self.order(Case(links, MIB), 1, 0)
        self.best: dict[Case, int] = {}

    def best_algorithm(self, case: Case) -> int:
        """Tries them at the case's size, or at one that is already bound by the links."""
        is_slow = case.links.loss > 0 or (case.links.rate or 1000) < 1000
        size = min(case.size, (4 if is_slow else 16) * MIB)
        trial = replace(case, size=size, min_warmup=0)
        if trial not in self.best:
            candidates = list(range(len(MPI_ALGORITHMS[case.collective])))
            if case.collective == "all_reduce" and size > MIB:
                # These put a multiple of the tensor on some link.
                del candidates[1:4]
            calls = max(1, case.calls // 4)
            times: dict[int, list[float]] = {it: [] for it in candidates}
            # One short trial would pick by luck.
            for algorithm in candidates * (1 if size > MIB else 5):
                times[algorithm].append(self.order(trial, calls, calls // 10, algorithm)["time_us"])
            # Its own choice comes first, and so wins a tie.
            self.best[trial] = min(times, key=lambda it: median(times[it]))
        return self.best[trial]

    def measure(self, case: Case) -> Answer:
        algorithm = self.best_algorithm(case)
        answer = self.order(case, case.calls, case.warmup, algorithm)
        return {**answer, "algorithm": MPI_ALGORITHMS[case.collective][algorithm]}


def start(name: str, programs: Programs, links: Links, stack: ExitStack) -> Contender:
    if name == "mpi":
        return OpenMpi(programs, links, stack)
    if name == "gloo":
        return Gloo(programs, links, stack)
    for algorithm, baseline in BASELINES.items():
        if name == baseline and programs.baseline:
            return Switchsum(programs.baseline, algorithm)
    return Switchsum(programs.switchsum, name)
