"""The `torch.distributed` backend, against Gloo."""

import os
from datetime import timedelta

import pytest

from support import free_port, in_processes

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch.distributed import ReduceOp  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.tensor import Shard, distribute_tensor  # noqa: E402

import switchsum.torch  # noqa: E402

RANKS = 3
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
OTHERS = [torch.int32, torch.int64, torch.int8, torch.uint8, torch.bool]
SHAPES = {"plain": (6, 100), "strided": (6, 100), "empty": (0,), "scalar": ()}


def laid_out(tensor, layout):
    return tensor.mT.contiguous().mT if layout == "strided" else tensor.clone()


def collective(name):
    """By the name that this version of PyTorch has for it."""
    older = {
        "all_gather_single": "all_gather_into_tensor",
        "reduce_scatter_single": "reduce_scatter_tensor",
    }
    return getattr(dist, name, None) or getattr(dist, older[name])


def results(group, inputs, layout, op, is_async):
    """Every collective's output on this rank. `inputs` has one tensor for each rank."""
    options, works, outputs = {"group": group, "async_op": is_async}, [], {}

    def own():
        return laid_out(inputs[dist.get_rank()], layout)

    def call(name, output, *arguments, **more):
        works.append(collective(name)(output, *arguments, **more, **options))
        outputs[name] = output

    call("all_reduce", own(), op)
    call("reduce", own(), dst=1, op=op)
    joined = torch.cat(torch.atleast_1d(inputs))
    if group is None:
        call("reduce_scatter", own(), [laid_out(it, layout) for it in inputs], op)
        call("reduce_scatter_single", torch.atleast_1d(own()), joined, op)
    else:
        # The oldest Gloo's reduce-scatter takes no list, and always sums.
        dist.all_reduce(joined, op, group)
        share = joined.tensor_split(RANKS)[dist.get_rank()]
        outputs.update(reduce_scatter=share.view(inputs[0].shape), reduce_scatter_single=share)
    if op == ReduceOp.SUM:
        call("broadcast", own(), src=2)
        call("all_gather", [own() for _ in inputs], own())
        whole = laid_out(torch.zeros_like(torch.cat(torch.atleast_1d(inputs))), layout)
        call("all_gather_single", whole, torch.atleast_1d(own()))
        call("scatter", own(), [it.clone() for it in inputs] if dist.get_rank() == 1 else None, 1)
    assert all(work.wait() if is_async else work is None for work in works)
    if dist.get_rank() != 1:
        # Gloo leaves partial sums there.
        unreduced = outputs.pop("reduce")
        assert group is not None or torch.equal(unreduced, inputs[dist.get_rank()])
    return outputs


def agrees_with_gloo(rank):
    dist.init_process_group("switchsum")
    gloo = dist.new_group(backend="gloo")
    torch.manual_seed(rank)
    compared = 0
    for index, dtype in enumerate(FLOATS + OTHERS):
        for layout, shape in SHAPES.items():
            if dtype.is_floating_point:
                inputs = [(torch.rand(shape, dtype=torch.float64) * 2 - 1) for _ in range(RANKS)]
            else:
                top = 2 if dtype == torch.bool else torch.iinfo(dtype).max
                inputs = [torch.randint(top, shape) for _ in range(RANKS)]
            inputs = [it.to(dtype) for it in inputs]
            for op in [ReduceOp.SUM, ReduceOp.MIN, ReduceOp.MAX]:
                ours = results(None, inputs, layout, op, is_async=index % 2 == 0)
                # Gloo takes some strided tensors for contiguous ones, and adds bools as bytes.
                gloo_op = ReduceOp.MAX if dtype == torch.bool and op == ReduceOp.SUM else op
                theirs = results(gloo, inputs, "plain", op, is_async=False)
                if gloo_op != op:
                    theirs |= results(gloo, inputs, "plain", gloo_op, is_async=False)
                for name, output in ours.items():
                    bound = 0
                    if dtype.is_floating_point and op == ReduceOp.SUM and "reduce" in name:
                        # Our bound for magnitudes below 1, and half a unit for each rounding.
                        bound = RANKS**2 * 2 ** (-70 if dtype == torch.float64 else -29)
                        bound += RANKS * torch.finfo(dtype).eps
                    case = f"{name} {op} {dtype} {layout}"
                    torch.testing.assert_close(output, theirs[name], rtol=0, atol=bound, msg=case)
                    compared += 1
    dist.destroy_process_group()
    return compared


def test_every_collective_agrees_with_gloo(switch, job):
    compared = in_processes(RANKS, agrees_with_gloo, SWITCHSUM_SWITCH=switch, SWITCHSUM_JOB=job)
    assert compared == [9 * 4 * (13 + 3 * (rank == 1)) for rank in range(RANKS)]


def summed(value, group=None):
    tensor = torch.tensor(value)
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def makes_subgroups(rank):
    jobs = set()
    for _ in range(2):
        dist.init_process_group("switchsum")
        for ranks in [[0, 1], [1, 2], [1, 2], [2]]:
            group = dist.new_group(ranks)
            if rank in ranks:
                assert summed(10**rank, group) == sum(10**it for it in ranks)
                tensor = torch.tensor(rank)
                dist.broadcast(tensor, ranks[-1], group)
                assert tensor == ranks[-1]
                jobs.add(group.group.info.job)
        assert summed(1) == 3
        algorithm = dist.group.WORLD.group.info.algorithm
        dist.destroy_process_group()
        os.environ["MASTER_PORT"] = os.environ["NEXT_PORT"]
    return algorithm, len(jobs)


@pytest.mark.parametrize("algorithm", ["switch", "ring"])
def test_subgroups_are_jobs_of_their_own(switch, job, algorithm):
    variables = {"SWITCHSUM_SWITCH": switch} if algorithm == "switch" else {}
    outcomes = in_processes(
        3, makes_subgroups, SWITCHSUM_JOB=job, NEXT_PORT=str(free_port()), **variables
    )
    assert outcomes == [(algorithm, 1), (algorithm, 3), (algorithm, 3)]


def uses_the_rest(rank):
    dist.init_process_group("switchsum", pg_options={"precise": True, "slots": 16})
    assert dist.group.WORLD.group.info.slots == 16
    objects = [None, None]
    dist.all_gather_object(objects, {"rank": "x" * 1000 * rank})
    assert objects == [{"rank": ""}, {"rank": "x" * 1000}]
    objects = [rank, [rank]]
    dist.broadcast_object_list(objects, src=1)
    assert objects == [1, [1]]
    objects = [None, None] if rank == 1 else None
    dist.gather_object(f"from {rank}", objects, dst=1)
    assert objects == (["from 0", "from 1"] if rank == 1 else None)
    objects = [None]
    dist.scatter_object_list(objects, ["a", "bb"] if rank == 0 else None, src=0)
    assert objects == [["a", "bb"][rank]]

    tensor = torch.tensor([1e4, 1e-8, rank], requires_grad=True)
    work = dist.all_reduce(tensor, ReduceOp.AVG, async_op=True)
    assert work.get_future().wait()[0].equal(torch.tensor([1e4, 1e-8, 0.5]))
    assert (work.is_completed(), work.is_success()) == (True, True)
    assert summed(1 + 2j) == 2 + 4j

    with torch.inference_mode():
        strided = torch.ones(4, 4, dtype=torch.int16)[:, 1]
        work = dist.all_reduce(strided, async_op=True)
    work.wait()
    assert strided.tolist() == [2] * 4

    tensor = torch.ones(4)
    dist.all_reduce(tensor)
    assert tensor.resize_(1000)[0] == 2

    if hasattr(dist, "gather_single"):
        gathered = torch.zeros(2) if rank == 1 else None
        dist.gather_single(torch.tensor([rank + 1.0]), gathered, dst=1)
        assert gathered is None or gathered.tolist() == [1, 2]
    assert dist.distributed_c10d._device_capability()[0] == "cpu"

    mesh = init_device_mesh("cpu", (2,))
    assert distribute_tensor(torch.arange(6.0), mesh, [Shard(0)]).full_tensor().sum() == 15

    if rank == 0:
        work = dist.barrier(async_op=True)
        with pytest.raises(TimeoutError):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
    gloo = dist.new_group(backend="gloo")
    dist.barrier(gloo)
    (work if rank == 0 else dist.barrier(async_op=True)).wait()
    dist.destroy_process_group()


def test_objects_futures_and_meshes_work(switch, job):
    outcomes = in_processes(2, uses_the_rest, SWITCHSUM_SWITCH=switch, SWITCHSUM_JOB=job)
    assert outcomes == [None, None]


def is_refused(rank):
    dist.init_process_group("switchsum")
    one = torch.ones(2)
    for call, words in [
        (lambda: dist.all_to_all_single(one, one, [1, 2]), "cannot cut 2 rows"),
        (lambda: dist.all_reduce(one, ReduceOp.BAND), "BAND is not defined for torch.float32"),
        (lambda: dist.all_reduce(one.to("meta")), "CPU and CUDA.* meta"),
        (lambda: dist.all_reduce(one.to_sparse(), ReduceOp.MAX), "sparse all_reduce takes"),
        (lambda: dist.broadcast(one.to_sparse(), 0), "sparse_coo"),
        (lambda: dist.all_reduce(one.expand(3, 2)), "expanded"),
        (lambda: dist.all_gather([one], one), "list of 2 tensors"),
        (lambda: dist.all_gather([one, one], torch.ones(3)), "in the list has 2"),
        (lambda: dist.reduce_scatter(torch.ones(3), [one, one[:1]]), "no share as long"),
    ]:
        with pytest.raises((NotImplementedError, TypeError, ValueError), match=words):
            call()
    assert summed(1) == 2
    work = dist.all_reduce(torch.ones(1 + rank), async_op=True)
    with pytest.raises(RuntimeError, match="disagree"):
        work.get_future().wait()
    assert isinstance(work.exception(), switchsum.Error)
    return work.exception().kind


def test_what_is_unsupported_raises_by_name(switch, job):
    outcomes = in_processes(2, is_refused, SWITCHSUM_SWITCH=switch, SWITCHSUM_JOB=job)
    assert outcomes == ["mismatch", "mismatch"]


def short_forms(rank):
    dist.init_process_group("switchsum")
    group, tensors = dist.group.WORLD, [torch.tensor([rank + 1.0]) for _ in range(4)]
    group.allreduce(tensors[0], op=ReduceOp.MAX).wait()
    group.reduce(tensors[1], 1, ReduceOp.MIN).wait()
    group.broadcast(tensors[2], root=1).wait()
    shares = [torch.tensor([rank + 5.0])] * 2
    group.reduce_scatter(tensors[3], shares, op=ReduceOp.MAX).wait()
    return [it.item() for it in tensors]


def test_a_groups_methods_take_an_operation_and_a_root_in_place_of_options():
    assert in_processes(2, short_forms) == [[2, 1, 2, 6]] * 2


def queues_on_the_same_memory(rank):
    dist.init_process_group("switchsum")
    matrix, share = torch.ones(2, 50_000), torch.zeros(50_000)
    rows = list(matrix)
    works = [
        dist.all_reduce(matrix, async_op=True),
        dist.all_reduce(matrix.T, async_op=True),
        dist.reduce_scatter(share, rows, async_op=True),
        dist.all_gather(rows, share, async_op=True),
        dist.all_reduce(rows[1], async_op=True),
        dist.scatter(share, rows if rank == 0 else None, src=0, async_op=True),
        dist.all_reduce(share, async_op=True),
    ]
    for work in works:
        work.wait()
    return [it.unique().tolist() for it in (*rows, share)]


def test_queued_calls_on_views_and_lists_follow_each_other():
    assert in_processes(2, queues_on_the_same_memory) == [[[8], [16], [24]]] * 2
