"""How functions are compiled with numba, and for which processor."""

import functools
import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

_SIMD_FOLDER = Path(__file__).parent / "cpu"


def cpu_features() -> set[str]:
    """The instruction sets that numba compiles for, which NUMBA_CPU_FEATURES can narrow."""
    chosen = numba.config.CPU_FEATURES
    features = get_host_cpu_features() if chosen is None else chosen
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the machine code on disk, and run without the GIL."""
    # numba notices edits to a function's own file only, not to what it calls. A cache folder
    # named after all of those sources keeps an upgrade from running stale code.
    folder = Path(inspect.getfile(function)).parent
    users_choice = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(Path(users_choice or folder / "__pycache__", _checksum(folder)))
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    finally:
        numba.config.CACHE_DIR = users_choice


def inline(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel, which is called from compiled code only."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(function)


@functools.cache
def _checksum(folder: Path) -> str:
    sources = sorted({*folder.glob("*.py"), _SIMD_FOLDER / "simd.py"})
    return f"{zlib.crc32(b''.join(source.read_bytes() for source in sources)):08x}"
