"""Timeouts, the monitored barrier, the profiler, and groups that have another backend too."""

import time
from datetime import timedelta

import pytest

from support import in_processes

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402

import switchsum.torch  # noqa: E402

SHORT = timedelta(seconds=0.2)


def outcome(call, is_late):
    """The error of a call. A late rank makes none, and stays until the others have theirs."""
    store, error = dist.distributed_c10d._get_default_store(), None
    if not is_late:
        with pytest.raises(switchsum.Error) as caught:
            call()
        error = caught.value
    store.add("outcomes", 1)
    while store.add("outcomes", 0) < dist.get_world_size():
        time.sleep(0.01)
    store.add("gone", 1)
    while dist.get_rank() == 0 and store.add("gone", 0) < dist.get_world_size():
        time.sleep(0.01)
    return error and (error.kind, str(error))


def monitors(rank):
    dist.init_process_group("switchsum")
    group = dist.new_group([1, 2, 3, 4])
    # The oldest PyTorch keeps `dist.monitored_barrier` for Gloo by name.
    dist.group.WORLD.monitored_barrier(timedelta(seconds=60))
    assert dist.group.WORLD.group.timeout == 600
    return outcome(lambda: group.monitored_barrier(SHORT, wait_all_ranks=True), rank in (0, 2, 4))


def test_a_monitored_barrier_tells_those_who_came_who_did_not():
    outcomes = in_processes(5, monitors)
    reason = "ranks 2, 4 did not reach monitored_barrier within 0.2 s"
    assert outcomes[1] == ("timeout", reason)
    assert reason in outcomes[3][1]


def times_out(rank, how):
    dist.init_process_group("switchsum")
    group, options = dist.group.WORLD, dist.BarrierOptions()
    options.timeout = timedelta(seconds=60)
    group.barrier(options).wait()
    assert group.group.timeout == 600
    options.timeout = SHORT
    if how == "barrier":
        return outcome(lambda: group.barrier(options).wait(), rank == 1)
    group.set_timeout(SHORT)
    return outcome(lambda: dist.all_reduce(torch.ones(1)), rank == 1)


@pytest.mark.parametrize("how", ["barrier", "set_timeout"])
def test_a_timeout_names_the_late_rank(how):
    kind, message = in_processes(2, times_out, how)[0]
    assert kind == "timeout"
    assert "after 0.2 s waiting for rank 1" in message


def profiles(rank):
    dist.init_process_group("switchsum")
    with torch.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(3, 4))
        dist.all_gather([torch.ones(5), torch.ones(5)], torch.ones(5), async_op=True).wait()
        (dist.recv if rank else dist.send)(torch.ones(7), 1 - rank)
    return [(it.name, it.input_shapes) for it in profile.events() if "switchsum" in it.name]


def test_calls_appear_in_the_profiler_with_their_sizes():
    both = [("switchsum:all_reduce", [[3, 4]]), ("switchsum:all_gather", [[5]])]
    expected = [[*both, (f"switchsum:{it}", [[7]])] for it in ("send", "recv")]
    assert in_processes(2, profiles) == expected


def mixes(rank, backends):
    try:
        dist.init_process_group(backends)
    except NotImplementedError as error:
        return str(error)
    tensor, names = torch.tensor([rank + 1.0]), [None, None]
    dist.all_reduce(tensor)
    dist.all_gather_object(names, rank)
    (dist.recv if rank else dist.send)(tensor, **({} if rank else {"dst": 1}))
    dist.monitored_barrier()
    dist.barrier()
    cpu, cuda = (dist.group.WORLD._get_backend(torch.device(it)) for it in ("cpu", "cuda"))
    result = tensor.item(), names, cpu.group.stats.calls, cuda.name()
    dist.destroy_process_group()
    return result


@pytest.mark.parametrize("backends", ["cpu:switchsum,cuda:gloo", "cuda:gloo,cpu:switchsum"])
def test_another_backend_may_serve_another_device(backends):
    outcomes = in_processes(2, mixes, backends)
    if torch.__version__ < "2.8":
        assert all("cannot put a backend that is written in Python" in it for it in outcomes)
    else:
        assert outcomes == [(3, [0, 1], 4, "gloo")] * 2
