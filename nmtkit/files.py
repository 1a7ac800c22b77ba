"""Writing files safely: whole or not at all, one job at a time, and with checksums."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP, EPERM
from pathlib import Path

from zlib_ng import zlib_ng

from nmtkit.errors import NmtkitError

# What a file system answers when it lacks an operation, such as locks or permissions.
_UNSUPPORTED = EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP, EPERM
LEASE_SECONDS = 15.0
_BLOCK_BYTES = 1 << 18  # Stays in the CPU's cache between being read and being summed.


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` for a file or folder, and move it to `path` on success.

    The name keeps the suffix, which decides compression. A folder that is not empty is never
    replaced. A device or a named pipe is written to directly, and a link is written through.
    """
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path
        return
    path = real_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        for written in (partial, *partial.rglob("*")):
            _flush_to_disk(written)
        if path.is_file():
            copy_permissions(path, partial)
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
def locked(path: Path, refusal: str | None) -> Iterator[None]:
    """Claim a lock file, which stays afterwards. A holder that was killed blocks no one.

    With no `refusal`, wait for it. A file system without locks gets a lease, PATH.lease, which its
    holder keeps renewing; that of one killed on another machine is taken over after LEASE_SECONDS.
    """
    import filelock

    with path.open("a") as file, ExitStack() as stack:
        claimed = None
        with _if_supported():
            claimed = filelock.lock_descriptor(file.fileno(), blocking=refusal is None)
        if claimed is None:
            lease = filelock.SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS)
            with suppress(filelock.Timeout):
                stack.enter_context(
                    lease.acquire(timeout=-1 if refusal is None else LEASE_SECONDS + 1)
                )
            claimed = lease.is_locked
        if not claimed:
            raise NmtkitError(refusal)
        yield


def checksum(data: bytes | memoryview, previous: int = 0) -> int:
    """The CRC-32 that `zlib.crc32` gives, several times faster. For an array, pass its `.data`."""
    return zlib_ng.crc32(data, previous)


def json_checksum(value: object) -> int:
    """Of the content, so that a change of line ends or of layout is no damage."""
    return checksum(json.dumps(value, sort_keys=True).encode())


def file_checksum(path: Path) -> int:
    """The `checksum` of a file's bytes, in constant memory."""
    total, block = 0, memoryview(bytearray(_BLOCK_BYTES))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(block):
            total = checksum(block[:count], total)
    return total


def verify(path: Path, expected: int, remedy: str) -> None:
    if file_checksum(path) != expected:
        raise damaged(path, remedy)


def damaged(path: Path, remedy: str) -> NmtkitError:
    """`remedy` is a whole sentence."""
    return NmtkitError(f"{path} is damaged: it has changed since nmtkit wrote it. {remedy}")


def is_plain_file_name(path: Path) -> bool:
    """Not that of a folder, a device or a pipe."""
    return path.is_file() or not path.exists()


def real_path(path: Path) -> Path:
    """With its links followed. A loop is an OSError, which `resolve` alone does not raise."""
    with suppress(FileNotFoundError):
        path.stat()
    return path.resolve()


def cache_folder() -> Path:
    if chosen := os.environ.get("NMTKIT_CACHE"):
        return Path(chosen)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "nmtkit")
    except RuntimeError as error:
        raise NmtkitError("This user has no home. Set NMTKIT_CACHE to a folder.") from error


def copy_permissions(source: Path, target: Path) -> None:
    with _if_supported():
        shutil.copymode(source, target)


def _flush_to_disk(path: Path) -> None:
    windows = os.name == "nt"  # It flushes only files, and those only if open for writing.
    if windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if windows else os.O_RDONLY)
    try:
        with _if_supported():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
