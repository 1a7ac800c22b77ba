"""A model in training: batches in, better weights out."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nmtkit.config.models import ModelConfig
from nmtkit.config.training import RECURRENT_GAIN, RecipeConfig
from nmtkit.kernels.backends import choose_training_backend
from nmtkit.kernels.interface import Floats, Ints, Packed
from nmtkit.kernels.reference import DTYPES, TorchKernels
from nmtkit.kernels.trainable import Objective
from nmtkit.models.stepping import build_model
from nmtkit.models.weights import Weights
from nmtkit.train.cpu import Cores, prepare_heap
from nmtkit.train.gpu import Gpu
from nmtkit.train.optimizer import Optimizer
from nmtkit.train.pairs import Pairs


class Learner:
    """Sums gradients over batches, and applies them.

    On a GPU, results are tensors that may not be ready yet. The caller can queue `updates_ahead`
    further updates before it reads one.
    """

    def __init__(
        self,
        config: ModelConfig,
        weights: Mapping[str, Floats],
        recipe: RecipeConfig,
        device: str = "cpu",
        threads: int = 1,
        *,
        seed: int = 1,
        language_pairs: int = 1,
    ) -> None:
        """Empty `weights` start a new model, drawn from `seed`; others are fine-tuned."""
        torch.set_num_threads(threads)
        prepare_heap()
        self._config, self.recipe, self._language_pairs = config, recipe, language_pairs
        self.peak_rate = recipe.peak_rate(config, bool(weights))
        self._smoothing = recipe.smoothing(config, bool(weights))
        self.backend = backend = choose_training_backend(
            config, device, recipe.precision, bool(weights)
        )
        start = Weights(dict(weights), seed)
        build_model(config, start, TorchKernels("meta"))  # Draws the weights that are missing.
        largest_gain = RECURRENT_GAIN if config.family == "recurrent" else None
        self._optimizer = optimizer = Optimizer(
            dict(start.arrays), device, DTYPES[backend.precision], largest_gain
        )
        self._machine = (
            Cores(config, backend, optimizer, threads)
            if backend.on_cores
            else Gpu(config, backend, optimizer)
        )
        self.gradient, self.updates_ahead = optimizer.gradient, self._machine.updates_ahead

    def accumulate(
        self, sources: Packed, decoder_inputs: Packed, labels: Ints, seed: int, epochs: float = 0
    ) -> float | Tensor:
        """Add to `gradient`; return the summed negative log-likelihood of the labels.

        `epochs` is how often the data has been seen so far. Dropout depends on `seed` alone.
        """
        objective = Objective(self._smoothing, self.recipe.agreement_at(epochs))
        pairs = Pairs(sources, decoder_inputs, labels)
        return self._run(pairs, seed, self.recipe.dropout_at(epochs), objective)

    def discard(self) -> None:
        """Forget what was accumulated since the last update."""
        self._machine.discard()

    def update(self, tokens: int, rate_share: float, epochs: float = 0) -> float | Tensor:
        """Apply the gradient summed over `tokens` labels, if the norm it returns is finite."""
        rate = self.peak_rate * rate_share
        decay = self.recipe.weight_decay_at(epochs, self._language_pairs)
        return self._machine.update(tokens, rate, decay)

    def loss(self, sources: Packed, decoder_inputs: Packed, labels: Ints) -> float:
        """The summed negative log-likelihood of the labels, without dropout."""
        return float(self._run(Pairs(sources, decoder_inputs, labels), 0, 0.0, None))

    def weights(self) -> dict[str, Floats]:
        """A float32 copy, for a checkpoint."""
        return {name: array.copy() for name, array in self._optimizer.arrays().items()}

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs, weights included. The tensors are live: save them at once."""
        return self._optimizer.state() | self._machine.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        """`state` may come from another device, or another precision."""
        state = self._machine.state() | state
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
        self._optimizer.working.copy_(self._optimizer.master)

    def _run(
        self, pairs: Pairs, seed: int, dropout: float, objective: Objective | None
    ) -> float | Tensor:
        pairs.check(self._config)
        return self._machine.run(pairs, seed, dropout, objective)
