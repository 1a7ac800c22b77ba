"""The one choice of a device, and of the kernels that run or train a model on it."""

import ctypes
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from nmtkit.config.models import ModelConfig, TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels import fallback
from nmtkit.kernels.interface import Kernels

notices = logging.getLogger(__name__)

# Blocks of wider heads would not fit in the shared memory of every GPU.
_WIDEST_TRITON_HEAD = 128
_COMPILED, _TRITON, _PLAIN = "compiled kernels", "Triton kernels", "plain torch"


class Backend(NamedTuple):
    """How a model is run."""

    name: str
    kernels: Callable[[], Kernels]  # Each model needs its own.
    device: str
    precision: str
    # For a worker thread. A worker to a core beats all cores sharing each product.
    on_one_core: Callable[[], AbstractContextManager[None]]
    records_graphs: bool = False  # Whether a decoding step can be recorded as a CUDA graph.


class TrainingBackend(NamedTuple):
    """How a model is trained."""

    name: str
    kernels: Callable[..., Any]  # From parameters to `Trainable` kernels.
    precision: str
    on_cores: bool  # Whether threads share out each batch, as opposed to a GPU taking it whole.
    mixes_lengths: bool  # Whether a batch costs no more when its sentences differ in length.
    records_graphs: bool = False


def choose_backend(models: Sequence[ModelConfig], device: str, precision: str) -> Backend:
    device = resolve_device("cpu" if precision == "int8" and device == "auto" else device)
    if precision in ("auto", "int8"):
        obstacle = int8_obstacle(models, device)
        if not obstacle:
            from nmtkit.kernels.cpu.layers import Int8Kernels

            return Backend(_COMPILED, Int8Kernels, device, "int8", nullcontext)
        if precision == "int8":
            raise NmtkitError(f"--precision int8 needs {obstacle}. Use --precision fp32.")
        if device == "cpu":
            _announce_fp32(obstacle)
        precision = "fp32" if device == "cpu" else fast_precision(device)
    import torch

    from nmtkit.kernels.reference import DTYPES, TorchKernels

    name, kernels, records = _PLAIN, TorchKernels, False
    if _uses_triton(models, device, precision):
        from nmtkit.kernels.gpu.layers import GpuKernels

        name, kernels = _TRITON, GpuKernels
        # Ensembles and recurrent models compute on the host within a step.
        records = [model.family for model in models] == ["transformer"]
    build = partial(kernels, device, DTYPES[precision])
    on_one_core = partial(_on_one_core, torch.get_num_threads())
    return Backend(name, build, device, precision, on_one_core, records)


def choose_training_backend(
    model: ModelConfig, device: str, precision: str, fine_tuning: bool
) -> TrainingBackend:
    """`device` is a resolved one."""
    if precision == "auto":
        precision = fast_precision(device)
        # A model that was trained in a wider type, as T5 was, may overflow at any loss scale.
        if precision == "fp32" and device != "cpu" and not fine_tuning:
            precision = "fp16"
    is_transformer = isinstance(model, TransformerConfig)
    if _uses_triton([model], device, precision):
        from nmtkit.kernels.gpu.layers import GpuTrainingKernels

        mixes = is_transformer and "attention" not in fallback.failures
        # The other models work out indices on the host.
        records = isinstance(model, TransformerConfig) and model.lead_in_id is None
        return TrainingBackend(_TRITON, GpuTrainingKernels, precision, False, mixes, records)
    if device != "cpu":
        from nmtkit.kernels.trainable import AutogradKernels

        return TrainingBackend(_PLAIN, AutogradKernels, precision, False, False)
    if precision == "fp16":
        raise NmtkitError("--precision fp16 is for a GPU. On a CPU, use auto, bf16 or fp32.")
    from nmtkit.kernels.fused.layers import FusedKernels, HybridKernels

    if FusedKernels.covers(model):
        return TrainingBackend(_COMPILED, FusedKernels, precision, True, is_transformer)
    return TrainingBackend(_PLAIN, HybridKernels, precision, True, False)


def resolve_device(name: str) -> str:
    """`cpu`, `cuda` or `cuda:N`, checked."""
    if name == "cpu" or (name == "auto" and not has_cuda_driver()):
        return "cpu"
    kind, _, index = name.partition(":")
    if name != "auto" and not (kind == "cuda" and (index.isdecimal() or name == kind)):
        raise NmtkitError(f"--device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    found = card_count()
    if name == "auto":
        if found and (obstacle := card_obstacle("cuda")):
            notices.warning(f"{obstacle} Using the CPU.")
            return "cpu"
        return "cuda" if found else "cpu"
    if int(index or 0) >= found:
        raise NmtkitError(f"--device {name}: torch finds {found} CUDA devices. Use --device cpu.")
    if obstacle := card_obstacle(name):
        raise NmtkitError(f"--device {name}: {obstacle} Install one that has, or use --device cpu.")
    return name


def has_cuda_driver() -> bool:
    """Settles `auto` on most machines without importing torch, which takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def card_count() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def card_obstacle(device: str) -> str | None:
    """torch finds a GPU that it has no code for, and then fails at its first operation."""
    import torch

    card, names = torch.cuda.get_device_capability(device), " ".join(torch.cuda.get_arch_list())
    builds = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", names)
    too_old = True
    for kind, major, minor, suffix in builds:
        if (built := (int(major), int(minor))) <= card:
            too_old = False
            # Machine code runs on later cards of one generation, and PTX on any later card.
            portable = built[0] == card[0] or (kind == "compute" and not suffix)
            if built == card or (portable and suffix != "a"):
                return None
    age = "old" if too_old else "new"
    return f"This build of torch has no code for so {age} a GPU." if builds else None


def fast_precision(device: str) -> str:
    """bf16 where the device has instructions for it, else fp32."""
    import torch

    if device != "cpu":
        return "bf16" if _is_ampere_or_later(device) else "fp32"
    # oneDNN's answer heeds ONEDNN_MAX_CPU_ISA, but is also yes where it only emulates bfloat16.
    native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "bf16"))
    return "bf16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "fp32"


def int8_obstacle(models: Sequence[ModelConfig], device: str) -> str | None:
    """What int8 needs and lacks."""
    if device != "cpu":
        return "--device cpu"
    from nmtkit.kernels.cpu.linear import AVAILABLE

    if not AVAILABLE:
        return "a processor with AVX2 or with Arm's dot product instructions"
    for model in models:
        if _head_width(model) % 16 or any(width % 64 for width in model.widths):
            return "a model whose widths are multiples of 64, with heads that are multiples of 16"
    return None


def triton_obstacle(device: str) -> str | None:
    """Why the tuned GPU path is not even tried."""
    if os.environ.get("NMTKIT_NO_TRITON"):
        return "NMTKIT_NO_TRITON is set"
    if not _is_ampere_or_later(device):
        return "the card is older than Ampere"
    return None if find_spec("triton") else "Triton is not installed"


@cache
def runs_triton(device: str, precision: str) -> bool:
    """Also gives up the parts that fail their check."""
    if device == "cpu" or triton_obstacle(device):
        return False
    try:
        fallback.give_up(fallback.checked_failures(device, precision))
    except fallback.CheckError as error:  # Triton may lack a C compiler or Python's headers.
        notices.warning(
            f"The tuned GPU code could not be checked ({error}), so plain torch is used, which is "
            "slower. `nmtkit info --device` tries again, and NMTKIT_NO_TRITON=1 skips the attempt."
        )
        return False
    return not fallback.failures.keys() >= {*fallback.KERNELS}


def _uses_triton(models: Sequence[ModelConfig], device: str, precision: str) -> bool:
    fits = bool(models) and max(map(_head_width, models)) <= _WIDEST_TRITON_HEAD
    return fits and runs_triton(device, precision)


def _head_width(model: ModelConfig) -> int:
    return model.attention_width // model.heads if isinstance(model, TransformerConfig) else 0


def _is_ampere_or_later(device: str) -> bool:
    import torch

    return torch.cuda.get_device_capability(device) >= (8, 0)


@cache  # Once, however many models a command loads.
def _announce_fp32(obstacle: str) -> None:
    notices.warning(f"Running the model in fp32, which is slower: int8 needs {obstacle}.")


@contextmanager
def _on_one_core(callers_threads: int) -> Iterator[None]:
    import torch

    torch.get_num_threads()  # A thread's first call resets its count, so that comes first.
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(callers_threads)  # Threads started later inherit this.
