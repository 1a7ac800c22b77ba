"""The figures of a run as it goes: `metrics.jsonl` and, if asked for, TensorBoard."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from nmtkit.checksums import checksum
from nmtkit.errors import NmtkitError
from nmtkit.files import staged
from nmtkit.train.progress import Progress
from nmtkit.train.updates import Outcome

notices = logging.getLogger(__name__)

Entry = dict[str, Any]
CHECKSUM_KEY = "crc32"


def validation_sets(entry: Entry) -> list[str]:
    """The names of those that the entry has scores of: valid, valid1, ..."""
    return [key.removesuffix("_loss") for key in entry if key.endswith("_loss")]


def read_entries(path: Path) -> list[Entry]:
    """All whole lines: a kill can leave the last one unfinished, and a power cut, holes."""
    entries = list(map(_parsed, path.read_bytes().splitlines())) if path.exists() else []
    if None in entries:
        notices.info(f"{path}, line {entries.index(None) + 1}: damaged lines are left out.")
    return [entry for entry in entries if entry]


def _line(entry: Entry) -> str:
    return json.dumps(entry | {CHECKSUM_KEY: checksum(json.dumps(entry).encode())}) + "\n"


def _parsed(line: bytes) -> Entry | None:
    with suppress(KeyError, TypeError, ValueError):
        entry = dict(json.loads(line))
        if entry.pop(CHECKSUM_KEY, None) is not None:
            return entry if _line(entry).encode() == line + b"\n" else None
        # nmtkit 0.3 wrote no checksum. It ended a line with the speed or a validation score.
        if entry["update"] and list(entry)[-1].startswith(("tokens_per_second", "valid_")):
            return entry
    return None


class MetricsLog:
    def __init__(self, path: Path, progress: Progress, tensorboard_folder: Path | None) -> None:
        """Go on from `progress`. Later entries describe training that is about to be redone."""
        self.path, self.time, updates = path, progress.seconds, progress.updates
        self.outcomes: list[Outcome] = []
        self.board = _board(tensorboard_folder, updates) if tensorboard_folder else None
        self.earlier = [entry for entry in read_entries(path) if entry["update"] <= updates]
        with staged(path) as partial:
            partial.write_text("".join(map(_line, self.earlier)))

    def count(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)

    def summary(self, progress: Progress) -> Entry:
        """An entry for the updates counted since the last one."""
        outcomes, seconds = self.outcomes, progress.seconds - self.time
        self.outcomes, self.time = [], progress.seconds
        applied = [outcome for outcome in outcomes if not outcome.skipped]
        tokens = sum(outcome.tokens for outcome in applied)
        loss = sum(float(outcome.loss) for outcome in applied)
        return {
            "update": progress.updates,
            "epoch": round(progress.epochs, 3),
            "seconds": round(progress.seconds, 1),
            "loss": round(loss / tokens, 4) if applied else None,
            "lr": float(f"{outcomes[-1].rate:.4g}"),
            "gradient_norm": round(float(applied[-1].gradient_norm), 4) if applied else None,
            "skipped": len(outcomes) - len(applied),
            "tokens_per_second": round(sum(each.tokens for each in outcomes) / seconds, 1),
        }

    def add(self, entry: Entry) -> None:
        try:
            with self.path.open("a") as stream:
                stream.write(_line(entry))
        except OSError as error:
            error.filename = self.path  # A full disk gives no name of its own.
            raise
        if self.board:
            for name, value in entry.items():
                if name != "update" and value is not None:
                    self.board.add_scalar(name, value, entry["update"])
            self.board.flush()


def _board(folder: Path, updates: int) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise NmtkitError("--tensorboard-logdir needs `pip install tensorboard`.") from error
    return SummaryWriter(str(folder), purge_step=updates + 1)
