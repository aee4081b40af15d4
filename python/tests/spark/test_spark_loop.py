import os
import signal

import numpy as np
import pytest

pytest.importorskip("pyspark", reason="PySpark is not installed")

import switchsum
from switchsum.spark import run_ranks
from switchsum.spark._attempt import Cluster


@pytest.mark.parametrize("shape", ["a partition a rank", "more partitions", "a union"])
def test_every_row_reaches_one_rank_of_a_barrier_stage(sc, shape):
    def total(group, rows):
        from pyspark import BarrierTaskContext

        assert BarrierTaskContext.get().partitionId() == group.rank
        return group.rank, group.info.algorithm, group.all_reduce(np.array([sum(rows)]))[0]

    rdd = {
        "a partition a rank": sc.range(1000, numSlices=4),
        "more partitions": sc.range(1000, numSlices=6),
        "a union": sc.range(500, numSlices=2) + sc.range(500, 1000, numSlices=2),
    }[shape]
    assert run_ranks(rdd, total) == [(rank, "switch", 499_500) for rank in range(4)]


def test_after_a_death_all_ranks_start_again_in_a_new_job(sc, tmp_path):
    def loop(group, rows):
        total = np.array([sum(rows)])
        group.all_reduce(total)
        if group.rank == 1 and not os.listdir(tmp_path):
            (tmp_path / group.info.job).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return group.info.job, group.all_reduce(total)[0]

    with pytest.warns(UserWarning, match="starting again"):
        [(job, total), other] = run_ranks(sc.range(10, numSlices=2), loop, ranks=2)
    assert (total, other) == (90, (job, 90))
    assert os.listdir(tmp_path) not in ([], [job])


def test_one_ranks_exception_is_raised_on_the_driver_without_a_retry(sc, tmp_path):
    def loop(group, rows):
        if group.rank == 1:
            (tmp_path / group.info.job).touch()
            raise KeyError("missing")
        group.barrier()

    with pytest.raises(KeyError, match="missing") as raised:
        run_ranks(sc.range(2, numSlices=2), loop, ranks=2)
    assert "in loop" in str(raised.value.__cause__)
    assert len(os.listdir(tmp_path)) == 1


def test_more_ranks_than_slots_are_refused_at_once(sc):
    with pytest.raises(ValueError, match="ranks is 5, but the executors can run only 4 tasks"):
        run_ranks(sc.range(5), lambda group, rows: None, ranks=5)


def test_dynamic_allocation_with_no_executor_is_named_at_once(sc, monkeypatch):
    # A local session always has its executor.
    monkeypatch.setattr(Cluster, "task_slots", lambda _: 0)
    conf, key = sc._jsc.sc().conf(), "spark.dynamicAllocation.enabled"
    conf.set(key, "true")
    try:
        with pytest.raises(switchsum.Error, match=f"set {key} to false"):
            run_ranks(sc.range(5), lambda group, rows: None)
    finally:
        conf.remove(key)
