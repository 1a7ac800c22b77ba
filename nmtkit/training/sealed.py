"""Folders that carry their files' checksums, so that damage and a user's changes are noticed."""

import hashlib
import shutil
from pathlib import Path

CHECKSUM_FILE = "SHA256SUMS"


def seal(folder: Path) -> None:
    """Write the checksums in the form that `sha256sum -c` reads."""
    lines = [f"{_checksum(file)}  {file.name}\n" for file in sorted(folder.iterdir())]
    (folder / CHECKSUM_FILE).write_text("".join(lines))


def verified_files(folder: Path) -> set[str]:
    """The names of the sealed files, or none if any of them is missing or changed."""
    try:
        lines = (folder / CHECKSUM_FILE).read_text(encoding="ascii").splitlines()
        checksums = {name: checksum for checksum, name in map(str.split, lines)}
        whole = all(_checksum(folder / name) == checksums[name] for name in checksums)
    except (OSError, ValueError):
        return set()
    return {CHECKSUM_FILE, *checksums} if whole else set()


def remove_if_untouched(folder: Path, passing_name: Path) -> None:
    """A folder that someone has changed or added to is theirs. Nothing is left half deleted."""
    if folder.is_symlink():
        return
    if verified_files(folder) == {file.name for file in folder.iterdir()}:
        shutil.rmtree(folder.replace(passing_name))


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
