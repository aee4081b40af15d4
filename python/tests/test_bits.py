"""Float sums in 16 and 8 bits, and their rounding errors."""

import ml_dtypes
import numpy as np
import pytest

import switchsum
from support import on_each


def gradients(size, dtype="f4"):
    """Each rank's input. All are under 1, and every block has one near it."""
    return np.random.default_rng(3).uniform(-0.9, 0.9, (size, 40, 300)).astype(dtype)


@pytest.mark.parametrize("bits", [16, 8])
def test_the_setting_and_the_argument_give_the_same_bits_on_every_path(join, job, bits):
    inputs, results = gradients(4), []
    ways = [({"bits": bits}, None), ({"bits": 32}, bits), ({"shm": True}, bits)]
    for index, (settings, given) in enumerate(ways):
        groups, arrays = join(4, job=f"{job}-{index}", lanes=360, **settings), inputs.copy()
        on_each(groups, lambda it, a=arrays, b=given: it.all_reduce(a[it.rank], bits=b))
        results += list(arrays)
        assert groups[0].info.bits == settings.get("bits", 32)
        if "shm" not in settings:
            assert groups[0].stats.bytes_sent < 1.3 * inputs[0].nbytes * bits / 32
    assert all(it.tobytes() == results[0].tobytes() for it in results)
    # Each of four ranks is off by less than one step of a field with two bits of headroom.
    step = 2.0 ** (3 - bits)
    assert step < np.abs(results[0] - inputs.sum(axis=0)).max() < 4 * step


@pytest.mark.parametrize("is_async", [False, True])
def test_every_reduction_takes_a_width_in_place_of_the_groups(join, is_async):
    inputs = gradients(2)

    def work(group):
        def error(name, arrays, expected, bits):
            result = getattr(group, name + "_async" * is_async)(*arrays, bits=bits)
            return np.abs((result.wait() if is_async else result) - expected).max()

        own, total = inputs[group.rank], inputs.sum(axis=0)
        share = np.split(total, 2)[group.rank]
        return [
            [
                error("all_reduce", [own.copy()], total, bits),
                error("reduce", [own.copy()], total, bits),
                error("reduce_scatter", [own, np.empty_like(share)], share, bits),
            ]
            for bits in (None, 32)
        ]

    rounded, full = on_each(join(2, bits=8), work)[0]
    assert min(rounded) > 1e-2
    assert max(full) < 1e-6


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize("shm", [False, True])
def test_a_carried_error_keeps_the_total_of_many_sums_right(join, dtype, shm):
    # Multiples of 1/128, so that even bfloat16 adds errors and elements exactly.
    inputs = (np.round(gradients(4) * 128) / 128).astype(dtype)

    def work(group):
        error, total = np.zeros((300, 40), dtype), np.zeros((300, 40))
        for _ in range(21):
            total += group.all_reduce(inputs[group.rank].copy().T, bits=8, error=error)
        return total, error.astype("f8")

    totals, errors = zip(*on_each(join(4, shm=shm), work), strict=True)
    assert 0 < np.abs(errors).max() < 2**-5
    assert (totals[0] + sum(errors) == 21 * inputs.astype("f8").sum(axis=0).T).all()


def test_queued_calls_that_share_an_error_follow_each_other(join):
    inputs = np.round(gradients(2) * 256) / 256

    def work(group):
        arrays, error = np.stack([inputs[group.rank]] * 10), np.zeros_like(inputs[0])
        for array in arrays:
            group.all_reduce_async(array, bits=8, error=error)
        # The last call of all reads the errors.
        return group.all_reduce(error) + arrays.sum(axis=0)

    assert (on_each(join(2), work)[0] == 10 * inputs.sum(axis=0)).all()


def test_a_bad_width_or_error_is_refused_and_the_group_still_works(join):
    (group,), array = join(1), np.ones(8, "f4")
    zeros = np.zeros_like(array)
    for options, kind, words in [
        ({"bits": 12}, ValueError, "32, 16, 8"),
        ({"bits": "8"}, TypeError, "must be 32, 16 or 8"),
        ({"error": [0.0] * 8}, TypeError, "NumPy array"),
        ({"error": zeros[:7]}, ValueError, "8 x float32"),
        ({"error": np.zeros(8)}, ValueError, "8 x float32"),
        ({"error": np.zeros(16, "f4")[::2]}, ValueError, "C-contiguous"),
        ({"error": array}, ValueError, "shares memory"),
        ({"error": zeros, "op": "max"}, ValueError, "not max of f32"),
    ]:
        with pytest.raises(kind, match=words):
            group.all_reduce(array, **options)
    assert (group.all_reduce(array, error=zeros + 2) == 3).all()
    with pytest.raises(switchsum.Error, match="at most 8 ranks"):
        switchsum.Group(0, 9, bits=8)
