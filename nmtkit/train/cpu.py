"""Training on a CPU: each core runs the whole model over its own part of a batch.

The parts' gradients are summed in a fixed order, so a result depends on the number of threads but
never on their timing.
"""

import ctypes
import math
import platform
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.models import ModelConfig
from nmtkit.kernels.backends import TrainingBackend
from nmtkit.kernels.interface import Kernels
from nmtkit.kernels.trainable import Objective, Trainable
from nmtkit.models.stepping import build_model
from nmtkit.models.weights import Weights
from nmtkit.train.optimizer import LARGEST_GRADIENT_NORM, Optimizer, Piece
from nmtkit.train.pairs import Pairs

# Further workers would queue for the interpreter, so further cores join in the matrix products.
_MOST_WORKERS = 8
# oneDNN compiles a matrix product for each new shape, so token counts are rounded up to this.
_ROW_MULTIPLE = 32


class Replica:
    """The model over the shared weights, with a gradient of its own."""

    def __init__(
        self, config: ModelConfig, backend: TrainingBackend, optimizer: Optimizer, gradient: Tensor
    ) -> None:
        self.gradient = gradient
        self.kernels: Trainable = backend.kernels(optimizer.parameters(gradient))
        self.model = build_model(config, Weights(optimizer.arrays()), cast(Kernels, self.kernels))

    def run(self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None) -> float:
        passes = objective.passes if objective else 1
        sources, decoder_inputs, labels = pairs.for_passes(passes, _ROW_MULTIPLE // passes)
        self.kernels.begin(dropout, seed)
        with torch.set_grad_enabled(objective is not None):
            states = self.model.teacher_force(sources, decoder_inputs)
            return float(self.kernels.loss(states, labels, objective))


class Cores:
    updates_ahead = 0

    def __init__(
        self, config: ModelConfig, backend: TrainingBackend, optimizer: Optimizer, threads: int
    ) -> None:
        self._optimizer, self._gradient = optimizer, optimizer.gradient
        count = threads // math.ceil(threads / _MOST_WORKERS)
        gradients = [self._gradient, *(torch.zeros_like(self._gradient) for _ in range(count - 1))]
        self._workers = [Replica(config, backend, optimizer, gradient) for gradient in gradients]
        self._pool = ThreadPoolExecutor(count, "learner", _prepare_thread, (threads // count,))

    def run(self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None) -> float:
        parts = pairs.split(len(self._workers))
        seeds = np.random.SeedSequence(seed).generate_state(len(parts), np.uint64).tolist()

        def run(index: int) -> float:
            return self._workers[index].run(parts[index], seeds[index], dropout, objective)

        loss = sum(self._each(run, range(len(parts))))
        if objective:
            self._each(self._collect, self._optimizer.pieces)
        return loss

    def discard(self) -> None:
        for worker in self._workers:
            worker.gradient.zero_()

    def update(self, tokens: int, rate: float, decay: float) -> float:
        square = self._pool.submit(torch.dot, self._gradient, self._gradient).result()
        norm = math.sqrt(square) / tokens
        if math.isfinite(norm):
            scale = 1 / tokens / max(1, norm / LARGEST_GRADIENT_NORM)
            self._optimizer.step(scale, rate, decay, self._each)
        else:
            self.discard()
        return norm

    def state(self) -> dict[str, Tensor]:
        return {}

    def _collect(self, piece: Piece) -> None:
        for worker in self._workers[1:]:
            self._gradient[piece.span].add_(worker.gradient[piece.span])
            worker.gradient[piece.span].zero_()

    def _each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Map on the workers' threads. All have stopped by the time an error is raised."""
        futures = [self._pool.submit(function, item) for item in items]
        wait(futures)
        return [future.result() for future in futures]


def _prepare_thread(threads: int) -> None:
    torch.get_num_threads()  # A thread's first call takes the global count, over any set before.
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # Vanishing probabilities would slow some processors.
    prepare_heap()


def prepare_heap() -> None:
    """Keep this thread's activations in huge pages, which glibc does not return between steps."""
    if platform.libc_ver()[0] == "glibc":
        top_pad, mmap_threshold = -2, -3  # From malloc.h.
        ctypes.CDLL(None).mallopt(top_pad, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        # numpy asks for huge pages for a large array, and the request outlives the array.
        [np.empty(31 << 20, np.uint8) for _ in range(8)]
