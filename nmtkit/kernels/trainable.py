"""What training asks of a backend, and the reference for it: torch's autograd.

A batch may be run twice, under different dropout masks. Its states then hold one pass after the
other, and its labels stand once.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, SupportsFloat

import torch
from torch import Tensor

from nmtkit.kernels.interface import IGNORED, Array, Ints, LinearSpec, Weight
from nmtkit.kernels.reference import TorchHead, TorchKernels


class Parameter(NamedTuple):
    master: Tensor  # float32
    working: Tensor  # The same values in the type of matrix products.
    gradient: Tensor  # float32


class Objective(NamedTuple):
    """Cross-entropy against smoothed labels, plus `agreement` times that against the other pass.

    The other pass counts as a constant, so the second term adds `agreement` times the difference
    between the two passes' probabilities to the gradient on the logits.
    """

    smoothing: float = 0.0
    agreement: float = 0.0

    @property
    def passes(self) -> int:
        return 2 if self.agreement else 1


class Trainable(Protocol):
    """Kernels that also work out gradients."""

    def begin(self, dropout: float, seed: int) -> None:
        """Prepare for a forward pass, whose masks depend on `seed` alone."""

    def loss(self, states: Array, labels: Ints, objective: Objective | None) -> SupportsFloat:
        """The labels' negative log-likelihood under the head: their sum, as the passes' mean.

        With an `objective`, its gradient is added to the parameters'.
        """


class AutogradKernels(TorchKernels):
    """Trains any model on any device. Gradients are `loss_scale` times their true size."""

    logits_at_once = 2**25

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        example = next(iter(parameters.values())).working
        super().__init__(example.device, example.dtype)
        self._shared = parameters
        self._random = torch.Generator(self.device)
        self.loss_scale = torch.ones((), device=self.device)

    def parameter(self, weight: Weight) -> Tensor:
        leaf = self._shared[weight.name].working.detach().requires_grad_()
        return self.parameters.setdefault(weight.name, leaf)

    def head(self, spec: LinearSpec) -> TorchHead:
        self._head = super().head(spec)
        return self._head

    def _dropped(self, x: Tensor) -> Tensor:
        kept = torch.rand(x.shape, generator=self._random, device=self.device) >= self.dropout
        return x * kept / (1 - self.dropout)

    def begin(self, dropout: float, seed: int) -> None:
        self.dropout = dropout
        self._random.manual_seed(seed)
        for leaf in self.parameters.values():
            leaf.grad = None

    def loss(self, states: Tensor, labels: Ints, objective: Objective | None) -> Tensor:
        # The graph is cut here, so that each span's logits are freed before the next are made.
        passes = states.detach().view(-1, len(labels), states.shape[1]).requires_grad_()
        wanted = self.tensor(labels).long()
        rows = max(1, self.logits_at_once // len(self._head.weight))
        spans = [slice(start, start + rows) for start in range(0, len(labels), rows)]
        losses = [self._span_loss(passes[:, span], wanted[span], objective) for span in spans]
        if objective and passes.grad is not None:
            states.backward(passes.grad.view_as(states))
            for name, leaf in self.parameters.items():
                if leaf.grad is not None:
                    self._shared[name].gradient.add_(leaf.grad)
                    leaf.grad = None
        return sum(losses[1:], losses[0])

    def _span_loss(self, states: Tensor, labels: Tensor, objective: Objective | None) -> Tensor:
        log_probs = self._head(states).log_softmax(-1, dtype=torch.float32)  # [passes, N, V]
        counted = labels != IGNORED
        losses = -log_probs[:, torch.arange(len(labels), device=self.device), labels]
        if objective:
            smoothed = losses.lerp(-log_probs.mean(-1), objective.smoothing)
            if objective.agreement:
                others = log_probs.detach().exp().flip(0)
                smoothed = smoothed - objective.agreement * (others * log_probs).sum(-1)
            (smoothed.mean(0) * counted).sum().backward(self.loss_scale)
        return (losses.detach().mean(0) * counted).sum()
