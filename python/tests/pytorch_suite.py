"""Runs PyTorch's `distributed_test` with switchsum in the place of another backend.

    python pytorch_suite.py BACKEND PATTERN

The suite chooses its tests by the backend's name. It is told BACKEND, and gets a switchsum group
whenever it asks for one of those. The last line is a JSON object of each test's outcome.
"""

import json
import multiprocessing
import os
import re
import sys
import tempfile
import unittest

name, pattern = sys.argv[1:]
del sys.argv[1:]
scratch = tempfile.TemporaryDirectory()
os.environ.update(BACKEND=name, WORLD_SIZE="3", TEMP_DIR=scratch.name, CUDA_VISIBLE_DEVICES="")

import torch._dynamo  # noqa: E402, F401
import torch.distributed as dist  # noqa: E402
from torch.testing._internal import common_distributed  # noqa: E402

import switchsum.torch  # noqa: E402, F401


def with_switchsum(make):
    def replacement(*arguments, **options):
        return make(*arguments, **{**options, "backend": "switchsum"})

    return replacement


dist.init_process_group = with_switchsum(dist.init_process_group)
dist.new_group = with_switchsum(dist.new_group)
# These tests ask for 8 ranks, and need 3.
common_distributed.skip_if_small_worldsize = lambda test: test

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # A spawned rank would import PyTorch anew.
        self._start_processes(multiprocessing.get_context("fork").Process)

    def run_test(self, test, pipe):
        if test == "test_get_backend":
            distributed_test.BACKEND = "switchsum"
        super().run_test(test, pipe)


tests = unittest.TestLoader().loadTestsFromTestCase(Suite)
tests = [it for it in tests if re.search(pattern, it._testMethodName)]
result = unittest.TextTestRunner().run(unittest.TestSuite(tests))
outcomes = {it._testMethodName: "passed" for it in tests}
for outcome, cases in [("skipped", result.skipped), ("failed", result.errors + result.failures)]:
    outcomes.update((it._testMethodName, outcome) for it, _ in cases)
print(json.dumps(outcomes))
