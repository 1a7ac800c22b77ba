"""Models in transformers' layout, from a folder or from the hub."""

import logging
import os
import re
import shutil
from collections.abc import Callable
from errno import EACCES, EDQUOT, ENOSPC, EROFS
from pathlib import Path
from urllib.parse import quote

from nmtkit.errors import DownloadError, NmtkitError
from nmtkit.files import cache_folder, locked, staged
from nmtkit.models.checkpoint import CONFIG_FILE, Checkpoint
from nmtkit.models.convert.architectures import import_m2m100, import_marian, import_t5
from nmtkit.models.convert.folder import INDEX_SUFFIX, WEIGHT_FILES, ModelFolder

log = logging.getLogger(__name__)

# Raise it whenever an importer would write another checkpoint, so that caches are converted anew.
IMPORTER_VERSION = 2

_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@[\w./-]+)?")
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
    converted, *earlier = (_cached(name, version) for version in range(IMPORTER_VERSION, 0, -1))
    if converted.exists():
        return converted
    try:
        _convert(name, converted)
    except (DownloadError, OSError) as error:
        for folder in filter(Path.exists, earlier):
            log.warning("Using %s from an earlier nmtkit. Converting it failed: %s", folder, error)
            return folder
        if isinstance(error, DownloadError):
            raise
        raise NmtkitError(
            f"{name} could not be converted into {converted} ({error.strerror or error}). "
            "Set NMTKIT_CACHE to a writable folder with room."
        ) from error
    return converted


def _cached(name: str, version: int) -> Path:
    entry = quote(name.replace("/", "--"), safe="@")
    return cache_folder() / "models" / (entry if version == 1 else f"v{version}/{entry}")


def _convert(name: str, converted: Path) -> None:
    log.info("Downloading %s and converting it into %s", name, converted)
    converted.parent.mkdir(parents=True, exist_ok=True)
    downloaded = _download_model(name)
    # One job converts at a time, so whatever is half written was left by a killed one.
    models = converted.parent.parent
    with locked(models / ".lock", refusal=None):
        for leftover in [*models.glob(".partial-*"), *models.glob("v*/.partial-*")]:
            shutil.rmtree(leftover, ignore_errors=True)
        if not converted.exists():  # Another job may have been quicker.
            with staged(converted) as partial:
                import_folder(downloaded).save(partial)


def _download_model(name: str) -> Path:
    """The settings first, so that nothing large is fetched in vain, and the weights only once."""
    _importer(ModelFolder(download(name, [CONFIG_FILE, _OWN_TOKENIZER])), name)
    for weights in WEIGHT_FILES:
        path = download(name, [CONFIG_FILE, *_TOKENIZER_FILES, weights, weights + INDEX_SUFFIX])
        if files := ModelFolder(path).weight_files():
            return download(name, files)
    return path


def split_revision(name: str) -> tuple[str, str | None]:
    """NAME@REVISION names a branch, a tag or a commit."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


def download(name: str, files: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    repository, revision = split_revision(name)
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=files))
    except errors.GatedRepoError as error:
        raise DownloadError(
            f"{repository} is gated. Accept its terms at https://huggingface.co/{repository}, "
            "then log in with `hf auth login` or set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise DownloadError(
            f"{repository} has no revision {revision}. After @, give a branch, a tag or a commit."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise DownloadError(
            f"{name} is neither a folder here nor a public model on Hugging Face. Check the name, "
            "or for a private model log in with `hf auth login`."
        ) from error
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        reason = str(error).strip().partition("\n")[0]
        remedy = "Check the name and the network."
        if isinstance(error, OSError) and error.errno in (EACCES, EDQUOT, ENOSPC, EROFS):
            remedy = "Set HF_HOME to a writable folder with room."
        raise DownloadError(
            f"{name} is neither a folder here nor a model that could be downloaded from "
            f"Hugging Face ({reason}). {remedy}"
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
