"""A model on disk: `config.json`, `model.safetensors` and the tokenizers."""

import json
import math
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from nmtkit.config.model import TransformerConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Floats, Kernels
from nmtkit.models.transformer import Transformer
from nmtkit.models.weights import Weights
from nmtkit.text.tokenizer import Tokenizers

FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


class Direction(NamedTuple):
    """A language pair that a model translates, and the text before the source that asks for it."""

    source: str
    target: str
    prompt: str = ""


@dataclass(frozen=True)
class Checkpoint:
    config: TransformerConfig
    weights: dict[str, Floats]
    tokenizers: Tokenizers
    directions: tuple[Direction, ...]
    start_id: int  # The decoder's first input.
    max_source_length: int  # In tokens; a longer sentence is translated in parts.

    def __post_init__(self) -> None:
        # The tuned kernels do not check indices.
        source, target = self.tokenizers
        rows = self.config.source_vocab_size, self.config.target_vocab_size
        if source.size > rows[0] or target.size > rows[1] or not 0 <= self.start_id < rows[1]:
            raise ValueError("the tokenizers do not fit the weights")

    def model(self, kernels: Kernels) -> Transformer:
        return Transformer(self.config, Weights(self.weights), kernels)

    def direction(self, source: str | None = None, target: str | None = None) -> Direction:
        """The one direction that fits the languages given."""
        fitting = [
            direction
            for direction in self.directions
            if source in (None, direction.source) and target in (None, direction.target)
        ]
        if len(fitting) == 1:
            return fitting[0]
        pairs = ", ".join(f"{each.source}-{each.target}" for each in self.directions)
        if fitting:
            raise NmtkitError(f"This model translates {pairs}. Choose the target with -t.")
        raise NmtkitError(f"This model translates {pairs}, not {source or '*'}-{target or '*'}.")

    def save(self, folder: Path) -> None:
        """Write into a new folder, which the caller moves into place."""
        folder.mkdir()
        description = {
            "format": "nmtkit-checkpoint",
            "format_version": FORMAT_VERSION,
            "family": "transformer",
            "model": asdict(self.config),
            "tokenizers": self.tokenizers.save(folder),
            "directions": [direction._asdict() for direction in self.directions],
            "start_id": self.start_id,
            "max_source_length": self.max_source_length,
        }
        (folder / CONFIG_FILE).write_text(json.dumps(description, indent=2) + "\n")
        save_file(self.weights, folder / WEIGHTS_FILE)
        # safetensors makes its file private, whatever the umask.
        shutil.copymode(folder / CONFIG_FILE, folder / WEIGHTS_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            description = json.loads((folder / CONFIG_FILE).read_bytes())
            if (version := description["format_version"]) > FORMAT_VERSION:
                raise NmtkitError(
                    f"{folder} has checkpoint format {version}, and this nmtkit reads up to "
                    f"{FORMAT_VERSION}. Upgrade nmtkit."
                )
            return cls(
                TransformerConfig.from_mapping(description["model"]),
                _map_weights(folder / WEIGHTS_FILE),
                Tokenizers.load(folder, description["tokenizers"]),
                tuple(Direction(**direction) for direction in description["directions"]),
                description["start_id"],
                description["max_source_length"],
            )
        except (FileNotFoundError, KeyError, TypeError, ValueError, SafetensorError) as error:
            raise NmtkitError(
                f"{folder} is not a whole checkpoint ({error}). Copy it again or use another."
            ) from error


def _map_weights(path: Path) -> dict[str, Floats]:
    """Mapped, where safetensors would copy: that is a third of a short run, and half its memory."""
    with safe_open(path, "numpy") as file:  # Checks that the tensors fill the file without gaps.
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
    if any(each.get_dtype() != "F32" for each in slices.values()):
        raise ValueError("the weights are not float32")
    sizes = [math.prod(each.get_shape()) for each in slices.values()]
    values = np.asarray(np.memmap(path, np.float32, "c", path.stat().st_size - 4 * sum(sizes)))
    parts = zip(slices.items(), np.split(values, np.cumsum(sizes)[:-1]), strict=True)
    return {name: part.reshape(each.get_shape()) for (name, each), part in parts}
