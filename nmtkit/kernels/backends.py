"""The one choice of a device and of the kernels that run a model on it."""

import ctypes
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import NamedTuple

from nmtkit.config.models import ModelConfig, TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Kernels

notices = logging.getLogger(__name__)

# Blocks of wider heads would not fit in the shared memory of every GPU.
_WIDEST_TRITON_HEAD = 128
_TOO_OLD = "This build of torch has no code for so old a GPU."

# The allocators of torch for a CPU, of torch, Triton and the driver for a GPU, and of cuBLAS.
_SIGNS = "allocate memory", "out of memory", "ALLOC_FAILED"


class Backend(NamedTuple):
    kernels: Callable[[], Kernels]  # Each model needs its own.
    device: str
    precision: str
    # For a worker thread. A worker to a core beats all cores sharing each product.
    on_one_core: Callable[[], AbstractContextManager[None]]
    triton: bool = False
    records_graphs: bool = False  # Whether a decoding step can be recorded as a CUDA graph.


def resolve_device(name: str) -> str:
    """`cpu`, `cuda` or `cuda:N`, checked."""
    if name == "cpu" or (name == "auto" and not _has_cuda_driver()):
        return "cpu"
    kind, _, index = name.partition(":")
    if name != "auto" and not (kind == "cuda" and (index.isdecimal() or name == kind)):
        raise NmtkitError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    import torch

    found = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "auto":
        if found and _is_too_old("cuda"):
            notices.warning(f"{_TOO_OLD} Using the CPU.")
            return "cpu"
        return "cuda" if found else "cpu"
    if int(index or 0) >= found:
        raise NmtkitError(f"--device {name}: torch finds {found} CUDA devices. Use --device cpu.")
    if _is_too_old(name):
        raise NmtkitError(f"--device {name}: {_TOO_OLD} Install one that has, or use --device cpu.")
    return name


def _is_too_old(device: str) -> bool:
    """torch finds such a GPU, and then fails at its first operation."""
    import torch

    built_for = re.findall(r"(?:sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built_for), default=(0, 0))
    return torch.cuda.get_device_capability(device) < oldest


def _has_cuda_driver() -> bool:
    """Settles `auto` on most machines without importing torch, which takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def choose_backend(models: Sequence[ModelConfig], device: str, precision: str) -> Backend:
    device = resolve_device("cpu" if precision == "int8" and device == "auto" else device)
    if precision in ("auto", "int8"):
        obstacle = _int8_obstacle(models, device)
        if not obstacle:
            from nmtkit.kernels.cpu.layers import Int8Kernels

            return Backend(Int8Kernels, device, "int8", nullcontext)
        if precision == "int8":
            raise NmtkitError(f"--precision int8 needs {obstacle}. Use --precision fp32.")
        if device == "cpu":
            _announce_fp32(obstacle)
    backend = _torch_backend(device, precision, uses_triton(models, device))
    return backend._replace(records_graphs=backend.triton and _can_be_recorded(models))


def _can_be_recorded(models: Sequence[ModelConfig]) -> bool:
    """Ensembles and recurrent models compute on the host within a step.

    With pictures, other threads use the GPU, and recording would free their cuBLAS workspaces.
    """
    first, *others = models
    return not others and isinstance(first, TransformerConfig) and not first.picture_width


@cache  # Once, though training makes a translator at each validation.
def _announce_fp32(obstacle: str) -> None:
    notices.warning(f"Running the model in fp32, which is slower: int8 needs {obstacle}.")


def uses_triton(models: Sequence[ModelConfig], device: str) -> bool:
    """Whether `kernels.gpu` takes the place of plain torch."""
    transformers = [model for model in models if isinstance(model, TransformerConfig)]
    fits = all(each.attention_width <= each.heads * _WIDEST_TRITON_HEAD for each in transformers)
    return fits and runs_triton(device)


@cache
def runs_triton(device: str) -> bool:
    if device == "cpu" or os.environ.get("NMTKIT_NO_TRITON") or not _is_ampere_or_later(device):
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # Builds Triton's bridge to the driver.
    except Exception as error:  # It may lack itself, a C compiler, Python's headers or libcuda.
        notices.warning(f"Triton does not run here, so the GPU takes a slower path. ({error})")
        return False
    return True


def fast_precision(device: str) -> str:
    """bf16 where the device has instructions for it, else fp32."""
    import torch

    if device != "cpu":
        return "bf16" if _is_ampere_or_later(device) else "fp32"
    # oneDNN's answer heeds ONEDNN_MAX_CPU_ISA, but is also yes where it only emulates bfloat16.
    native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "bf16"))
    return "bf16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "fp32"


def _is_ampere_or_later(device: str) -> bool:
    import torch

    return torch.cuda.get_device_capability(device) >= (8, 0)


def _int8_obstacle(models: Sequence[ModelConfig], device: str) -> str | None:
    from nmtkit.kernels.cpu.linear import AVAILABLE

    if device != "cpu":
        return "--device cpu"
    if not AVAILABLE:
        return "a processor with AVX2 or with Arm's dot product instructions"
    for model in models:
        odd_heads = (
            isinstance(model, TransformerConfig) and model.attention_width // model.heads % 16
        )
        if odd_heads or any(width % 64 for width in model.widths):
            return "a model whose widths are multiples of 64, with heads that are multiples of 16"
    return None


def _torch_backend(device: str, precision: str, triton: bool) -> Backend:
    import torch

    from nmtkit.kernels.reference import TorchKernels

    kernels = TorchKernels
    if triton:
        from nmtkit.kernels.gpu.layers import GpuKernels

        kernels = GpuKernels
    if precision == "auto":
        precision = "fp32" if device == "cpu" else fast_precision(device)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    callers_threads = torch.get_num_threads()

    @contextmanager
    def on_one_core() -> Iterator[None]:
        torch.get_num_threads()  # A thread's first call resets its count, so that comes first.
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(callers_threads)  # Threads started later inherit this.

    return Backend(partial(kernels, device, dtype), device, precision, on_one_core, triton)


def is_out_of_memory(error: Exception) -> bool:
    said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
    return said or isinstance(error, MemoryError)
