"""A model's weights in one file, as the int8 kernels read them. It is mapped, and never changed.

The file holds the packed matrices and the small float weights, then the embedding tables with a
checksum after each row, then an index in JSON, and last the index's length and checksum.
"""

import json
import math
import mmap
import os
import struct
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np

from nmtkit.checksums import checksum, json_checksum, stream_checksum
from nmtkit.config.models import ModelConfig
from nmtkit.kernels.compiler import cpu_features
from nmtkit.kernels.cpu.layers import Int8Kernels, PackedMatrix, pack_matrix
from nmtkit.kernels.interface import Floats, Ints, LinearSpec, Weight
from nmtkit.models.stepping import Model, build_model
from nmtkit.models.weights import Weights

# Rows of these are looked up as floats. Word alignment does so in the output layer.
_TABLES = "encoder.embedding", "decoder.embedding", "output.weight"
_FOOTER = struct.Struct("<II")
_ALIGNMENT = 64


def file_name() -> str:
    """The instruction set decides the layout, and it and the libraries could change a rounding."""
    return f"{json_checksum([sorted(cpu_features()), np.__version__, numba.__version__]):08x}.int8"


def write_packed(config: ModelConfig, weights: Mapping[str, Floats], path: Path) -> None:
    """One tensor is in memory at a time, besides the embedding tables."""
    arrays, tables, checksums = {}, {}, {}
    with path.open("w+b") as file:

        def write(name: str, array: np.ndarray) -> None:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            arrays[name] = array.shape, array.dtype.str, file.tell()
            file.write(array.data)

        def pack_and_write(spec: LinearSpec, multiple: int) -> PackedMatrix:
            matrix = pack_matrix(spec, multiple)
            for part, array in matrix._asdict().items():
                write(f"{spec.weight.name}:{part}", array)
            checksums[spec.weight.name] = checksum(spec.weight.values.data)
            _release(spec.weight.values)
            return matrix._replace(panels=np.empty(0, np.int32), by_input=np.empty(0, np.int32))

        # Only the model knows which norm and bias go with each matrix.
        build_model(config, Weights(weights), Int8Kernels(pack_and_write))
        for name in sorted(weights.keys() - checksums.keys()):
            values = weights[name]
            checksums[name] = checksum(values.data)
            if name not in _TABLES:
                write(name, values)
            _release(values)
        size = file.tell()
        file.seek(0)
        checked = size, stream_checksum(file, size)
        for name in filter(weights.__contains__, _TABLES):
            tables[name] = file.tell()
            for row in weights[name]:
                file.write(row.tobytes() + checksum(row.data).to_bytes(4))
        index = {"arrays": arrays, "checked": checked, "tables": tables, "checksums": checksums}
        text = json.dumps(index, sort_keys=True).encode()
        file.write(text + _FOOTER.pack(len(text), checksum(text)))


def _release(array: Any) -> None:
    """Unmap what was read of the file that holds `array`, if any, or it would count as memory."""
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.madvise(mmap.MADV_DONTNEED)


class PackedWeights(Weights):
    """Raises ValueError if the file is damaged.

    Damage to an embedding table shows only when the row is needed. `original` then gives it, and
    the file is removed.
    """

    def __init__(self, path: Path, original: Mapping[str, Floats]) -> None:
        self._path, self._original = path, original
        with path.open("rb", buffering=0) as file:
            # Copy-on-write, because numba would compile each kernel again for read-only arrays.
            self._map = mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            length, expected = _FOOTER.unpack(mapped[-_FOOTER.size :].rjust(_FOOTER.size))
            if checksum(text := mapped[-_FOOTER.size - length : -_FOOTER.size]) != expected:
                raise ValueError("the index is damaged")
            index = json.loads(text)
            size, expected = index["checked"]
            if stream_checksum(file, size) != expected:
                raise ValueError("the weights are damaged")
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._tables: dict[str, int] = index["tables"]
        self.checksums: dict[str, int] = index["checksums"]  # Of the float weights.
        self.arrays = {
            name: np.ndarray(shape, dtype, mapped, offset)
            for name, (shape, dtype, offset) in index["arrays"].items()
        }

    def model(self, config: ModelConfig) -> Model:
        return build_model(config, self, Int8Kernels(self._matrix))

    def take(self, name: str, *shape: int, **_: Any) -> Weight:
        """Of a packed matrix, only the shape is real."""
        values: Any = self.arrays.get(name)
        if name in self._tables:
            values = _LazyTable(self, name, shape)
        return Weight(name, np.broadcast_to(np.nan, shape) if values is None else values)

    def _matrix(self, spec: LinearSpec, _: int) -> PackedMatrix:
        parts: Any = (self.arrays[f"{spec.weight.name}:{part}"] for part in PackedMatrix._fields)
        return PackedMatrix(*parts)

    def row(self, name: str, number: int, width: int) -> Floats:
        size = 4 * width + 4
        start = self._tables[name] + number * size
        try:  # Touching one mapped row can map megabytes around it.
            stored = os.pread(self._descriptor, size, start)
        except (AttributeError, OSError):  # Windows has no pread, nor do some file systems.
            stored = self._map[start : start + size]
        if stored[-4:] != checksum(stored[:-4]).to_bytes(4):
            with suppress(OSError):
                self._path.unlink()
            return self._original[name][number]
        return np.frombuffer(stored, np.float32, width)


class _LazyTable:
    """An embedding table that holds only the rows that have been asked for."""

    def __init__(self, weights: PackedWeights, name: str, shape: tuple[int, ...]) -> None:
        self._weights, self._name, self.shape = weights, name, shape
        room = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # With huge pages, a few rows would fill it.
            room.madvise(mmap.MADV_NOHUGEPAGE)
        self._rows: Floats = np.ndarray(shape, np.float32, room)
        self._missing = np.ones(shape[0], np.bool_)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, ids: Ints | list[int]) -> Floats:
        for number in set(np.asarray(ids)[self._missing[ids]].tolist()):
            self._rows[number] = self._weights.row(self._name, number, self.shape[1])
            self._missing[number] = False
        return self._rows[ids]
