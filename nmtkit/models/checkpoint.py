"""A model on disk: `config.json`, `model.safetensors` and the tokenizers."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError

from nmtkit.checksums import (
    CHECKSUM_FILE,
    checksum,
    damaged,
    file_checksum,
    is_intact,
    json_checksum,
    verify,
)
from nmtkit.config.models import FAMILIES, MAX_POSITIONS, ModelConfig
from nmtkit.config.preparation import IMAGES, NetworkRecord
from nmtkit.errors import NmtkitError, refuse_newer_format
from nmtkit.files import copy_permissions
from nmtkit.kernels.interface import Floats, Kernels
from nmtkit.models.inputs import InputFormat
from nmtkit.models.stepping import Model, build_model
from nmtkit.models.weights import Weights, WeightType, read_weights, write_weights
from nmtkit.text.languages import Direction, choose_direction, tagged_direction
from nmtkit.text.tokenizer import Tokenizer, Tokenizers

FORMAT_VERSION = 3
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
_REMEDY = "Copy the model again, or remove it if it is a conversion in nmtkit's cache."


@dataclass(frozen=True)
class Checkpoint:
    config: ModelConfig
    weights: Mapping[str, Floats]
    tokenizers: Tokenizers
    directions: tuple[Direction, ...]
    start_id: int  # Unless a direction has its own.
    max_source_length: int  # In tokens; a longer sentence is translated in parts.
    # In place of directions, if it translates between any two of these: each language's tag.
    languages: dict[str, str] = field(default_factory=dict)
    # Tokens that no text becomes. On each side, their ids follow those of the tokenizer.
    tags: tuple[str, ...] = ()
    context: int = 0  # How many earlier sentences it was trained to read.
    image_network: NetworkRecord | None = None  # If it reads pictures.

    def __post_init__(self) -> None:
        # The tuned kernels do not check indices.
        source, target = (tokenizer.size + len(self.tags) for tokenizer in self.tokenizers)
        rows = self.config.source_vocab_size, self.config.target_vocab_size
        if source > rows[0] or target > rows[1] or not 0 <= self.start_id < rows[1]:
            raise ValueError("the tokenizers do not fit the weights")
        if not self.config.has_encoder and not self.tokenizers.shared:
            raise NmtkitError(
                "A model without an encoder reads the source in its decoder, so it needs one "
                "vocabulary for both languages."
            )

    @property
    def captions(self) -> bool:
        """Whether it reads pictures alone. Its longest "source" is then its longest caption."""
        return bool(self.image_network) and self.directions[0].source == IMAGES

    def check_images(self, given: bool) -> None:
        """A list of pictures beside the text is for a multimodal model, which needs one."""
        if self.image_network and not self.captions:
            if not given:
                raise NmtkitError("This model reads a picture with each line. Add --images.")
        elif given:
            reads = "pictures alone, whose paths are its source" if self.captions else "no pictures"
            raise NmtkitError(f"This model reads {reads}. Leave out --images.")

    def model(self, kernels: Kernels) -> Model:
        return build_model(self.config, Weights(self.weights), kernels)

    def weight_checksums(self) -> dict[str, int]:
        return {name: checksum(self.weights[name].data) for name in sorted(self.weights)}

    @property
    def targets(self) -> list[str]:
        return list(self.languages or dict.fromkeys(each.target for each in self.directions))

    def direction(self, source: str | None = None, target: str | None = None) -> Direction:
        """The one direction that fits the languages given."""
        if self.languages:
            return tagged_direction(self.languages, source, target)
        return choose_direction(self.directions, source, target)

    def input_format(self, direction: Direction) -> InputFormat:
        source, target = self.tokenizers
        prompt = [*self.config.cell_ids, *self._encode(direction.prompt, source)]
        start_id, *_ = self._encode(direction.start, target) or [self.start_id]
        # Very long sentences are rare, and two in a row rarer.
        window = min(self.max_source_length * (2 + self.context) // 2, MAX_POSITIONS * 3 // 4)
        return InputFormat(
            direction, self.tokenizers, prompt, start_id, self.config.has_encoder, window
        )

    def _encode(self, prompt: str, tokenizer: Tokenizer) -> list[int]:
        if prompt in self.tags:
            return [tokenizer.size + self.tags.index(prompt)]
        return tokenizer.encode_prompt(prompt)

    def save(self, folder: Path, weights: WeightType = "float32") -> None:
        """Write into a new folder, which the caller moves into place."""
        folder.mkdir()
        description = {
            "format": "nmtkit-checkpoint",
            "format_version": FORMAT_VERSION,
            "family": self.config.family,
            "model": asdict(self.config),
            "weights": weights,
            "tokenizers": self.tokenizers.save(folder),
            "directions": [direction._asdict() for direction in self.directions],
            "languages": self.languages,
            "tags": self.tags,
            "context": self.context,
            "image_network": self.image_network and self.image_network._asdict(),
            "start_id": self.start_id,
            "max_source_length": self.max_source_length,
        }
        write_weights(self.weights, folder / WEIGHTS_FILE, weights)
        checksums = {path.name: file_checksum(path) for path in sorted(folder.iterdir())}
        description["crc32"] = checksums | {CONFIG_FILE: json_checksum([description, checksums])}
        (folder / CONFIG_FILE).write_text(json.dumps(description, indent=2) + "\n")
        # safetensors makes its file private, whatever the umask.
        copy_permissions(folder / CONFIG_FILE, folder / WEIGHTS_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            description = json.loads((folder / CONFIG_FILE).read_bytes())
            refuse_newer_format(folder, "checkpoint", description["format_version"], FORMAT_VERSION)
            _verify(folder, description)
            return cls(
                FAMILIES[description["family"]].from_mapping(description["model"]),
                read_weights(folder / WEIGHTS_FILE, description.get("weights", "float32")),
                Tokenizers.load(folder, description["tokenizers"]),
                tuple(Direction(**direction) for direction in description["directions"]),
                description["start_id"],
                description["max_source_length"],
                description.get("languages", {}),
                tuple(description.get("tags", ())),
                description.get("context", 0),
                NetworkRecord(**network) if (network := description.get("image_network")) else None,
            )
        except (FileNotFoundError, KeyError, TypeError, ValueError, SafetensorError) as error:
            raise NmtkitError(
                f"{folder} is not a whole checkpoint ({error}). Copy it again or use another."
            ) from error


def _verify(folder: Path, description: dict[str, Any]) -> None:
    """Those of nmtkit 0.3.0 and earlier have only a run's SHA-256, which is slower to check."""
    if checksums := dict(description.pop("crc32", {})):
        if checksums.pop(CONFIG_FILE, None) != json_checksum([description, checksums]):
            edited = "If you edited it, delete its key crc32."
            raise damaged(folder / CONFIG_FILE, f"{_REMEDY} {edited}")
        for name, expected in checksums.items():
            verify(folder / name, expected, _REMEDY)
    # The settings may have been edited, and the tokenizers have fingerprints.
    elif (folder / CHECKSUM_FILE).exists() and not is_intact(folder / WEIGHTS_FILE):
        changed = f"If you changed it, delete {CHECKSUM_FILE} beside it."
        raise damaged(folder / WEIGHTS_FILE, f"Copy the model again. {changed}")
