"""The teacher-forced pass: what a model makes of a translation that it is given.

Axes: L decoder layers; H heads; T target and S source tokens, each with its end token.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmtkit.checkpoint import Checkpoint, Direction
from nmtkit.kernels.interface import Array, Floats, Ints, Packed
from nmtkit.models.transformer import Transformer

# Both count padding. The second bounds attention, which grows with the square of the length.
BATCH_TOKENS = 2048
BATCH_TOKEN_PAIRS = 256 * 1024
# Rows of logits that exist at one time.
SCORED_ROWS = 256


class TokenPair(NamedTuple):
    """Ids as the tokenizers give them, without prompt or end token."""

    source: Sequence[int]
    target: Sequence[int]


class Forced(NamedTuple):
    """Step t predicts target token t, and has token t - 1 as its input."""

    number: int  # Of the pair, among those given.
    log_probs: Floats | None  # [T]
    attention: Floats | None  # [L, H, T, S]; what a row lacks of 1 went to the prompt.


class Teacher:
    def __init__(self, checkpoint: Checkpoint, direction: Direction, model: Transformer) -> None:
        self.model = model
        self.tokenizers, self.start_id = checkpoint.tokenizers, checkpoint.start_id
        [self.prompt] = self.tokenizers.source.encode([direction.prompt])

    def force(
        self, pairs: Sequence[TokenPair], *, scores: bool = False, attention: bool = False
    ) -> Iterator[Forced]:
        """One result for each pair, shortest first, so that only one batch is ever held."""
        for batch in self._batches(pairs):
            results = self._force_batch([pairs[number] for number in batch], scores, attention)
            for number, result in zip(batch, results, strict=True):
                yield Forced(number, *result)

    def _batches(self, pairs: Sequence[TokenPair]) -> Iterator[list[int]]:
        lengths = [max(len(self.prompt) + len(source), len(target)) + 1 for source, target in pairs]
        batch: list[int] = []
        for number in sorted(range(len(pairs)), key=lengths.__getitem__):
            tokens = (len(batch) + 1) * lengths[number]
            if batch and (tokens > BATCH_TOKENS or tokens * lengths[number] > BATCH_TOKEN_PAIRS):
                yield batch
                batch = []
            batch.append(number)
        if batch:
            yield batch

    def _force_batch(
        self, pairs: Sequence[TokenPair], scores: bool, attention: bool
    ) -> list[tuple[Floats | None, Floats | None]]:
        source_end, target_end = self.tokenizers.source.end_id, self.tokenizers.target.end_id
        sources = Packed.of([[*self.prompt, *pair.source, source_end] for pair in pairs])
        inputs = Packed.of([[self.start_id, *pair.target] for pair in pairs])
        labels = Packed.of([[*pair.target, target_end] for pair in pairs])
        layers: list[tuple[Floats, Floats]] = []

        def observe(queries: Array, memory: Array) -> None:
            layers.append((self.model.kernels.numpy(queries), self.model.kernels.numpy(memory)))

        def attention_of(row: int) -> Floats:
            steps, tokens = (slice(*side.offsets[row : row + 2]) for side in (inputs, sources))
            maps = [self._weights(queries[steps], memory[tokens]) for queries, memory in layers]
            return np.stack(maps)[..., len(self.prompt) :]

        states = self.model.teacher_force(sources, inputs, observe if attention else None)
        log_probs = (
            np.split(self._score(states, labels.ids), labels.offsets[1:-1]) if scores else []
        )
        return [
            (log_probs[row] if scores else None, attention_of(row) if attention else None)
            for row in range(len(pairs))
        ]

    def _weights(self, queries: Floats, memory: Floats) -> Floats:
        """One layer's attention in one pair: [H, T, S], with the prompt."""
        config = self.model.config
        queries = queries.reshape(len(queries), config.heads, -1).transpose(1, 0, 2)
        keys = memory.reshape(len(memory), 2 * config.heads, -1)[:, : config.heads]
        scores = queries @ keys.transpose(1, 2, 0) * config.attention_scale
        weights = np.exp(scores - scores.max(axis=2, keepdims=True))
        return weights / weights.sum(axis=2, keepdims=True)

    def _score(self, states: Array, labels: Ints) -> Floats:
        picked = []
        for start in range(0, len(labels), SCORED_ROWS):
            rows = slice(start, start + SCORED_ROWS)
            log_probs = self.model.head.log_probs(states[rows])
            picked.append(log_probs[np.arange(len(log_probs)), labels[rows]])
        return np.concatenate(picked)
