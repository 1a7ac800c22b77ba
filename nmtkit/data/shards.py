"""Memory-mapped streams: sentences as ids, a number for each sentence, or picture features."""

import threading
import weakref
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmtkit.checksums import checksum
from nmtkit.config.preparation import NetworkRecord
from nmtkit.errors import NmtkitError

REMEDY = "Copy the data folder again, or run `nmtkit preprocess` again."
_OFFSET_TYPE = _NUMBER_TYPE = np.dtype("<i8")

Integers = NDArray[np.integer]

PICTURE_FILES = {"features": "pictures.features", "digests": "pictures.digests"}
NO_PICTURE = -1  # Of a blank line.
_DIGEST = np.dtype("V32")


class TokenStream:
    """Sentences of token ids, each of which ends with the end token."""

    def __init__(self, ids: Integers, offsets: Integers) -> None:
        self._ids, self._offsets = ids, offsets

    @staticmethod
    def joined(streams: Sequence["TokenStream"]) -> "TokenStream":
        lengths = np.concatenate([[0], *(stream.lengths for stream in streams)])
        return TokenStream(np.concatenate([stream._ids for stream in streams]), lengths.cumsum())

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> NDArray[np.int32]:
        index = range(len(self))[index]
        return self._ids[self._offsets[index] : self._offsets[index + 1]].astype(np.int32)

    @property
    def tokens(self) -> int:
        return len(self._ids)

    @cached_property
    def lengths(self) -> NDArray[np.int32]:
        """Each sentence's length, end token included. Takes four bytes of memory a sentence."""
        return np.diff(self._offsets).astype(np.int32)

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

    def merged(self, firsts: Integers) -> "TokenStream":
        """The stream with sentences joined into longer ones, which begin at `firsts`."""
        return TokenStream(self._ids, self._offsets[np.append(firsts, len(self))])


class Shard(TokenStream):
    """A stream on disk. It stays readable when its folder is replaced."""

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        files = description["files"]
        self._ids_file = ArrayFile(
            folder / files["ids"], np.dtype(description["dtype"]), description["tokens"]
        )
        self._offsets_file = ArrayFile(
            folder / files["offsets"], _OFFSET_TYPE, description["sentences"] + 1
        )
        super().__init__(self._ids_file.mapped, self._offsets_file.mapped)

    def excerpt(self, starts: Iterable[int], stops: Iterable[int]) -> TokenStream:
        """These ranges of sentences, read into memory.

        Pages touched through a map count as the process's memory, which would then grow with
        the corpus over an epoch.
        """
        ids, lengths = [np.empty(0, self._ids.dtype)], [np.zeros(1, _OFFSET_TYPE)]
        for start, stop in zip(starts, stops, strict=True):
            offsets = self._offsets_file.read(start, min(stop, len(self)) + 1)
            ids.append(self._ids_file.read(offsets[0], offsets[-1]))
            lengths.append(np.diff(offsets))
        return TokenStream(np.concatenate(ids), np.concatenate(lengths).cumsum())


class TokenStreamWriter:
    """Appends sentences to `NAME.ids` and `NAME.offsets` in a folder."""

    def __init__(self, folder: Path, name: str, vocabulary_size: int) -> None:
        self._folder, self._names = folder, {"ids": f"{name}.ids", "offsets": f"{name}.offsets"}
        self._type = np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<i4")
        self._sentences = self._tokens = self._checksum = 0
        _append(folder / self._names["offsets"], np.zeros(1, _OFFSET_TYPE))

    def append(self, ids: Integers, lengths: Integers) -> None:
        """Add sentences that lie end to end in `ids`, each with its end token."""
        stored, ends = ids.astype(self._type), self._tokens + np.cumsum(lengths)
        _append(self._folder / self._names["ids"], stored)
        _append(self._folder / self._names["offsets"], ends.astype(_OFFSET_TYPE))
        self._sentences += len(lengths)
        self._tokens += len(ids)
        self._checksum = checksum(stored.data, self._checksum)

    def description(self) -> dict[str, Any]:
        """The manifest's entry, from which `Shard` opens the files."""
        return {
            "kind": "tokens",
            "files": self._names,
            "dtype": self._type.str,
            "sentences": self._sentences,
            "tokens": self._tokens,
            "crc32": self._checksum,
        }


class NumberStream:
    """A number for each sentence, on disk."""

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        path = folder / description["files"]["numbers"]
        self._file = ArrayFile(path, _NUMBER_TYPE, description["sentences"])
        self.values = self._file.mapped

    def excerpt(self, starts: Iterable[int], stops: Iterable[int]) -> Integers:
        """These ranges of numbers, read into memory for the reason given at `Shard.excerpt`."""
        return np.concatenate([np.empty(0, _NUMBER_TYPE), *map(self._file.read, starts, stops)])


class NumberStreamWriter:
    """Appends to `NAME.numbers` in a folder."""

    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / f"{name}.numbers"
        self._sentences = self._checksum = 0

    def append(self, numbers: Integers) -> None:
        _append(self._path, stored := numbers.astype(_NUMBER_TYPE))
        self._sentences += len(numbers)
        self._checksum = checksum(stored.data, self._checksum)

    def description(self) -> dict[str, Any]:
        return {
            "kind": "numbers",
            "files": {"numbers": self._path.name},
            "sentences": self._sentences,
            "crc32": self._checksum,
        }


def _append(path: Path, values: Integers) -> None:
    with path.open("ab") as file:
        file.write(values.data)


class ArrayFile:
    """An array on disk, which can be indexed through a memory map or read in ranges."""

    def __init__(self, path: Path, dtype: np.dtype, count: int) -> None:
        self._dtype, self._reading = dtype, threading.Lock()
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        if (size := path.stat().st_size) != count * dtype.itemsize:
            raise NmtkitError(
                f"{path} has {size:,} bytes and should have {count * dtype.itemsize:,}. {REMEDY}"
            )
        # A plain array is faster to index than np.memmap.
        self.mapped = np.asarray(np.memmap(self._file, dtype, "r"))

    def read(self, start: int, stop: int) -> Integers:
        size = self._dtype.itemsize
        with self._reading:
            self._file.seek(int(start) * size)
            stored = self._file.read(int(stop - start) * size)
        return np.frombuffer(stored, self._dtype)


class PictureStore:
    """The features of a data folder's pictures, by number."""

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        self.network, self.count = NetworkRecord(**description["network"]), description["count"]
        self._size, files = self.network.cells * self.network.width, description["files"]
        self._grids = ArrayFile(folder / files["features"], np.dtype("i1"), self.count * self._size)
        self._digests = ArrayFile(folder / files["digests"], _DIGEST, self.count)

    def digest(self, number: int) -> bytes:
        """The SHA-256 of the picture's file."""
        return self._digests.mapped[number].tobytes()

    def grids(self, numbers: Integers | list[int]) -> NDArray[np.int8]:
        """[pictures, cells, features], read into memory for the reason given at `Shard.excerpt`."""
        grids = np.zeros((len(numbers), self._size), np.int8)
        for grid, number in zip(grids, numbers, strict=True):
            if number != NO_PICTURE:
                grid[:] = self._grids.read(number * self._size, (number + 1) * self._size)
        return grids.reshape(len(numbers), self.network.cells, self.network.width)
