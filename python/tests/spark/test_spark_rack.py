"""A whole cluster takes too long to start here; `benches/spark/check.py` runs on one."""

import subprocess
import sys

import pytest

from support import DEADLINE


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("-n 0 -- true", "not a whole number from 1 to 255"),
        ("-n 1 --memory 2 -- true", "not a size of at least 512m"),
        ("-n 1", "give the driver's command after --"),
        ("-n 1 -- no-such-program", "cannot find the program"),
    ],
)
def test_bad_arguments_start_nothing(java, arguments, words):
    command = [sys.executable, "-m", "switchsum.spark", *arguments.split()]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert ran.returncode == 2
    assert words in ran.stderr
