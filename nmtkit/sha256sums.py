"""Folders that carry their files' checksums, so that damage and a user's changes are noticed."""

import hashlib
import shutil
from pathlib import Path

CHECKSUM_FILE = "SHA256SUMS"


def seal(folder: Path) -> None:
    """Write the checksums in the form that `sha256sum -c` reads."""
    lines = [f"{_checksum(file)}  {file.name}\n" for file in sorted(folder.iterdir())]
    (folder / CHECKSUM_FILE).write_bytes("".join(lines).encode())


def verified_files(folder: Path) -> set[str]:
    """The names of the sealed files, or none if any of them is missing or changed."""
    try:
        checksums = _listed(folder)
        whole = all(_checksum(folder / name) == checksums[name] for name in checksums)
    except (OSError, ValueError):
        return set()
    return {CHECKSUM_FILE, *checksums} if whole else set()


def is_intact(file: Path) -> bool:
    """Whether one file of a sealed folder is there and unchanged."""
    try:
        return _listed(file.parent).get(file.name) == _checksum(file)
    except (OSError, ValueError):
        return False


def remove_if_untouched(folder: Path, passing_name: Path) -> None:
    """A folder that someone has changed or added to is theirs. Nothing is left half deleted."""
    if folder.is_symlink():
        return
    if verified_files(folder) == {file.name for file in folder.iterdir()}:
        shutil.rmtree(folder.replace(passing_name))


def _listed(folder: Path) -> dict[str, str]:
    lines = (folder / CHECKSUM_FILE).read_text(encoding="ascii").removesuffix("\n").split("\n")
    return {name: checksum for checksum, name in (line.split("  ") for line in lines)}


def _checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
