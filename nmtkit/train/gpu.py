"""Training on a GPU, for which the host never waits within an update.

So the next batch is gathered, pinned and queued while this one is computed.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.models import ModelConfig, TransformerConfig
from nmtkit.kernels.cuda import Graphs, bucket_step
from nmtkit.kernels.interface import Packed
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


class Resident(NamedTuple):
    """A `Packed` on the device, whose shapes depend on the number of tokens alone."""

    ids: Tensor
    offsets: Tensor
    positions: Tensor
    features: Tensor | None = None

    @staticmethod
    def arrays(sentences: Packed) -> list[np.ndarray]:
        ids, offsets, features = sentences
        offsets = np.append(offsets, offsets[-1:].repeat(len(ids) + 1 - len(offsets)))
        return [ids, offsets, sentences.positions, *([] if features is None else [features])]


class Gpu:
    updates_ahead = 1

    def __init__(self, config: ModelConfig, optimizer: Optimizer, triton: bool) -> None:
        self._config, self._optimizer, self._triton = config, optimizer, triton
        backend = AutogradKernels
        if triton:
            from nmtkit.kernels.gpu.training import GpuTrainingKernels

            backend = GpuTrainingKernels
        self._kernels = kernels = backend(optimizer.parameters(optimizer.gradient))
        self._model = build_model(config, Weights(optimizer.arrays()), kernels)
        self._scales_loss = kernels.dtype == torch.float16
        if self._scales_loss:
            kernels.loss_scale.fill_(_FIRST_LOSS_SCALE)
        self._graphs = Graphs(kernels.device)
        self._inputs: dict[Hashable, list[Tensor]] = {}
        self._loss = torch.zeros((), device=kernels.device)

    def run(self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None) -> Tensor:
        longer = max(len(pairs.sources.ids), len(pairs.labels))
        multiple = bucket_step(longer, _SMALLEST_MULTIPLE, _SIZES_IN_AN_OCTAVE)
        pairs = pairs.for_passes(objective.passes if objective else 1, multiple)
        self._kernels.begin(dropout, seed)
        if self._can_record(pairs):
            shapes, inputs = self._stage(pairs)
            key = shapes, dropout > 0, objective
            self._graphs.run(key, partial(self._compute, objective, *inputs))
        else:
            self._compute(objective, *pairs)
        return self._loss.clone()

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

    def _can_record(self, pairs: Pairs) -> bool:
        """Otherwise the model itself works out indices or blank pictures, on the host."""
        config = self._config
        if not (self._triton and isinstance(config, TransformerConfig)):
            return False
        blank = config.picture_width and pairs.sources.features is None
        return config.lead_in_id is None and not blank

    def _stage(self, pairs: Pairs) -> tuple[Hashable, tuple[Resident | None, Resident, Tensor]]:
        """Copy a batch into the tensors that all batches of its shapes are read from."""
        arrays = [pairs.labels, *Resident.arrays(pairs.decoder_inputs)]
        if self._config.has_encoder:
            arrays += Resident.arrays(pairs.sources)
        sent = [self._kernels.tensor(each) for each in arrays]
        shapes = tuple(each.shape for each in sent)
        if shapes not in self._inputs:
            self._inputs[shapes] = [torch.empty_like(each) for each in sent]
        labels, *sides = map(Tensor.copy_, self._inputs[shapes], sent)
        sources = Resident(*sides[3:]) if self._config.has_encoder else None
        return shapes, (sources, Resident(*sides[:3]), labels)

    def _compute(self, objective: Objective | None, sources: Any, inputs: Any, labels: Any) -> None:
        # Autograd's own thread would call cuBLAS without a CUDA context, and torch would warn.
        on_this_thread = torch.autograd.set_multithreading_enabled(False)
        with on_this_thread, torch.set_grad_enabled(objective is not None):
            states = self._model.teacher_force(sources, inputs)
            self._loss.copy_(self._kernels.loss(states, labels, objective))
