"""The files of a model in transformers' layout. No code of theirs is run."""

import base64
import json
import pickle
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Floats
from nmtkit.models.checkpoint import CONFIG_FILE

# In order of preference. Each is one file, or an index of shards under this name plus a suffix.
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"
INDEX_SUFFIX = ".index.json"

FAST_FILE = "tokenizer.json"


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise NmtkitError(f"{self.path / name} is damaged ({error}). Copy it again.") from error

    def optional_json(self, name: str) -> dict[str, Any]:
        return self.json(name) if (self.path / name).exists() else {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        return self.optional_json(CONFIG_FILE)

    @cached_property
    def tokenizer_settings(self) -> dict[str, Any]:
        return self.optional_json("tokenizer_config.json")

    def weight_files(self) -> list[str]:
        for name in WEIGHT_FILES:
            if (self.path / name).exists():
                return [name]
            if index := self.optional_json(name + INDEX_SUFFIX):
                return sorted(set(index["weight_map"].values()))
        return []

    def weights(self) -> "ForeignWeights":
        if not (names := self.weight_files()):
            raise NmtkitError(
                f"{self.path} has neither {' nor '.join(WEIGHT_FILES)}. "
                "Save the model with transformers, for PyTorch."
            )
        return ForeignWeights(entry for name in names for entry in _read(self.path / name))


class ForeignWeights(dict[str, Floats]):
    """Float32 weights under transformers' names."""

    def any_of(self, *names: str) -> Floats:
        """Tied weights are saved under only some of their names."""
        return self[next((name for name in names if name in self), names[0])]

    def stacked(self, names: list[str]) -> Floats:
        """Each weight is given up, so that a large model is not in memory twice."""
        return np.concatenate([self.pop(name) for name in names])

    def untied_output(self, embedding: Floats) -> dict[str, Floats]:
        """The output layer, unless it is the embedding."""
        output = self.get("lm_head.weight", embedding)
        return {} if np.array_equal(output, embedding) else {"output.weight": output}


def _read(path: Path) -> Iterator[tuple[str, Floats]]:
    # Through torch, because numpy has no bfloat16.
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from nmtkit.models.convert.legacy_torch import is_legacy, load_legacy

    try:
        if path.suffix == ".safetensors":
            tensors = load_file(path)
        elif is_legacy(path):
            tensors = load_legacy(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise NmtkitError(
            f"{path} is damaged, or holds more than weights and could run code if it were read. "
            "Use a copy of the model with model.safetensors."
        ) from error
    except (SafetensorError, RuntimeError, EOFError) as error:
        raise NmtkitError(f"The weights in {path} are damaged. Copy them again.") from error
    for name, tensor in tensors.items():
        if not (torch.is_tensor(tensor) and tensor.is_floating_point()):
            raise NmtkitError(f"{name} in {path} is not a float weight. Use an unquantized model.")
        yield name, tensor.detach().float().contiguous().numpy()


def sentencepiece_model(folder: ModelFolder, name: str) -> bytes:
    if (folder.path / name).exists():
        return (folder.path / name).read_bytes()
    if described := folder.optional_json(FAST_FILE):
        return _rebuild(described)
    raise NmtkitError(
        f"{folder.path} has no SentencePiece tokenizer: neither {name} nor {FAST_FILE}. "
        "Save the tokenizer beside the model."
    )


def _rebuild(described: dict[str, Any]) -> bytes:
    """Undo transformers' conversion, which keeps the pieces, their order and the normalizer."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model, proto = described["model"], ModelProto()
    if model["type"] == "Unigram":
        scored = model["vocab"]
    else:  # SentencePiece's BPE joins pieces in the order of their ids.
        proto.trainer_spec.model_type = proto.trainer_spec.BPE
        scored = [(piece, -token) for piece, token in model["vocab"].items()]
        scored.sort(key=lambda entry: -entry[1])
    kinds = ModelProto.SentencePiece
    special = {
        token["content"]: kinds.CONTROL if token["special"] else kinds.USER_DEFINED
        for token in described["added_tokens"]
    } | {"<unk>": kinds.UNKNOWN}
    if model.get("byte_fallback"):
        proto.trainer_spec.byte_fallback = True
        special |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    for piece, score in scored:
        proto.pieces.add(piece=piece, score=score, type=special.get(piece, kinds.NORMAL))
    normalizer = described["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            proto.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return proto.SerializeToString()
