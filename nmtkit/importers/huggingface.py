"""Models in transformers' layout, from a folder or from the hub."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path

from nmtkit.checkpoint import CONFIG_FILE, Checkpoint
from nmtkit.errors import NmtkitError
from nmtkit.files import staged
from nmtkit.importers.folder import INDEX_SUFFIX, WEIGHT_FILES, ModelFolder
from nmtkit.importers.m2m100 import import_m2m100
from nmtkit.importers.marian import import_marian
from nmtkit.importers.t5 import import_t5

log = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
_IMPORTERS = {
    "marian": import_marian,
    "m2m_100": import_m2m100,
    "t5": import_t5,
    "mt5": import_t5,
}
_TOKENIZER_FILES = ["tokenizer*.json", "*vocab.json", "*.spm", "spiece.model", "sentencepiece.*"]
# A model that brings one, as SMaLL-100 does, reads text in a way that its settings do not show.
_OWN_TOKENIZER = "tokenization_*.py"


def import_folder(path: Path) -> Checkpoint:
    folder = ModelFolder(path)
    importer = _importer(folder, str(path))
    try:
        return importer(folder)
    except (ValueError, RuntimeError) as error:  # The second is SentencePiece's.
        raise NmtkitError(
            f"The files in {path} are damaged or do not belong together: {error}."
        ) from error
    except (KeyError, FileNotFoundError) as error:
        missing = Path(error.filename).name if isinstance(error, OSError) else error
        raise NmtkitError(
            f"{path} is not a whole translation model: it lacks {missing}."
        ) from error


def is_hub_name(name: str) -> bool:
    """A mistyped path inside a local folder is private, and must not be sent to the hub."""
    match = _HUB_NAME.fullmatch(name)
    return match is not None and not os.path.lexists(match[1])


def import_from_hub(name: str) -> Path:
    """The model as a checkpoint in the cache. Only its first use needs the network."""
    converted = _cache_folder() / "models" / name.replace("/", "--")
    if not converted.exists():
        log.info("Downloading %s and converting it into %s", name, converted)
        checkpoint = import_folder(_download_model(name))
        try:
            with staged(converted) as partial:
                checkpoint.save(partial)
        except OSError:
            if not converted.exists():  # Otherwise another job was quicker.
                raise
    return converted


def _cache_folder() -> Path:
    if chosen := os.environ.get("NMTKIT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nmtkit")


def _download_model(name: str) -> Path:
    """The settings first, so that nothing large is fetched in vain, and the weights only once."""
    _importer(ModelFolder(download(name, [CONFIG_FILE, _OWN_TOKENIZER])), name)
    for weights in WEIGHT_FILES:
        path = download(name, [CONFIG_FILE, *_TOKENIZER_FILES, weights, weights + INDEX_SUFFIX])
        if files := ModelFolder(path).weight_files():
            return download(name, files)
    return path


def download(name: str, files: list[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise NmtkitError(
            f"{name} is neither a folder here nor a model that could be downloaded from "
            f"Hugging Face ({reason}). Check the name and the network."
        ) from error


def _importer(folder: ModelFolder, name: str) -> Callable[[ModelFolder], Checkpoint]:
    if (kind := folder.settings.get("model_type")) not in _IMPORTERS:
        raise NmtkitError(
            f"{name} has the architecture {kind or 'of no known kind'}, which nmtkit cannot "
            "import. It imports marian (OPUS-MT), m2m_100 (M2M100 and NLLB), t5 and mt5."
        )
    for code in folder.path.glob(_OWN_TOKENIZER):
        raise NmtkitError(
            f"{name} needs its own tokenizer, {code.name}, and nmtkit runs no model's code. "
            "Use another model."
        )
    return _IMPORTERS[kind]
