"""A model's log-probability of each of a stream of sentence pairs."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.translation import ContextUse
from nmtkit.engine.forced import ForcedDecoder, TokenPair, encode_context
from nmtkit.errors import scores_not_finite
from nmtkit.kernels.backends import choose_backend
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.documents import Context
from nmtkit.text.tokenizer import normalize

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


# One line that the model cannot take should not end a job of millions, and no filter passes this.
TOO_LONG = PairScore(-math.inf, 0)


class Scorer:
    def __init__(self, checkpoint: Checkpoint, config: ContextUse) -> None:
        direction = checkpoint.direction(config.source_lang, config.target_lang)
        self._backend = choose_backend([checkpoint.config], config.device, config.precision)
        self._teacher = ForcedDecoder(
            checkpoint, direction, checkpoint.model(self._backend.kernels())
        )
        self.context, self._longest = checkpoint.context, checkpoint.max_window_length
        self._config = config
        self._device = self._backend.device.partition(":")[0]
        self._workers = config.cores if self._device == "cpu" else 1

    def score(self, pairs: Iterable[TextPair]) -> Iterator[PairScore]:
        """In order, reading only a few blocks ahead."""
        pool = ThreadPoolExecutor(self._workers)
        waiting: deque[Future[list[PairScore]]] = deque()
        try:
            for block in _blocks(pairs, BLOCK_CHARACTERS[self._device]):
                waiting.append(pool.submit(self._score_block, self._encode(block)))
                if len(waiting) > 2 * self._workers:
                    yield from waiting.popleft().result()
            for scores in waiting:
                yield from scores.result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _encode(self, block: Sequence[TextPair]) -> list[TokenPair]:
        tokenizers = self._teacher.tokenizers
        sources, targets, contexts, pictures = zip(*block, strict=True)
        sides = tokenizers.source.encode(sources), tokenizers.target.encode(targets)
        pairs = (TokenPair(s, t, picture=p) for s, t, p in zip(*sides, pictures, strict=True))
        return list(map(self._after, pairs, sources, contexts) if self.context else pairs)

    def _after(self, pair: TokenPair, source: str, context: Context) -> TokenPair:
        room = self._longest - len(pair.source) - 1, MAX_POSITIONS - len(pair.target) - 1
        size = self._config.bytes_beside(source, self.context)
        earlier = encode_context(self._teacher.tokenizers, context[-self.context :], *room, size)
        return TokenPair(pair.source, pair.target, *earlier)

    def _score_block(self, pairs: Sequence[TokenPair]) -> list[PairScore]:
        prompt, unknown = len(self._teacher.prompt), self._teacher.tokenizers.target.unknown_id
        fitting = [n for n, pair in enumerate(pairs) if pair.length(prompt) <= MAX_POSITIONS]
        scores = [TOO_LONG] * len(pairs)
        with self._backend.on_one_core():
            for forced in self._teacher.force([pairs[number] for number in fitting], scores=True):
                assert forced.log_probs is not None
                number, log_prob = fitting[forced.number], math.fsum(forced.log_probs.tolist())
                if not math.isfinite(log_prob):
                    raise scores_not_finite()
                target = pairs[number].target
                scores[number] = PairScore(log_prob, len(target) + 1, target.count(unknown))
        return scores


def with_context(rows: Iterable[Sequence[str]], count: int) -> Iterator[TextPair]:
    """From rows of a source, a target and a document's name. A blank line ends a document too."""
    earlier: deque[tuple[str, str]] = deque(maxlen=count)
    previous = None
    for source, target, name in rows:
        document = normalize(name) if source.strip() else None
        if document is None or document != previous:
            earlier.clear()
        yield TextPair(source, target, tuple(earlier))
        if any(map(str.isalpha, source)):  # `translate` passes over other lines too.
            earlier.append((source, target))
        previous = document


def _blocks(pairs: Iterable[TextPair], characters: int) -> Iterator[list[TextPair]]:
    block, size = [], 0
    for pair in pairs:
        block.append(pair)
        size += len(pair.source) + len(pair.target) + 8  # Even a blank pair has its end tokens.
        size += 0 if pair.picture is None else pair.picture.size // _FEATURES_LIKE_A_CHARACTER
        if size >= characters:
            yield block
            block, size = [], 0
    if block:
        yield block
