"""Weights that torch saved before version 1.6, as are those of many OPUS-MT models.

`torch.load` now reads such a file only if it may run the code in it. The file is five pickles: a
magic number, a version, the platform, the weights, and the names of their storages. Each storage
follows, as a count of elements and their bytes.
"""

import pickle
from collections import OrderedDict
from io import BufferedReader
from pathlib import Path
from typing import Any

import torch

_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)
_COUNT_BYTES = 8
_ELEMENTS = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
}


class _Unpickler(pickle.Unpickler):
    """A pickle can call only what `find_class` returns, and that makes nothing but data."""

    def __init__(self, file: BufferedReader) -> None:
        super().__init__(file)
        self.elements: dict[str, torch.dtype] = {}  # By storage.

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: arguments[:4]  # Storage, offset, shape and strides.
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch", _ if name in _ELEMENTS:
                return _ELEMENTS[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not a float weight")

    def persistent_load(self, described: Any) -> str:
        _, element, storage, *_ = described
        self.elements[storage] = element
        return storage


def is_legacy(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def load_legacy(path: Path) -> dict[str, torch.Tensor]:
    """Raises as `torch.load` does."""
    with path.open("rb") as file:
        try:
            for _ in range(3):
                _Unpickler(file).load()
            views = (unpickler := _Unpickler(file)).load()
            names = _Unpickler(file).load()
            storages = {name: _read_storage(file, unpickler.elements[name]) for name in names}
            return {
                name: storages[storage].as_strided(shape, strides, offset)
                for name, (storage, offset, shape, strides) in views.items()
            }
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise pickle.UnpicklingError(error) from error


def _read_storage(file: BufferedReader, element: torch.dtype) -> torch.Tensor:
    storage = torch.empty(int.from_bytes(file.read(_COUNT_BYTES), "little"), dtype=element)
    if file.readinto(storage.view(torch.uint8).numpy().data) != storage.nbytes:
        raise EOFError
    return storage
