"""The grids of a data folder's distinct pictures, which its pairs name by number."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmtkit.config.pictures import NetworkRecord
from nmtkit.data.shards import ArrayFile, Integers

FILES = {"features": "pictures.features", "digests": "pictures.digests"}
NO_PICTURE = -1  # Of a blank line.
_DIGEST = np.dtype("V32")


class PictureStore:
    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        self.network, self.count = NetworkRecord(**description["network"]), description["count"]
        self._size, files = self.network.cells * self.network.width, description["files"]
        self._grids = ArrayFile(folder / files["features"], np.dtype("i1"), self.count * self._size)
        self._digests = ArrayFile(folder / files["digests"], _DIGEST, self.count)

    def digest(self, number: int) -> bytes:
        """The SHA-256 of the picture's file."""
        return self._digests.mapped[number].tobytes()

    def grids(self, numbers: Integers | list[int]) -> NDArray[np.int8]:
        """[pictures, cells, features]: read, since mapped pages would add up over an epoch."""
        grids = np.zeros((len(numbers), self._size), np.int8)
        for grid, number in zip(grids, numbers, strict=True):
            if number != NO_PICTURE:
                grid[:] = self._grids.read(number * self._size, (number + 1) * self._size)
        return grids.reshape(len(numbers), self.network.cells, self.network.width)
