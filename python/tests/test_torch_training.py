"""Training with DDP through the backend and through the hook."""

import gzip
import json
import os
import signal
import struct
import sys
import threading

import numpy as np
import pytest

from support import ROOT, in_processes, run

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402

import switchsum.torch  # noqa: E402


@pytest.fixture
def ranks(switch, job):
    def ranks(size, work, *arguments, shm="0"):
        variables = {"SWITCHSUM_SWITCH": switch, "SWITCHSUM_JOB": job, "SWITCHSUM_SHM": shm}
        return in_processes(size, work, *arguments, **variables)

    return ranks


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(20, 300), nn.Tanh(), nn.Linear(300, 300), nn.Linear(300, 1))


def batch(step, rank):
    return torch.randn(8, 20, generator=torch.Generator().manual_seed(100 * step + rank))


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().numpy()


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for inputs in batches:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
    return weights(model)


def wrapped(rank, path="backend", **options):
    if not dist.is_initialized():
        dist.init_process_group("switchsum" if path == "backend" else "gloo")
    model = DistributedDataParallel(network(rank), **{"bucket_cap_mb": 0.1, **options})
    if path == "hook":
        model.register_comm_hook(switchsum.Group.from_env(), switchsum.torch.allreduce_hook)
    if path == "feedback":
        state = switchsum.torch.ErrorFeedback(switchsum.Group.from_env(), bits=8)
        model.register_comm_hook(state, switchsum.torch.allreduce_hook)
    if path == "hook on a process group":
        group = dist.new_group(backend="switchsum")
        model.register_comm_hook(group, switchsum.torch.allreduce_hook)
    return model


def trains(rank, path):
    model = wrapped(rank, path, find_unused_parameters=path == "backend")
    return train(model, [batch(step, rank) for step in range(4)])


@pytest.mark.parametrize(
    ("path", "shm"),
    [("backend", "0"), ("backend", "1"), ("hook", "0"), ("hook on a process group", "1")],
)
def test_ddp_learns_what_one_process_learns_from_all_the_data(ranks, path, shm):
    first, *others = ranks(3, trains, path, shm=shm)
    whole = [torch.cat([batch(step, rank) for rank in range(3)]) for step in range(4)]
    np.testing.assert_allclose(first, train(network(0), whole), rtol=0, atol=1e-6)
    assert all(it.tobytes() == first.tobytes() for it in others)


def trains_compiled(rank, path):
    model = torch.compile(wrapped(rank, path, bucket_cap_mb=None), backend="aot_eager")
    return train(model, [batch(step, rank) for step in range(3)])


@pytest.mark.parametrize("path", ["backend", "hook"])
def test_a_compiled_ddp_model_learns_the_same(ranks, path):
    whole = [torch.cat([batch(step, rank) for rank in range(2)]) for step in range(3)]
    for outcome in ranks(2, trains_compiled, path):
        np.testing.assert_allclose(outcome, train(network(0), whole), rtol=0, atol=1e-6)


def joins_unevenly(rank):
    model = wrapped(rank)
    with model.join(divide_by_initial_world_size=False):
        train(model, [batch(step, rank) for step in range(1 + 2 * rank)])
    return weights(model)


def test_ranks_may_have_uneven_inputs(ranks):
    batches = [torch.cat([batch(0, 0), batch(0, 1)]), batch(1, 1), batch(2, 1)]
    for outcome in ranks(2, joins_unevenly):
        np.testing.assert_allclose(outcome, train(network(0), batches), rtol=0, atol=1e-6)


def compresses(rank):
    dist.init_process_group("switchsum")
    outcomes = []
    for group in [None, dist.new_group(backend="gloo")]:
        model = wrapped(rank, process_group=group, bucket_cap_mb=25)
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        outcomes.append(train(model, [batch(step, rank) for step in range(4)]))
    return outcomes


def test_a_hook_may_wait_for_a_collective_inside_a_callback(ranks):
    ours, gloos = ranks(2, compresses)[0]
    np.testing.assert_allclose(ours, gloos, rtol=0, atol=1e-5)


def overflows(rank):
    model, scaler = wrapped(rank), torch.amp.GradScaler("cpu", init_scale=8.0)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    history = []

    def spoil(gradient):
        gradient = gradient.clone()
        if (rank, len(history)) == (1, 1):
            gradient[7, 7] = torch.inf
        return gradient

    model.module[2].weight.register_hook(spoil)
    for step in range(3):
        before = weights(model)
        optimizer.zero_grad()
        scaler.scale(model(batch(step, rank)).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((bool((weights(model) != before).any()), scaler.get_scale()))
    return history


def test_an_inf_on_one_rank_skips_the_step_on_all(ranks):
    assert ranks(3, overflows) == [[(True, 8.0), (False, 4.0), (True, 4.0)]] * 3


def sums_one_gradient(rank):
    """How far the mean of 30 steps' gradients is from the right one, and one step's is."""
    model, alone = wrapped(rank, "feedback"), network(0)
    alone(torch.cat([batch(0, 0), batch(0, 1)])).square().mean().backward()

    def step(scale=1.0):
        model.zero_grad()
        (scale * model(batch(0, rank)).square().mean()).backward()
        return model.module[2].weight.grad - alone[2].weight.grad

    # The first step's buckets are dealt anew. The second overflows in only one of the new ones.
    step()
    spoiler = model.module[0].bias.register_hook(lambda it: it * torch.inf if rank else it)
    step(1e20)
    spoiler.remove()
    errors = torch.stack([step() for _ in range(30)])
    return float(errors.mean(0).norm()), float(errors[0].norm())


def test_the_hook_carries_rounding_errors_over_but_not_from_a_step_that_overflowed(ranks):
    first, second = ranks(2, sums_one_gradient)
    assert first == second
    of_the_mean, of_one = first
    # Independent errors would shrink only by the square root of 30.
    assert 0 < 20 * of_the_mean < of_one < 1


def loses_a_rank(rank, path, layer):
    model = wrapped(rank, path)
    train(model, [batch(step, rank) for step in range(3)])
    loss = model(batch(3, rank)).sum()
    dist.barrier()
    if rank == 1:

        def die(_):
            # Long enough for the buckets of later layers to go through.
            threading.Event().wait(0.3)
            os.kill(os.getpid(), signal.SIGKILL)

        model.module[layer].weight.register_hook(die)
    with pytest.raises(RuntimeError) as caught:
        loss.backward()
    return str(caught.value)


@pytest.mark.parametrize(
    ("path", "layer", "shm"), [("backend", 3, "0"), ("backend", 0, "1"), ("hook", 0, "0")]
)
def test_a_killed_rank_is_named_from_inside_backward(ranks, path, layer, shm):
    first, killed, last = ranks(3, loses_a_rank, path, layer, shm=shm)
    assert killed == -signal.SIGKILL
    assert "rank 1" in first
    assert "rank 1" in last


def is_interrupted(rank):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    model, gloo = wrapped(rank), dist.new_group(backend="gloo")
    if rank == 0:
        loss = model(batch(0, 0)).sum()
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            loss.backward()
    dist.barrier(gloo)
    with pytest.raises(switchsum.Error) as caught:
        dist.all_reduce(torch.ones(1))
    return str(caught.value)


def test_ctrl_c_ends_a_backward_pass_that_waits_for_a_late_rank(ranks):
    assert "rank 0 gave up: interrupted" in ranks(2, is_interrupted)[1]


def test_the_example_learns_and_writes_a_timeline(tmp_path):
    # In class k, row 2k is bright.
    rng = np.random.default_rng(0)
    for split, count in [("train", 1281), ("t10k", 101)]:
        labels = rng.integers(0, 10, count, "u1")
        images = rng.integers(0, 64, (count, 28, 28), "u1")
        images[np.arange(count), 2 * labels] = 255
        for name, array in [("images-idx3", images), ("labels-idx1", labels)]:
            header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
            packed = gzip.compress(header + array.tobytes(), 1)
            (tmp_path / f"{split}-{name}-ubyte.gz").write_bytes(packed)
    example, trace = ROOT / "examples/fashion_mnist.py", tmp_path / "trace.json"
    options = ["--data", tmp_path, "--timeline", trace, "--bits", 8]
    done = run("run", "-n", 2, "--", sys.executable, example, *options)
    assert done.returncode == 0, done.stderr
    assert "test accuracy 100.00%" in done.stdout
    first, second = (it.split()[-1] for it in done.stdout.splitlines() if "weights" in it)
    assert first == second
    spans = [it for it in json.loads(trace.read_text())["traceEvents"] if it["ph"] == "X"]
    assert sum(it["name"] == "backward" for it in spans) == 2 * 20
    assert sum(it["name"].startswith("all-reduce") for it in spans) > 2 * 20
