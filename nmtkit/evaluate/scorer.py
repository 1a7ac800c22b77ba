"""A model's log-probability of each of a stream of sentence pairs, with context or pictures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.translation import ContextUse
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import scores_not_finite
from nmtkit.kernels.backends import choose_backend
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.inputs import TokenPair
from nmtkit.parallel import in_weighed_blocks, map_threads
from nmtkit.text.documents import Context

# A worker's share at a time: several batches, yet little to wait for at the end.
BLOCK_CHARACTERS = {"cpu": 1 << 15, "cuda": 1 << 19}
_FEATURES_LIKE_A_CHARACTER = 256


class TextPair(NamedTuple):
    source: str
    target: str
    context: Context = ()  # A model reads as much of it as it was trained to.
    picture: Features | None = None


class PairScore(NamedTuple):
    log_prob: float  # In nats.
    tokens: int  # Of the target, with its end token.
    unknown_tokens: int = 0

    @property
    def perplexity(self) -> float:
        nats = -self.log_prob / self.tokens if self.tokens else math.inf
        return math.exp(nats) if nats < 700 else math.inf


# The score of a pair that is too long for the model. An error would end a job of millions of lines.
TOO_LONG = PairScore(-math.inf, 0)


class Scorer:
    def __init__(self, checkpoint: Checkpoint, config: ContextUse) -> None:
        direction = checkpoint.direction(config.source_lang, config.target_lang)
        self._backend = choose_backend([checkpoint.config], config.device, config.precision)
        self._format = checkpoint.input_format(direction)
        self._decoder = ForcedDecoder(checkpoint.model(self._backend.kernels()), self._format)
        self.context, self._config = checkpoint.context, config

    def score(self, pairs: Iterable[TextPair]) -> Iterator[PairScore]:
        """The score of each pair, in order. Only a few blocks are read ahead."""
        device = self._backend.device.partition(":")[0]
        blocks = map(self._encode, in_weighed_blocks(pairs, _characters, BLOCK_CHARACTERS[device]))
        threads = self._config.cores if device == "cpu" else 1
        for scores in map_threads(self._score_block, blocks, threads):
            yield from scores

    def _encode(self, block: Sequence[TextPair]) -> list[TokenPair]:
        tokenizers = self._format.tokenizers
        sources, targets, contexts, pictures = zip(*block, strict=True)
        sides = tokenizers.source.encode(sources), tokenizers.target.encode(targets)
        pairs = (TokenPair(s, t, picture=p) for s, t, p in zip(*sides, pictures, strict=True))
        return list(map(self._with_context, pairs, sources, contexts) if self.context else pairs)

    def _with_context(self, pair: TokenPair, source: str, context: Context) -> TokenPair:
        size = self._config.bytes_beside(source, self.context)
        return self._format.with_context(pair, context[-self.context :], size)

    def _score_block(self, pairs: Sequence[TokenPair]) -> list[PairScore]:
        lengths, unknown = self._format.lengths, self._format.tokenizers.target.unknown_id
        fitting = {n: pair for n, pair in enumerate(pairs) if max(lengths(pair)) <= MAX_POSITIONS}
        with self._backend.on_one_core():
            log_probs = self._decoder.log_probs([*fitting.values()])
        scores = [TOO_LONG] * len(pairs)
        for (number, pair), own in zip(fitting.items(), log_probs, strict=True):
            if not math.isfinite(log_prob := math.fsum(own.tolist())):
                raise scores_not_finite()
            scores[number] = PairScore(log_prob, len(own), pair.target.count(unknown))
        return scores


def _characters(pair: TextPair) -> int:
    picture = 0 if pair.picture is None else pair.picture.size // _FEATURES_LIKE_A_CHARACTER
    return len(pair.source) + len(pair.target) + picture + 8  # A blank pair has its end tokens.
