"""The one reader and the one writer of text files. Only LF ends a line."""

import codecs
import io
import os
import re
import stat
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from xopen import xopen

from nmtkit.config.runtime import MAX_LINE_BYTES
from nmtkit.errors import NmtkitError
from nmtkit.files import copy_permissions, staged

_ENTRY = re.compile(r"(?:^([^,=]+)|(.+?)=([^,=/]+))(?:,|$)")

_ENDED = object()
_READ_BYTES = 1 << 18
# NUL, and all that some other program would take for the end of a line.
_CONTROLS = "\0\r\v\f\x1c\x1d\x1e"
_SPACE_LIKE = _CONTROLS + "\x85\u2028\u2029"
# xopen would take these for bzip2, by their first three letters.
_NOT_BZIP2 = re.compile(rb"BZh([^1-9]|.[^1\x17])")
# Without a byte-order mark this is valid UTF-8, and would be read as letters with spaces between.
_ASCII_IN_UTF_16 = re.compile(r"\0?(?:[^\0]\0){5}")
_WORKBOOKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # How .xlsx, .ods and .xls files begin.


class TextDecoder:
    """Decodes one file. `encodings` is --encoding: NAME for all files, and FILE=NAME for one."""

    def __init__(self, path: Path | None, encodings: str) -> None:
        self._file, self._given = str(path or "-"), encodings
        self.encoding, self._is_own = _choose(self._file, encodings)
        try:
            "".encode(self.encoding)  # Also refuses codecs that are not for text, such as base64.
            self._decoder = codecs.getincrementaldecoder(self.encoding)()
        except LookupError as error:
            raise _unknown(self.encoding) from error
        self._codec = codecs.lookup(self.encoding).name
        self._is_checked = self._is_own or self._codec.startswith("utf-8")

    def decode(self, chunk: bytes) -> str:
        """An empty chunk ends the file."""
        if not (self._is_checked or chunk.isascii()):
            self._is_checked = True
            self._refuse_garbling(chunk)
        return self._decoder.decode(chunk, final=not chunk)

    def remedy(self, encoding: str) -> str:
        shared = "" if self._given == "utf-8" else f"{self._given},"
        return f"--encoding {shared * (not self._is_own)}{self._file}={encoding}"

    def _refuse_garbling(self, chunk: bytes) -> None:
        """Refuse UTF-8 or UTF-16 text, which a legacy encoding would silently decode wrongly."""
        is_wide = self._codec.startswith(("utf-16", "utf-32"))
        if chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and not is_wide:
            found = "utf-16"
        else:
            try:
                if codecs.getincrementaldecoder("utf-8")().decode(chunk).isascii():
                    return
            except UnicodeError:
                return
            found = "utf-8"
        raise NmtkitError(
            f"{self._file} looks like {found} text, which {self.encoding} would garble. "
            f"Give it an encoding of its own: {self.remedy(found)}"
        )


def _choose(file: str, encodings: str) -> tuple[str, bool]:
    """The file's encoding, and whether it was given for that file by name."""
    if not encodings or _ENTRY.sub("", encodings):
        raise _unknown(encodings)
    chosen = "utf-8", False
    for shared, name, own in _ENTRY.findall(encodings):
        if shared:
            chosen = shared, False
        elif name != "-" and not Path(name).exists():
            raise NmtkitError(f"--encoding names {name}, which does not exist.")
        elif Path(name).resolve() == Path(file).resolve():
            chosen = own, True
    return chosen


def _unknown(encoding: str) -> NmtkitError:
    return NmtkitError(
        f"--encoding {encoding} is unknown. Examples: utf-16, windows-1252, shift_jis, "
        "terms.csv=utf-16, windows-1252,terms.csv=utf-8."
    )


def is_standard_stream(path: Path | None) -> bool:
    return path is None or str(path) in ("-", "/dev/stdin", "/dev/stdout")


def input_name(path: Path | None) -> str:
    """What a message calls this input."""
    return "standard input" if is_standard_stream(path) else str(path)


def changed(name: str) -> NmtkitError:
    return NmtkitError(f"{name} changed while it was read. Run this again once it is whole.")


def clean_text(text: str) -> str:
    """A string from a Python caller, cleaned as a file's lines are, without a final line end."""
    return "\n".join(_split(text.removesuffix("\n")))


def normalize(text: str) -> str:
    """NFC with plain spaces. SentencePiece then joins runs of them, and changes nothing else."""
    # No white space but the plain one is printable, so most lines need no splitting.
    if not text.isprintable():
        text = " ".join(text.split())
    return composed(text.strip())


def composed(text: str) -> str:
    """NFC. Sorting the accents on one letter takes quadratic time, so a long run goes in parts."""
    if len(text) < 2000 or text.isascii():
        return unicodedata.normalize("NFC", text)
    import regex

    return "".join(unicodedata.normalize("NFC", part) for part in regex.split(r"(\p{M}{30})", text))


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
    """As `read_lines`, but in a list for each read, so lines from a pipe are not held back.

    With `records`, Unicode's line separators are kept, since a field may hold them as data. With
    `verbatim`, everything but the LF is kept.
    """
    name, blanked = input_name(path), _CONTROLS if records else _SPACE_LIKE
    split = (lambda text: text.split("\n")) if verbatim else (lambda text: _split(text, blanked))
    decoder = TextDecoder(path, encoding)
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
    refuse_shared_stdin(paths)
    yield from side_by_side([(input_name(path), read_lines(path, encoding)) for path in paths])


def refuse_shared_stdin(paths: Iterable[Path | None]) -> None:
    if sum(map(is_standard_stream, paths)) > 1:
        raise NmtkitError("Only one input can be standard input. Give the others as files.")


def side_by_side(
    inputs: Sequence[tuple[str, Iterable[Any]]],
    remedy: str = "Each line must belong with the same line of the other files.",
    finite: bool = True,
) -> Iterator[tuple[Any, ...]]:
    """Item N of every named input, for each N. They must have equally many items.

    The message of a mismatch gives the length of each, unless they may not be `finite`.
    """
    readers = [iter(items) for _, items in inputs]
    for count, row in enumerate(zip_longest(*readers, fillvalue=_ENDED)):
        if _ENDED in row:
            totals = [
                f"{name} has {_total(count, item, rest if finite else None)}"
                for (name, _), item, rest in zip(inputs, row, readers, strict=True)
            ]
            raise NmtkitError(f"Unequal line counts: {', '.join(totals)}. {remedy}")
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


def _total(shared: int, item: object, rest: Iterable[object] | None) -> str:
    """An input's length, for the message that it has more or fewer than the `shared` items."""
    if item is _ENDED or rest is None:
        return f"{shared:,}" if item is _ENDED else "more"
    blank = Counter(not str(line).strip() for line in chain([item], rest))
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
    """The size of a regular file, or None for a pipe."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _remedy(decoder: TextDecoder, chunk: bytes) -> str:
    if chunk.startswith(_WORKBOOKS):
        return 'If it is a workbook, save it as "CSV UTF-8".'
    return f"Name its encoding, such as utf-16 or windows-1252, with {decoder.remedy('NAME')}"


def _lines_before(error: UnicodeError) -> int:
    if not isinstance(error, UnicodeDecodeError):
        return 0
    return error.object[: error.start].decode(error.encoding, "ignore").count("\n")


def _split(text: str, blanked: str = _SPACE_LIKE) -> list[str]:
    """Clean and split whole lines. `text` does not include the last LF."""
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
