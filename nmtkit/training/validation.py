"""Loss and BLEU on held-out pairs, as many of them as there is time for."""

import logging
from itertools import compress
from typing import Self

import numpy as np

from nmtkit.checkpoint import Checkpoint
from nmtkit.data.batches import Batch, cut
from nmtkit.data.shards import Integers
from nmtkit.metrics.corpus import corpus_bleu
from nmtkit.training.learner import Learner
from nmtkit.training.ranks import Ranks
from nmtkit.training.task import Task
from nmtkit.translation.translator import Translator

notices = logging.getLogger(__name__)

# In tokens. Translating one much longer line would take longer than all the others together.
LONGEST_PAIR = 512
FEWEST_LINES = 32
MOST_LINES = 3003  # A whole news test set.
# One validation gets as many target tokens as training gets through in this share of --max-time.
TOKEN_SHARE = 0.005


class Validation:
    def __init__(self, task: Task, ranks: Ranks) -> None:
        self.task, self.ranks = task, ranks
        self.split = task.corpus.splits["valid"]
        lengths = np.maximum(self.split.source.lengths, self.split.target.lengths)
        usable = np.flatnonzero(lengths <= LONGEST_PAIR)
        if left_out := len(self.split) - len(usable):
            notices.info(
                f"Validation leaves out {left_out:,} of {len(self.split):,} pairs, which are "
                f"longer than {LONGEST_PAIR:,} tokens."
            )
        self.usable = _spread(usable, min(len(usable), MOST_LINES))
        wanted = np.isin(np.arange(len(self.split)), self.usable)
        pairs = zip(self.split.text("source"), self.split.text("target"), strict=True)
        self.texts = dict(zip(self.usable, compress(pairs, wanted), strict=True))

    @classmethod
    def of(cls, task: Task, ranks: Ranks) -> Self | None:
        """None if the data has no pairs to validate on."""
        validation = cls(task, ranks) if "valid" in task.corpus.splits else None
        return validation if validation and len(validation.usable) else None

    def affordable_lines(self, tokens_per_second: float, max_seconds: float | None) -> int:
        lines = len(self.usable)
        if max_seconds:
            tokens = TOKEN_SHARE * max_seconds * tokens_per_second / self.ranks.count
            mean_length = self.split.target.lengths[self.usable].mean()
            lines = min(lines, max(FEWEST_LINES, int(tokens / mean_length)))
        if lines < len(self.usable) or MOST_LINES == lines < len(self.split):
            notices.info(f"To save time, validation uses {lines:,} of {len(self.split):,} pairs.")
        return lines

    def loss(self, learner: Learner, lines: int, max_tokens: int) -> float:
        """In nats a token."""
        pairs = Batch(self.split.source, self.split.target, _spread(self.usable, lines))
        batches = cut(pairs, max_tokens, LONGEST_PAIR)
        total = sum(learner.loss(*self.task.example(batch)) for batch in batches)
        return total / int(self.split.target.lengths[pairs.indices].sum())

    def bleu(self, model: Checkpoint, lines: int) -> float:
        pairs = [self.texts[index] for index in _spread(self.usable, lines)]
        sources, references = zip(*pairs, strict=True)
        device, threads = self.ranks.device, self.ranks.threads
        translator = Translator(model, beam=1, raw=True, device=device, threads=threads)
        return corpus_bleu(translator.translate(sources), references, self.task.corpus.target_lang)


def _spread(indices: Integers, count: int) -> Integers:
    """Chosen evenly, since a validation set is often sorted by document or domain."""
    return indices[np.arange(count) * len(indices) // max(count, 1)]
