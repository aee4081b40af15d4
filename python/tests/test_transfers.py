"""Messages, all-to-all, gather and scatter, and groups that shrink."""

import asyncio
import sys
import time

import numpy as np
import pytest

import switchsum
from support import ROOT, on_each, run


@pytest.mark.parametrize("dtype", ["f4", "complex64", ">i2"])
def test_equal_and_unequal_parts_reach_their_ranks(join, dtype):
    def work(group):
        rank = group.rank
        sent = np.arange(10 * rank, 10 * rank + 3).astype(dtype)
        column = [rank, 10 + rank, 20 + rank]
        assert group.all_to_all(sent, np.empty(3, dtype)).tolist() == column
        in_place = sent.copy()
        assert group.all_to_all_async(in_place, in_place).wait().tolist() == column

        # Rank r sends r copies of each.
        uneven = group.all_to_all(sent.repeat(rank), np.empty(3, dtype), [rank] * 3, [0, 1, 2])
        assert uneven.tolist() == [10 + rank, 20 + rank, 20 + rank]

        whole = group.gather(sent[:rank], np.empty(3, dtype) if rank == 1 else None, 1, [0, 1, 2])
        assert whole.tolist() == [10, 20, 21] if rank == 1 else whole is None
        whole = group.gather_async(sent[::2], np.empty((3, 2), dtype, order="F")).wait()
        assert rank != 0 or whole.tolist() == [[0, 2], [10, 12], [20, 22]]

        given = sent if rank == 2 else None
        assert group.scatter(given, np.empty(1, dtype), 2).tolist() == [20 + rank]
        part = group.scatter_async(given, np.empty(rank, dtype), 2, [0, 1, 2]).wait()
        assert part.tolist() == [[], [20], [21, 22]][rank]

    on_each(join(3), work)


def test_messages_pair_by_tag_and_name_their_sender(join):
    def work(group):
        if group.rank == 2:
            first = group.send_async(np.full(1 << 18, 1.0), 0, tag=1)
            group.send(np.arange(6)[::2], 0, tag=2)
            first.wait()
        elif group.rank == 0:
            short, long = np.empty(3, int), np.empty(1 << 18)
            assert (group.recv(short, tag=2), group.recv_async(long, 2, tag=1).wait()) == (2, 2)
            assert short.tolist() == [0, 2, 4]
            assert (long == 1).all()

    on_each(join(3), work)


def test_a_recv_that_waits_holds_up_no_copy_and_no_callback(join):
    async def work(group):
        inbox, array = np.zeros((2, 2), int), np.ones((300, 2), int)
        incoming = group.recv_async(inbox[:, 0])
        for _ in range(2):
            last = group.all_reduce_async(array[:, 0])
        await last
        assert (array == [4, 1]).all()
        group.send(np.array([5, 6]), 1 - group.rank)
        assert await incoming == 1 - group.rank
        assert inbox.tolist() == [[5, 0], [6, 0]]

    on_each(join(2), lambda group: asyncio.run(work(group)))


def test_a_copied_result_does_not_overtake_a_send_of_the_same_memory(join):
    def work(group):
        array = np.full(1 << 18, group.rank)
        if group.rank == 0:
            group.send_async(array, 1, tag=1)
            group.recv(array[::2], 1, tag=2)
            assert array[:2].tolist() == [1, 0]
        else:
            group.send_async(array[::2].copy(), 0, tag=2)
            time.sleep(0.3)
            group.recv(array, 0, tag=1)
            assert not array.any()

    on_each(join(2), work)


def test_bad_arguments_are_refused_before_anything_is_sent(join):
    (group,) = join(1)
    array = np.zeros(3)
    for mistake, words in [
        (lambda: group.send(array, 1), "dst is 1, and must be from 0 to 0"),
        (lambda: group.recv(array, tag=-1), "the tag is -1"),
        (lambda: group.all_to_all(array, array, [2]), "1 counts that come to 3"),
        (lambda: group.gather(array, None), "works in place on a NumPy array"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            mistake()
    group.barrier()


def test_survivors_get_a_new_group_and_the_old_one_cannot_harm_it(join):
    def work(group):
        if group.rank == 0:
            return group.abort("enough")
        with pytest.raises(switchsum.Error, match="enough"):
            group.barrier()
        with group.shrink() as smaller:
            group.abort("too late")
            group.close()
            assert (smaller.rank, smaller.info.former_ranks) == (group.rank - 1, (1, 2))
            assert smaller.all_reduce(np.array(group.rank)) == 3

    on_each(join(3), work)


def test_the_example_trains_on_through_a_killed_rank_0():
    done = run("run", "-n", 4, "--keep-going", "--", sys.executable, ROOT / "examples/elastic.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("200 steps, finished by ranks [1, 2, 3]")
    assert float(done.stdout.split()[-1]) < 1e-5
