"""Heat maps, or attention on photos, as one SVG, PNG or PDF figure. Lengths are in points."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nmtkit.align.heat_map import (
    GOLD_LEGEND,
    HeatMap,
    Mark,
    PhotoAttention,
    is_right_to_left,
    shortened,
)
from nmtkit.kernels.interface import Floats
from nmtkit.pages import save_figure

CELL, LINE, GAP, FONT_SIZE = 17, 15, 12, 10
LETTER = 6.2  # Ample for the average letter; a wide character counts as two.
LABEL_LETTERS, CAPTION_LETTERS, CAPTION_LINES = 24, 64, 12
SLANT = 50
TILE, TILE_COLUMNS, TILE_LETTERS = 108, 6, 13  # Each word's copy of a photo.
INK, TARGET, FAINT, RULE = "#1b2230", "#1745b8", "#667085", "#e7e9ee"
HEAT = 0.36, 0.58, 0.94
MARKERS: dict[Mark, dict[str, Any]] = {
    "link": {"marker": "o", "markersize": 3.5, "color": INK},
    "right": {"marker": "o", "markersize": 5, "color": INK},
    "wrong": {"marker": "x", "markersize": 7, "color": "#cf2e2e", "markeredgewidth": 1.8},
    "missed": {"marker": "s", "markersize": 11, "color": "#d9730d", "fillstyle": "none"},
    "possible": {"marker": "s", "markersize": 5, "color": "#98a2b3", "fillstyle": "none"},
}

Extent = tuple[float, float]  # Width and height.


def save_heat_maps(maps: Sequence[HeatMap], path: Path, kind: str) -> None:
    _save_column(maps, _draw_heat_map, path, kind, gold_legend=bool(maps[0].gold))


def save_photos(photos: Sequence[PhotoAttention], path: Path, kind: str) -> None:
    _save_column(photos, _draw_photo, path, kind, gold_legend=False)


@matplotlib.rc_context({"font.size": FONT_SIZE, "text.color": INK})
def _save_column[Item](
    items: Sequence[Item],
    draw: Callable[[Axes, Item, float], Extent],
    path: Path,
    kind: str,
    gold_legend: bool,
) -> None:
    """Draw the items one below the other. `draw` gets the top of each, and returns its size."""
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    width = top = 0.0
    for item in items:
        own_width, own_height = draw(axes, item, top)
        width, top = max(width, own_width), top + own_height + 2 * GAP
    if gold_legend:
        keys = [axes.plot([], linestyle="", **MARKERS[mark])[0] for mark in GOLD_LEGEND]
        place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, 0), "ncols": 4}
        axes.legend(
            keys, GOLD_LEGEND.values(), frameon=False, handletextpad=0.2, fontsize=9, **place
        )
    height = top - 2 * GAP + 1
    axes.set(xlim=(0, width), ylim=(height, 0))
    figure.set_size_inches(width / 72, height / 72)
    save_figure(figure, path, kind)


def _draw_photo(axes: Axes, attention: PhotoAttention, top: float) -> Extent:
    full_width = TILE_COLUMNS * (TILE + GAP) - GAP
    captions = [(attention.title, FAINT), (attention.source, INK), (attention.target, TARGET)]
    first = _captions(axes, [each for each in captions if each[0]], full_width, top) + GAP
    photo = ImageOps.contain(attention.photo, (2 * TILE, 2 * TILE)).convert("RGBA")
    width, height = photo.width / 2, photo.height / 2
    for place, word in enumerate([None, *attention.words]):
        row, column = divmod(place, TILE_COLUMNS)
        column = TILE_COLUMNS - 1 - column if is_right_to_left(attention.target) else column
        x, y, tile = column * (TILE + GAP), first + row * (height + LINE + GAP), photo
        if word:
            mask = word.mask().resize(photo.size, Image.Resampling.BILINEAR)
            tile, label = Image.alpha_composite(photo, mask), shortened(word.text, TILE_LETTERS)
            baseline = y + height + LINE - 3
            axes.text(x, baseline, _directed(label, label), color=TARGET)
            axes.text(x + max(width, 0.9 * TILE), baseline, word.share, color=FAINT, ha="right")
        axes.imshow(tile, extent=(x, x + width, y + height, y), aspect="auto", interpolation="none")
    return full_width, y + height + LINE - top


def _draw_heat_map(axes: Axes, heat_map: HeatMap, top: float) -> Extent:
    columns, rows = (
        [shortened(label, LABEL_LETTERS) for label in side]
        for side in (heat_map.columns, heat_map.rows)
    )
    left = LETTER * max(map(cell_len, rows), default=0) + GAP
    drawn = heat_map.shares is not None
    width = max(drawn * (left + CELL * len(columns)) + 1, LETTER * CAPTION_LETTERS)
    captions = [(heat_map.title, FAINT), (heat_map.source, INK), (heat_map.target, TARGET)]
    captions += [] if drawn else [(heat_map.why_no_map, FAINT)]
    y = _captions(axes, captions, width, top)
    if heat_map.shares is None:
        return width, y - top
    y += GAP + LETTER * max(map(cell_len, columns)) * np.sin(np.radians(SLANT))
    xs, ys = left + CELL * (np.arange(len(columns)) + 0.5), y + CELL * (np.arange(len(rows)) + 0.5)
    if is_right_to_left(heat_map.source):
        xs = xs[::-1]
    slanted: dict[str, Any] = {"rotation": SLANT, "rotation_mode": "anchor"}
    for x, label in zip(xs, columns, strict=True):
        axes.text(x + 1, y - 3, _directed(label, label), **slanted)
    for middle, label in zip(ys, rows, strict=True):
        axes.text(left - 5, middle + 3.5, _directed(label, label), ha="right", color=TARGET)
    _grid(axes, heat_map, heat_map.shares, xs, ys)
    return width, y + CELL * len(rows) - top


def _captions(axes: Axes, captions: list[tuple[str, str]], width: float, y: float) -> float:
    """Each text in its colour, from `y` down. Returns where they end."""
    for text, colour in captions:
        lines = list(_wrapped(text, int(width / LETTER)))
        x, side = (width, "right") if is_right_to_left(text) and lines[1:] else (0, "left")
        for line in lines:
            y += LINE
            axes.text(x, y - 4, _directed(line, text), color=colour, ha=side)
    return y


def _grid(axes: Axes, heat_map: HeatMap, shares: Floats, xs: np.ndarray, ys: np.ndarray) -> None:
    """`xs` and `ys` are the middles of the columns and rows."""
    across, down = (np.append(middles, middles.max() + CELL) - CELL / 2 for middles in (xs, ys))
    axes.vlines(across, down.min(), down.max(), RULE, linewidth=0.6)
    axes.hlines(down, across.min(), across.max(), RULE, linewidth=0.6)
    rows, columns = np.nonzero(shares >= 0.02)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * CELL / 2
    squares = np.stack([xs[columns], ys[rows]], axis=1)[:, None] + corners
    colours = 1 - shares[rows, columns, None] * (1 - np.array(HEAT))
    axes.add_collection(PolyCollection(list(squares), facecolors=colours, linewidths=0))
    marks = list(heat_map.marks())
    for kind, style in MARKERS.items():
        if points := [(xs[column], ys[row]) for column, row, mark in marks if mark == kind]:
            axes.plot(*zip(*points, strict=True), linestyle="", **style)


def _wrapped(text: str, letters: int) -> Iterator[str]:
    """The text in lines. Unlike textwrap, rich counts wide characters as two."""
    lines = Text(text).wrap(Console(), letters)
    yield from (line.plain.rstrip() for line in lines[:CAPTION_LINES])
    if len(lines) > CAPTION_LINES:
        yield "…"


def _directed(text: str, whole: str) -> str:
    """Mark a part of right-to-left text, so that punctuation and Latin words are placed right."""
    return f"\u202b{text}\u202c" if is_right_to_left(whole) else text
