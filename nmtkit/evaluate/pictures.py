"""The pictures of the pairs that a model scores."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from nmtkit.errors import NmtkitError
from nmtkit.evaluate.scorer import TextPair
from nmtkit.text.lines import input_name, read_lines
from nmtkit.vision.encoder import PictureEncoder
from nmtkit.vision.files import PictureFile

_PAIRS_AT_ONCE = 256

Numbered = tuple[int, TextPair]  # By its source's line, from 0. An n-best list has several a line.


def illustrated(
    pairs: Iterable[Numbered],
    viewer: PictureEncoder,
    source: Path,
    images: Path | None,
    encoding: str,
) -> Iterator[TextPair]:
    """Without `images`, each source is the path of a picture, and no text."""
    if images:
        named = _beside(pairs, images, encoding)
    else:
        named = ((number, pair._replace(source=""), pair.source) for number, pair in pairs)
    while block := list(islice(named, _PAIRS_AT_ONCE)):
        pictures = {
            index: PictureFile.listed(path, f"{input_name(images or source)}, line {number + 1}")
            for index, (number, pair, path) in enumerate(block)
            if (path + pair.source + pair.target).strip()
        }
        cells = dict(zip(pictures, viewer.cells(list(pictures.values())), strict=True))
        yield from (row[1]._replace(picture=cells.get(index)) for index, row in enumerate(block))


def _beside(
    pairs: Iterable[Numbered], images: Path, encoding: str
) -> Iterator[tuple[int, TextPair, str]]:
    unequal = NmtkitError(f"{input_name(images)} must have one path for each line of --source.")
    paths, current, path = read_lines(images, encoding), -1, None
    for number, pair in pairs:
        if number != current:
            current, path = number, next(paths, None)
        if path is None:
            raise unequal
        yield number, pair, path
    if next(paths, None) is not None:
        raise unequal
