"""A model's log-probability of each of a stream of sentence pairs, with context or pictures."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.translation import ContextUse
from nmtkit.engine.forced import ForcedDecoder
from nmtkit.errors import NmtkitError, scores_not_finite
from nmtkit.kernels.backends import choose_backend
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.inputs import TokenPair
from nmtkit.parallel import in_blocks, in_weighed_blocks, map_threads
from nmtkit.text.documents import Context, DocumentBoundaries, document_name
from nmtkit.text.lines import input_name, read_lines
from nmtkit.vision.encoder import PictureEncoder
from nmtkit.vision.files import PictureFile

# A worker's share at a time: several batches, yet little to wait for at the end.
BLOCK_CHARACTERS = {"cpu": 1 << 15, "cuda": 1 << 19}
_FEATURES_LIKE_A_CHARACTER = 256

_PAIRS_AT_ONCE = 256


class TextPair(NamedTuple):
    source: str
    target: str
    context: Context = ()  # A model reads as much of it as it was trained to.
    picture: Features | None = None


Numbered = tuple[int, TextPair]  # By its source's line, from 0. An n-best list has several a line.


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
        self._format = checkpoint.input_format(direction)
        self._decoder = ForcedDecoder(checkpoint.model(self._backend.kernels()), self._format)
        self.context, self._config = checkpoint.context, config

    def score(self, pairs: Iterable[TextPair]) -> Iterator[PairScore]:
        """In order, reading only a few blocks ahead."""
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
        return list(map(self._after, pairs, sources, contexts) if self.context else pairs)

    def _after(self, pair: TokenPair, source: str, context: Context) -> TokenPair:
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


def with_context(rows: Iterable[Sequence[str]], count: int) -> Iterator[TextPair]:
    """From rows of a source, a target and a document's name."""
    earlier: deque[tuple[str, str]] = deque(maxlen=count)
    boundaries = DocumentBoundaries()
    for source, target, name in rows:
        if boundaries.begins(document_name(name), not source.strip()):
            earlier.clear()
        yield TextPair(source, target, tuple(earlier))
        if any(map(str.isalpha, source)):  # `translate` passes over other lines too.
            earlier.append((source, target))


def _characters(pair: TextPair) -> int:
    picture = 0 if pair.picture is None else pair.picture.size // _FEATURES_LIKE_A_CHARACTER
    return len(pair.source) + len(pair.target) + picture + 8  # A blank pair has its end tokens.


def with_pictures(
    pairs: Iterable[Numbered],
    encoder: PictureEncoder,
    source: Path,
    images: Path | None,
    encoding: str,
) -> Iterator[TextPair]:
    """Without `images`, each source is the path of a picture, and no text."""
    if images:
        named = _beside(pairs, images, encoding)
    else:
        named = ((number, pair._replace(source=""), pair.source) for number, pair in pairs)
    for block in in_blocks(named, _PAIRS_AT_ONCE):
        pictures = {
            index: PictureFile.listed(path, f"{input_name(images or source)}, line {number + 1}")
            for index, (number, pair, path) in enumerate(block)
            if (path + pair.source + pair.target).strip()
        }
        cells = dict(zip(pictures, encoder.cells(list(pictures.values())), strict=True))
        yield from (row[1]._replace(picture=cells.get(index)) for index, row in enumerate(block))


def _beside(
    pairs: Iterable[Numbered], images: Path, encoding: str
) -> Iterator[tuple[int, TextPair, str]]:
    unequal = NmtkitError(f"{input_name(images)} must have one path for each line of --source.")
    paths, current, path = read_lines(images, encoding), -1, None
    for number, pair in pairs:
        if number != current:
            current, path = number, next(paths, None)
        if path is None:
            raise unequal
        yield number, pair, path
    if next(paths, None) is not None:
        raise unequal
