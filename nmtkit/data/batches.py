"""Batches of pairs: a pure function of the seed and a position.

An epoch goes through pools of a bounded size, so memory does not grow with the corpus. The corpus
is cut into stripes, and a pool takes one run of neighbouring pairs from each: it samples the whole
corpus evenly, however that is ordered, and is cheap to read from disk.
"""

from typing import NamedTuple

import numpy as np

from nmtkit.data.manifest import Split
from nmtkit.data.shards import Integers, TokenStream

POOL_PAIRS = 65_536
STRIPES = 1024


class Position(NamedTuple):
    epoch: int = 0
    pool: int = 0
    batch: int = 0


class Batch(NamedTuple):
    """The pairs `indices` of two streams."""

    source: TokenStream
    target: TokenStream
    indices: Integers

    def swapped(self) -> "Batch":
        return Batch(self.target, self.source, self.indices)

    def parts(self, count: int) -> list["Batch"]:
        pieces = np.array_split(self.indices, min(count, len(self.indices)))
        return [self._replace(indices=piece) for piece in pieces]


def cut(pairs: Batch, max_tokens: int, max_length: int, padded: bool = True) -> list[Batch]:
    """Fill batches, leaving out pairs over `max_length`.

    If batches are `padded`, pairs are sorted by length and padding counts. Otherwise lengths stay
    mixed, which makes each batch a fairer sample.
    """
    source, target, indices = pairs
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
        batches.append(Batch(source, target, indices[order[start:stop]]))
        start = stop
    return batches


class Batches:
    def __init__(
        self, split: Split, max_tokens: int, max_length: int, seed: int, padded: bool = True
    ) -> None:
        self.split, self.seed, self.padded = split, seed, padded
        self.max_tokens, self.max_length = max_tokens, max_length
        self.pool_count = -(-len(split) // POOL_PAIRS)
        self._held: dict[tuple[int, int], list[Batch]] = {}

    def take(self, position: Position) -> tuple[Batch, Position, float]:
        """The batch at `position`, the next position, and the epochs done with this batch."""
        epoch, pool, index = position
        # A pool has fewer batches than before if a run is resumed with larger ones.
        while index >= len(batches := self.pool(epoch, pool)):
            (epoch, pool), index = divmod(epoch * self.pool_count + pool + 1, self.pool_count), 0
        epochs = epoch + (pool + (index + 1) / len(batches)) / self.pool_count
        return batches[index], Position(epoch, pool, index + 1), epochs

    def pool(self, epoch: int, pool: int) -> list[Batch]:
        if (epoch, pool) not in self._held:
            self._held = {(epoch, pool): self._draw(epoch, pool)}
        return self._held[epoch, pool]

    def _draw(self, epoch: int, pool: int) -> list[Batch]:
        count = self.pool_count
        shifts = np.random.default_rng([self.seed, epoch]).integers(count, size=STRIPES)
        runs = np.arange(STRIPES) * count + (shifts + pool) % count
        starts, stops = (np.stack([runs, runs + 1]) * len(self.split)) // (STRIPES * count)
        source, target = (
            stream.excerpt(starts, stops) for stream in (self.split.source, self.split.target)
        )
        random = np.random.default_rng([self.seed, epoch, pool, 1])
        pairs = Batch(source, target, random.permutation(len(source)))
        batches = cut(pairs, self.max_tokens, self.max_length, self.padded)
        return [batches[index] for index in random.permutation(len(batches))]
