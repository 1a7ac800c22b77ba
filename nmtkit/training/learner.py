"""A model in training: batches in, better weights out.

On a CPU each core runs the whole model over its own part of a batch. The parts' gradients are
summed in a fixed order, so a result depends on the number of threads but never on their timing.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.families import ModelConfig
from nmtkit.config.recipe import RECURRENT_GAIN, RecipeConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.fused.layers import FusedKernels
from nmtkit.kernels.fused.storage import prepare_heap
from nmtkit.kernels.hybrid import HybridKernels
from nmtkit.kernels.interface import Floats, Ints, Kernels, Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.kernels.trainable import IGNORED, AutogradKernels, Objective, Trainable
from nmtkit.models.families import build_model
from nmtkit.models.weights import Weights
from nmtkit.training.optimizer import Optimizer, Piece

# Further workers would queue for the interpreter, so further cores join in the matrix products.
_MOST_WORKERS = 8
# oneDNN compiles a matrix product for each new shape, so token counts are rounded up to this.
_ROW_MULTIPLE = 32
# The filling comes as several sentences: one long one would add steps to a recurrent model.
_FILLERS = 4
_LARGEST_GRADIENT_NORM = 1.0


class Pairs(NamedTuple):
    sources: Packed
    decoder_inputs: Packed
    labels: Ints

    def check(self, config: ModelConfig) -> None:
        """The fused kernels do not check their indices."""
        targets = np.append(self.decoder_inputs.ids, self.labels)
        sides = (self.sources.ids, config.source_vocab_size), (targets, config.target_vocab_size)
        if any(ids.min() < 0 or ids.max() >= size for ids, size in sides):
            raise NmtkitError(
                "The data holds a token outside its vocabulary, so its folder is damaged. "
                "Run `nmtkit preprocess` again."
            )

    def split(self, count: int) -> list["Pairs"]:
        """Up to `count` runs of sentences, with about equally many tokens."""
        before = self.sources.offsets + self.decoder_inputs.offsets
        shares = np.linspace(0, before[-1], count + 1)
        bounds = np.unique(np.abs(before - shares[:, None]).argmin(axis=1))
        return [self._between(first, end) for first, end in pairwise(bounds)]

    def _between(self, first: int, end: int) -> "Pairs":
        def cut(sentences: Packed) -> Packed:
            offsets = sentences.offsets[first : end + 1]
            tokens = slice(offsets[0], offsets[-1])
            features = None if sentences.features is None else sentences.features[tokens]
            return Packed(sentences.ids[tokens], offsets - offsets[0], features)

        labels = cut(self.decoder_inputs._replace(ids=self.labels))
        return Pairs(cut(self.sources), cut(self.decoder_inputs), labels.ids)

    def for_passes(self, passes: int) -> "Pairs":
        """The sentences `passes` times, with more, unlabelled, that round the token counts."""

        def extend(sentences: Packed) -> Packed:
            multiple = _ROW_MULTIPLE // passes
            filler = np.zeros(_FILLERS + -(len(sentences.ids) + _FILLERS) % multiple, np.int32)
            added = (len(filler) + np.arange(_FILLERS)) // _FILLERS
            lengths = np.tile(np.append(sentences.lengths, added), passes)
            ids = np.tile(np.append(sentences.ids, filler), passes)
            if (features := sentences.features) is not None:
                blank = np.zeros((len(filler), features.shape[1]), features.dtype)
                features = np.concatenate([features, blank] * passes)
            return Packed(ids, np.append(0, lengths).cumsum(dtype=np.int32), features)

        inputs = extend(self.decoder_inputs)
        labels = np.full(len(inputs.ids) // passes, IGNORED, np.int32)
        labels[: len(self.labels)] = self.labels
        return Pairs(extend(self.sources), inputs, labels)


class Worker:
    """The model over the shared weights, with a gradient of its own."""

    def __init__(self, config: ModelConfig, optimizer: Optimizer, gradient: Tensor) -> None:
        self.gradient = gradient
        parameters = optimizer.parameters(gradient)
        device = gradient.device.type
        autograd = HybridKernels if device == "cpu" else AutogradKernels
        backend = FusedKernels if _is_fused(config, device) else autograd
        self.kernels: Trainable = backend(parameters)
        arrays = {name: each.master.numpy(force=True) for name, each in parameters.items()}
        self.model = build_model(config, Weights(arrays), cast(Kernels, self.kernels))

    def run(self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None) -> float:
        sources, decoder_inputs, labels = pairs.for_passes(objective.passes if objective else 1)
        self.kernels.begin(dropout, seed)
        with torch.set_grad_enabled(objective is not None):
            states = self.model.teacher_force(sources, decoder_inputs)
            return self.kernels.loss(states, labels, objective)


class Learner:
    """Sums gradients over batches, and applies them."""

    def __init__(
        self,
        config: ModelConfig,
        weights: dict[str, Floats],
        recipe: RecipeConfig,
        device: str = "cpu",
        threads: int = 1,
        *,
        seed: int = 1,
    ) -> None:
        """Empty `weights` start a new model, drawn from `seed`; others are fine-tuned."""
        torch.set_num_threads(threads)
        prepare_heap()
        self._config, self.recipe = config, recipe
        self.peak_rate = recipe.peak_rate(config, bool(weights))
        self._smoothing = recipe.smoothing(config, bool(weights))
        self.precision = fast_precision(device) if recipe.precision == "auto" else recipe.precision
        start = Weights(dict(weights), seed)
        build_model(config, start, TorchKernels("meta"))  # Draws the weights that are missing.
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        largest_gain = RECURRENT_GAIN if config.family == "recurrent" else None
        self._optimizer = Optimizer(start.arrays, device, dtype, largest_gain)
        self.gradient = self._optimizer.gradient

        count = _worker_count(threads) if device == "cpu" else 1
        gradients = [self.gradient, *(torch.zeros_like(self.gradient) for _ in range(count - 1))]
        self._workers = [Worker(config, self._optimizer, gradient) for gradient in gradients]
        self._pool = ThreadPoolExecutor(count, "learner", _prepare_thread, (threads // count,))

    def accumulate(
        self, sources: Packed, decoder_inputs: Packed, labels: Ints, seed: int, epochs: float = 0
    ) -> float:
        """Add to `gradient`; return the summed negative log-likelihood of the labels.

        `epochs` is how often the data has been seen so far. Dropout depends on `seed` alone.
        """
        objective = Objective(self._smoothing, self.recipe.agreement_at(epochs))
        pairs = Pairs(sources, decoder_inputs, labels)
        loss = self._run(pairs, seed, self.recipe.dropout_at(epochs), objective)
        self._each(self._collect, self._optimizer.pieces)
        return loss

    def discard(self) -> None:
        """Forget what was accumulated since the last update."""
        for worker in self._workers:
            worker.gradient.zero_()

    def update(self, tokens: int, rate_share: float, epochs: float = 0) -> float | None:
        """Apply the gradient summed over `tokens` labels; return its norm, or None if skipped."""
        square = self._pool.submit(torch.dot, self.gradient, self.gradient).result()
        norm = math.sqrt(square) / tokens
        if not math.isfinite(norm):
            self.discard()
            return None
        scale = 1 / tokens / max(1, norm / _LARGEST_GRADIENT_NORM)
        rate = self.peak_rate * rate_share
        self._optimizer.step(scale, rate, self.recipe.weight_decay_at(epochs), self._each)
        return norm

    def loss(self, sources: Packed, decoder_inputs: Packed, labels: Ints) -> float:
        """The summed negative log-likelihood of the labels, without dropout."""
        return self._run(Pairs(sources, decoder_inputs, labels), 0, 0.0, None)

    def weights(self) -> dict[str, Floats]:
        """A float32 copy, for a checkpoint."""
        views = self._optimizer.views(self._optimizer.master)
        return {name: view.numpy(force=True).copy() for name, view in views.items()}

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs, weights included. The tensors are live: save them at once."""
        return self._optimizer.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self._optimizer.working.copy_(self._optimizer.master)

    def _run(self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None) -> float:
        pairs.check(self._config)
        parts = pairs.split(len(self._workers))
        seeds = np.random.SeedSequence(seed).generate_state(len(parts), np.uint64).tolist()

        def run(index: int) -> float:
            return self._workers[index].run(parts[index], seeds[index], dropout, objective)

        return sum(self._each(run, range(len(parts))))

    def _collect(self, piece: Piece) -> None:
        for worker in self._workers[1:]:
            self.gradient[piece.span].add_(worker.gradient[piece.span])
            worker.gradient[piece.span].zero_()

    def _each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Map on the workers' threads. All have stopped by the time an error is raised."""
        futures = [self._pool.submit(function, item) for item in items]
        wait(futures)
        return [future.result() for future in futures]


def _is_fused(config: ModelConfig, device: str) -> bool:
    return device == "cpu" and FusedKernels.covers(config)


def mixes_lengths(config: ModelConfig, device: str) -> bool:
    """Whether a batch costs no more when its sentences differ in length."""
    return config.family == "transformer" and _is_fused(config, device)


def fast_precision(device: str) -> str:
    if device != "cpu":
        return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp32"
    # oneDNN's answer heeds ONEDNN_MAX_CPU_ISA, but is also yes where it only emulates bfloat16.
    native = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "bf16"))
    return "bf16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "fp32"


def _worker_count(threads: int) -> int:
    return threads // math.ceil(threads / _MOST_WORKERS)


def _prepare_thread(threads: int) -> None:
    torch.get_num_threads()  # A thread's first call takes the global count, over any set before.
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Vanishing probabilities would slow some processors.
    prepare_heap()
