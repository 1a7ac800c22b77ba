"""Batches of pairs: a pure function of the seed and a position.

An epoch goes through pools of a bounded size, so memory does not grow with the corpus. The corpus
is cut into equal parts (stripes), and a pool takes one run of neighbouring pairs from each. So it
samples the whole corpus evenly, however that is ordered, and is cheap to read from disk.

Several corpora share each pool, and so each batch. An epoch is one pass over the corpus of highest
weight. A corpus with a third of that weight is passed over once in three epochs.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmtkit.config.training import SAMPLING_TEMPERATURE
from nmtkit.data.manifest import Corpus, Split
from nmtkit.data.shards import Integers, TokenStream

POOL_PAIRS = 65_536
STRIPES = 1024
# A pool takes this many slices of each stripe, which is how finely weights are followed.
_SLICES = 1000
# A run begins without context, so in documents it should have about this many pairs or more.
_DOCUMENT_RUN = 32
# The chance of an extra cut between two sentences, so that the model also learns without context.
_EXTRA_CUT = 0.1
# The noise for denoising: shares of tokens, and positions.
_DROPPED, _REPLACED, _FARTHEST_MOVE = 0.15, 0.1, 3


class Position(NamedTuple):
    epoch: int = 0
    pool: int = 0
    batch: int = 0


class Batch(NamedTuple):
    """The pairs `indices` of two streams."""

    source: TokenStream
    target: TokenStream
    indices: Integers
    corpora: Integers  # The number of the corpus that each pair of the streams comes from.
    pictures: Integers | None = None  # And that of its picture.

    def swapped(self) -> "Batch":
        return self._replace(source=self.target, target=self.source)

    def parts(self, count: int) -> list["Batch"]:
        pieces = np.array_split(self.indices, min(count, len(self.indices)))
        return [self._replace(indices=piece) for piece in pieces]


def make_batches(
    pairs: Batch, max_tokens: int, max_length: int, padded: bool = True
) -> list[Batch]:
    """Fill batches, leaving out pairs over `max_length`.

    If batches are `padded`, pairs are sorted by length and padding counts. Otherwise lengths stay
    mixed, which makes each batch a fairer sample.
    """
    source, target, indices, *_ = pairs
    lengths = np.maximum(source.lengths[indices], target.lengths[indices])
    order = np.flatnonzero(lengths <= max_length)
    # The batch that ends with a given pair can start no earlier than `earliest`.
    if padded:
        order = order[np.argsort(lengths[order], kind="stable")]
        earliest = np.arange(len(order)) + 1 - max_tokens // lengths[order]
    else:
        ends = lengths[order].cumsum()
        earliest = np.searchsorted(ends - lengths[order], ends - max_tokens)
    batches, start = [], 0
    while start < len(order):
        stop = max(start + 1, int(np.searchsorted(earliest, start, "right")))
        batches.append(pairs._replace(indices=indices[order[start:stop]]))
        start = stop
    return batches


class Batches:
    def __init__(
        self,
        corpora: Sequence[Corpus],
        max_tokens: int,
        max_length: int,
        seed: int,
        padded: bool = True,
        *,
        temperature: float = 1.0,
        denoising: float = 0.0,
    ) -> None:
        self.corpora = _with_temperature(corpora, temperature)
        self.seed, self.padded, self.denoising = seed, padded, denoising
        self.max_tokens, self.max_length = max_tokens, max_length
        drawn = sum(_pairs_in_epoch(self.corpora))
        self.pool_count = math.ceil(drawn / POOL_PAIRS)
        # The temperature must not make a pass over the rarest language count as one over all.
        self._epoch_scale = drawn / sum(_pairs_in_epoch(corpora))
        self._cached_pool: dict[tuple[int, int], list[Batch]] = {}

    def take(self, position: Position) -> tuple[Batch, Position, float]:
        """The batch at `position`, the next position, and the epochs done with this batch."""
        epoch, pool, index = position
        # A pool has fewer batches than before if a run is resumed with larger ones.
        while index >= len(batches := self.pool(epoch, pool)):
            (epoch, pool), index = divmod(epoch * self.pool_count + pool + 1, self.pool_count), 0
        epochs = epoch + (pool + (index + 1) / len(batches)) / self.pool_count
        return batches[index], Position(epoch, pool, index + 1), epochs * self._epoch_scale

    def pool(self, epoch: int, pool: int) -> list[Batch]:
        if (epoch, pool) not in self._cached_pool:
            self._cached_pool = {(epoch, pool): self._draw(epoch, pool)}
        return self._cached_pool[epoch, pool]

    def _draw(self, epoch: int, pool: int) -> list[Batch]:
        random, excerpts, pictures = np.random.default_rng([self.seed, epoch, pool, 1]), [], []
        for corpus, share in zip(self.corpora, _shares(self.corpora), strict=True):
            train = corpus.splits["train"]
            runs = self._runs(train, share, epoch, pool)
            excerpts.append(_excerpt(train, *runs, random))
            pictures += [train.pictures.excerpt(*runs)] if train.pictures else []
        source, target = map(TokenStream.joined, zip(*excerpts, strict=True))
        if self.denoising:
            source = with_denoising(source, target, self.denoising, random)
        corpora = np.arange(len(excerpts)).repeat([len(own) for own, _ in excerpts])
        numbers = np.concatenate(pictures) if pictures else None
        pairs = Batch(source, target, random.permutation(len(source)), corpora, numbers)
        batches = make_batches(pairs, self.max_tokens, self.max_length, self.padded)
        return [batches[index] for index in random.permutation(len(batches))]

    def _runs(
        self, split: Split, share: float, epoch: int, pool: int
    ) -> tuple[list[int], list[int]]:
        """Where a pool's runs start and stop. Each stripe is read cyclically, at a random shift."""
        pairs, count, stripes = len(split), self.pool_count, STRIPES
        if split.documents:
            stripes = min(stripes, math.ceil(pairs * share / count / _DOCUMENT_RUN))
        slices = round(count * _SLICES / share)
        if share == 1:
            random = np.random.default_rng([self.seed, epoch])
            shifts = random.integers(count, size=stripes) * _SLICES
        else:  # A pass takes several epochs, through which the shifts must hold.
            shifts = np.random.default_rng(self.seed).integers(slices, size=stripes)
        starts, stops = [], []
        for stripe, shift in enumerate(shifts.tolist()):
            first = (shift + (epoch * count + pool) * _SLICES) % slices
            for run in (first, min(first + _SLICES, slices)), (0, first + _SLICES - slices):
                start, stop = ((stripe * slices + at) * pairs // (stripes * slices) for at in run)
                if start < stop:
                    starts.append(start)
                    stops.append(stop)
        return starts, stops


def _excerpt(
    split: Split, starts: list[int], stops: list[int], random: np.random.Generator
) -> tuple[TokenStream, TokenStream]:
    source, target = split.source.excerpt(starts, stops), split.target.excerpt(starts, stops)
    if not (split.documents and starts):
        return source, target
    places = np.concatenate(list(map(np.arange, starts, stops)))
    opening = document_starts(places, split.documents.excerpt(starts, stops))
    firsts = window_starts(opening, split.context, random)
    return source.merged(firsts), target.merged(firsts)


def document_starts(places: Integers, documents: Integers) -> NDArray[np.bool_]:
    """For the sentences at these places in a split, whether each has no context before it."""
    return (np.diff(places, prepend=-2) != 1) | (np.diff(documents, prepend=-1) != 0)


def window_starts(starts: NDArray[np.bool_], context: int, random: np.random.Generator) -> Integers:
    """The first sentence of each window, given those that start a document.

    A window's sentences keep their end tokens, which divide them. Windows do not overlap, so a
    pass over the data costs what it would without context.
    """
    starts = starts | (random.random(len(starts)) < _EXTRA_CUT)
    owners, firsts, size = starts.cumsum() - 1, np.flatnonzero(starts), context + 1
    # Cuts move from epoch to epoch, so that each sentence is seen with all its context.
    needs_cuts = np.diff(firsts, append=len(starts)) > size
    shifts = random.integers(size, size=len(firsts)) * needs_cuts - firsts
    return np.flatnonzero(starts | ((np.arange(len(starts)) + shifts[owners]) % size == 0))


def with_denoising(
    source: TokenStream, target: TokenStream, share: float, random: np.random.Generator
) -> TokenStream:
    """`source`, with about this share of its sentences replaced by noisy copies of their targets.

    If every German source in training has an English target, the model learns to ignore the
    language tag. German-to-German examples prevent that (Wang et al. 2021).
    """
    chosen = np.flatnonzero(random.random(len(source)) < share)
    both = TokenStream.joined([source, _with_noise(*target.gather(chosen), random)])
    picks = np.arange(len(source))
    picks[chosen] = len(source) + np.arange(len(chosen))
    return TokenStream(*both.gather(picks))


def _with_noise(ids: np.ndarray, offsets: np.ndarray, random: np.random.Generator) -> TokenStream:
    """The sentences with some tokens moved, replaced or dropped. End tokens stay."""
    count, lengths = len(ids), np.diff(offsets)
    words = ids != ids[-1:]
    moves = np.where(words, random.uniform(0, _FARTHEST_MOVE, count), np.inf)
    ids = ids[np.lexsort((np.arange(count) + moves, (~words).cumsum() - ~words))]
    replaced = words & (random.random(count) < _REPLACED)
    ids[replaced] = random.permutation(ids[words])[replaced[words]]
    kept = ~words | (random.random(count) >= _DROPPED)
    sentences = np.arange(len(lengths)).repeat(lengths)
    return TokenStream(ids[kept], np.append(0, np.bincount(sentences[kept]).cumsum()))


def _with_temperature(corpora: Sequence[Corpus], temperature: float) -> Sequence[Corpus]:
    """The corpora reweighted, so that a language pair's share follows size ** (1 / temperature)."""
    sizes: Counter[tuple[str, str]] = Counter()
    for corpus, pairs in zip(corpora, _pairs_in_epoch(corpora), strict=True):
        sizes[corpus.languages] += math.ceil(pairs)
    smallest, power = min(sizes.values()), 1 - 1 / temperature
    return [
        replace(corpus, weight=corpus.weight * (smallest / sizes[corpus.languages]) ** power)
        for corpus in corpora
    ]


def training_shares(
    corpora: Sequence[Corpus], temperature: float = SAMPLING_TEMPERATURE
) -> list[float]:
    """Each corpus's share of the pairs that are drawn."""
    drawn = _pairs_in_epoch(_with_temperature(corpora, temperature))
    return [pairs / sum(drawn) for pairs in drawn]


def _pairs_in_epoch(corpora: Sequence[Corpus]) -> list[float]:
    """How many pairs each corpus gives to an epoch."""
    sizes = (len(corpus.splits["train"]) for corpus in corpora)
    return [size * share for size, share in zip(sizes, _shares(corpora), strict=True)]


def _shares(corpora: Sequence[Corpus]) -> list[float]:
    heaviest = max(corpus.weight for corpus in corpora)
    return [corpus.weight / heaviest for corpus in corpora]
