"""A model in training: batches in, better weights out."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nmtkit.config.model import TransformerConfig
from nmtkit.config.recipe import RecipeConfig
from nmtkit.kernels.interface import Floats, Ints, Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.models.transformer import Transformer
from nmtkit.models.weights import Weights


class Learner:
    """Sums gradients over batches, and applies them."""

    def __init__(
        self,
        config: TransformerConfig,
        weights: dict[str, Floats],
        recipe: RecipeConfig,
        device: str = "cpu",
        threads: int = 1,
        *,
        seed: int = 1,
    ) -> None:
        """Empty `weights` start a new model, drawn from `seed`; others are fine-tuned."""
        torch.set_num_threads(threads)
        self.recipe, self.precision = recipe, "fp32"
        self.peak_rate = 0.003 if recipe.lr is None else recipe.lr
        self.kernels = TorchKernels(device)
        self.model = Transformer(config, Weights(dict(weights), seed), self.kernels)
        parameters = self.kernels.parameters.values()
        self.master = torch.cat([each.flatten() for each in parameters])
        self.gradient = torch.zeros_like(self.master)
        self.moments = torch.zeros(2, len(self.master), device=device)
        self.updates = torch.zeros(())
        start = 0
        for each in parameters:
            span = slice(start, start := start + each.numel())
            each.data = self.master[span].view_as(each)
            each.requires_grad_().grad = self.gradient[span].view_as(each)

    def accumulate(
        self, sources: Packed, decoder_inputs: Packed, labels: Ints, seed: int, epochs: float = 0
    ) -> float:
        """Add to `gradient`; return the summed negative log-likelihood of the labels.

        `epochs` is how often the data has been seen so far.
        """
        torch.manual_seed(seed)
        self.kernels.dropout = 0.1 if self.recipe.dropout is None else self.recipe.dropout
        logits = self.model.head(self.model.teacher_force(sources, decoder_inputs))
        wanted, smoothing = self.kernels.tensor(labels).long(), self.recipe.label_smoothing
        functional.cross_entropy(
            logits, wanted, reduction="sum", label_smoothing=smoothing
        ).backward()
        return functional.cross_entropy(logits.detach(), wanted, reduction="sum").item()

    def discard(self) -> None:
        """Forget what was accumulated since the last update."""
        self.gradient.zero_()

    def update(self, tokens: int, rate_share: float) -> float | None:
        """Apply the gradient summed over `tokens` labels; return its norm, or None if skipped."""
        gradient = self.gradient.div_(tokens)
        norm = gradient.norm().item()
        if np.isfinite(norm):
            self.updates += 1
            mean = self.moments[0].lerp_(gradient, 0.1) / (1 - 0.9**self.updates)
            square = self.moments[1].lerp_(gradient**2, 0.02) / (1 - 0.98**self.updates)
            self.master -= self.peak_rate * rate_share * mean / (square.sqrt() + 1e-8)
        self.discard()
        return norm if np.isfinite(norm) else None

    @torch.no_grad()
    def loss(self, sources: Packed, decoder_inputs: Packed, labels: Ints) -> float:
        """The summed negative log-likelihood of the labels, without dropout."""
        self.kernels.dropout = 0
        logits = self.model.head(self.model.teacher_force(sources, decoder_inputs))
        wanted = self.kernels.tensor(labels).long()
        return functional.cross_entropy(logits, wanted, reduction="sum").item()

    def weights(self) -> dict[str, Floats]:
        """A float32 copy, for a checkpoint."""
        parameters = self.kernels.parameters
        return {name: each.numpy(force=True).copy() for name, each in parameters.items()}

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs, weights included. The tensors are live: save them at once."""
        return {"master": self.master, "moments": self.moments, "updates": self.updates}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
