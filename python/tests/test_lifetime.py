"""Groups among threads, tasks, signals, forks and exits."""

import asyncio
import gc
import os
import pickle
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import switchsum
from support import DEADLINE, on_each, python

PRELUDE = "import os, signal, sys, threading, time, numpy as np, switchsum\n"


@pytest.fixture
def pair(switch, job):
    """Rank 0 in this process, and rank 1 as `group` in a script."""
    made = []

    def start(script):
        script = f"{PRELUDE}group = switchsum.Group.from_env()\n{script}"
        other = python(script, RANK="1", WORLD_SIZE="2", SWITCHSUM_SWITCH=switch, SWITCHSUM_JOB=job)
        made.append(other)
        return switchsum.Group(0, 2, switch=switch, job=job, timeout=60), other

    yield start
    for process in made:
        process.kill()
        process.communicate()


def test_arguments_take_the_place_of_variables(monkeypatch, switch):
    for name, value in [("RANK", "0"), ("WORLD_SIZE", "9"), ("SWITCHSUM_JOB", "from-env")]:
        monkeypatch.setenv(name, value)
    with switchsum.Group.from_env(world_size=1, switch=switch, job=None, slots=8) as group:
        assert (group.world_size, group.info.job, group.info.slots) == (1, "from-env", 8)
    with pytest.raises(TypeError, match="'slot' is not a setting"):
        switchsum.Group.from_env(slot=8)
    with pytest.raises(switchsum.Error, match="SLOTS") as caught:
        switchsum.Group.from_env(slots=-1)
    assert pickle.loads(pickle.dumps(caught.value)).kind == "settings"


def test_a_fallback_is_logged(caplog):
    switchsum.Group(0, 1).close()
    assert "using the ring" in caplog.text


def test_handles_can_be_awaited_while_the_loop_runs(join):
    first, second = join(2)

    async def late():
        await asyncio.sleep(0.1)
        return await second.all_reduce_async(np.array([2.0]))

    async def both():
        return await asyncio.gather(first.all_reduce_async(np.array([1.0])), late())

    assert asyncio.run(both()) == [3.0, 3.0]


def test_a_wait_that_times_out_leaves_the_call_running(join):
    first, second = join(2)
    handle = first.all_reduce_async(np.array(1))
    with pytest.raises(TimeoutError):
        handle.wait(0.05)
    assert not handle.done()
    second.all_reduce(np.array(2))
    assert on_each([handle] * 3, lambda it: it.wait()) == [3, 3, 3]


def test_an_array_lives_for_as_long_as_its_call(join):
    first, second = join(2)
    array = np.ones(1 << 20, "i4")
    watch = weakref.ref(array)
    first.all_reduce_async(array)
    del array
    gc.collect()
    assert watch() is not None
    assert (second.all_reduce(np.ones(1 << 20, "i4")) == 2).all()
    first.close()
    assert watch() is None


def test_abort_ends_a_call_in_another_thread(join):
    first, second = join(2)
    with ThreadPoolExecutor(1) as pool:
        blocked = pool.submit(first.barrier)
        time.sleep(0.1)
        assert first.stats.calls == 0
        first.abort("enough")
        assert isinstance(blocked.exception(DEADLINE), switchsum.Error)
    with pytest.raises(switchsum.Error, match="rank 0 gave up: enough"):
        second.all_reduce(np.ones(1))


def test_an_exception_in_a_with_block_reaches_the_others(join):
    first, second = join(2)
    with pytest.raises(KeyError), first:
        raise KeyError("shard")
    with pytest.raises(switchsum.Error, match="rank 0 gave up: KeyError: 'shard'"):
        second.barrier()
    with pytest.raises(switchsum.Error, match="closed"):
        first.barrier()


def test_an_uncaught_exception_reaches_the_others(pair):
    group, other = pair("1 / 0")
    with pytest.raises(switchsum.Error, match="rank 1 gave up: ZeroDivisionError"):
        group.barrier()
    assert other.wait(DEADLINE) == 1


def test_a_killed_rank_is_named(pair):
    group, _ = pair("os.kill(os.getpid(), signal.SIGKILL)")
    with pytest.raises(switchsum.Error, match="rank 1") as caught:
        group.all_reduce(np.ones(1000))
    assert caught.value.kind == "rank_lost"


@pytest.mark.parametrize("call", ["group.barrier()", "group.barrier_async().wait()"])
def test_ctrl_c_ends_a_blocked_call(pair, call):
    group, other = pair(
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()\n{call}"
    )
    assert "KeyboardInterrupt" in other.communicate(timeout=DEADLINE)[1]
    with pytest.raises(switchsum.Error, match=r"rank 1 gave up.*nterrupt"):
        group.all_reduce(np.ones(1))


@pytest.mark.parametrize("call", ["group.barrier()", "group.barrier_async().wait()"])
def test_abort_in_a_signal_handler_keeps_its_reason(pair, call):
    group, other = pair(
        "signal.signal(signal.SIGALRM, lambda *_: group.abort('preempted'))\n"
        f"signal.setitimer(signal.ITIMER_REAL, 0.3)\n{call}"
    )
    assert "preempted" in other.communicate(timeout=DEADLINE)[1].splitlines()[-1]
    with pytest.raises(switchsum.Error, match="rank 1 gave up: preempted"):
        group.all_reduce(np.ones(1))


def test_a_signal_handler_ends_a_join(switch, job):
    def ring(*_):
        raise InterruptedError

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(InterruptedError):
        switchsum.Group(0, 2, switch=switch, job=job, timeout=60)
    signal.signal(signal.SIGALRM, before)


def test_exit_finishes_calls_in_the_background(pair):
    group, other = pair("group.all_reduce_async(np.ones(2_000_000)[::2]); print(flush=True)")
    other.stdout.readline()
    assert (group.all_reduce(np.ones(1_000_000)) == 2).all()
    assert (other.communicate(timeout=DEADLINE)[1], other.returncode) == ("", 0)


def test_exit_does_not_wait_for_a_blocked_daemon_thread(pair):
    _group, other = pair(
        "threading.Thread(target=group.barrier, daemon=True).start(); time.sleep(0.2)"
    )
    assert other.wait(30) == 0


def test_a_fork_can_neither_use_the_group_nor_break_it(pair):
    group, other = pair(
        "group.barrier_async().wait()\n"
        "if os.fork() == 0:\n"
        "    try: group.barrier()\n"
        "    except switchsum.Error as error: print(error)\n"
        "    sys.exit()\n"
        "assert os.wait()[1] == 0\n"
        "group.all_reduce(np.array(2))"
    )
    group.barrier()
    assert group.all_reduce(np.array(1)) == 3
    assert "this is a fork" in other.communicate(timeout=DEADLINE)[0]


def test_a_fork_does_not_hide_its_parents_death(pair):
    group, other = pair(
        "if os.fork() == 0: sys.stdin.read(); os._exit(0)\nprint(flush=True); sys.stdin.read()"
    )
    other.stdout.readline()
    os.kill(other.pid, signal.SIGKILL)
    with pytest.raises(switchsum.Error, match=r"rank 1 .*died"):
        group.all_reduce(np.ones(1000))
