"""Picture files, read as a viewer shows them: upright, in RGB, on white."""

import hashlib
import os
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

from PIL import Image, ImageOps, UnidentifiedImageError

from nmtkit.errors import NmtkitError
from nmtkit.text.lines import is_standard_stream

MAX_MEGAPIXELS = 120
# Pillow knows more, but hands some of them to other programs.
FORMATS = "JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF"
_ACCENT_FORMS: tuple[Literal["NFC", "NFD"], ...] = "NFC", "NFD"

# It warns of sizes within our limit, and of metadata that it then does without.
warnings.filterwarnings("ignore", module=r"PIL\.")


class PictureFile(NamedTuple):
    path: str
    place: str  # Where the user named it.

    @classmethod
    def listed(cls, line: str, place: str) -> Self:
        return cls(line.strip(), place)

    @property
    def _file(self) -> Path:
        """The file on disk. Its name is UTF-8 in any locale, and macOS decomposes its accents."""
        names = self.path, *(unicodedata.normalize(form, self.path) for form in _ACCENT_FORMS)
        files = [os.fsdecode(name.encode(errors="surrogateescape")) for name in names]
        return Path(next(filter(os.path.isfile, files), files[0]))

    def is_at(self, path: Path) -> bool:
        return os.path.realpath(self._file) == os.path.realpath(path)

    def digest(self) -> bytes:
        """The SHA-256 of the file, which is the same for copies under any name."""
        with self._open(), self._file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def stamp(self) -> bytes:
        """The file's size and time, which show a change more quickly than its digest."""
        with self._open():
            status = self._file.stat()
        return f"{status.st_size} {status.st_mtime_ns} ".encode()

    def resized(self, size: tuple[int, int]) -> Image.Image:
        """The whole picture at this size. It is not cropped, so that the grid covers all of it."""
        return _on_white(self._decode(max(size)).resize(size, Image.Resampling.BICUBIC))

    def thumbnail(self, side: int) -> Image.Image:
        """The picture within `side` pixels. A thin one is widened, so that its cells show."""
        image = self._decode(side)
        width, height = (max(side // 4, round(side * n / max(image.size))) for n in image.size)
        return _on_white(image.resize((width, height), Image.Resampling.BICUBIC))

    def _decode(self, side: int) -> Image.Image:
        """The upright picture. A JPEG is decoded only as finely as `side` pixels need."""
        with self._open() as image:
            image.draft(None, (2 * side, 2 * side))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _in_eight_bits(image)

    @contextmanager
    def _open(self) -> Iterator[Image.Image]:
        """Open the picture. Only its header is read, so most bad files are found early."""
        if not self.path:
            raise NmtkitError(f"{self.place} names no picture for its text. Give a path.")
        if not os.path.isfile(self._file):  # noqa: PTH113 (pathlib's raises on a long name)
            raise self._refusal("is not a file. Give a path, absolute or from the working folder")
        try:
            with Image.open(self._file, formats=FORMATS) as image:
                if image.width * image.height > MAX_MEGAPIXELS * 1e6:
                    raise Image.DecompressionBombError
                yield image
        except Image.DecompressionBombError:
            raise self._refusal(f"has over {MAX_MEGAPIXELS} megapixels. Scale it down") from None
        except UnidentifiedImageError:
            raise self._refusal(f"is not a picture. Use one of {', '.join(FORMATS)}") from None
        except PermissionError as error:
            raise self._refusal(f"cannot be read: {error.strerror}") from error
        except Exception as error:  # Each decoder fails in its own way.
            raise self._refusal(f"is cut short or damaged ({error}). Copy it again") from error

    def _refusal(self, reason: str) -> NmtkitError:
        return NmtkitError(f"{self.place}: {self.path[:300]!r} {reason}.")


def refuse_pictures(lists: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Refuse a picture that is given in place of a list of pictures, or as an output."""
    for path in filter(_is_picture, lists):
        raise NmtkitError(
            f"{path} is a picture. Give a list of pictures, with a path on each line."
        )
    for path in filter(_is_picture, outputs):
        raise NmtkitError(f"{path} is a picture, and would be lost. Give the output a new name.")


def _is_picture(path: Path | None) -> bool:
    try:
        return not is_standard_stream(path) and bool(PictureFile(str(path), "").stamp())
    except NmtkitError:
        return False


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # `convert` alone would clip 16-bit grey to white.
        image = image.convert("I").point(lambda level: level / 257 + 0.5)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _on_white(image: Image.Image) -> Image.Image:
    page = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")
