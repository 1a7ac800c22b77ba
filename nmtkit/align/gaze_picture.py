"""Gazes as one SVG, PNG or PDF picture. Lengths are in points."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from PIL import Image, ImageOps

from nmtkit.align import picture
from nmtkit.align.gaze import Gaze
from nmtkit.align.heat_map import is_right_to_left, shortened
from nmtkit.align.picture import FAINT, GAP, INK, LINE, TARGET, Extent

_TILE, _COLUMNS, _WORD_LETTERS = 108, 6, 13
_WIDTH = _COLUMNS * (_TILE + GAP) - GAP


def write_gaze_picture(gazes: Sequence[Gaze], path: Path, kind: str) -> None:
    picture.write_column(gazes, _draw, path, kind)


def _draw(axes: Axes, gaze: Gaze, top: float) -> Extent:
    captions = [(gaze.title, FAINT), (gaze.source, INK), (gaze.target, TARGET)]
    first = picture.write_captions(axes, [each for each in captions if each[0]], _WIDTH, top) + GAP
    photo = ImageOps.contain(gaze.photo, (2 * _TILE, 2 * _TILE)).convert("RGBA")
    width, height = photo.width / 2, photo.height / 2
    for place, look in enumerate([None, *gaze.looks]):
        row, column = divmod(place, _COLUMNS)
        column = _COLUMNS - 1 - column if is_right_to_left(gaze.target) else column
        x, y, tile = column * (_TILE + GAP), first + row * (height + LINE + GAP), photo
        if look:
            veil = look.veil().resize(photo.size, Image.Resampling.BILINEAR)
            tile, word = Image.alpha_composite(photo, veil), shortened(look.word, _WORD_LETTERS)
            axes.text(x, y + height + LINE - 3, picture.directed(word, word), color=TARGET)
            axes.text(
                x + max(width, 0.9 * _TILE),
                y + height + LINE - 3,
                look.share,
                color=FAINT,
                ha="right",
            )
        extent = x, x + width, y + height, y
        axes.imshow(tile, extent=extent, aspect="auto", interpolation="none")
    return Extent(_WIDTH, y + height + LINE - top)
