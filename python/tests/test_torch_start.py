"""How the ranks of a process group find each other."""

import contextlib
import json
import os
import re
import socket
from datetime import timedelta

import pytest

from support import DEADLINE, ROOT, in_processes, python

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402

import switchsum.torch  # noqa: E402


def total(rank):
    tensor = torch.tensor(rank + 1)
    dist.all_reduce(tensor)
    dist.destroy_process_group()
    return tensor.item()


def starts_beside_a_neighbour(rank):
    with contextlib.ExitStack() as held:
        # If this fails, the port is taken already.
        with contextlib.suppress(OSError):
            port = int(os.environ["MASTER_PORT"]) + 1
            held.enter_context(socket.create_server(("127.0.0.1", port)))
        dist.init_process_group("switchsum", timeout=timedelta(seconds=60))
    return total(rank)


def test_the_port_after_the_masters_may_be_taken():
    assert in_processes(2, starts_beside_a_neighbour) == [3, 3]


def restarts(rank, path):
    store, totals = dist.FileStore(path, -1), []
    if rank == 1:
        # An attempt that only this rank made leaves its traces in the store.
        store.set_timeout(timedelta(seconds=0.1))
        with pytest.raises(switchsum.Error, match="first rank"):
            dist.init_process_group("switchsum", rank=1, world_size=2, store=store)
        dist.distributed_c10d._world.group_count = 0
        store.set_timeout(timedelta(seconds=60))
        store.set("has failed", "")
    store.wait(["has failed"])
    for attempt in range(3):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(attempt * rank)
        dist.init_process_group("switchsum", rank=rank, world_size=2, store=store)
        totals.append(total(rank))
    return totals


def test_ranks_meet_in_a_used_store_with_different_restart_counts(tmp_path):
    assert in_processes(2, restarts, str(tmp_path / "store")) == [[3] * 3] * 2


def meets_version_0_1(rank, old, path):
    """Rank `old` uses the store's keys as version 0.1 did."""
    store = dist.FileStore(path, -1)
    if rank != old:
        dist.init_process_group("switchsum", rank=rank, world_size=2, store=store)
        return total(rank)
    key = "0//cpu//switchsum/0/proposal/1"
    if rank == 0:
        store.set(key, json.dumps({"SWITCHSUM_JOB": os.path.basename(path)}))
    with switchsum.Group.from_env(job=json.loads(store.get(key))["SWITCHSUM_JOB"]) as group:
        return group.all_reduce(torch.tensor(rank + 1).numpy()).item()


@pytest.mark.parametrize("old", [0, 1])
def test_a_rank_of_version_0_1_is_met(switch, job, tmp_path, old):
    path = str(tmp_path / job)
    assert in_processes(2, meets_version_0_1, old, path, SWITCHSUM_SWITCH=switch) == [3, 3]


def test_rank_0_may_call_itself_localhost(rack):
    lines = rack(
        "-n 2 --target bridge",
        """
        import switchsum.torch, torch, torch.distributed as dist
        if rank == 0:
            os.environ["MASTER_ADDR"] = "localhost"
        dist.init_process_group("switchsum")
        dist.all_reduce(total := torch.tensor(rank + 1))
        say(total.item())
        dist.destroy_process_group()
        """,
    )
    assert lines == ["3", "3"]


def test_the_entry_point_registers_the_backend(tmp_path):
    project = (ROOT / "pyproject.toml").read_text()
    group, entry = re.search(r'entry-points."(.*)"]\n(.*)', project).groups()
    (tmp_path / "declared-0.dist-info").mkdir()
    (tmp_path / "declared-0.dist-info/METADATA").write_text("Name: declared\n")
    entry = entry.replace('"', "")
    (tmp_path / "declared-0.dist-info/entry_points.txt").write_text(f"[{group}]\n{entry}\n")
    script = f"""
import importlib.metadata, sys, torch.distributed as dist
sys.path.append({str(tmp_path)!r})
if not hasattr(dist.Backend, "_ensure_backend_registered"):
    # This PyTorch reads no entry points.
    importlib.metadata.entry_points(group="torch.distributed.backends")["switchsum"].load()()
dist.init_process_group("switchsum", rank=0, world_size=1, store=dist.HashStore())
print(type(dist.group.WORLD).__module__)
"""
    output, errors = python(script).communicate(timeout=DEADLINE)
    assert output == "switchsum.torch._backend\n", errors
