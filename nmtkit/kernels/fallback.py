"""Which parts of the tuned GPU path work on this machine. Plain torch does the work of the rest."""

import ctypes
import hashlib
import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any

from nmtkit.errors import NmtkitError
from nmtkit.files import cache_folder, staged
from nmtkit.version import VERSION

notices = logging.getLogger(__name__)

KERNELS = "norm", "dropout", "attention", "cached_attention", "top_k", "loss"
PARTS = *KERNELS, "graphs"
CHECK_COMMAND = sys.executable, "-P", "-m", "nmtkit.kernels.gpu.check"
CHECK_SECONDS = 300
READY = "ready"  # The check's first line of output: Triton runs, and the card takes work.

# The allocators of torch for a CPU, of torch, Triton and the driver for a GPU, and of cuBLAS.
_MEMORY_SIGNS = "allocate memory", "out of memory", "ALLOC_FAILED"

# Each part that this process has given up, with the reason. Graphs need all the other parts.
failures: dict[str, str] = {}


class KernelError(Exception):
    """A kernel has just been given up, and the work that needed it must be started again."""


class CheckError(Exception):
    """The check could not be made, for a reason that may pass."""


def is_out_of_memory(error: Exception) -> bool:
    said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _MEMORY_SIGNS)
    return said or isinstance(error, MemoryError)


def summary_of(error: Exception) -> str:
    """Triton's compiler quotes the source first, and gives the cause last."""
    lines = str(error).strip().splitlines() or [""]
    quotes_source = lines[0].startswith("at ")
    return f"{type(error).__name__}: {lines[-1 if quotes_source else 0].strip()[:200]}"


def give_up(reasons: Mapping[str, str]) -> None:
    if new := {part: reason for part, reason in reasons.items() if part not in failures}:
        failures.update(new)
        notices.warning(
            f"The tuned GPU code for {', '.join(new)} does not work here "
            f"({next(iter(new.values()))}). Plain torch takes its place, which is slower. "
            "Please report this, with the output of `nmtkit info --device`."
        )


def installation(device: str) -> dict[str, str]:
    """What the outcome of a check depends on."""
    import torch

    major, minor = torch.cuda.get_device_capability(device)
    return {
        "card": f"{torch.cuda.get_device_name(device)}, compute capability {major}.{minor}",
        "driver": _driver_version(),
        "torch": str(torch.__version__),
        "triton": _triton_version(),
        "nmtkit": VERSION,
    }


def checked_failures(device: str, precision: str, again: bool = False) -> dict[str, str]:
    """The parts that fail their check. It runs once for each `installation`, unless `again`."""
    code = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("gpu/*.py"))]
    key = json.dumps([installation(device), precision, code])
    name = f"gpu-checks/{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not again:
        with suppress(NmtkitError, OSError, ValueError):
            return json.loads((cache_folder() / name).read_bytes())
    notices.info(f"Checking the tuned {precision} code on this GPU. Later runs skip this.")
    found = _check(device, precision, PARTS)
    with suppress(NmtkitError, OSError), staged(cache_folder() / name) as partial:
        partial.write_text(json.dumps(found))
    return found


def _check(device: str, precision: str, parts: Sequence[str]) -> dict[str, str]:
    """In a child process, since a bad memory access spoils all later use of CUDA in a process."""
    command = *CHECK_COMMAND, device, precision, *parts
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    pipes: dict[str, Any] = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "errors": "replace"}
    with Popen(command, env=environment, **pipes) as child:
        try:
            printed, log = child.communicate(timeout=CHECK_SECONDS)
        except TimeoutExpired:
            child.kill()
            printed, log = child.communicate()[0], f"no answer in {CHECK_SECONDS} seconds"
        finally:
            child.kill()
    reason = (log.strip().splitlines() or [f"the check ended with status {child.returncode}"])[-1]
    passed = printed.splitlines()
    if READY not in passed or is_out_of_memory(RuntimeError(reason)):
        raise CheckError(reason)
    if not (left := [part for part in parts if part not in passed]):
        return {}
    # The child stops at its first failure. Graphs are not tried without all the kernels.
    others = [part for part in left[1:] if part in KERNELS]
    return {left[0]: reason} | (_check(device, precision, others) if others else {})


def _driver_version() -> str:
    version = ctypes.create_string_buffer(b"unknown", 80)
    with suppress(OSError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not nvml.nvmlInit_v2():
            nvml.nvmlSystemGetDriverVersion(version, len(version))
            nvml.nvmlShutdown()
    return version.value.decode()


def _triton_version() -> str:
    """Its distribution has several names, and importing it is slow."""
    for name in "triton", "pytorch-triton", "triton-windows":
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return "not installed"
