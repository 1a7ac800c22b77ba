"""Checksums, to notice that a file was damaged or changed after nmtkit wrote it."""

import hashlib
import json
import sys
from io import BufferedIOBase, FileIO
from pathlib import Path

from zlib_ng import zlib_ng

from nmtkit.errors import NmtkitError

CHECKSUM_FILE = "SHA256SUMS"
_BLOCK_BYTES = 1 << 18  # Stays in the CPU's cache between being read and being summed.


def write_sha256sums(folder: Path) -> None:
    """Write the checksums in the form that `sha256sum -c` reads."""
    lines = [f"{_sha256(file)}  {file.name}\n" for file in sorted(folder.iterdir())]
    (folder / CHECKSUM_FILE).write_bytes("".join(lines).encode())


def verified_files(folder: Path) -> set[str]:
    """The names in the folder's SHA256SUMS, or none at all if any file is missing or changed."""
    try:
        checksums = _listed(folder)
        whole = all(_sha256(folder / name) == checksums[name] for name in checksums)
    except (OSError, ValueError):
        return set()
    return {CHECKSUM_FILE, *checksums} if whole else set()


def is_intact(file: Path) -> bool:
    """Whether the file is there, and matches its line in its folder's SHA256SUMS."""
    try:
        return _listed(file.parent).get(file.name) == _sha256(file)
    except (OSError, ValueError):
        return False


def _listed(folder: Path) -> dict[str, str]:
    lines = (folder / CHECKSUM_FILE).read_text(encoding="ascii").removesuffix("\n").split("\n")
    return {name: checksum for checksum, name in (line.split("  ") for line in lines)}


def _sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def checksum(data: bytes | memoryview, previous: int = 0) -> int:
    """The CRC-32 that `zlib.crc32` gives, several times faster. For an array, pass its `.data`."""
    return zlib_ng.crc32(data, previous)


def json_checksum(value: object) -> int:
    """The checksum of a JSON value, which does not change with its file's layout or line ends."""
    return checksum(json.dumps(value, sort_keys=True).encode())


def file_checksum(path: Path) -> int:
    """The `checksum` of a file's bytes, in constant memory."""
    with path.open("rb", buffering=0) as file:
        return stream_checksum(file, sys.maxsize)


def stream_checksum(file: FileIO | BufferedIOBase, size: int) -> int:
    """Of the next `size` bytes, or of all that are left."""
    total, block = 0, memoryview(bytearray(_BLOCK_BYTES))
    while count := file.readinto(block[:size]):
        total, size = checksum(block[:count], total), size - count
    return total


def verify(path: Path, expected: int, remedy: str) -> None:
    if file_checksum(path) != expected:
        raise damaged(path, remedy)


def damaged(path: Path, remedy: str) -> NmtkitError:
    """The error for a file that fails its checksum. `remedy` is a whole sentence."""
    return NmtkitError(f"{path} is damaged: it has changed since nmtkit wrote it. {remedy}")
