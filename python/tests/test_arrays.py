"""What the collectives compute on NumPy arrays, and which arrays they refuse."""

import math
import threading
import tracemalloc
from datetime import timedelta

import ml_dtypes
import numpy as np
import pytest

import switchsum
from support import DEADLINE, free_port, on_each

TYPES = ["f2", "f4", "f8", ml_dtypes.bfloat16, "i1", "u1", "i2", "i4", "i8", "?"]


def small_integers(size, shape, dtype):
    """Each rank's input. Every type holds their sums exactly."""
    return np.random.default_rng(1).integers(0, 9, (size, *shape)).astype(dtype)


@pytest.mark.parametrize("path", ["switch", "ring", "shm"])
def test_reductions_match_numpy_for_every_type(join, path):
    settings = {
        "switch": {"algorithm": "switch"},
        "ring": {"algorithm": "ring", "switch": None, "rendezvous": f"127.0.0.1:{free_port()}"},
        "shm": {"shm": None},
    }
    groups = join(3, **settings[path])
    assert (groups[0].info.path, groups[0].info.hosts) == (path, 1 if path == "shm" else 3)
    for dtype in TYPES:
        for op, reference in [("sum", np.add), ("min", np.minimum), ("max", np.maximum)]:
            arrays = small_integers(3, (7, 300), dtype)
            expected = reference.reduce(arrays, dtype=dtype)
            on_each(groups, lambda it, arrays=arrays, op=op: it.all_reduce(arrays[it.rank], op))
            assert (arrays == expected).all(), (dtype, op)


@pytest.mark.parametrize("shm", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_each_collective_moves_the_right_elements(join, is_async, shm):
    inputs = small_integers(3, (3, 500), "f4") * 3
    total = inputs.sum(axis=0)

    def work(group):
        def call(name, *arguments):
            if is_async:
                return getattr(group, f"{name}_async")(*arguments).wait()
            return getattr(group, name)(*arguments)

        own = inputs[group.rank]
        assert (call("all_reduce", own.copy(), "avg") == total / 3).all()
        assert (call("reduce", own.copy(), "sum", 1) == (total if group.rank == 1 else own)).all()
        assert (call("reduce_scatter", own, np.empty(500, "f4")) == total[group.rank]).all()
        assert (call("broadcast", own.copy(), 2) == inputs[2]).all()
        assert (call("all_gather", own, np.empty_like(inputs)) == inputs).all()
        assert call("barrier") is None
        assert group.stats.calls == 6

    on_each(join(3, shm=shm), work)


def unaligned(array):
    copy = np.empty(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda it: np.repeat(it, 2, axis=1)[:, ::2],
        lambda it: it[::-1].copy()[::-1],
        lambda it: it.astype(it.dtype.newbyteorder()),
        unaligned,
    ],
    ids=["fortran", "strided", "reversed", "swapped", "unaligned"],
)
def test_layout_does_not_change_a_bit(join, layout):
    # Rows differ so much in size that blocks cut in another order would round differently.
    rng = np.random.default_rng(2)
    inputs = (rng.normal(size=(2, 20, 300)) * 10.0 ** rng.integers(-6, 6, (20, 1))).astype("f4")

    def work(group):
        plain = group.all_reduce(inputs[group.rank].copy())
        blocking, background = layout(inputs[group.rank]), layout(inputs[group.rank])
        group.all_reduce(blocking)
        group.all_reduce_async(background)
        group.close()
        assert (blocking == plain).all()
        assert (background == plain).all()

    on_each(join(2), work)


def test_empty_and_zero_dimensional_arrays_work(join):
    def work(group):
        assert group.all_reduce(np.empty((0, 3))).shape == (0, 3)
        assert group.all_reduce(np.arange(6.0)[::2][:1] + 1) == 2
        return group.all_reduce(np.array(group.rank + 1.5))

    assert on_each(join(2), work) == [4.0, 4.0]


def test_precise_keeps_a_small_value_beside_a_large_one(join):
    def work(group):
        return group.all_reduce(np.array([1e4, 1e-8], "f4"), precise=True)[1]

    assert math.isclose(on_each(join(2), work)[0], 2e-8, rel_tol=1e-6)


@pytest.mark.parametrize("dtype", ["u8", "c16", "M8[s]", "U3", "i2,f4"])
def test_any_plain_type_can_be_moved(join, dtype):
    inputs = np.arange(10).reshape(2, 5).astype(dtype)
    for output in on_each(join(2), lambda it: it.all_gather(inputs[it.rank], np.empty(10, dtype))):
        assert output.tobytes() == inputs.tobytes()


def test_input_may_be_part_of_the_output(join):
    inputs = small_integers(2, (2, 100_000), "i4")

    def work(group):
        array = inputs[group.rank].copy()
        group.reduce_scatter(array, array[1 - group.rank])
        group.all_gather(array[1 - group.rank], array)
        assert (array == inputs.sum(axis=0)).all()

    on_each(join(2), work)


def test_a_contiguous_array_is_not_copied(join):
    (group,) = join(1)
    array = np.ones(1 << 20, "f4")
    tracemalloc.start()
    group.all_reduce(array)
    group.all_reduce_async(array).wait()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 10


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda it: it.all_reduce(np.frombuffer(bytes(8))), ValueError, "read-only"),
        (lambda it: it.broadcast_async(np.broadcast_to(1.0, 4)), ValueError, "read-only"),
        (lambda it: it.all_reduce(np.ones(2, "c8")), TypeError, "complex64"),
        (lambda it: it.all_reduce(np.ones(2, "u4")), TypeError, "uint32"),
        (lambda it: it.broadcast(np.array([None])), TypeError, "object"),
        (lambda it: it.all_reduce([1.0]), TypeError, "got list"),
        (lambda it: it.all_reduce(np.float32(1)), TypeError, "got float32"),
        (lambda it: it.all_reduce(np.ma.ones(2)), TypeError, "mask"),
        (lambda it: it.all_reduce(np.ones(2), "prod"), ValueError, "sum, avg, min, max"),
        (lambda it: it.reduce(np.ones(2), 0), TypeError, "op is 0"),
        (lambda it: it.broadcast(np.ones(2), -1), ValueError, "from 0 to 0"),
        (lambda it: it.all_gather(np.ones(2, "i4"), np.ones(2, "f4")), TypeError, "int32"),
    ],
)
def test_a_bad_argument_raises_and_leaves_the_group_usable(call, kind, words):
    with switchsum.Group(0, 1, algorithm="ring") as group:
        with pytest.raises(kind, match=words):
            call(group)
        assert group.all_reduce(np.array(3)) == 3


def test_ranks_that_disagree_are_told_how(join):
    def work(group):
        with pytest.raises(switchsum.Error, match="257") as caught:
            group.all_reduce(np.ones(256 + group.rank, "f4"))
        return caught.value.kind

    assert on_each(join(2), work) == ["mismatch", "mismatch"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_copied_result_is_in_place_once_a_later_call_has_ended(join, is_async):
    def work(group):
        # A callback that blocks keeps the group's own thread from making the copy.
        release = threading.Event()
        group.barrier_async().add_done_callback(lambda _: release.wait(DEADLINE))
        array = np.ones((30, 30), "f4", order="F")
        group.all_reduce_async(array)
        group.barrier_async().wait(timedelta(seconds=DEADLINE)) if is_async else group.barrier()
        seen = array.copy()
        release.set()
        assert (seen == 2).all()

    on_each(join(2), work)
