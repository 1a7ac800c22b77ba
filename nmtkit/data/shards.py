"""Sentences of token ids on disk: one file of ids and one of offsets, both memory-mapped."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nmtkit.errors import NmtkitError

_OFFSET_TYPE = np.dtype("<i8")

Integers = NDArray[np.integer]


class TokenStream:
    """One side of a split. Every sentence ends with the end token."""

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        files = description["files"]
        self.token_count: int = description["tokens"]
        self._ids = _map(folder / files["ids"], np.dtype(description["dtype"]), self.token_count)
        self._offsets = _map(folder / files["offsets"], _OFFSET_TYPE, description["sentences"] + 1)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> NDArray[np.int32]:
        index = range(len(self))[index]
        return self._ids[self._offsets[index] : self._offsets[index + 1]].astype(np.int32)

    @cached_property
    def lengths(self) -> NDArray[np.int32]:
        """Of all sentences, end token included. Takes four bytes of memory a sentence."""
        return self.lengths_between(0, len(self))

    def lengths_between(self, start: int, stop: int) -> NDArray[np.int32]:
        return np.diff(self._offsets[start : stop + 1]).astype(np.int32)

    def gather(
        self, indices: Sequence[int] | Integers
    ) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """The chosen sentences end to end; the Nth is `ids[offsets[N] : offsets[N + 1]]`."""
        chosen = np.asarray(indices, np.int64)
        starts = self._offsets[chosen]
        lengths = self._offsets[chosen + 1] - starts
        offsets = np.zeros(len(chosen) + 1, np.int32)
        np.cumsum(lengths, out=offsets[1:])
        places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])
        return self._ids[places].astype(np.int32), offsets


class TokenStreamWriter:
    """Appends sentences to `NAME.ids` and `NAME.offsets` in a folder."""

    def __init__(self, folder: Path, name: str, vocabulary_size: int) -> None:
        self._names = {"ids": f"{name}.ids", "offsets": f"{name}.offsets"}
        self._type = np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<i4")
        self._ids = (folder / self._names["ids"]).open("wb")
        self._offsets = (folder / self._names["offsets"]).open("wb")
        self._offsets.write(np.zeros(1, _OFFSET_TYPE).data)
        self._sentences = self._tokens = self._checksum = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._ids, self._offsets:
            pass

    def append(self, ids: Integers, lengths: Integers) -> None:
        """Add sentences that lie end to end in `ids`, each with its end token."""
        stored = ids.astype(self._type).data
        self._ids.write(stored)
        self._offsets.write((self._tokens + np.cumsum(lengths)).astype(_OFFSET_TYPE).data)
        self._sentences += len(lengths)
        self._tokens += len(ids)
        self._checksum = zlib.crc32(stored, self._checksum)

    def description(self) -> dict[str, Any]:
        """The manifest's entry, from which `TokenStream` opens the files."""
        return {
            "kind": "tokens",
            "files": self._names,
            "dtype": self._type.str,
            "sentences": self._sentences,
            "tokens": self._tokens,
            "crc32": self._checksum,
        }


def _map(path: Path, dtype: np.dtype, count: int) -> Integers:
    if (size := path.stat().st_size) != count * dtype.itemsize:
        raise NmtkitError(
            f"{path} has {size:,} bytes and should have {count * dtype.itemsize:,}. "
            "Copy the data folder again, or run `nmtkit preprocess` again."
        )
    # An empty file cannot be mapped, and a plain array is faster to index than np.memmap.
    return np.asarray(np.memmap(path, dtype, "r")) if count else np.empty(0, dtype)
