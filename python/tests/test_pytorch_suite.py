"""PyTorch's own tests of `torch.distributed`, on our backend."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

#: Those of monitored_barrier expect Gloo's sentences; test_torch_waiting.py has ours.
AS_GLOO = ("gloo", "^(?!test_monitored_barrier)")


@pytest.mark.parametrize(
    ("backend", "pattern", "shm", "least"),
    [(*AS_GLOO, "0", 100), ("mpi", "all_to_all", "1", 12)],
    ids=["as Gloo", "as MPI, for all-to-all"],
)
def test_none_fails(switch, backend, pattern, shm, least):
    command = [sys.executable, Path(__file__).with_name("pytorch_suite.py"), backend, pattern]
    settings = {"SWITCHSUM_SWITCH": switch, "SWITCHSUM_SHM": shm}
    done = subprocess.run(
        command, env={**os.environ, **settings}, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout.splitlines()[-1])
    assert [name for name, it in outcomes.items() if it == "failed"] == [], done.stderr[-20_000:]
    assert list(outcomes.values()).count("passed") >= least
