"""A model's weights by name, and in a safetensors file as float32 or int8."""

import math
import os
import re
from pathlib import Path
from typing import Literal

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Floats, Weight

WeightType = Literal["float32", "int8"]

# Smaller tables, such as those of relative positions, cost little and matter much.
_SMALLEST_ROUNDED = 4096
_ROWS, _COLUMNS = ".row_scales", ".column_scales"


class Weights:
    """With a `seed`, a weight that is asked for and missing is initialized and kept."""

    def __init__(self, arrays: dict[str, Floats], seed: int | None = None) -> None:
        self.arrays = arrays
        self._random = None if seed is None else np.random.default_rng(seed)

    def take(
        self, name: str, *shape: int, mean: float | np.ndarray = 0, deviation: float = 0
    ) -> Weight:
        if name not in self.arrays:
            if self._random is None:
                raise NmtkitError(f"The model's weights lack {name}; its files do not match.")
            self.arrays[name] = self._random.normal(mean, deviation, shape).astype(np.float32)
        if (found := self.arrays[name].shape) != shape:
            raise NmtkitError(f"The model's {name} has shape {found}; its settings say {shape}.")
        if not np.isfinite(self.arrays[name].max()):
            raise NmtkitError(f"The model's {name} is not finite. Use another checkpoint.")
        return Weight(name, self.arrays[name])


def write_weights(weights: dict[str, Floats], path: Path, kind: WeightType) -> None:
    stored: dict[str, np.ndarray] = dict(weights)
    for name, values in weights.items() if kind == "int8" else ():
        if values.ndim >= 2 and values.size >= _SMALLEST_ROUNDED:
            stored[name], stored[name + _ROWS], stored[name + _COLUMNS] = _rounded(values)
    try:
        save_file(stored, path)
    except SafetensorError as error:  # It keeps the system's error, such as a full disk, as text.
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise


def read_weights(path: Path, kind: WeightType) -> dict[str, Floats]:
    if kind == "float32":
        return _mapped(path)
    weights = load_file(path)
    for name in [name for name, values in weights.items() if values.dtype == np.int8]:
        weights[name] = weights[name] * weights.pop(name + _COLUMNS)
        weights[name] *= weights.pop(name + _ROWS)
    if any(values.dtype != np.float32 for values in weights.values()):
        raise ValueError("the weights are neither int8 nor float32")
    return weights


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
    sizes = [math.prod(each.get_shape()) for each in slices.values()]
    values = np.asarray(np.memmap(path, np.float32, "c", path.stat().st_size - 4 * sum(sizes)))
    parts = zip(slices.items(), np.split(values, np.cumsum(sizes)[:-1]), strict=True)
    return {name: part.reshape(each.get_shape()) for (name, each), part in parts}
