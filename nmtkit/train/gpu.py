"""Training on a GPU, for which the host never waits within an update.

So the next batch is gathered, pinned and queued while this one is computed.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nmtkit.config.models import ModelConfig
from nmtkit.kernels import fallback
from nmtkit.kernels.backends import TrainingBackend
from nmtkit.kernels.cuda import DevicePacked, Graphs, bucket_step
from nmtkit.kernels.trainable import AutogradKernels, Objective
from nmtkit.models.stepping import build_model
from nmtkit.models.weights import Weights
from nmtkit.train.optimizer import LARGEST_GRADIENT_NORM, Optimizer
from nmtkit.train.pairs import Pairs

# Token counts are rounded up to one of this many sizes between two powers of two.
_SIZES_IN_AN_OCTAVE = 8
_SMALLEST_MULTIPLE = 32
# The loss is a sum over tokens, so float16 needs less scaling than it would for a mean.
_FIRST_LOSS_SCALE = 64.0
_LOSS_SCALE_GROWTH = 2 ** (1 / 2000)


class Gpu:
    updates_ahead = 1

    def __init__(self, config: ModelConfig, backend: TrainingBackend, optimizer: Optimizer) -> None:
        self._config, self._optimizer, self._records = config, optimizer, backend.records_graphs
        self._kernels: AutogradKernels = backend.kernels(optimizer.parameters(optimizer.gradient))
        self._model = build_model(config, Weights(optimizer.arrays()), self._kernels)
        self._scales_loss = backend.precision == "fp16"
        if self._scales_loss:
            self._kernels.loss_scale.fill_(_FIRST_LOSS_SCALE)
        self._graphs = Graphs(self._kernels.device)

    def run(self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None) -> Tensor:
        longer = max(len(pairs.sources.ids), len(pairs.labels))
        multiple = bucket_step(longer, _SMALLEST_MULTIPLE, _SIZES_IN_AN_OCTAVE)
        sources, inputs, labels = pairs.for_passes(objective.passes if objective else 1, multiple)
        # The model makes a blank picture on the host.
        records = self._records and not (self._config.picture_width and sources.features is None)
        while True:  # Each failure gives a kernel up, and leaves the gradient as it was.
            self._kernels.begin(dropout, seed)
            with suppress(fallback.KernelError):
                if fallback.failures or not records:
                    return self._compute(objective, sources, inputs, labels)
                arrays = DevicePacked.arrays(inputs)
                arrays += DevicePacked.arrays(sources) if self._config.has_encoder else []
                work = partial(self._compute_from_tensors, objective)
                return self._graphs.run((dropout > 0, objective), work, labels, *arrays)

    def discard(self) -> None:
        self._optimizer.gradient.zero_()

    def update(self, tokens: int, rate: float, decay: float) -> Tensor:
        gradient, loss_scale = self._optimizer.gradient, self._kernels.loss_scale
        unit = 1 / (tokens * loss_scale)
        norm = torch.linalg.vector_norm(gradient) * unit
        finite = norm.isfinite()
        gradient.masked_fill_(~finite, 0)
        scale = (unit / (norm / LARGEST_GRADIENT_NORM).clamp(min=1)).masked_fill(~finite, 0)
        self._optimizer.step(scale, rate, decay, lambda *job: list(map(*job)), finite.float())
        if self._scales_loss:
            loss_scale *= torch.full_like(norm, _LOSS_SCALE_GROWTH).masked_fill(~finite, 0.5)
        return norm

    def state(self) -> dict[str, Tensor]:
        return {"loss_scale": self._kernels.loss_scale} if self._scales_loss else {}

    def _compute_from_tensors(
        self, objective: Objective | None, labels: Tensor, *sides: Tensor
    ) -> Tensor:
        sources = DevicePacked(*sides[3:]) if self._config.has_encoder else None
        return self._compute(objective, sources, DevicePacked(*sides[:3]), labels)

    def _compute(
        self, objective: Objective | None, sources: Any, inputs: Any, labels: Any
    ) -> Tensor:
        # Autograd's own thread would call cuBLAS without a CUDA context, and torch would warn.
        on_this_thread = torch.autograd.set_multithreading_enabled(False)
        with on_this_thread, torch.set_grad_enabled(objective is not None):
            return self._kernels.loss(self._model.teacher_force(sources, inputs), labels, objective)
