"""The teacher-forced pass: what a model makes of a translation that it is given.

Axes: L decoder layers; H heads; T target and S source tokens, each with its end token.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmtkit.kernels.interface import Array, Choices, Floats, Ints
from nmtkit.models.inputs import InputFormat, TokenPair, pack
from nmtkit.models.stepping import Model

# Both count padding. The second bounds attention, which grows with the square of the length.
BATCH_TOKENS = 2048
BATCH_TOKEN_PAIRS = 256 * 1024
# Rows of logits that exist at one time.
SCORED_ROWS = 256


class ForcedPass(NamedTuple):
    """Step t predicts target token t, and has token t - 1 as its input."""

    number: int  # Of the pair, among those given.
    log_probs: Floats | None  # [T]
    attention: Floats | None  # [L, H, T, S]; what a row lacks of 1 went to the prompt.
    projected_values: Floats | None  # [S, width], with the attention: see `Transformer`.
    prompt_attention: Floats | None  # [L, H, T, prompt tokens]; a picture's cells come first.


class ForcedDecoder:
    def __init__(self, model: Model, input_format: InputFormat) -> None:
        self.model, self.format = model, input_format

    def force(
        self, pairs: Sequence[TokenPair], *, scores: bool = False, attention: bool = False
    ) -> Iterator[ForcedPass]:
        """One result for each pair, shortest first, so that only one batch is ever held."""
        for batch in self._batches(pairs):
            results = self._force_batch([pairs[number] for number in batch], scores, attention)
            for number, result in zip(batch, results, strict=True):
                yield ForcedPass(number, *result)

    def log_probs(self, pairs: Sequence[TokenPair]) -> list[Floats]:
        """Of each pair's target tokens and end token, in the order given."""
        passes = sorted(self.force(pairs, scores=True), key=lambda forced: forced.number)
        return [forced.log_probs for forced in passes if forced.log_probs is not None]

    def _batches(self, pairs: Sequence[TokenPair]) -> Iterator[list[int]]:
        lengths = [max(self.format.lengths(pair)) for pair in pairs]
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
    ) -> list[tuple[Floats | None, ...]]:
        sources, inputs, labels = pack([self.format] * len(pairs), pairs)
        if attention:
            states, attention_of, values = self.model.force_with_attention(sources, inputs)
        else:
            states, values = self.model.teacher_force(sources, inputs), None
        lengths, prompt = (
            np.array([len(pair.target) + 1 for pair in pairs]),
            len(self.format.prompt),
        )
        if lengths.sum() < len(labels):  # What the decoder reads before a target is not scored.
            own = np.flatnonzero(
                inputs.positions >= (inputs.lengths - lengths).repeat(inputs.lengths)
            )
            states, labels = states[own], labels[own]
        log_probs = np.split(self._score(states, labels), lengths.cumsum()[:-1]) if scores else []
        starts, ends = sources.offsets[:-1] + prompt, sources.offsets[1:]
        maps = [attention_of(row) for row in range(len(pairs))] if attention else []
        return [
            (
                log_probs[row] if scores else None,
                maps[row][..., prompt:] if attention else None,
                None if values is None else values[starts[row] : ends[row]],
                maps[row][..., :prompt] if attention else None,
            )
            for row in range(len(pairs))
        ]

    def _score(self, states: Array, labels: Ints) -> Floats:
        """Asks `top_k` for the labels, since it never hands over the whole distribution."""
        picked, classes = [], np.zeros(self.model.config.target_vocab_size, np.int32)
        for start in range(0, len(labels), SCORED_ROWS):
            asked = labels[start : start + SCORED_ROWS].reshape(-1, 1)
            allowed, banned = np.ones(asked.shape, np.bool_), np.full_like(asked, -1)
            choices = Choices(classes, allowed, banned, asked, np.zeros(len(asked), np.float32))
            scores, _ = self.model.head.top_k(states[start : start + SCORED_ROWS], 1, choices)
            picked.append(scores[:, 1])
        return np.concatenate(picked)
