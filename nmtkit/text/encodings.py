"""`--encoding`: which encoding each file is in. It is given, and never guessed."""

import codecs
import re
from pathlib import Path

from nmtkit.errors import NmtkitError

_ENTRY = re.compile(r"(?:^([^,=]+)|(.+?)=([^,=/]+))(?:,|$)")


class Decoder:
    """Decodes one file. `encodings` has NAME for all files and FILE=NAME for one, with commas."""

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
        """A legacy encoding accepts any bytes, and may have been meant for another file."""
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
