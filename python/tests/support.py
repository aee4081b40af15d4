"""Ways to run ranks: as threads, as processes, and in a rack."""

import multiprocessing
import os
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: Where cargo has put libswitchsum.so and libswitchsum_mpi.so.
C_LIBRARIES = Path(os.environ.get("C_LIBRARIES", ROOT / "target/debug"))
COMMAND = [sys.executable, "-m", "switchsum"]
#: Seconds after which a test is taken to hang.
DEADLINE = 120


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def on_each(items, work):
    """`work(item)` for all items at once, in threads."""
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def _rank_main(work, variables, arguments, results):
    os.environ.update(variables)
    try:
        results.send((True, work(int(variables["RANK"]), *arguments)))
    except BaseException:
        results.send((False, traceback.format_exc()))


def in_processes(size, work, *arguments, **variables):
    """`work(rank, *arguments)` in one process a rank. A rank that died gives its exit code."""
    # The server imports PyTorch once for all tests, which saves each rank several seconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "torch._dynamo", "switchsum.torch"])
    variables = {
        "WORLD_SIZE": str(size),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "GLOO_SOCKET_IFNAME": "lo",
        **variables,
    }
    ranks = []
    try:
        for rank in range(size):
            reader, writer = context.Pipe(duplex=False)
            own = {**variables, "RANK": str(rank)}
            process = context.Process(target=_rank_main, args=(work, own, arguments, writer))
            process.start()
            writer.close()
            ranks.append((process, reader))
        outcomes = [_outcome(*it) for it in ranks]
    finally:
        for process, _ in ranks:
            process.kill()
            process.join()
    failures = [f"rank {rank}: {it}" for rank, (ok, it) in enumerate(outcomes) if not ok]
    assert not failures, "\n".join(failures)
    return [value for _, value in outcomes]


def _outcome(process, reader):
    if not reader.poll(DEADLINE):
        return False, "it hangs"
    try:
        return reader.recv()
    except EOFError:
        process.join()
        return True, process.exitcode


def python(script, **variables):
    """Starts an interpreter on `script`."""
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(*arguments, **options):
    """Runs the `switchsum` command to its end."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, **options)
