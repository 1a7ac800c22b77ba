import io
import os

import pytest
from loky.backend import context
from numba import config

from nmtkit.config.runtime import ThreadConfig
from nmtkit.kernels import backends as selection
from nmtkit.kernels import compiler
from nmtkit.kernels.cpu import linear


@pytest.mark.parametrize(("name", "has_it"), [("apple-m1", True), ("cortex-a53", False)])
def test_apple_silicon_has_dot_products_though_llvm_lists_none(monkeypatch, name, has_it):
    monkeypatch.setattr(config, "CPU_NAME", name)
    monkeypatch.setattr(config, "CPU_FEATURES", "")
    assert ("dotprod" in compiler.cpu_features()) == has_it


@pytest.mark.parametrize(
    ("available", "width", "needs"), [(False, 64, "a processor"), (True, 48, "a model whose")]
)
def test_a_fall_to_fp32_is_announced(
    nmtkit, make_checkpoint, tmp_path, monkeypatch, available, width, needs
):
    monkeypatch.setattr(linear, "AVAILABLE", available)
    selection._announce_fp32.cache_clear()
    make_checkpoint(width=width).save(tmp_path / "model")
    (tmp_path / "source").write_text("Hello\n")
    score = "score", "-m", tmp_path / "model", "--source", tmp_path / "source", "--device=cpu"
    assert "int8" not in nmtkit(*score, "--precision=fp32", stdin="Hallo\n").stderr
    assert f"fp32, which is slower: int8 needs {needs}" in nmtkit(*score, stdin="Hallo\n").stderr


def test_a_containers_quota_limits_the_cores(monkeypatch):
    exists, quota = os.path.exists, "/sys/fs/cgroup/cpu.max"
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(context, "open", lambda _: io.StringIO("200000 100000"), raising=False)
    assert (ThreadConfig().cores, ThreadConfig(threads=5).cores) == (2, 5)
