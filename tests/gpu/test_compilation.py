import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_kernel_compiles_for_an_h100(tmp_path):
    """The interpreter accepts programs that the compiler does not."""
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_kernels.py")
    printed = subprocess.check_output(
        [sys.executable, script, "90", "bf16", "64", "relative"],
        env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
        text=True,
    )
    names, shared_bytes = zip(*map(str.split, printed.splitlines()), strict=True)
    assert len(set(names)) == 9
    assert max(map(int, shared_bytes)) < 48 * 1024
