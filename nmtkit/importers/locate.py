"""What `-m` means: a run folder, a checkpoint, a Hugging Face folder or a hub name."""

import os
from pathlib import Path

from nmtkit.checkpoint import CONFIG_FILE, WEIGHTS_FILE, Checkpoint
from nmtkit.errors import NmtkitError
from nmtkit.importers.huggingface import import_folder, import_from_hub, is_hub_name
from nmtkit.importers.run_links import followed
from nmtkit.text.languages import ANY_LANGUAGE, USUAL_SOURCE, base_language, standard_code


def load_model(
    name: str | os.PathLike[str], source: str | None = None, target: str | None = None
) -> Checkpoint:
    """The languages serve only to suggest a model if there is none."""
    folder = find_model(name, source, target)
    foreign = b'"model_type"' in (folder / CONFIG_FILE).read_bytes()
    return import_folder(folder) if foreign else Checkpoint.load(folder)


def find_model(
    name: str | os.PathLike[str], source: str | None = None, target: str | None = None
) -> Path:
    """The folder that holds the model's settings and weights."""
    path = Path(name)
    folder = followed(path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path)
    if folder.exists():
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
    for candidate in map(followed, (folder, folder / "best", folder / "last")):
        if (candidate / CONFIG_FILE).is_file():
            return candidate.resolve() if candidate.is_symlink() else candidate
    raise NmtkitError(
        f"{folder} holds no model: it has neither {CONFIG_FILE} nor a `best` or `last` checkpoint."
    )
