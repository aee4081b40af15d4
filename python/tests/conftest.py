import os
import subprocess
import sys
import textwrap
import uuid

import pytest

import switchsum
from support import COMMAND, on_each, run

# Ranks share the machine's cores, and the tests choose their own switches.
os.environ["OMP_NUM_THREADS"] = "1"
for name in [it for it in os.environ if it.startswith("SWITCHSUM_")]:
    del os.environ[name]
# Ranks on one host would bypass the switch. A test of shared memory asks for it.
os.environ["SWITCHSUM_SHM"] = "0"


def _failed_if_skipped(report):
    """CI sets `FAIL_ON_SKIP`, as it has all that the Python tests need."""
    if report.skipped and os.environ.get("FAIL_ON_SKIP"):
        report.outcome, report.longrepr = "failed", f"CI must not skip: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _failed_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _failed_if_skipped((yield))


@pytest.fixture(scope="session")
def rack():
    """Runs a script as each rank of `switchsum run OPTIONS`, and gives their lines, sorted."""
    probe = run("run", "-n", 1, "--target", "bridge", "--", "true")
    if "forbids user namespaces" in probe.stderr:
        pytest.skip("this system forbids user namespaces")
    assert probe.returncode == 0, probe.stderr

    def rack(options, script):
        # In one write, so that the ranks' lines do not interleave.
        prelude = (
            "import os, numpy as np, switchsum\n"
            "rank = int(os.environ['RANK'])\n"
            "def say(*words): os.write(1, ' '.join(map(str, words)).encode() + b'\\n')\n"
        )
        command = [sys.executable, "-c", prelude + textwrap.dedent(script)]
        done = run("run", "--timeout", 60, *options.split(), "--", *command)
        assert done.returncode == 0, done.stderr
        return sorted(done.stdout.splitlines())

    return rack


@pytest.fixture(scope="session")
def switch():
    """The address of a switch on loopback."""
    command = [*COMMAND, "switch", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


@pytest.fixture
def job():
    return uuid.uuid4().hex


@pytest.fixture
def join(switch, job):
    """Makes all the ranks of a job in this process."""
    made = []

    def join(size, **settings):
        settings = {"switch": switch, "job": job, "timeout": 60, "shm": False, **settings}
        groups = on_each(range(size), lambda rank: switchsum.Group(rank, size, **settings))
        made.extend(groups)
        return groups

    yield join
    for group in made:
        group.abort("the test is over")
        group.close()
