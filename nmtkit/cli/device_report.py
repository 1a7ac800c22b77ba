"""What `info --device` says of this machine: what will run on it, why, and how fast."""

import platform
import time
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name

from nmtkit.config.models import PRESETS, TransformerConfig
from nmtkit.config.runtime import ThreadConfig
from nmtkit.config.training import CPU_BATCH_TOKENS, CUDA_BATCH_TOKENS, RecipeConfig
from nmtkit.engine.neural import steps_for
from nmtkit.kernels import backends, fallback
from nmtkit.kernels.compiler import cpu_features
from nmtkit.kernels.interface import Choices, Floats, Lookup, Packed
from nmtkit.models.stepping import build_model
from nmtkit.models.weights import Weights
from nmtkit.train.learner import Learner
from nmtkit.version import VERSION

_INSTRUCTIONS = {"avx2", "avxvnni", "avx512vnni", "avx512bf16", "amx-int8", "dotprod", "bf16"}
_VOCABULARY, _SENTENCE, _SECONDS = 8000, 32, 1.5


def describe_machine(asked: str) -> Iterator[tuple[str, str]]:
    """Rows come one at a time, so that a crash loses none of the earlier ones."""
    libraries = f"torch {torch.__version__}, numba {numba.__version__}"
    yield "Versions", f"nmtkit {VERSION}, Python {platform.python_version()}, {libraries}"
    yield "System", platform.platform()
    cores, instructions = ThreadConfig().cores, sorted(_INSTRUCTIONS & cpu_features())
    yield "Processor", ", ".join([get_host_cpu_name(), f"{cores} cores", *instructions])
    device = backends.resolve_device(asked)
    yield "Device", f"{device}, because {_reason_for(device, asked)}"
    if device != "cpu":
        yield from _card_rows(device)
    arch = "transformer-tiny" if device == "cpu" else "transformer-base"
    sizes: dict[str, Any] = {"source_vocab_size": _VOCABULARY, "target_vocab_size": _VOCABULARY}
    config = TransformerConfig(**sizes | PRESETS[arch])
    backend = backends.choose_backend([config], device, "auto")
    obstacle = device == "cpu" and backends.int8_obstacle([config], device)
    yield "Translation", _path(backend) + f", because int8 needs {obstacle}" * bool(obstacle)
    learner = Learner(config, {}, RecipeConfig(), device, cores)
    yield "Training", _path(learner.backend)
    tokens = CPU_BATCH_TOKENS if device == "cpu" else CUDA_BATCH_TOKENS
    ids = np.random.default_rng(1).integers(_VOCABULARY, size=(tokens // _SENTENCE, _SENTENCE))
    sentences, weights = Packed.of(ids.tolist()), learner.weights()
    yield "Benchmark", f"{arch} on {len(ids)} random sentences of {_SENTENCE} tokens"
    yield "Training speed", f"{_training_speed(learner, sentences):,.0f} tokens/s"
    speed = _decoding_speed(config, weights, backend, sentences)
    yield "Decoding speed", f"{speed:,.0f} tokens/s, greedy, with one worker"


def _reason_for(device: str, asked: str) -> str:
    if asked != "auto":
        return "it was asked for"
    if device != "cpu":
        return "torch finds a GPU"
    if not backends.has_cuda_driver():
        return "there is no CUDA driver"
    if not torch.backends.cuda.is_built():
        return "this build of torch has no CUDA"
    return "torch has no code for the GPU" if backends.card_count() else "torch finds no GPU"


def _card_rows(device: str) -> Iterator[tuple[str, str]]:
    found, memory = fallback.installation(device), torch.cuda.get_device_properties(device)
    yield "GPU", f"{found['card']}, {memory.total_memory / 2**30:.0f} GiB"
    yield "GPU software", "driver {driver}, Triton {triton}".format_map(found)
    if obstacle := backends.triton_obstacle(device):
        yield "Check", f"not made, because {obstacle}"
        return
    try:
        failures = fallback.checked_failures(device, backends.fast_precision(device), again=True)
    except fallback.CheckError as error:
        yield "Check", f"could not be made: {error}"
        return
    tried = fallback.KERNELS if failures else fallback.PARTS
    yield "Check", "passed: " + (", ".join(p for p in tried if p not in failures) or "nothing")
    for part, reason in failures.items():
        yield f"{part} failed", reason


def _path(backend: backends.Backend | backends.TrainingBackend) -> str:
    graphs = backend.records_graphs and not fallback.failures
    return f"{backend.precision}, {backend.name}" + ", in CUDA graphs" * graphs


def _training_speed(learner: Learner, sentences: Packed) -> float:
    def update() -> None:
        learner.accumulate(sentences, sentences, sentences.ids, seed=1)
        float(learner.update(len(sentences.ids), 0.1))

    return len(sentences.ids) * _runs_in_a_second(update)


def _decoding_speed(
    config: TransformerConfig, weights: dict[str, Floats], backend: backends.Backend, batch: Packed
) -> float:
    count, model = len(batch.lengths), build_model(config, Weights(weights), backend.kernels())
    tables = np.arange(2 * len(batch.ids), dtype=np.int32).reshape(2, count, _SENTENCE)
    steps, rows = steps_for(model, backend, tables.size), np.arange(count, dtype=np.int32)
    none, classes = np.full((count, 1), -1, np.int32), np.zeros(_VOCABULARY, np.int32)
    choices = Choices(classes, none < 0, none, none, np.zeros(count, np.float32))

    def decode() -> None:
        steps.admit(batch, tables[0].ravel())
        for length in range(1, _SENTENCE + 1):
            ancestors = Lookup(tables[1], rows, np.full_like(rows, length))
            states = steps.step(rows, ancestors, Lookup(tables[0], rows, batch.lengths))
            steps.head.top_k(states, 1, choices)

    with backend.on_one_core():
        return len(batch.ids) * _runs_in_a_second(decode)


def _runs_in_a_second(work: Callable[[], None]) -> float:
    for _ in range(2):  # Kernels are compiled in the first run, and graphs recorded in the second.
        work()
    runs, started = 0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < _SECONDS:
        work()
        runs += 1
    return runs / seconds
