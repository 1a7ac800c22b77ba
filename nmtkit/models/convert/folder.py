"""The files of a model in transformers' layout. No code of theirs is run."""

import base64
import json
import pickle
import zipfile
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from nmtkit.checksums import checksum
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Floats
from nmtkit.models.checkpoint import CONFIG_FILE
from nmtkit.models.weights import LazyTensor

# In order of preference. Each is one file, or an index of shards under this name plus a suffix.
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"
INDEX_SUFFIX = ".index.json"

FAST_FILE = "tokenizer.json"
_MAPPED_BYTES = 1 << 28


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
        files = (_WeightFile(self.path / name) for name in names)
        return ForeignWeights(entry for file in files for entry in file.tensors())


class ForeignWeights(dict[str, LazyTensor]):
    """Float32 weights under transformers' names."""

    def any_of(self, *names: str) -> LazyTensor:
        """Tied weights are saved under only some of their names."""
        return self[next((name for name in names if name in self), names[0])]

    def stacked(self, names: list[str]) -> LazyTensor:
        parts = [self[name] for name in names]
        if len({part.shape[1:] for part in parts}) > 1 or not all(part.shape for part in parts):
            raise ValueError(f"the shapes of {', '.join(names)} do not fit")
        shape = sum(part.shape[0] for part in parts), *parts[0].shape[1:]
        return LazyTensor(shape, lambda: np.concatenate([part.read() for part in parts]))

    def untied_output(self, embedding: LazyTensor) -> dict[str, LazyTensor]:
        """The output layer, unless it is the embedding. The two are not in memory together."""
        output = self.get("lm_head.weight", embedding)
        if output is embedding or checksum(output.read().data) == checksum(embedding.read().data):
            return {}
        return {"output.weight": output}


class _WeightFile:
    """What was read from a mapped file stays in memory, so it is mapped anew now and then."""

    def __init__(self, path: Path) -> None:
        self._path, self._bytes_read = path, 0
        # The format that torch wrote before version 1.6 is read whole.
        self._mapped = path.suffix == ".safetensors" or zipfile.is_zipfile(path)
        self._tensors = self._open()

    def tensors(self) -> Iterator[tuple[str, LazyTensor]]:
        for name, tensor in self._tensors.items():
            yield name, LazyTensor(tuple(tensor.shape), partial(self._read, name))

    def _read(self, name: str) -> Floats:
        tensor = self._tensors[name]
        self._bytes_read += tensor.nbytes
        if self._mapped and self._bytes_read > _MAPPED_BYTES:
            self._tensors, self._bytes_read = self._open(), 0
        return tensor.detach().float().contiguous().numpy()

    def _open(self) -> dict[str, Any]:
        # Through torch, because numpy has no bfloat16.
        import torch
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        from nmtkit.models.convert.legacy_torch import is_legacy, load_legacy

        path = self._path
        try:
            if path.suffix == ".safetensors":
                tensors = load_file(path)
            elif is_legacy(path):
                tensors = load_legacy(path)
            else:
                tensors = torch.load(path, "cpu", weights_only=True, mmap=self._mapped)
        except pickle.UnpicklingError as error:
            raise NmtkitError(
                f"{path} is damaged, or holds more than weights and could run code if it were "
                "read. Use a copy of the model with model.safetensors."
            ) from error
        except (SafetensorError, RuntimeError, EOFError) as error:
            raise NmtkitError(f"The weights in {path} are damaged. Copy them again.") from error
        for name, tensor in tensors.items():
            if not (torch.is_tensor(tensor) and tensor.is_floating_point()):
                raise NmtkitError(
                    f"{name} in {path} is not a float weight. Use an unquantized model."
                )
        return tensors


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
