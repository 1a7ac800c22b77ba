"""How functions are compiled with numba, and for which processor."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features

from nmtkit.kernels.cache import KernelCache


def cpu_features() -> set[str]:
    """The instruction sets that numba compiles for, which NUMBA_CPU_FEATURES can narrow."""
    chosen = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if chosen is None else chosen).split(",")
    # On Apple silicon LLVM lists no features, but compiles for those that the name implies.
    name = numba.config.CPU_NAME or get_host_cpu_name()
    if name.startswith("apple-") and "-dotprod" not in features:
        features.append("+dotprod")
    return {feature[1:] for feature in features if feature.startswith("+")}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the machine code on disk, and run without the GIL."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = KernelCache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """Compile a part of a kernel, which is called from compiled code only."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(function)
