"""What `-m` means: a run folder, a checkpoint, a Hugging Face folder or a hub name."""

import os
import re
from pathlib import Path

from nmtkit.checkpoint import CONFIG_FILE, WEIGHTS_FILE, Checkpoint
from nmtkit.errors import NmtkitError
from nmtkit.importers.huggingface import import_folder, import_from_hub

_HUB_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")


def load_model(name: str | os.PathLike[str]) -> Checkpoint:
    path = Path(name)
    if path.exists():
        return _load_folder(path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path)
    # A mistyped path inside a local folder is private, and must not be sent to the hub.
    hub_name = _HUB_NAME.fullmatch(os.fspath(name))
    if hub_name and not os.path.lexists(hub_name[1]):
        return import_from_hub(hub_name[0])
    raise NmtkitError(
        f"There is no model at {path}. Name a folder that `nmtkit train` wrote, "
        "or a pretrained model such as google-t5/t5-small."
    )


def _load_folder(folder: Path) -> Checkpoint:
    for candidate in folder, folder / "best", folder / "last":
        if (candidate / CONFIG_FILE).is_file():
            # Resolved once, since a running training may switch the link at any time.
            candidate = candidate.resolve() if candidate.is_symlink() else candidate
            foreign = b'"model_type"' in (candidate / CONFIG_FILE).read_bytes()
            return import_folder(candidate) if foreign else Checkpoint.load(candidate)
    raise NmtkitError(
        f"{folder} holds no model: it has neither {CONFIG_FILE} nor a `best` or `last` checkpoint."
    )
