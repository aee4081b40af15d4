"""Calls in the background on the same memory act as if run one after the other."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

from support import on_each
from switchsum._arrays import prepare

VIEWS = {
    "whole": lambda it: it,
    "transposed": lambda it: it.T,
    "strided": lambda it: it[:, ::2],
    "reversed": lambda it: it[::-1],
    "rows": lambda it: it[100:200],
}


@pytest.mark.parametrize("first", VIEWS)
def test_sums_of_overlapping_views_follow_each_other(join, first):
    def work(group):
        for second in VIEWS:
            array, expected = np.ones((2, 300, 300), "i4")
            views = [VIEWS[it] for it in (first, second, first)]
            for view in views[:2]:
                group.all_reduce_async(view(array))
            group.all_reduce(views[2](array))
            for view in views:
                view(expected)[:] *= 2
            assert (array == expected).all(), second

    on_each(join(2), work)


def test_an_input_inside_its_output_is_read_after_the_call_before(join):
    def work(group):
        array = np.full((2, 100_000), group.rank + 1, "i4")
        group.all_reduce_async(array)
        return np.unique(group.all_gather_async(array[group.rank], array).wait()).tolist()

    assert on_each(join(2), work) == [[3], [3]]


def test_views_that_share_no_element_are_queued_without_waiting(join):
    first, second = join(2)
    ours, theirs = np.ones((2, 1000, 3))
    # The other rank has made no call yet, so none of these can have ended.
    handles = [first.all_reduce_async(column) for column in ours.T]
    for column in theirs.T:
        second.all_reduce(column)
    assert all((handle.wait() == 2).all() for handle in handles)


def test_a_call_waits_for_a_result_that_another_thread_is_still_copying(join):
    def work(group):
        array, is_copying = np.ones((2, 2), "i4"), threading.Event()
        call = prepare("all_reduce", view := array.T, view)
        copy = call.copy_back.run
        call.copy_back = replace(
            call.copy_back, run=lambda: (is_copying.set(), time.sleep(0.1), copy())
        )
        first = group._start(call, None)
        is_copying.wait()
        group.all_reduce(array)
        first.wait()
        return array.tolist()

    assert on_each(join(2), work) == [[[4, 4], [4, 4]]] * 2
