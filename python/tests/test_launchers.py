"""Which ranks meet, under each launcher and however they write an address."""

import shutil
import subprocess
import sys

import pytest

import switchsum
from support import DEADLINE

needs_ip = pytest.mark.skipif(not shutil.which("ip"), reason="`ip` is not installed")


def test_jobs_that_both_say_localhost_on_different_hosts_do_not_meet(rack):
    # Rank 0 of the first host and rank 1 of the second come first, and would make a job.
    lines = rack(
        "-n 2",
        """
        from concurrent.futures import ThreadPoolExecutor
        hosts = switchsum.Group.from_env()
        del os.environ["SWITCHSUM_JOB"]
        os.environ["MASTER_ADDR"] = "localhost"
        def total(own):
            with switchsum.Group.from_env(rank=own) as group:
                return group.all_reduce(np.array(100**rank))
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit(total, rank)
            hosts.barrier()
            say(rank, total(1 - rank), first.result())
        """,
    )
    assert lines == ["0 2 2", "1 200 200"]


def test_ranks_meet_however_they_spell_the_master_and_count_restarts(rack):
    lines = rack(
        "-n 3",
        """
        del os.environ["SWITCHSUM_JOB"]
        master = ["localhost", "rank0", os.environ["MASTER_ADDR"]][rank]
        os.environ.update(MASTER_ADDR=master, TORCHELASTIC_RUN_ID="run")
        os.environ.update(TORCHELASTIC_RESTART_COUNT=str(rank))
        with switchsum.Group.from_env() as group:
            say(group.info.job.partition("@")[0], group.all_reduce(np.array(1)))
        """,
    )
    assert lines == ["run 3"] * 3


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="MPICH is not installed")
def test_each_run_of_hydra_has_a_name_of_its_own(switch):
    script = (
        "import os, switchsum\n"
        f"with switchsum.Group.from_env(switch={switch!r}, timeout=60) as group:\n"
        "    os.write(1, group.info.job.encode() + b'\\n')"
    )
    command = ["mpiexec.hydra", "-hosts", "127.0.0.1", "-n", "2", sys.executable, "-c", script]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    (a, b), (c, d) = (it.communicate(timeout=DEADLINE)[0].split() for it in runs)
    assert a == b != c == d
    assert a.startswith("default@")


def test_a_job_with_no_name_is_warned_of(join, caplog):
    join(2, job="default")
    assert "set SWITCHSUM_JOB" in caplog.text


@needs_ip
@pytest.mark.parametrize(("holder", "name"), [("eth0 label eth0:1", "eth0:1"), ("lo", "lo")])
def test_ifname_names_what_holds_the_address(rack, holder, name):
    lines = rack(
        "-n 2 --target bridge",
        f"""
        assert os.system(f"ip addr add 10.99.0.{{rank + 1}}/32 dev {holder}") == 0
        assert os.system("ip route add 10.99.0.0/24 dev eth0") == 0
        with switchsum.Group.from_env(ifname="{name}", rendezvous="10.99.0.1") as group:
            total = group.all_reduce(np.array(rank + 1))
            sockets = os.popen("ss -Htn state established").read().splitlines()
            say(total, *{{it.split()[2].partition(":")[0] for it in sockets}})
            group.barrier()
        """,
    )
    assert lines == ["3 10.99.0.1", "3 10.99.0.2"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [({"heartbeat_timeout": 0.1}, "HEARTBEAT_TIMEOUT is 0.1"), ({"ports": "9-3"}, "PORTS is 9-3")],
)
def test_a_bad_argument_is_named_by_its_variable(setting, words):
    with pytest.raises(switchsum.Error, match=words):
        switchsum.Group(0, 1, **setting)
