"""A uniform random sample of bounded size, from one pass over text of any size."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from nmtkit.text.lines import normalize


class Sample:
    """Gives each row a random key, and keeps the rows of lowest key that fit in the budget."""

    def __init__(self, megabytes: float, width: int = 1) -> None:
        self.rows_seen = 0
        self._budget = megabytes * 1e6
        self._columns: list[list[str]] = [[] for _ in range(width)]
        self._keys = [np.empty(0)]
        self._sizes = [np.empty(0, np.int64)]
        self._bytes = 0
        self._key_limit = 1.0
        self._random = np.random.default_rng(0)

    def add(self, *columns: Sequence[str]) -> None:
        """Columns beyond the sample's width are ignored."""
        keys = self._random.random(len(columns[0]))
        self.rows_seen += len(keys)
        admitted = keys < self._key_limit
        sizes = np.zeros(admitted.sum(), np.int64)
        for kept, column in zip(self._columns, columns, strict=False):
            lines = list(map(normalize, compress(column, admitted.tolist())))
            sizes += np.fromiter(map(len, map(str.encode, lines)), np.int64) + 1
            kept += lines
        self._keys.append(keys[admitted])
        self._sizes.append(sizes)
        self._bytes += int(sizes.sum())
        if self._bytes > 1.25 * self._budget:
            self._trim()

    def columns(self) -> list[list[str]]:
        """The normalized lines, in the order of the text."""
        self._trim()
        return self._columns

    def estimated_bytes(self) -> float:
        """The size of all the text seen, estimated from the sample."""
        rows_kept = len(self.columns()[0])
        return self._bytes * self.rows_seen / max(rows_kept, 1)

    def _trim(self) -> None:
        if self._bytes <= self._budget:
            return
        keys, sizes = np.concatenate(self._keys), np.concatenate(self._sizes)
        order = keys.argsort()
        fitting = max(1, int(np.searchsorted(sizes[order].cumsum(), self._budget, "right")))
        if fitting < len(keys):
            self._key_limit = keys[order[fitting]]
        kept = keys < self._key_limit
        self._columns = [list(compress(column, kept.tolist())) for column in self._columns]
        self._keys, self._sizes = [keys[kept]], [sizes[kept]]
        self._bytes = int(self._sizes[0].sum())
