"""Writing files safely: whole or not at all, one job at a time, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from errno import EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP, EPERM
from pathlib import Path

from nmtkit.errors import NmtkitError

# What a file system answers when it lacks an operation, such as locks or permissions.
_UNSUPPORTED = EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP, EPERM
LEASE_SECONDS = 15.0

# A model or data folder is known by one of these files, if it holds one of these texts.
_DESCRIPTIONS = {
    "config.json": (b'"nmtkit-checkpoint"', b'"model_type"'),
    "manifest.json": (b'"nmtkit-data"',),
}
# Files that belong to such a folder even if its description does not name them.
_UNLISTED = (
    *("*.safetensors", "*.index.json", "pytorch_model*.bin", "*.spm", "*.model", "*vocab.json"),
    *("tokenizer*.json", "*_config.json", "training.json", "settings.json", "*SUMS"),
)

PRIVATE = 0o700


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
    partial = partial_path(path)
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


def partial_path(path: Path) -> Path:
    """The hidden name that `path` has while this process writes or deletes it."""
    return path.with_name(f".partial-{os.getpid()}-{path.name}")


@contextmanager
def locked(path: Path, refusal: str | None) -> Iterator[None]:
    """Hold a lock file, which stays afterwards. A holder that was killed blocks no one.

    If another process holds it, raise with the message `refusal`, or wait if that is None. A file
    system without locks gets a lease, PATH.lease, which its holder keeps renewing. The lease of a
    holder that was killed on another machine is taken over after LEASE_SECONDS.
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


def exists(path: Path) -> bool:
    """Raises if a folder on the way may not be read, where `Path.exists` would say no."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_plain_file_name(path: Path) -> bool:
    """Whether `path` is a regular file or does not exist yet, and is no folder, device or pipe."""
    return path.is_file() or not path.exists()


def real_path(path: Path) -> Path:
    """`path` with its links followed. Unlike `resolve`, it raises OSError for a loop of links."""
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


def refuse_overwriting(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """No output may replace an input, another output, or a file of any model or data folder."""
    taken = {path.resolve() for path in inputs if path and path.is_file()}
    taken.add(Path("/dev/stdin").resolve())  # The file that the shell redirected, if any.
    for path in outputs:
        if path and path.is_dir():
            raise NmtkitError(f"{path} is a folder. Name a file to write.")
        if path and str(path) != "-" and is_plain_file_name(path):
            if (real := real_path(path)) in taken:
                raise NmtkitError(f"{path} is also an input or another output. Give it a new name.")
            # Both, since the files of a model in Hugging Face's cache are links.
            if _is_of_model_or_data(path) or _is_of_model_or_data(real):
                raise NmtkitError(
                    f"{path} is part of a model or a data folder. Give the output another name."
                )
            taken.add(real)


def _is_of_model_or_data(path: Path) -> bool:
    """Whether the file belongs to a model or data folder. Users keep other files there too."""
    if not path.is_file():
        return False
    if path.name == "metrics.jsonl" and path.with_name(".nmtkit-run").exists():
        return True
    for name, signs in _DESCRIPTIONS.items():
        description = path.with_name(name)
        text = description.read_bytes() if description.is_file() else b""
        if any(sign in text for sign in signs):
            listed = b'"%s"' % os.fsencode(path.name) in text and bool(path.suffix)
            return listed or any(map(path.match, (name, *_UNLISTED)))
    return False


@contextmanager
def claimed(workspace: Path, refusal: str) -> Iterator[None]:
    """Create and lock a folder for a job's temporary work, which goes in subfolders.

    The folder is removed at the end if no subfolder is left. `refusal` is as in `locked`.
    """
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
