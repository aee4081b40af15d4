"""The ways to run a collective, each in a rack of its own with the same links."""

import json
import os
import select
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol

from . import mpi_algorithms
from .cases import BASELINES, MIB, STEPS, Case, Links
from .mpi_algorithms import OWN_CHOICE, Algorithm

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 300
# A peer whose small calls are slow makes only as many as fit in this.
TURN_SECONDS = 0.25
# An algorithm whose first trial is within this factor of the best has two longer ones.
CLOSE = 1.25

# Runs its arguments, and from rank 0 kills the first server a little later.
KILL_SERVER = (
    "[ $RANK = 0 ] && sleep 0.7 && \"$0\" exec --shell server0 'kill -9 $SWITCHSUM_SWITCH_PID' & "
    'exec "$0" "$@"'
)

Answer = dict[str, Any]
# Each contender's turns at each case.
Answers = dict[Case, dict[str, list[Answer]]]


class BenchError(Exception):
    """The comparison cannot go on."""


@dataclass(frozen=True)
class Programs:
    switchsum: Path
    mpi_rank: Path
    baseline: Path | None
    # A folder that holds our Python package, if a case needs it.
    package: Path | None


def open_mpi(name: str) -> str:
    """One of Open MPI's programs. Debian gives them a suffix, as MPICH's have the same names."""
    if found := shutil.which(f"{name}.openmpi") or shutil.which(name):
        return found
    raise BenchError("Open MPI is missing; install openmpi-bin and libopenmpi-dev")


class Contender(Protocol):
    def measure(self, case: Case) -> Answer:
        """Times the case once. The answer has at least `time_us` and `wrong`."""


class Switchsum:
    """`switchsum bench`, through the emulator or with no switch on a bridge."""

    def __init__(self, program: Path, algorithm: str) -> None:
        self.program, self.algorithm = str(program), algorithm

    def flags(self, case: Case) -> str:
        """Those that a case does not need are left out, as a baseline may be older than they."""
        flags = f"--algorithm {self.algorithm} -d {case.data_type} --json -e {case.size}"
        # The peers' connections stay open between turns. A first size of 1 MiB opens ours.
        flags += f" -b {MIB} -i {case.size - MIB}" if case.size > MIB else f" -b {case.size}"
        if case.zeros or case.bits < 32:
            # In one batch: the burst that a link saves up between batches would flatter these.
            flags += f" --zeros {case.zeros}" if case.zeros else f" --bits {case.bits}"
            flags += f" -m {case.calls} -z 2 -n 1 -w 0"
        else:
            flags += f" -n {case.calls} -w {case.warmup}"
        return flags + (
            "" if case.collective == "all_reduce" else f" --collective {case.collective}"
        )

    def measure(self, case: Case) -> Answer:
        has_switch = self.algorithm in ("auto", "switch") and not case.servers
        rack = [*case.links.options(), "--target", "emulator" if has_switch else "bridge"]
        if case.servers:
            rack += ["--servers", str(case.servers)]
        if case.slots:
            rack += ["--slots", str(case.slots), "--switch-memory", "64M"]
        bench = [self.program, "bench", *self.flags(case).split()]
        if case.first_server == "slow":
            rack += ["--rate", f"server0={(case.links.rate or 0) // 10}mbit"]
        elif case.first_server == "killed":
            bench = ["sh", "-c", KILL_SERVER, *bench]
        command = [self.program, "run", *rack, "--", *bench]
        ran = subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=TIMEOUT_SECONDS
        )
        if ran.returncode != 0:
            raise BenchError(f"{shlex.join(command)} failed:\n{ran.stderr}")
        if case.first_server == "killed" and "go on directly" not in ran.stderr:
            raise BenchError(f"{shlex.join(command)} did not lose its server:\n{ran.stderr}")
        row = json.loads(ran.stdout.splitlines()[-1])
        path = row.get("path", row["algorithm"])
        if self.algorithm not in ("auto", path):
            raise BenchError(f"{shlex.join(command)} took the path {path}")
        keys = ("time_us", "wrong", "retransmits", "slots", "lanes", "bytes_sent")
        return {"path": path, **{key: row[key] for key in keys}}


class Peer:
    """Ranks that take long to start, and so stay up and wait for orders on named pipes."""

    answers: IO[bytes]

    def __init__(
        self, programs: Programs, links: Links, stack: ExitStack, target: str = "bridge"
    ) -> None:
        self.stack = stack
        # Open MPI's shared memory is files in here, which a killed rank would leave behind.
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.run = [str(programs.switchsum), "run", *links.options(), "--target", target, "--"]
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
        is_ready = select.select([output], [], [], TIMEOUT_SECONDS)[0]
        line = output.readline() if is_ready else b""
        if not line:
            log = (self.directory / "log").read_text(errors="replace")
            raise BenchError(f"{type(self).__name__} gave no answer:\n{log}")
        return line

    def order(self, case: Case, calls: int, warmup: int, algorithm: str = "") -> Answer:
        text = f"{case.collective} {case.data_type} {case.size} {calls} {warmup} {algorithm}\n"
        for pipe in self.pipes:
            os.write(pipe, text.encode())
        while not (line := self.read(self.answers)).startswith(b"{"):
            pass
        answer: Answer = json.loads(line)
        return answer

    def take_turn(self, case: Case, algorithm: str = "") -> Answer:
        calls, warmup, wrong = case.calls, case.warmup, 0
        if case.size < MIB:
            first = self.order(case, 3, 1, algorithm)
            calls = max(10, min(calls, int(TURN_SECONDS * 1e6 / first["time_us"])))
            warmup, wrong = calls // 10, first["wrong"]
        answer = self.order(case, calls, warmup, algorithm)
        return {**answer, "calls": calls, "wrong": answer["wrong"] + wrong}


class PyTorch(Peer):
    """Ranks of `torch.distributed`, on Gloo or on our backend."""

    def __init__(self, programs: Programs, links: Links, stack: ExitStack, backend: str) -> None:
        super().__init__(programs, links, stack, "bridge" if backend == "gloo" else "emulator")
        folders = os.pathsep.join(str(it) for it in (ROOT, programs.package) if it)
        rank = [
            "env",
            f"PYTHONPATH={folders}",
            sys.executable,
            "-m",
            f"{__package__}.peers.torch_rank",
        ]
        _, self.answers = self.start([*self.run, *rank, str(self.directory), backend])
        # It opens the connections and their windows, and shows that all ranks are up.
        self.order(Case(links, MIB), 1, 0)

    def measure(self, case: Case) -> Answer:
        return self.take_turn(case)


class OpenMpi(Peer):
    """Open MPI with `switchsum exec` as its launch agent: TCP, and shared memory within a host."""

    def __init__(
        self, programs: Programs, links: Links, stack: ExitStack, is_preloaded: bool = False
    ) -> None:
        super().__init__(programs, links, stack, "emulator" if is_preloaded else "bridge")
        self.is_preloaded = is_preloaded
        script = "echo $(uname -n) $SWITCHSUM_SWITCH; exec sleep infinity"
        rack, hosts = self.start([*self.run, "sh", "-c", script])
        # A host is named once for each of its ranks, and neighbouring ranks share one.
        lines = [self.read(hosts).decode().split() for _ in range(links.ranks)]
        names = sorted((it[0] for it in lines), key=lambda name: (len(name), name))
        enter = [str(programs.switchsum), "exec", "--rack", str(rack)]
        settings = {
            "plm_rsh_agent": " ".join([*enter, "--shell"]),
            "plm_rsh_no_tree_spawn": "1",
            "orte_tmpdir_base": str(self.directory),
            "pml": "ob1",
            "btl": "tcp,vader,self",
            "btl_vader_backing_directory": str(self.directory),
            "btl_tcp_if_include": "eth0",
            "oob_tcp_if_include": "eth0",
            "coll_tuned_use_dynamic_rules": "1",
            "mpi_yield_when_idle": str(int(links.ranks > len(os.sched_getaffinity(0)))),
        }
        command = [*enter, names[0], "--", open_mpi("mpirun"), "--allow-run-as-root"]
        command += ["--bind-to", "none", "--host", ",".join(names)]
        command += [word for setting in settings.items() for word in ("--mca", *setting)]
        if is_preloaded:
            library = programs.switchsum.with_name("libswitchsum_mpi.so")
            if not library.is_file():
                raise BenchError(f"{library} is missing; build switchsum-mpi too")
            command += ["-x", f"LD_PRELOAD={library}", "-x", f"SWITCHSUM_SWITCH={lines[0][1]}"]
        _, self.answers = self.start([*command, str(programs.mpi_rank), str(self.directory)])
        first = self.order(Case(links, MIB), 1, 0, OWN_CHOICE.words("all_reduce"))
        # The hosts are one machine, so nothing but Open MPI's own view keeps their memory apart.
        if first["hosts"] != (links.hosts or links.ranks):
            raise BenchError(f"Open MPI sees {first['hosts']} hosts in {links}")
        self.best: dict[Case, Algorithm] = {}

    def best_algorithm(self, case: Case) -> Algorithm:
        """Tries them on f32, at the case's size or at one that is already bound by the links."""
        links = case.links
        is_slow = links.loss > 0 or (links.rate or 1000) < 1000
        size = min(case.size, (4 if is_slow else 16 if links.rate else 64) * MIB)
        trial = Case(links, size, collective=case.collective)
        if trial not in self.best:

            def try_once(algorithm: Algorithm, calls: int) -> float:
                words, calls = algorithm.words(case.collective), max(1, calls)
                return float(self.order(trial, calls, calls // 10, words)["time_us"])

            times = {it: try_once(it, trial.calls // 4) for it in mpi_algorithms.candidates(trial)}
            ranked = sorted(times, key=times.__getitem__)
            close = [it for it in ranked[:3] if times[it] < CLOSE * times[ranked[0]]]
            # One short trial would pick by luck.
            if len(close) > 1:
                close.sort(key=lambda it: min(try_once(it, trial.calls // 2) for _ in range(2)))
            self.best[trial] = close[0]
        return self.best[trial]

    def measure(self, case: Case) -> Answer:
        algorithm = OWN_CHOICE if self.is_preloaded else self.best_algorithm(case)
        answer = self.take_turn(case, algorithm.words(case.collective))
        return {**answer, "algorithm": algorithm.name}


class Contenders:
    """Those on one kind of links. Each starts at its first turn, and stops with the stack."""

    def __init__(self, programs: Programs, links: Links, stack: ExitStack) -> None:
        self.programs, self.links, self.stack = programs, links, stack
        self.running: dict[str, Contender] = {}

    def start(self, name: str) -> Contender:
        programs = self.programs
        if name in ("mpi", "preload"):
            return OpenMpi(programs, self.links, self.stack, name == "preload")
        if name in ("gloo", "switchsum"):
            return PyTorch(programs, self.links, self.stack, name)
        for algorithm, baseline in BASELINES.items():
            if name == baseline and programs.baseline:
                return Switchsum(programs.baseline, algorithm)
        return Switchsum(programs.switchsum, name)

    def measure(self, name: str, case: Case) -> Answer:
        name = "switchsum" if name == "auto" and case.collective in STEPS else name
        if name not in self.running:
            self.running[name] = self.start(name)
        answer = self.running[name].measure(case)
        if answer["wrong"]:
            raise BenchError(f"{name} got {answer['wrong']} elements wrong in {case}")
        return answer
