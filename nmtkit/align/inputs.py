"""The lines that `align-viz` is given, with any translations and gold links."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.scoring import AttentionConfig
from nmtkit.errors import NmtkitError
from nmtkit.text.lines import input_name, read_parallel
from nmtkit.text.links import Gold
from nmtkit.vision.files import PictureFile, refuse_pictures


class InputFiles(NamedTuple):
    source: Path | None  # None is standard input.
    target: Path | None
    gold: Path | None
    images: Path | None
    encoding: str
    captions: bool  # Whether the sources are the paths of pictures.

    @property
    def picture_list(self) -> Path | None:
        return self.source if self.captions else self.images


class Line(NamedTuple):
    number: int
    source: str
    target: str
    gold: Gold | None = None
    image: str = ""  # The path of its picture.

    @property
    def is_blank(self) -> bool:
        return not (self.source.strip() or self.target.strip())


def read_input(files: InputFiles, config: AttentionConfig, output: Path | None) -> Iterator[Line]:
    """The lines that --lines selects. Refuses an `output` that is the picture of any line."""
    ranges, number = config.line_ranges(), 0
    refuse_pictures([files.picture_list], [])
    paths = [files.source, *filter(None, (files.target, files.gold, files.images))]
    for number, (source, *rest) in enumerate(read_parallel(paths, files.encoding), 1):
        image = rest.pop() if files.images else source if files.captions else ""
        if image and output and PictureFile.listed(image, "").is_at(output):
            raise NmtkitError(f"{output} is line {number}'s picture. Give the output a new name.")
        if not ranges or any(number in numbers for numbers in ranges):
            line = Line(number, source, rest[0] if rest else "", image=image)
            yield line._replace(gold=_gold(line, rest[1], files, config)) if files.gold else line
    if any(numbers[-1] > number for numbers in ranges):
        raise NmtkitError(
            f"--lines {config.lines}: {input_name(files.source)} ends at line {number:,}."
        )


def _gold(line: Line, links: str, files: InputFiles, config: AttentionConfig) -> Gold:
    words = len(line.source.split()), len(line.target.split())
    try:
        return Gold.parse(links, words, int(config.gold_from_one), config.gold_swapped)
    except ValueError as error:
        raise NmtkitError(f"{input_name(files.gold)}, line {line.number}: {error}") from None
