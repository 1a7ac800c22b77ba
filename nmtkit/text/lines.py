"""The one reader and the one writer of text files. Only LF ends a line."""

import io
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from typing import BinaryIO, TextIO

from xopen import xopen

from nmtkit.config.runtime import MAX_LINE_BYTES
from nmtkit.errors import NmtkitError
from nmtkit.files import copy_permissions, staged
from nmtkit.text.encodings import Decoder

_READ_BYTES = 1 << 18
# NUL, and all that some other program would take for the end of a line.
_CONTROLS = "\0\r\v\f\x1c\x1d\x1e"
_SPACE_LIKE = _CONTROLS + "\x85\u2028\u2029"
# xopen would take these for bzip2, by their first three letters.
_NOT_BZIP2 = re.compile(rb"BZh([^1-9]|.[^1\x17])")
# Without a byte-order mark this is valid UTF-8, and would be read as letters with spaces between.
_ASCII_IN_UTF_16 = re.compile(r"\0?(?:[^\0]\0){5}")
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # How .xlsx, .ods and .xls files begin.


def is_standard_stream(path: Path | None) -> bool:
    return path is None or str(path) in ("-", "/dev/stdin", "/dev/stdout")


def input_name(path: Path | None) -> str:
    """What a message calls this input."""
    return "standard input" if is_standard_stream(path) else str(path)


def changed(name: str) -> NmtkitError:
    return NmtkitError(f"{name} changed while it was read. Run this again once it is whole.")


def clean_text(text: str) -> str:
    """A string from a program, cleaned as a file's lines are. A final line end goes."""
    return "\n".join(_split(text.removesuffix("\n")))


def read_lines(path: Path | None, encoding: str = "utf-8") -> Iterator[str]:
    """The clean lines of a plain or compressed file, a pipe, or stdin (None or `-`)."""
    return chain.from_iterable(read_blocks(path, encoding))


def read_blocks(
    path: Path | None,
    encoding: str = "utf-8",
    max_line_bytes: int = MAX_LINE_BYTES,
    records: bool = False,
    verbatim: bool = False,
) -> Iterator[list[str]]:
    """The same lines, as many as one read completes, so an open pipe is never waited for.

    Lines that are `records` keep Unicode's own line separators, which a field may hold as data.
    Those that are `verbatim` keep everything but their LF.
    """
    name, blanked = input_name(path), _CONTROLS if records else _SPACE_LIKE
    split = (lambda text: text.split("\n")) if verbatim else (lambda text: _split(text, blanked))
    decoder = Decoder(path, encoding)
    count, unfinished = 0, ""
    for chunk in _read_chunks(path):
        try:
            text = unfinished + decoder.decode(chunk)
            if not count and _ASCII_IN_UTF_16.match(text):
                raise UnicodeError
        except UnicodeError as error:
            raise NmtkitError(
                f"{name}, line {count + _lines_before(error) + 1}: this is not {decoder.encoding} "
                f"text. {_remedy(decoder, chunk)}"
            ) from error
        whole, line_end, unfinished = text.rpartition("\n")
        lines = split(whole) if line_end else []
        too_long = _first_too_long([*lines, unfinished.removesuffix("\r")], max_line_bytes)
        if (too_long is not None or not chunk) and not (count or lines):
            _refuse_bare_carriage_returns(unfinished, name)
        if too_long is not None:
            raise NmtkitError(
                f"{name}, line {count + too_long + 1}: the line is longer than "
                f"{max_line_bytes:,} bytes. Put each sentence or paragraph on a line of its own."
            )
        if lines:
            count += len(lines)
            yield lines
    if unfinished.removeprefix("\ufeff"):
        yield split(unfinished)


def read_parallel(
    paths: Sequence[Path | None], encoding: str = "utf-8"
) -> Iterator[tuple[str, ...]]:
    """Line N of every file, for each N. The files must have equally many lines."""
    if sum(map(is_standard_stream, paths)) > 1:
        raise NmtkitError("Only one input can be standard input. Give the others as files.")
    yield from side_by_side(paths, [read_lines(path, encoding) for path in paths])


def side_by_side(
    paths: Sequence[Path | None], readers: Sequence[Iterator[str]]
) -> Iterator[tuple[str, ...]]:
    """As `read_parallel`, for what has been read from these files."""
    for count, row in enumerate(zip_longest(*readers)):
        if None in row:
            totals = [
                f"{input_name(path)} has {_total(count, line, rest)}"
                for path, line, rest in zip(paths, row, readers, strict=True)
            ]
            raise NmtkitError(
                f"Unequal line counts: {', '.join(totals)}. "
                "Each line must belong with the same line of the other files."
            )
        yield row


@contextmanager
def open_output(path: Path | None) -> Iterator[TextIO]:
    """A UTF-8, LF stream: stdout, or a file that appears when whole, compressed by its suffix."""
    if path is None or is_standard_stream(path):
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")
        yield sys.stdout
        sys.stdout.flush()
        return
    with staged(path) as partial, xopen(partial, "wt", threads=0, newline="\n") as stream:
        if path.is_file():
            copy_permissions(path, partial)  # Before there is anything for others to read.
        yield stream


def _total(shared: int, next_line: str | None, rest: Iterable[str]) -> str:
    """A file's line count, for the message that it has more or fewer than the `shared` ones."""
    blank = Counter(not line.strip() for line in chain([next_line], rest) if line is not None)
    remark = f" (the last {blank[True]:,} blank)" if blank[True] and not blank[False] else ""
    return f"{shared + blank.total():,}{remark}"


def _read_chunks(path: Path | None) -> Iterator[bytes]:
    """Decompressed bytes as they arrive, and then an empty chunk."""
    with ExitStack() as stack:
        if path is None or is_standard_stream(path):
            # A buffer of our own: Python aborts at exit if a thread is waiting in sys.stdin's.
            file = stack.enter_context(open(sys.stdin.fileno(), "rb", closefd=False))
        else:
            try:
                file = stack.enter_context(path.open("rb"))
            except OSError as error:
                raise NmtkitError(f"Cannot read {path}: {error.strerror}.") from error
        size = _size(file)
        try:
            stream = file if _NOT_BZIP2.match(file.peek()) else xopen(file, "rb", threads=0)
            stack.callback(stream.close)
            while chunk := stream.read1(_READ_BYTES):  # type: ignore[attr-defined]
                if _size(file) != size:
                    break
                yield chunk
        except Exception as error:  # Each decompressor has an exception class of its own.
            raise NmtkitError(
                f"{input_name(path)} is cut short or damaged ({error}). Copy or download it again."
            ) from error
        if _size(file) != size:
            raise changed(input_name(path))
    yield b""


def _size(file: BinaryIO) -> int | None:
    """A pipe has none."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _remedy(decoder: Decoder, chunk: bytes) -> str:
    if chunk.startswith(_WORKBOOKS):
        return 'If it is a workbook, save it as "CSV UTF-8".'
    return f"Name its encoding, such as utf-16 or windows-1252, with {decoder.remedy('NAME')}"


def _lines_before(error: UnicodeError) -> int:
    if not isinstance(error, UnicodeDecodeError):
        return 0
    return error.object[: error.start].decode(error.encoding, "ignore").count("\n")


def _split(text: str, blanked: str = _SPACE_LIKE) -> list[str]:
    """Whole lines, given without the last LF."""
    text = text.removesuffix("\r").replace("\r\n", "\n")
    # Files joined by `cat` have byte-order marks on later lines too.
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    for character in blanked:  # Many times faster than str.translate or a regular expression.
        text = text.replace(character, " ")
    return text.split("\n")


def _first_too_long(lines: list[str], max_bytes: int) -> int | None:
    if max(map(len, lines)) * 4 <= max_bytes:
        return None
    return next((n for n, line in enumerate(lines) if len(line.encode()) > max_bytes), None)


def _refuse_bare_carriage_returns(text_without_lf: str, name: str) -> None:
    if "\r" in text_without_lf.removesuffix("\r"):
        raise NmtkitError(
            f"{name}: its lines end in CR alone, and only LF ends a line. "
            r"Convert it with: tr '\r' '\n'"
        )
