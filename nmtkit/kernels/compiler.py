"""How functions are compiled with numba, for which processor, and how they are kept on disk.

numba's own cache needs a writable folder, trusts damaged files, and notices edits only to the
file of the kernel itself, not to what that calls.
"""

import functools
import hashlib
import inspect
import logging
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.caching import NullCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from nmtkit.checksums import checksum
from nmtkit.errors import NmtkitError
from nmtkit.files import cache_folder, staged

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from nmtkit([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(NullCache):
    """A file for each signature: a checksum, then the machine code as numba serializes it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._sources = _source_checksums(Path(inspect.getfile(function)))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Not `context.refresh()`, which also imports all that compiling needs.
        rtsys.initialize(context)
        name = self._file_name(signature, context.codegen())
        for folder in _folders():
            try:
                stored = (folder / name).read_bytes()
            except OSError:
                continue
            if stored[:4] == checksum(stored[4:]).to_bytes(4):
                return CompileResult._rebuild(context, *pickle.loads(stored[4:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Addresses that hold in this process only.
            return
        name, code = self._file_name(signature, result.codegen), dumps(result._reduce())
        for folder in _folders():
            with suppress(OSError):
                with staged(folder / name) as partial:
                    partial.write_bytes(checksum(code).to_bytes(4) + code)
                return
        _warn_that_nothing_is_kept()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        tools = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        processor = codegen.magic_tuple()
        key = repr([self._sources, tools, processor, str(signature)])
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def _folders() -> Iterator[Path]:
    """Each is read, and the first that can be is written."""
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, "nmtkit")
    yield _PACKAGE / "__pycache__" / "kernels"
    with suppress(NmtkitError):
        yield cache_folder() / "kernels"
    # Code is run from this folder, so no other user may have made it or be able to write to it.
    with suppress(OSError, AttributeError):  # Windows has no user ids, but always a home.
        folder = Path(tempfile.gettempdir(), f"nmtkit-kernels-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        if (status := folder.lstat()).st_uid == os.getuid() and not status.st_mode & 0o022:
            yield folder


@functools.cache
def _warn_that_nothing_is_kept() -> None:
    logging.getLogger(__name__).warning(
        "No folder can keep the compiled kernels, so each run compiles them again. "
        "Set NMTKIT_CACHE to a writable folder."
    )


@functools.cache
def _source_checksums(module: Path) -> list[int]:
    """Of a module, and of all of ours that it imports, however indirectly."""
    waiting, found = [module], {}
    while waiting:
        if (path := waiting.pop()) not in found:
            found[path], imported = _read_module(path)
            waiting += imported
    return list(found.values())


@functools.cache
def _read_module(path: Path) -> tuple[int, list[Path]]:
    source, imported = path.read_bytes(), []
    for package, names in _IMPORT.findall(source):
        parent = _PACKAGE.joinpath(*package.decode().split("."))
        if parent.is_dir():
            imported += [parent / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
        else:
            imported.append(parent.with_suffix(".py"))
    return checksum(source), list(filter(Path.is_file, imported))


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
