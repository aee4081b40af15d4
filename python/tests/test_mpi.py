"""libswitchsum_mpi.so, preloaded into a program of Open MPI and of MPICH."""

import os
import re
import shutil
import subprocess

import pytest

from support import C_LIBRARIES, DEADLINE, ROOT

# Both stay on loopback, and send long messages in ways that need the sender's help.
LAUNCHERS = {
    "openmpi": "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 "
    "--mca btl tcp,self --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo",
    "mpich": "-hosts 127.0.0.1 -genv UCX_TLS self,posix -genv UCX_NET_DEVICES lo",
}


@pytest.fixture(scope="module", params=LAUNCHERS)
def mpi(request, tmp_path_factory, switch):
    """Runs a scenario of c-api/tests/mpi.c, with settings such as `MPI_REPORT=1`."""
    name, program = request.param, tmp_path_factory.mktemp("mpi") / "program"
    if not shutil.which(f"mpicc.{name}"):
        pytest.skip(f"Debian's {name} is not installed")
    source = ROOT / "c-api/tests/mpi.c"
    subprocess.run([f"mpicc.{name}", "-Wall", "-Werror", source, "-o", program, "-lm"], check=True)

    def mpi(scenario, ranks=3, shell='exec "$@"', **settings):
        settings = {f"SWITCHSUM_{key}": it for key, it in {"SWITCH": switch, **settings}.items()}
        command = [f"mpirun.{name}", *LAUNCHERS[name].split(), "-n", str(ranks)]
        command += ["sh", "-c", shell, "sh", "env"]
        command += [f"LD_PRELOAD={C_LIBRARIES / 'libswitchsum_mpi.so'}", program, scenario]
        variables = {**os.environ, **settings}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": DEADLINE}
        return subprocess.run(command, env=variables, text=True, **options)

    return mpi


def report(done):
    """For each collective: calls taken over, their bytes, those in rank order, and calls left."""
    assert done.returncode == 0, done.stdout
    rows = re.findall(r"^switchsum: (\w+)((?: +\d+){4})$", done.stdout, re.M)
    return {name: [int(it) for it in counts.split()] for name, counts in rows}


def test_collectives_give_what_mpi_gives(mpi):
    calls = {name: (it[0], it[3]) for name, it in report(mpi("same", MPI_REPORT="1")).items()}
    assert calls == {
        "all_reduce": (10, 3),
        "reduce": (10, 3),
        "reduce_scatter": (20, 6),
        "broadcast": (2, 0),
        "all_gather": (2, 0),
        "barrier": (1, 0),
    }


@pytest.mark.parametrize("settings", [{}, {"SWITCH": "", "SHM": "1"}], ids=["switch", "no switch"])
def test_small_elements_survive_beside_large_ones(mpi, settings):
    _, total, in_rank_order, _ = report(mpi("wide", MPI_REPORT="1", **settings))["all_reduce"]
    # Floats and doubles: two calls wholly, and of a third, 4 blocks and the last 89 elements.
    # Then one block of doubles that has an infinity.
    assert total == 12 * (2 + 7001 + 7001) + 8 * 7001
    assert in_rank_order == 12 * (2 + 7001 + 4 * 256 + 89) + 8 * 256


def test_fixed_point_is_there_for_the_asking_and_loses_them(mpi):
    done = mpi("wide", 2, MPI_FIXED_POINT="1")
    assert done.returncode != 0
    assert "failed: fabsl" in done.stdout


def test_short_calls_can_be_left_to_mpi(mpi):
    counts = report(mpi("wide", 2, MPI_REPORT="1", MPI_MIN_BYTES="17"))["all_reduce"]
    assert (counts[0], counts[3]) == (5, 2)


def test_long_float_sums_are_left_to_mpi_where_only_some_ranks_share_a_host(mpi):
    shell = 'SWITCHSUM_SHM=$((${PMI_RANK:-$OMPI_COMM_WORLD_RANK} > 0)) exec "$@"'
    counts = report(mpi("wide", shell=shell, MPI_REPORT="1"))["all_reduce"]
    assert (counts[0], counts[3]) == (2, 5)


def test_pending_messages_move_during_a_collective(mpi):
    assert report(mpi("pending", 2, MPI_REPORT="1", TIMEOUT="30"))["barrier"][0] == 2


def test_an_error_reaches_the_programs_handler_with_its_text(mpi):
    done = mpi("mismatch", 2)
    assert done.returncode == 0, done.stdout
    assert "error: switchsum: all_reduce #1" in done.stdout


def test_a_killed_rank_ends_the_program_with_its_name(mpi):
    # Where the launcher sees the death, it ends the others before they can speak.
    done = mpi("death", shell='"$@" || { [ $? = 137 ] && sleep 60; exit 1; }')
    assert done.returncode != 0
    assert re.search(r"switchsum: .*rank 1\b", done.stdout), done.stdout


def test_an_invalid_setting_ends_the_program(mpi):
    done = mpi("same", 2, MPI_MIN_BYTES="1K")
    assert done.returncode != 0
    assert 'SWITCHSUM_MPI_MIN_BYTES is "1K", and must be a whole number' in done.stdout
