"""From picture files to their grids of features, by a pretrained image network."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from huggingface_hub import try_to_load_from_cache
from PIL import Image

from nmtkit.config.preparation import DEFAULT_NETWORK, NetworkRecord
from nmtkit.config.runtime import DeviceConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.backends import choose_backend, fast_precision
from nmtkit.kernels.interface import Features, Floats
from nmtkit.models.checkpoint import CONFIG_FILE, WEIGHTS_FILE
from nmtkit.models.convert.huggingface import download, is_hub_name, split_revision
from nmtkit.models.embeddings import as_features
from nmtkit.parallel import in_blocks, map_threads
from nmtkit.vision.files import PictureFile

MAX_CELLS = 1024
_FILES = [CONFIG_FILE, "preprocessor_config.json", WEIGHTS_FILE]

# Larger batches leave a CPU's cache.
_CPU_BATCH, _CUDA_BATCH = 4, 16


class ImageNetwork:
    """A pretrained network, run on several threads that each decode a batch and then run it."""

    def __init__(self, name: str, machine: DeviceConfig) -> None:
        self._backend = choose_backend([], machine.device, "fp32")
        self._device, self._threads = self._backend.device, machine.cores
        self._batch = _CPU_BATCH if self._device == "cpu" else _CUDA_BATCH
        self._dtype = torch.bfloat16 if fast_precision(self._device) == "bf16" else torch.float32
        transformers, folder = _transformers(), _find(name)
        local = {"local_files_only": True, "trust_remote_code": False}
        try:
            model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, **local)
            model = getattr(model, "vision_model", model)  # CLIP also has a network for text.
            self._model = model.to(self._device, self._dtype, memory_format=torch.channels_last)
            self._copy_settings(transformers.AutoImageProcessor.from_pretrained(folder, **local))
            shape = self._forward(np.zeros((1, *self._size[::-1], 3), np.uint8)).shape[1:]
        except Exception as error:  # Each architecture fails in its own way.
            reason = str(error).strip().partition("\n")[0]
            raise NmtkitError(
                f"{name} does not work as an image network ({reason}). Use one such as "
                f"{DEFAULT_NETWORK}."
            ) from error
        origin = str(folder.absolute()) if Path(name).is_dir() else name
        self.record = NetworkRecord(origin, self._fingerprint(folder), *shape)
        if self.record.cells > MAX_CELLS:
            raise NmtkitError(
                f"{name} divides a picture into {self.record.cells:,} cells, and a model takes "
                f"{MAX_CELLS:,}. Use a network for smaller pictures, such as {DEFAULT_NETWORK}."
            )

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

    def grids(self, pictures: Sequence[PictureFile]) -> Features:
        """[pictures, cells, features]. Of several bad files, the first is reported."""
        batches = in_blocks(pictures, self._batch)
        return np.concatenate(list(map_threads(self._run, batches, self._threads)))

    def _run(self, pictures: Sequence[PictureFile]) -> Features:
        # Always a whole batch: its shape chooses the kernels, and so their rounding.
        pixels = np.zeros((self._batch, *self._size[::-1], 3), np.uint8)
        pixels[: len(pictures)] = [picture.resized(self._size) for picture in pictures]
        with self._backend.on_one_core():
            states = self._forward(pixels)[: len(pictures)]
        states = states.reshape(len(pictures), self.record.cells, -1)
        # The square root shrinks rare large values, so that int8 has more levels for the rest.
        return as_features(np.copysign(np.sqrt(np.abs(states)), states))

    @torch.inference_mode()
    def _forward(self, pixels: np.ndarray) -> Floats:
        """[pictures, height, width, RGB] to [pictures, rows, columns, features]."""
        levels = torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2) / 255
        inputs = self._black.lerp(self._white, levels).to(self._dtype)
        states = self._model(pixel_values=inputs).last_hidden_state.float()
        if states.ndim == 4:
            return states.permute(0, 2, 3, 1).numpy(force=True)
        side = math.isqrt(states.shape[1])  # A vision Transformer's patches follow a few tokens.
        return states[:, -side * side :].unflatten(1, (side, side)).numpy(force=True)

    def _copy_settings(self, processor: Any) -> None:
        """Take the input size and pixel scaling from the network's processor, which would crop."""
        black, white = (
            processor(Image.new("RGB", (64, 64), colour), return_tensors="pt").pixel_values
            for colour in ("black", "white")
        )
        self._size = black.shape[3], black.shape[2]
        self._black, self._white = (each[..., :1, :1].to(self._device) for each in (black, white))

    def _fingerprint(self, folder: Path) -> str:
        with (folder / WEIGHTS_FILE).open("rb") as weights:
            digest = hashlib.file_digest(weights, "sha256")
        levels = torch.cat([self._black, self._white]).flatten().tolist()
        digest.update(" ".join(f"{number:.3f}" for number in (*self._size, *levels)).encode())
        return digest.hexdigest()[:16]


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise NmtkitError(
            "Reading pictures needs transformers. "
            "In nmtkit's checkout, run `pip install '.[images]'`."
        ) from None
    # It would report the head that is left out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _find(name: str) -> Path:
    """The network's folder. A hub model is downloaded only at its first use."""
    if Path(name).is_dir():
        folder = Path(name)
    elif is_hub_name(name):
        repository, revision = split_revision(name)
        cached = [try_to_load_from_cache(repository, file, revision=revision) for file in _FILES]
        whole = all(isinstance(path, str) for path in cached)
        folder = Path(str(cached[0])).parent if whole else download(name, _FILES)
    else:
        raise NmtkitError(
            f"There is no image network at {name}. Give its folder or its name on Hugging Face "
            "with --image-network."
        )
    if missing := [file for file in _FILES if not (folder / file).is_file()]:
        raise NmtkitError(f"{name} is not a whole image network: it lacks {', '.join(missing)}.")
    return folder
