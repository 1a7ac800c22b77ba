"""Kernels are compiled once, wherever nmtkit is installed, and never run stale or damaged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nmtkit

KERNEL = """
from nmtkit.kernels.compiler import kernel
from nmtkit.text import (
    middle,
)

@kernel
def answer():
    return middle.VALUE

print(answer(), "cached" if answer.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    """A copy of nmtkit with a kernel that depends on a constant two imports away."""
    ignore = shutil.ignore_patterns("__pycache__")
    folder = shutil.copytree(Path(nmtkit.__file__).parent, tmp_path / "nmtkit", ignore=ignore)
    (folder / "kernels/example.py").write_text(KERNEL)
    (folder / "text/middle.py").write_text("from nmtkit.config.far import VALUE\n")
    (folder / "config/far.py").write_text("VALUE = 1\n")
    return folder


def run(package, **env):
    """Root can write anywhere, so a file stands in the way of each folder that is read-only."""
    places = {"NMTKIT_CACHE": os.devnull, "TMPDIR": str(package.parent), "NUMBA_CACHE_DIR": ""}
    command = sys.executable, "-B", "-m", "nmtkit.kernels.example"
    return subprocess.check_output(
        command, cwd=package.parent, env=os.environ | places | env, text=True
    ).strip()


def test_a_read_only_install_with_no_home_compiles_once_for_each_source_and_processor(package):
    (package / "__pycache__").touch()
    assert [run(package), run(package)] == ["1 compiled", "1 cached"]
    (package / "config/far.py").write_text("VALUE = 2\n")
    assert run(package) == "2 compiled"
    assert run(package, NUMBA_CPU_NAME="generic") == "2 compiled"
    # Another user could have put any code there.
    (package.parent / f"nmtkit-kernels-{os.getuid()}").chmod(0o777)
    assert run(package) == "2 compiled"


def test_a_damaged_kernel_is_compiled_again(package):
    run(package)
    [path] = (package / "__pycache__/kernels").iterdir()
    stored = bytearray(path.read_bytes())
    stored[len(stored) // 2] ^= 1
    path.write_bytes(stored)
    assert [run(package), run(package)] == ["1 compiled", "1 cached"]
