"""One update: this rank's share of the batches, the sum over all ranks, and the step."""

import logging
from typing import NamedTuple

import numpy as np
import torch

from nmtkit.config.training import TrainingConfig
from nmtkit.data.batches import Batch, Batches
from nmtkit.errors import NmtkitError
from nmtkit.training.learner import Learner
from nmtkit.training.progress import Progress
from nmtkit.training.ranks import Ranks
from nmtkit.training.task import Task

notices = logging.getLogger(__name__)

MOST_SKIPPED_IN_A_ROW = 10
TRIAL_PAIRS = 3


class Outcome(NamedTuple):
    tokens: int
    loss: float  # Summed over the tokens.
    rate: float
    gradient_norm: float | None  # None if the update was skipped.


class Updater:
    def __init__(
        self, task: Task, batches: Batches, learner: Learner, ranks: Ranks, config: TrainingConfig
    ) -> None:
        self.task, self.batches, self.learner = task, batches, learner
        self.ranks, self.config = ranks, config
        self.parts = 1  # Into how many a batch must be split to fit in memory.
        self.skipped_in_a_row = 0

    def update(self, progress: Progress, rate_share: float, both_directions: bool) -> Outcome:
        """Train on the next batches, and move `progress` past them."""
        epochs = progress.epochs
        own = self._draw(progress, both_directions)
        while not (sums := self._accumulate(own, epochs)):
            self._split_further(own)
        tokens, loss = self.ranks.sums(*sums)
        self.ranks.add_up(self.learner.gradient)
        norm = self.learner.update(int(tokens), rate_share, epochs)
        progress.updates += 1
        self._watch(norm, progress.updates)
        return Outcome(int(tokens), loss, rate_share * self.learner.peak_rate, norm)

    def check_weights(self, progress: Progress) -> None:
        """Weights that have just overflowed must not be saved as the place to go on from."""
        for batch in self.batches.pool(*progress.position[:2])[:TRIAL_PAIRS]:
            self._accumulate([(batch._replace(indices=batch.indices[:1]), 0)], progress.epochs)
            finite = self.learner.gradient.norm().isfinite().item()
            self.learner.discard()
            if finite:
                return
        raise diverged("gradients were not finite", progress.updates)

    def _draw(self, progress: Progress, both_directions: bool) -> list[tuple[Batch, int]]:
        """This rank's batches with their seeds, neither of which depends on who takes them."""
        drawn = []
        for _ in range(self.config.update_freq * self.ranks.count):
            batch, progress.position, progress.epochs = self.batches.take(progress.position)
            seed = np.random.SeedSequence([self.config.seed, *progress.position])
            swap = both_directions and progress.position.batch % 2
            drawn.append((batch.swapped() if swap else batch, int(seed.generate_state(1)[0])))
        return drawn[self.ranks.index :: self.ranks.count]

    def _accumulate(self, own: list[tuple[Batch, int]], epochs: float) -> tuple[int, float] | None:
        """The tokens and their summed loss, or None if memory ran out."""
        tokens, loss, gradient = 0, 0.0, self.learner.gradient
        try:
            for batch, seed in own:
                # Whole gradients are added, as between ranks, so that both ways round alike.
                earlier = gradient.clone() if tokens else None
                if earlier is not None:
                    self.learner.discard()
                for index, part in enumerate(batch.parts(self.parts)):
                    example = self.task.example(part)
                    loss += self.learner.accumulate(*example, seed + index, epochs)
                    tokens += len(example.labels)
                if earlier is not None:
                    gradient += earlier
        except (MemoryError, RuntimeError) as error:
            if _is_out_of_memory(error):
                return None
            raise
        return tokens, loss

    def _split_further(self, own: list[tuple[Batch, int]]) -> None:
        if self.parts >= max(len(batch.indices) for batch, _ in own):
            raise NmtkitError(
                "Out of memory on a single pair of sentences. Choose a smaller --arch, or leave "
                "out long pairs in `nmtkit preprocess`."
            )
        self.learner.discard()
        self.parts *= 2
        notices.warning(f"Out of memory: from now on each batch is computed in {self.parts} parts.")

    def _watch(self, norm: float | None, update: int) -> None:
        self.skipped_in_a_row = 0 if norm is not None else self.skipped_in_a_row + 1
        if self.skipped_in_a_row == 1:
            notices.info(f"Update {update:,} is skipped, because its gradient is not finite.")
        if self.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise diverged(f"{self.skipped_in_a_row} gradients in a row were not finite", update)


def _is_out_of_memory(error: Exception) -> bool:
    on_cpu = "allocate memory" in str(error)  # That allocator of torch raises a plain RuntimeError.
    return on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)


def diverged(sign: str, update: int) -> NmtkitError:
    return NmtkitError(
        f"Training has diverged: {sign} at update {update:,}. Earlier checkpoints are kept. "
        "Run again with a lower --lr, or with --precision fp32."
    )
