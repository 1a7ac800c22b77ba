"""A private folder for a job's unfinished work, which one job at a time may use."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nmtkit.files import locked

PRIVATE = 0o700


@contextmanager
def claimed(workspace: Path, refusal: str) -> Iterator[None]:
    """The job keeps its work in subfolders. If it leaves none, the workspace is removed."""
    workspace.mkdir(PRIVATE, parents=True, exist_ok=True)
    lock, is_empty = workspace / "lock", False
    try:
        with locked(lock, refusal):
            try:
                yield
            finally:
                is_empty = not subfolders(workspace)
    finally:
        # Not sooner: NFS and Windows keep a file, and so its folder, for as long as it is open.
        if is_empty:
            with suppress(OSError):  # The next job may be here already.
                lock.unlink()
                workspace.rmdir()


def subfolders(workspace: Path) -> list[Path]:
    return [path for path in workspace.glob("*") if path.is_dir()]


def clear(workspace: Path) -> None:
    for folder in subfolders(workspace):
        # On NFS a file that is still open cannot go yet. It is left for the next job.
        shutil.rmtree(folder, ignore_errors=True)
