"""The figures of a run as it goes: `metrics.jsonl` and, if asked for, TensorBoard."""

import json
from pathlib import Path
from typing import Any

from nmtkit.errors import NmtkitError
from nmtkit.files import staged

Entry = dict[str, Any]


def read_entries(path: Path) -> list[Entry]:
    """All whole lines: a run that was killed may have left its last one unfinished."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.startswith(b"{") and line.endswith(b"}")]


class Journal:
    def __init__(self, path: Path, updates: int, tensorboard_folder: Path | None) -> None:
        """Go on after `updates`. Later entries describe training that is about to be redone."""
        self.path = path
        self.board = _board(tensorboard_folder, updates) if tensorboard_folder else None
        self.earlier = [entry for entry in read_entries(path) if entry["update"] <= updates]
        with staged(path) as partial:
            partial.write_text("".join(json.dumps(entry) + "\n" for entry in self.earlier))

    def add(self, entry: Entry) -> None:
        try:
            with self.path.open("a") as stream:
                stream.write(json.dumps(entry) + "\n")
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
        raise NmtkitError(
            "--tensorboard-logdir needs `pip install 'nmtkit[tensorboard]'`."
        ) from error
    return SummaryWriter(str(folder), purge_step=updates + 1)
