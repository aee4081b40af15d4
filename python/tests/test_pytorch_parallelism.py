"""Ways of training that need more than all-reduce, each against Gloo in a run of its own.

These are not among the tests for the oldest PyTorch, whose Gloo hangs in them.
"""

import pytest

from support import in_processes

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch import nn  # noqa: E402

import switchsum.torch  # noqa: E402, F401

RANKS, STEPS = 3, 4


def pipeline(rank):
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    layer = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    stage = PipelineStage(layer, rank, RANKS, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.MSELoss())
    inputs, targets = torch.randn(2, 16, 8)

    def step():
        losses = []
        schedule.step(*[inputs] * (rank == 0), target=targets, losses=losses)
        return sum(losses) if losses else layer[0].weight.grad.norm()

    return layer, step


def sparse_embeddings(rank):
    layers = nn.Sequential(nn.EmbeddingBag(50, 8, sparse=True), nn.Linear(8, 1))
    model, words = nn.parallel.DistributedDataParallel(layers), torch.randint(50, (6, 3))

    def step():
        (loss := (model(words) - rank).square().mean()).backward()
        assert layers[0].weight.grad.is_sparse
        return loss

    return model, step


def differentiable_collectives(rank):
    from torch.distributed.nn import functional

    layer, inputs = nn.Linear(4, 4), torch.randn(RANKS, 4)

    def step():
        hidden = layer(inputs)
        hidden = functional.all_to_all_single(torch.empty(RANKS, 4), hidden).tanh()
        hidden = sum(functional.all_gather(hidden)) + hidden
        share = functional.reduce_scatter(torch.empty(4), list(hidden))
        share = functional.all_reduce(share.tanh()) + functional.broadcast(share.sin(), 1)
        (loss := share.square().mean()).backward()
        return loss

    return layer, step


def trains(rank, backend):
    dist.init_process_group(backend)
    losses = []
    for way in (pipeline, sparse_embeddings, differentiable_collectives):
        torch.manual_seed(rank)
        model, step = way(rank)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(STEPS):
            optimizer.zero_grad()
            losses.append(step().item())
            optimizer.step()
    assert {it[0] for it in dist.distributed_c10d._world.pg_map.values()} == {backend}
    dist.barrier()
    return losses


def test_pipelines_sparse_embeddings_and_backward_collectives_match_gloo(switch, job):
    ours = in_processes(RANKS, trains, "switchsum", SWITCHSUM_SWITCH=switch, SWITCHSUM_JOB=job)
    torch.testing.assert_close(ours, in_processes(RANKS, trains, "gloo"), rtol=1e-5, atol=1e-6)
    assert all(len(set(it)) == 3 * STEPS for it in ours), "some model does not learn"
