"""What `-m` means: a run folder and its links, a checkpoint, a Hugging Face folder or a hub name.

Many file systems and archives have no symbolic links, so the newest checkpoint's record decides.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmtkit.checksums import CHECKSUM_FILE, is_intact
from nmtkit.errors import NmtkitError
from nmtkit.files import exists
from nmtkit.models.cache import load_cached
from nmtkit.models.checkpoint import CONFIG_FILE, WEIGHTS_FILE, Checkpoint
from nmtkit.models.convert.huggingface import import_folder, import_from_hub, is_hub_name
from nmtkit.text.languages import ANY_LANGUAGE, USUAL_SOURCE, base_language, standard_code

RECORD_FILE = "training.json"
LINKS = ("best", "last", "before-decay", "average")
CHECKPOINT_NAME = r"checkpoint-(\d+)"
AVERAGE_NAME = r"average-\d+-to-\d+"


def load_model(
    name: str | os.PathLike[str], source: str | None = None, target: str | None = None
) -> Checkpoint:
    """The languages serve only to suggest a model if there is none."""
    return load_cached(find_model(name, source, target), _load)


def _load(folder: Path) -> Checkpoint:
    foreign = b'"model_type"' in (folder / CONFIG_FILE).read_bytes()
    return import_folder(folder) if foreign else Checkpoint.load(folder)


def find_model(
    name: str | os.PathLike[str], source: str | None = None, target: str | None = None
) -> Path:
    """The folder that holds the model's settings and weights."""
    path = Path(name)
    folder = resolve_link(path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path)
    if exists(folder):
        return _model_in(folder)
    if is_hub_name(os.fspath(name)):
        return import_from_hub(os.fspath(name))
    raise NmtkitError(
        f"There is no model at {path}. Name a folder that `nmtkit train` wrote, "
        f"or a published model{_suggestion(source, target)}."
    )


def _suggestion(source: str | None, target: str | None) -> str:
    if not target:
        return " such as Helsinki-NLP/opus-mt-en-de"
    source = source or (USUAL_SOURCE if standard_code(target) != USUAL_SOURCE else ANY_LANGUAGE)
    pair = "-".join(base_language(standard_code(code)) for code in (source, target))
    return (
        f": try -m Helsinki-NLP/opus-mt-{pair}, or if OPUS-MT lacks that pair, "
        "-m facebook/m2m100_418M, which has 100 languages"
    )


def _model_in(folder: Path) -> Path:
    for candidate in map(resolve_link, (folder, folder / "best", folder / "last")):
        if (candidate / CONFIG_FILE).is_file():
            return candidate.resolve() if candidate.is_symlink() else candidate
    raise NmtkitError(
        f"{folder} holds no model: it has neither {CONFIG_FILE} nor a `best` or `last` checkpoint."
    )


def resolve_link(path: Path) -> Path:
    """The folder that a link of a run stands for. Any other path stays as it is."""
    if path.name not in LINKS or not path.parent.is_dir():
        return path
    if path.is_dir():
        # Resolved once, since a running training may switch the link at any time.
        return path.resolve() if path.is_symlink() else path
    for folder in reversed(own_checkpoints(path.parent)):
        if is_intact(folder / RECORD_FILE):
            record = json.loads((folder / RECORD_FILE).read_bytes())
            target = link_targets(path.parent, record)[path.name]
            return path.with_name(target) if target else path
    return path


def link_targets(run: Path, record: Mapping[str, Any]) -> dict[str, str | None]:
    last = record["recent"][-1]
    averages = matching(run, rf"average-\d+-to-{checkpoint_number(last):04}")
    return {
        "last": last,
        "best": record["best"] or last,
        "before-decay": record["before_decay"],
        "average": min(averages).name if averages else None,
    }


def own_checkpoints(run: Path) -> list[Path]:
    """Oldest first, with the damaged ones."""
    folders = filter(_is_own, matching(run, CHECKPOINT_NAME))
    return sorted(folders, key=lambda folder: checkpoint_number(folder.name))


def matching(run: Path, pattern: str) -> list[Path]:
    return [path for path in run.iterdir() if re.fullmatch(pattern, path.name)]


def checkpoint_number(name: str) -> int:
    return int(name.partition("-")[2])


def _is_own(folder: Path) -> bool:
    """Not a user's copy of another checkpoint, nor another program's folder."""
    try:
        named = json.loads((folder / RECORD_FILE).read_bytes())["recent"][-1]
    except (OSError, LookupError, TypeError, ValueError):
        return (folder / CHECKSUM_FILE).exists()
    return named == folder.name or (
        (folder / CHECKSUM_FILE).exists() and not is_intact(folder / RECORD_FILE)
    )
