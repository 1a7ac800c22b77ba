"""The teacher-forced pass: what a model makes of a translation that it is given.

Axes: L decoder layers; H heads; T target and S source tokens, each with its end token.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmtkit.kernels.interface import Array, Choices, Features, Floats, Ints, Packed
from nmtkit.models.checkpoint import Checkpoint, Direction
from nmtkit.models.stepping import Model
from nmtkit.text.documents import Context
from nmtkit.text.tokenizer import Tokenizers

# Both count padding. The second bounds attention, which grows with the square of the length.
BATCH_TOKENS = 2048
BATCH_TOKEN_PAIRS = 256 * 1024
# Rows of logits that exist at one time.
SCORED_ROWS = 256


class TokenPair(NamedTuple):
    """Ids as the tokenizers give them, without prompt or end token."""

    source: Sequence[int]
    target: Sequence[int]
    # Earlier sentences on each side, with their end tokens. Only scores take them into account.
    earlier_source: Sequence[int] = ()
    earlier_target: Sequence[int] = ()
    picture: Features | None = None  # Its cells. Without them, a picture model sees a blank.

    def length(self, prompt: int) -> int:
        """Of the longer side, as the model reads it."""
        source, target, earlier_source, earlier_target = map(len, self[:4])
        return max(prompt + earlier_source + source, earlier_target + target) + 1


def encode_context(
    tokenizers: Tokenizers, context: Context, source_room: int, target_room: int, byte_room: int
) -> tuple[list[int], list[int]]:
    """The earlier tokens of each side. The oldest sentences are left out if there is no room."""
    source: list[int] = []
    target: list[int] = []
    for pair in reversed(context):
        read, written = (
            [*tokenizer.encode([text])[0], tokenizer.end_id]
            for tokenizer, text in zip(tokenizers, pair, strict=True)
        )
        source_room, target_room = source_room - len(read), target_room - len(written)
        byte_room -= len(pair[0].encode())
        if min(source_room, target_room, byte_room) < 0:
            break
        source[:0], target[:0] = read, written
    return source, target


class ForcedPass(NamedTuple):
    """Step t predicts target token t, and has token t - 1 as its input."""

    number: int  # Of the pair, among those given.
    log_probs: Floats | None  # [T]
    attention: Floats | None  # [L, H, T, S]; what a row lacks of 1 went to the prompt.
    meanings: Floats | None  # [S, width], with the attention: see `Transformer.meanings`.
    prompt_attention: (
        Floats | None
    )  # [L, H, T, tokens of the prompt], which a picture's cells open.


class ForcedDecoder:
    def __init__(self, checkpoint: Checkpoint, direction: Direction, model: Model) -> None:
        self.model = model
        self.tokenizers, self.start_id = checkpoint.tokenizers, checkpoint.start(direction)
        self.prompt = checkpoint.prompt(direction)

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
        lengths = [pair.length(len(self.prompt)) for pair in pairs]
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
        source_end, target_end = self.tokenizers.source.end_id, self.tokenizers.target.end_id
        sources = Packed.of(
            [[*self.prompt, *p.earlier_source, *p.source, source_end] for p in pairs]
        )
        if seen := [pair.picture for pair in pairs if pair.picture is not None]:
            blank = np.zeros_like(seen[0])
            sources = sources.with_cells(
                np.stack([blank if p.picture is None else p.picture for p in pairs])
            )
        inputs = Packed.of([[self.start_id, *pair.earlier_target, *pair.target] for pair in pairs])
        labels = Packed.of([[*pair.target, target_end] for pair in pairs])
        if attention:
            states, attention_of, meanings = self.model.watch(sources, inputs)
        else:
            states, meanings = self.model.teacher_force(sources, inputs), None
        if len(labels.ids) < len(inputs.ids):
            earlier = (inputs.lengths - labels.lengths).repeat(inputs.lengths)
            states = states[np.flatnonzero(inputs.positions >= earlier)]
        log_probs = (
            np.split(self._score(states, labels.ids), labels.offsets[1:-1]) if scores else []
        )
        starts, ends = sources.offsets[:-1] + len(self.prompt), sources.offsets[1:]
        maps = [attention_of(row) for row in range(len(pairs))] if attention else []
        return [
            (
                log_probs[row] if scores else None,
                maps[row][..., len(self.prompt) :] if attention else None,
                None if meanings is None else meanings[starts[row] : ends[row]],
                maps[row][..., : len(self.prompt)] if attention else None,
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
