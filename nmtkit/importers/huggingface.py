"""Models in transformers' layout, from a folder or from the hub. No code of theirs is run."""

import json
import logging
import os
from pathlib import Path

from nmtkit.checkpoint import CONFIG_FILE, Checkpoint
from nmtkit.errors import NmtkitError
from nmtkit.files import staged
from nmtkit.importers import t5
from nmtkit.kernels.interface import Floats

log = logging.getLogger(__name__)

_IMPORTERS = {"t5": t5.import_t5}
_FILES = [CONFIG_FILE, "model*.safetensors", t5.TOKENIZER_FILE]


def import_folder(folder: Path) -> Checkpoint:
    settings = json.loads((folder / CONFIG_FILE).read_bytes())
    importer = _IMPORTERS[_architecture(folder, str(folder))]
    try:
        return importer(folder, settings, _read_weights(folder))
    except ValueError as error:
        raise NmtkitError(f"The files in {folder} do not belong together: {error}.") from error
    except KeyError as error:
        raise NmtkitError(
            f"{folder} is not a whole translation model: it lacks {error}."
        ) from error


def import_from_hub(name: str) -> Checkpoint:
    """Download and convert on first use; after that, load without the network."""
    converted = _cache_folder() / "models" / name.replace("/", "--")
    if not converted.exists():
        log.info("Downloading %s and converting it into %s", name, converted)
        _architecture(_download(name, [CONFIG_FILE]), name)
        checkpoint = import_folder(_download(name, _FILES))
        try:
            with staged(converted) as partial:
                checkpoint.save(partial)
        except OSError:
            if not converted.exists():  # Otherwise another job was quicker.
                raise
    return Checkpoint.load(converted)


def _cache_folder() -> Path:
    if chosen := os.environ.get("NMTKIT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nmtkit")


def _download(name: str, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise NmtkitError(
            f"{name} is neither a folder here nor a model that could be downloaded from "
            f"Hugging Face ({reason}). Check the name and the network."
        ) from error


def _architecture(folder: Path, name: str) -> str:
    path = folder / CONFIG_FILE
    kind = json.loads(path.read_bytes()).get("model_type") if path.exists() else None
    if kind not in _IMPORTERS:
        raise NmtkitError(
            f"{name} has the architecture {kind or 'of no known kind'}, which nmtkit cannot "
            f"import. It imports: {', '.join(_IMPORTERS)}."
        )
    return kind


def _read_weights(folder: Path) -> dict[str, Floats]:
    # Through torch, because numpy has no bfloat16.
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if not (paths := sorted(folder.glob("model*.safetensors"))):
        raise NmtkitError(f"{folder} has no model.safetensors. Save the model with transformers.")
    try:
        return {name: x.float().numpy() for path in paths for name, x in load_file(path).items()}
    except SafetensorError as error:
        raise NmtkitError(f"The weights in {folder} are damaged ({error}).") from error
