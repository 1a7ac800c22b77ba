"""One update: this rank's share of the batches, the sum over all ranks, and the step."""

import logging
import math
from collections import deque
from typing import NamedTuple, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.training import TrainingConfig
from nmtkit.data.batches import Batch, Batches
from nmtkit.distributed import Ranks
from nmtkit.errors import NmtkitError
from nmtkit.kernels.cuda import Download
from nmtkit.kernels.fallback import is_out_of_memory
from nmtkit.train.learner import Learner
from nmtkit.train.schedule import Progress
from nmtkit.train.task import TrainingTask

notices = logging.getLogger(__name__)

MOST_SKIPPED_IN_A_ROW = 10
TRIAL_PAIRS = 3


class UpdateResult(NamedTuple):
    """Reading the loss or the norm waits for the device."""

    tokens: int
    loss: SupportsFloat  # Summed over the tokens.
    rate: float
    gradient_norm: SupportsFloat

    @property
    def skipped(self) -> bool:
        return not math.isfinite(self.gradient_norm)


class Updater:
    def __init__(
        self,
        task: TrainingTask,
        batches: Batches,
        learner: Learner,
        ranks: Ranks,
        config: TrainingConfig,
    ) -> None:
        self.task, self.batches, self.learner = task, batches, learner
        self.ranks, self.config = ranks, config
        self.parts = 1  # Into how many a batch must be split to fit in memory.
        self.skipped_in_a_row = 0
        self._unread: deque[UpdateResult] = deque()

    def update(self, progress: Progress, rate_share: float, both_directions: bool) -> UpdateResult:
        """Train on the next batches, and move `progress` past them."""
        epochs = progress.epochs * self.task.views_in_epoch  # As regularization counts them.
        own = self._draw(progress, both_directions)
        while not (sums := self._accumulate(own, epochs)):
            self._split_further(own)
        tokens, loss = int(*self.ranks.sums(sums[0])), torch.as_tensor(sums[1], dtype=torch.float64)
        self.ranks.add_up(loss)
        self.ranks.add_up(self.learner.gradient)
        norm = self.learner.update(tokens, rate_share, epochs)
        progress.updates += 1
        result = UpdateResult(
            tokens, Download(loss), rate_share * self.learner.peak_rate, Download(norm)
        )
        self._unread.append(result)
        if len(self._unread) > self.learner.updates_ahead:
            self._count_skipped(
                self._unread.popleft(), progress.updates - self.learner.updates_ahead
            )
        return result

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

    def _accumulate(
        self, own: list[tuple[Batch, int]], epochs: float
    ) -> tuple[int, float | Tensor] | None:
        """The tokens and their summed loss, or None if memory ran out."""
        tokens, gradient = 0, self.learner.gradient
        loss: float | Tensor = 0.0
        try:
            for batch, seed in own:
                # Whole gradients are added, as between ranks, so that both ways round alike.
                earlier = gradient.clone() if tokens else None
                if earlier is not None:
                    self.learner.discard()
                for index, part in enumerate(batch.parts(self.parts)):
                    example = self.task.example(part)
                    loss += self.learner.accumulate(*example, seed + index, epochs)
                    tokens += example.target_tokens
                if earlier is not None:
                    gradient += earlier
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error):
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

    def _count_skipped(self, result: UpdateResult, update: int) -> None:
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if result.skipped else 0
        if self.skipped_in_a_row == 1:
            notices.info(f"Update {update:,} is skipped, because its gradient is not finite.")
        if self.skipped_in_a_row >= MOST_SKIPPED_IN_A_ROW:
            raise diverged(f"{self.skipped_in_a_row} gradients in a row were not finite", update)


def diverged(symptom: str, update: int) -> NmtkitError:
    return NmtkitError(
        f"Training has diverged: {symptom} at update {update:,}. Earlier checkpoints are kept. "
        "Run again with a lower --lr, or with --precision fp32."
    )
