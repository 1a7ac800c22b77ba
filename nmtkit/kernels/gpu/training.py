"""Autograd over the GPU's layers, with dropout and the loss done by Triton."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nmtkit.kernels.gpu.dropout import Dropout, Mask
from nmtkit.kernels.gpu.layers import GpuKernels
from nmtkit.kernels.gpu.vocabulary import differentiate
from nmtkit.kernels.interface import Ints
from nmtkit.kernels.trainable import AutogradKernels, Objective, Parameter


class GpuTrainingKernels(AutogradKernels, GpuKernels):
    """All that follows `begin` can be recorded, and replayed after another `begin`."""

    logits_at_once = 2**27

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        super().__init__(parameters)
        self._rate = torch.zeros((), device=self.device)
        self._seed = torch.zeros((), dtype=torch.int64, device=self.device)
        self._masks = 0

    def begin(self, dropout: float, seed: int) -> None:
        super().begin(dropout, seed)
        self._rate.fill_(dropout)
        self._seed.fill_(seed % 2**30 << 32)  # The low half counts masks.
        self._masks = 0

    def drop(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.dropout:
            return super().drop(x, residual)
        self._masks += 1
        return Dropout.apply(x, residual, Mask(self._rate, self._seed, self._masks))

    def loss(self, states: Tensor, labels: Ints, objective: Objective | None) -> Tensor:
        self._masks = 0  # A step is recorded straight after it has run.
        return super().loss(states, labels, objective)

    def _span_loss(self, states: Tensor, labels: Tensor, objective: Objective | None) -> Tensor:
        logits = self._head(states.flatten(0, 1))
        gradient = logits.data  # The product's backward pass does not read its result.
        by_pass = gradient.view(len(states), len(labels), -1)
        losses = differentiate(by_pass, labels, objective or Objective(), self.loss_scale)
        if objective:
            logits.backward(gradient)
        return losses.sum()
