"""What `best` and the other links of a run folder stand for, whether or not they are there.

Many file systems and archives have no symbolic links, so the newest checkpoint's record decides.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmtkit.sha256sums import CHECKSUM_FILE, is_intact

RECORD_FILE = "training.json"
LINKS = ("best", "last", "before-decay", "average")
CHECKPOINT_NAME = r"checkpoint-(\d+)"
AVERAGE_NAME = r"average-\d+-to-\d+"


def followed(path: Path) -> Path:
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
    averages = matching(run, rf"average-\d+-to-{number_of(last):04}")
    return {
        "last": last,
        "best": record["best"] or last,
        "before-decay": record["before_decay"],
        "average": min(averages).name if averages else None,
    }


def own_checkpoints(run: Path) -> list[Path]:
    """Oldest first, with the damaged ones."""
    folders = filter(_is_own, matching(run, CHECKPOINT_NAME))
    return sorted(folders, key=lambda folder: number_of(folder.name))


def matching(run: Path, pattern: str) -> list[Path]:
    return [path for path in run.iterdir() if re.fullmatch(pattern, path.name)]


def number_of(name: str) -> int:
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
