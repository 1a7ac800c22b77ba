"""The cache of models that are ready for the int8 kernels.

An entry is a folder. It holds the model as a checkpoint without weights, and a file of packed
weights for each kind of processor that has run it. While the file system's records of the model's
files stay the same, running it in int8 reads the entry alone.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, cast

from nmtkit.checksums import checksum
from nmtkit.errors import NmtkitError
from nmtkit.files import PRIVATE, cache_folder, locked, staged, subfolders
from nmtkit.kernels.interface import Floats, Kernels
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.stepping import Model
from nmtkit.version import VERSION

_LIMIT_VARIABLE, _USUAL_GIGABYTES = "NMTKIT_PACKED_GB", "10"
_MOST_ENTRIES = 100
_DESCRIPTION = "description"
# Other files in a model's folder, such as translations, may change freely.
_MODEL_FILES = "*.json", "*.safetensors", "*.bin", "*.model", "*.spm", "*.py", "*SUMS"
# The code that decides what an entry holds.
_CODE = "models", "models/convert", "kernels", "kernels/cpu", "config", "text"


def load_cached(folder: Path, load: Callable[[Path], Checkpoint]) -> Checkpoint:
    """What `load` gives. If the model has an entry, that is put off until floats are needed."""
    limit = _limit_in_bytes()
    try:
        entry = _Entry(folder, load, limit) if limit else None
    except (NmtkitError, OSError):  # There is no home, or the model's folder cannot be listed.
        entry = None
    if entry is None:
        return load(folder)
    return replace(CachedCheckpoint(**vars(entry.describe())), weights=entry)


def packed_origin(checkpoint: Checkpoint) -> tuple[Path, str] | None:
    """If it runs from mapped weights: the folder from which another process can load the same
    model, and a key that differs if the files there have changed.
    """
    entry = checkpoint.weights
    is_mapped = isinstance(entry, _Entry) and entry.checksums and entry.config == checkpoint.config
    return entry.origin if isinstance(entry, _Entry) and is_mapped else None


class CachedCheckpoint(Checkpoint):
    def model(self, kernels: Kernels) -> Model:
        from nmtkit.kernels.cpu.layers import Int8Kernels  # Late, as all that imports numba.

        if isinstance(kernels, Int8Kernels) and (entry := self._entry()) is not None:
            with suppress(OSError, ValueError):  # The cache is unwritable or full.
                return entry.packed_model()
        return super().model(kernels)

    def weight_checksums(self) -> dict[str, int]:
        entry = self._entry()
        return (entry is not None and entry.checksums) or super().weight_checksums()

    def _entry(self) -> "_Entry | None":
        """None for a copy with other weights or settings, as in training."""
        entry = self.weights
        fits = isinstance(entry, _Entry) and entry.config == self.config and not entry.gave_floats
        return cast(_Entry, entry) if fits else None


class _Entry(Mapping[str, Floats]):
    """A model's place in the cache. As a mapping it has the model's own float weights."""

    def __init__(self, folder: Path, load: Callable[[Path], Checkpoint], limit: float) -> None:
        self._named, self._folder, self._load, self._limit = folder, folder.resolve(), load, limit
        self._key = _key(self._folder)
        self.origin = self._folder, self._key
        self._path = cache_folder().absolute() / "packed" / self._key
        self._loaded: Checkpoint | None = None
        self.checksums: dict[str, int] = {}
        self.gave_floats = False  # Whoever has them may change them in place.

    def describe(self) -> Checkpoint:
        try:
            described = Checkpoint.load(self._path / _DESCRIPTION)
        except (NmtkitError, OSError):
            described = self._loaded = self._load(self._named)
        self.config, self._is_described = described.config, not self._loaded
        return described

    def packed_model(self) -> Model:
        from nmtkit.models.packed import PackedWeights, file_name

        path, packed = self._path / file_name(), None
        if self._is_described:
            with suppress(OSError, ValueError):
                packed = PackedWeights(path, self)
        if not packed:
            self._write(path)
            packed = PackedWeights(path, self)
        with suppress(OSError):
            os.utime(self._path)  # The time of its last use.
        self.checksums, self._loaded = packed.checksums, None
        return packed.model(self.config)

    def _write(self, path: Path) -> None:
        """Whatever is missing or damaged, once any other job that is writing it has finished."""
        from nmtkit.models.packed import PackedWeights, write_packed

        source, description = self._source(), self._path / _DESCRIPTION
        self._path.mkdir(PRIVATE, parents=True, exist_ok=True)
        with locked(self._path / "lock", refusal=None):
            try:
                PackedWeights(path, self)
            except (OSError, ValueError):
                for leftover in self._path.glob(".partial-*.int8"):  # Of a job that was killed.
                    leftover.unlink()
                _evict(self._path, self._limit)
                with staged(path) as partial:
                    write_packed(source.config, source.weights, partial)
                _evict(self._path, self._limit)
            try:
                Checkpoint.load(description)
            except NmtkitError:
                shutil.rmtree(description, ignore_errors=True)
                with staged(description) as partial:
                    replace(source, weights={}).save(partial)
        self._is_described = True

    def _source(self) -> Checkpoint:
        if not (loaded := self._loaded):
            loaded = self._load(self._folder)
            if _key(self._folder) != self._key:
                raise NmtkitError(f"{self._named} changed while it was in use. Load it again.")
            self._loaded = loaded
        return loaded

    def __getitem__(self, name: str) -> Floats:
        self.gave_floats = True
        return self._source().weights[name]

    def __contains__(self, name: object) -> bool:
        return name in self._source().weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._source().weights)

    def __len__(self) -> int:
        return len(self._source().weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


def _key(folder: Path) -> str:
    """Any write to a file moves its time of change, which no program can set back."""
    files = sorted(path for path in folder.iterdir() if any(map(path.match, _MODEL_FILES)))
    records = [
        (path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        for path, status in zip(files, map(Path.stat, files), strict=True)
    ]
    return hashlib.sha256(ascii([VERSION, _code_checksums(), records]).encode()).hexdigest()[:24]


@cache
def _code_checksums() -> list[int]:
    package = Path(__file__).parent.parent
    modules = (path for name in _CODE for path in sorted((package / name).glob("*.py")))
    return [checksum(path.read_bytes()) for path in modules]


def _limit_in_bytes() -> float:
    given = os.environ.get(_LIMIT_VARIABLE) or _USUAL_GIGABYTES
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise NmtkitError(f"{_LIMIT_VARIABLE} must be a number of gigabytes, not {given!r}.")


def _evict(kept: Path, limit: float) -> None:
    """Remove the entries used longest ago. A job that has mapped one of them is not disturbed."""
    with suppress(OSError):  # Another job is removing them.
        others = [entry for entry in subfolders(kept.parent) if entry != kept]
        others.sort(key=lambda entry: entry.stat().st_mtime, reverse=True)
        for place, entry in enumerate([kept, *others]):
            limit -= sum(path.stat().st_size for path in entry.rglob("*"))
            if place and (limit < 0 or place >= _MOST_ENTRIES):
                shutil.rmtree(entry, ignore_errors=True)
