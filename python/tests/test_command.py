"""The `switchsum` command, as the Python package runs it."""

import signal
import subprocess
import sys

import pytest

import switchsum
from support import COMMAND, DEADLINE, ROOT, run


def test_version_is_the_packages():
    assert run("--version").stdout.split() == ["switchsum", switchsum.__version__]


def test_a_rack_runs_the_numpy_example():
    done = run("run", "-n", 3, "--", sys.executable, ROOT / "examples/average.py")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == [f"rank {it} of 3: mean 1.0" for it in range(3)]


@pytest.mark.parametrize(
    "arguments",
    [
        ["switch", "--listen", "127.0.0.1:0"],
        ["run", "-n", "1", "--", "sh", "-c", "echo ready; exec sleep 600"],
    ],
)
def test_ctrl_c_stops_the_command(arguments):
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell ignores Ctrl-C for the tests if it runs them in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert b"Traceback" not in process.communicate(timeout=DEADLINE)[1]
            assert process.returncode in (-signal.SIGINT, 128 + signal.SIGINT)
        finally:
            process.kill()
