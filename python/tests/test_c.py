"""The C library, installed and used as docs/c.md says."""

import os
import shutil
import subprocess

import pytest

import switchsum
from support import C_LIBRARIES, DEADLINE, ROOT, on_each

pytestmark = pytest.mark.skipif(not shutil.which("pkg-config"), reason="pkg-config is missing")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    shutil.copytree(ROOT / "c-api/include", prefix / "include")
    (prefix / "lib/pkgconfig").mkdir(parents=True)
    shutil.copy(ROOT / "c-api/switchsum.pc", prefix / "lib/pkgconfig")
    shutil.copy(C_LIBRARIES / "libswitchsum.so", prefix / "lib")
    return prefix


def pkg_config(prefix, *flags):
    variables = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return subprocess.check_output(["pkg-config", *flags, "switchsum"], env=variables, text=True)


@pytest.fixture
def ranks(prefix, switch, job):
    """Builds a program and runs three ranks of it."""

    def ranks(compiler, source, *arguments):
        flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-Wl,-rpath,{prefix}/lib"]
        flags += pkg_config(prefix, "--cflags", "--libs").split()
        program = prefix / "program"
        subprocess.run([*compiler, ROOT / "c-api" / source, "-o", program, *flags], check=True)
        shared = {**os.environ, "WORLD_SIZE": "3", "SWITCHSUM_SWITCH": switch, "SWITCHSUM_JOB": job}
        options = {"stdout": subprocess.PIPE, "text": True, "timeout": DEADLINE}
        done = on_each(
            "012",
            lambda it: subprocess.run([program, *arguments], env={**shared, "RANK": it}, **options),
        )
        return [(it.returncode, it.stdout) for it in done]

    return ranks


def test_the_example_builds_as_c_plus_plus_too(ranks):
    outcomes = ranks(["c++", "-x", "c++"], "examples/average.c")
    assert outcomes == [(0, f"rank {it}: the average is 1\n") for it in range(3)]


@pytest.mark.parametrize("scenario", ["calls", "abort", "death"])
def test_a_c_program_passes_its_own_checks(ranks, prefix, scenario):
    version = pkg_config(prefix, "--modversion")
    assert version == f"{switchsum.__version__}\n"
    second = (-9, "") if scenario == "death" else (0, version)
    outcomes = ranks(["cc", "-std=c99"], "tests/library.c", scenario)
    assert outcomes == [(0, version), second, (0, version)]
