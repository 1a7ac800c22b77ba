"""A model's weights by name, and in a safetensors file as float32 or int8."""

import json
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Floats, Weight

WeightType = Literal["float32", "int8"]

# Smaller tables, such as those of relative positions, cost little and matter much.
_SMALLEST_ROUNDED = 4096
_ROWS, _COLUMNS = ".row_scales", ".column_scales"


class LazyTensor(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], Floats]


class LazyWeights(Mapping[str, Floats]):
    """Each is read when it is asked for and not kept, so a large model is never all in memory."""

    def __init__(self, tensors: dict[str, LazyTensor]) -> None:
        self.tensors = tensors

    def __getitem__(self, name: str) -> Floats:
        return self.tensors[name].read()

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (list(self.items()),)


class Weights:
    """With a `seed`, a weight that is asked for and missing is initialized and kept."""

    def __init__(self, arrays: Mapping[str, Floats], seed: int | None = None) -> None:
        self.arrays = arrays
        self._random = None if seed is None else np.random.default_rng(seed)

    def take(
        self, name: str, *shape: int, mean: float | np.ndarray = 0, deviation: float = 0
    ) -> Weight:
        if name not in self.arrays:
            if self._random is None:
                raise NmtkitError(f"The model's weights lack {name}; its files do not match.")
            drawn = self._random.normal(mean, deviation, shape).astype(np.float32)
            self.arrays = {**self.arrays, name: drawn}
        values = self.arrays[name]
        if (found := values.shape) != shape:
            raise NmtkitError(f"The model's {name} has shape {found}; its settings say {shape}.")
        if not np.isfinite(values.max()):
            raise NmtkitError(f"The model's {name} is not finite. Use another checkpoint.")
        return Weight(name, values)


def write_weights(weights: Mapping[str, Floats], path: Path, kind: WeightType) -> None:
    if kind == "float32" and isinstance(weights, LazyWeights):
        _write_one_at_a_time(weights, path)
        return
    stored: dict[str, np.ndarray] = {}
    for name, values in weights.items():
        stored[name] = values
        if kind == "int8" and values.ndim >= 2 and values.size >= _SMALLEST_ROUNDED:
            stored[name], stored[name + _ROWS], stored[name + _COLUMNS] = _rounded(values)
    try:
        save_file(stored, path)
    except SafetensorError as error:  # It keeps the system's error, such as a full disk, as text.
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise


def _write_one_at_a_time(weights: LazyWeights, path: Path) -> None:
    """The bytes that safetensors would write, which needs all tensors at once."""
    header, end = {}, 0
    for name, (shape, _) in sorted(weights.tensors.items()):
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in header:
            file.write(weights[name].data)


def read_weights(path: Path, kind: WeightType) -> Mapping[str, Floats]:
    if kind == "float32":
        return _mapped(path)
    stored = load_file(path)
    if any(values.dtype not in (np.int8, np.float32) for values in stored.values()):
        raise ValueError("the weights are neither int8 nor float32")
    tensors = {name: LazyTensor(values.shape, values.copy) for name, values in stored.items()}
    for name, values in stored.items():
        if values.dtype == np.int8:
            columns, rows = (tensors.pop(name + kind).read() for kind in (_COLUMNS, _ROWS))
            tensors[name] = LazyTensor(values.shape, partial(_restored, values, rows, columns))
    return LazyWeights(tensors)


def _restored(rounded: np.ndarray, rows: Floats, columns: Floats) -> Floats:
    matrix = rounded * columns
    matrix *= rows
    return matrix


def _rounded(matrix: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """Columns have scales too: a few far larger than the rest would leave those no levels."""
    sizes = np.abs(matrix)
    sizes /= _positive(sizes.mean(axis=-1, keepdims=True))
    columns = _positive(sizes.mean(axis=-2, keepdims=True))
    balanced = matrix / columns
    rows = _positive(np.abs(balanced).max(axis=-1, keepdims=True) / 127)
    balanced /= rows
    return np.rint(balanced, out=balanced).astype(np.int8), rows, columns


def _positive(scales: np.ndarray) -> Floats:
    return np.where(scales > 1e-30, scales, np.float32(1))


def _mapped(path: Path) -> dict[str, Floats]:
    """Mapped, where safetensors would copy: that is a third of a short run, and half its memory."""
    with safe_open(path, "numpy") as file:  # Checks that the tensors fill the file without gaps.
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
    if any(each.get_dtype() != "F32" for each in slices.values()):
        raise ValueError("the weights are not float32")
    if not slices:
        return {}
    sizes = [math.prod(each.get_shape()) for each in slices.values()]
    values = np.asarray(np.memmap(path, np.float32, "c", path.stat().st_size - 4 * sum(sizes)))
    parts = zip(slices.items(), np.split(values, np.cumsum(sizes)[:-1]), strict=True)
    return {name: part.reshape(each.get_shape()) for (name, each), part in parts}
