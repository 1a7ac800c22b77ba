"""Files and folders that appear under their final name only when whole."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from nmtkit.errors import NmtkitError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` for a file or folder, and move it to `path` on success.

    The name keeps the suffix, which decides compression. A folder that is not empty is never
    replaced. A device or a named pipe is written to directly, and a link is written through.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        for written in (partial, *partial.rglob("*")):
            _flush_to_disk(written)
        if path.is_file():
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        # A failed write names no file, and the user never chose the temporary name.
        if error.errno and (not error.filename or partial.name in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    """Claim a lock file. The system releases the claim however the process ends."""
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise NmtkitError(refusal) from None
        yield


def refuse_overwriting(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """No output may take the place of an input, or of another output."""
    taken = {path.resolve() for path in inputs if path and path.is_file()}
    taken.add(Path("/dev/stdin").resolve())  # The file that the shell redirected, if any.
    for path in outputs:
        if path and path.is_dir():
            raise NmtkitError(f"{path} is a folder. Name a file to write.")
        if path and str(path) != "-" and is_plain_file_name(path):
            if path.resolve() in taken:
                raise NmtkitError(f"{path} is also an input or another output. Give it a new name.")
            taken.add(path.resolve())


def is_plain_file_name(path: Path) -> bool:
    """Not that of a folder, a device or a pipe."""
    return path.is_file() or not path.exists()


def _flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
