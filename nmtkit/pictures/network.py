"""From picture files to their grids of features, on all cores."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from nmtkit.config.pictures import NetworkRecord
from nmtkit.config.runtime import DeviceConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features
from nmtkit.kernels.selection import choose_backend, fast_precision
from nmtkit.models.pictures import as_features
from nmtkit.pictures.backbone import Backbone
from nmtkit.pictures.reading import Picture

# Larger batches leave a CPU's cache.
_CPU_BATCH, _CUDA_BATCH = 4, 16


class ImageNetwork:
    """Each thread decodes a batch and runs it, so some decode while others compute."""

    def __init__(self, name: str, machine: DeviceConfig) -> None:
        self._backend = choose_backend([], machine.device, "fp32")
        device, self._threads = self._backend.device, machine.cores
        self._backbone = Backbone(name, device, fast_precision(device))
        self._batch = _CPU_BATCH if device == "cpu" else _CUDA_BATCH
        self.record = self._backbone.record

    @classmethod
    def recorded(cls, record: NetworkRecord, moved_to: str | None, machine: DeviceConfig) -> Self:
        """The network that a model was trained with."""
        network = cls(moved_to or record.name, machine)
        if network.record.fingerprint != record.fingerprint:
            raise NmtkitError(
                f"{network.record.name} does not have the weights and settings that "
                f"{record.name} had when the model's data was prepared. Give a copy of those "
                "with --image-network."
            )
        return network

    def grids(self, pictures: Sequence[Picture]) -> Features:
        """[pictures, cells, features]. Of several bad files, the first is reported."""
        grids = np.empty((len(pictures), self.record.cells, self.record.width), np.int8)

        def fill(start: int) -> None:
            grids[start : start + self._batch] = self._run(pictures[start : start + self._batch])

        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(fill, range(0, len(pictures), self._batch)))
        return grids

    def _run(self, pictures: Sequence[Picture]) -> Features:
        size = self._backbone.size
        # Always a whole batch: its shape chooses the kernels, and so their rounding.
        pixels = np.zeros((self._batch, *size[::-1], 3), np.uint8)
        pixels[: len(pictures)] = [picture.squashed(size) for picture in pictures]
        with self._backend.on_one_core():
            states = self._backbone(pixels)[: len(pictures)]
        return encode_states(states.reshape(len(pictures), self.record.cells, -1))


def encode_states(states: np.ndarray) -> Features:
    """The root tames a network's rare peaks, which would leave the rest few levels of a byte."""
    return as_features(np.copysign(np.sqrt(np.abs(states)), states))
