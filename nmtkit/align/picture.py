"""Heat maps as one SVG, PNG or PDF picture. Lengths are in points."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from nmtkit.align.heat_map import (
    GOLD_LEGEND,
    HeatMap,
    Mark,
    is_right_to_left,
    shortened,
)
from nmtkit.kernels.interface import Floats
from nmtkit.pages.figures import save_picture

CELL, LINE, GAP, FONT_SIZE = 17, 15, 12, 10
LETTER = 6.2  # Ample for the average letter; a wide character counts as two.
LABEL_LETTERS, CAPTION_LETTERS, CAPTION_LINES = 24, 64, 12
SLANT = 50
INK, TARGET, FAINT, RULE = "#1b2230", "#1745b8", "#667085", "#e7e9ee"
HEAT = 0.36, 0.58, 0.94
MARKERS: dict[Mark, dict[str, Any]] = {
    "link": {"marker": "o", "markersize": 3.5, "color": INK},
    "right": {"marker": "o", "markersize": 5, "color": INK},
    "wrong": {"marker": "x", "markersize": 7, "color": "#cf2e2e", "markeredgewidth": 1.8},
    "missed": {"marker": "s", "markersize": 11, "color": "#d9730d", "fillstyle": "none"},
    "possible": {"marker": "s", "markersize": 5, "color": "#98a2b3", "fillstyle": "none"},
}


Item = TypeVar("Item")


class Extent(NamedTuple):
    width: float
    height: float


def write_picture(maps: Sequence[HeatMap], path: Path, kind: str) -> None:
    write_column(maps, _draw, path, kind, gold_legend=bool(maps[0].gold))


def write_column(
    items: Sequence[Item],
    draw: Callable[[Axes, Item, float], Extent],
    path: Path,
    kind: str,
    gold_legend: bool = False,
) -> None:
    """One below the other: `draw` is told where each begins."""
    with matplotlib.rc_context({"font.size": FONT_SIZE, "text.color": INK}):
        save_picture(_figure(items, draw, gold_legend), path, kind)


def _figure(
    items: Sequence[Item], draw: Callable[[Axes, Item, float], Extent], gold_legend: bool
) -> Figure:
    figure = Figure()
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    width = top = 0.0
    for item in items:
        extent = draw(axes, item, top)
        width, top = max(width, extent.width), top + extent.height + 2 * GAP
    if gold_legend:
        keys = [axes.plot([], linestyle="", **MARKERS[mark])[0] for mark in GOLD_LEGEND]
        style: dict[str, Any] = {
            "loc": "upper left",
            "ncols": 4,
            "frameon": False,
            "handletextpad": 0.2,
        }
        axes.legend(keys, GOLD_LEGEND.values(), bbox_to_anchor=(0, 0), fontsize=9, **style)
    height = top - 2 * GAP + 1
    axes.set(xlim=(0, width), ylim=(height, 0))
    figure.set_size_inches(width / 72, height / 72)
    return figure


def _draw(axes: Axes, heat_map: HeatMap, top: float) -> Extent:
    columns, rows = (
        [shortened(label, LABEL_LETTERS) for label in side]
        for side in (heat_map.columns, heat_map.rows)
    )
    left = LETTER * max(map(cell_len, rows), default=0) + GAP
    drawn = heat_map.shares is not None
    width = max(drawn * (left + CELL * len(columns)) + 1, LETTER * CAPTION_LETTERS)
    captions = [(heat_map.title, FAINT), (heat_map.source, INK), (heat_map.target, TARGET)]
    captions += [] if drawn else [(heat_map.why_no_map, FAINT)]
    y = write_captions(axes, captions, width, top)
    if heat_map.shares is None:
        return Extent(width, y - top)
    y += GAP + LETTER * max(map(cell_len, columns)) * np.sin(np.radians(SLANT))
    xs, ys = left + CELL * (np.arange(len(columns)) + 0.5), y + CELL * (np.arange(len(rows)) + 0.5)
    if is_right_to_left(heat_map.source):
        xs = xs[::-1]
    slanted: dict[str, Any] = {"rotation": SLANT, "rotation_mode": "anchor"}
    for x, label in zip(xs, columns, strict=True):
        axes.text(x + 1, y - 3, directed(label, label), **slanted)
    for middle, label in zip(ys, rows, strict=True):
        axes.text(left - 5, middle + 3.5, directed(label, label), ha="right", color=TARGET)
    _grid(axes, heat_map, heat_map.shares, xs, ys)
    return Extent(width, y + CELL * len(rows) - top)


def write_captions(axes: Axes, captions: list[tuple[str, str]], width: float, y: float) -> float:
    """Each text in its colour, from `y` down. Returns where they end."""
    for text, colour in captions:
        lines = list(_wrapped(text, int(width / LETTER)))
        x, side = (width, "right") if is_right_to_left(text) and lines[1:] else (0, "left")
        for line in lines:
            y += LINE
            axes.text(x, y - 4, directed(line, text), color=colour, ha=side)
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
    """Unlike textwrap, rich counts wide characters as two."""
    lines = Text(text).wrap(Console(), letters)
    yield from (line.plain.rstrip() for line in lines[:CAPTION_LINES])
    if len(lines) > CAPTION_LINES:
        yield "…"


def directed(text: str, whole: str) -> str:
    """Puts the punctuation and Latin words of right-to-left text in their places."""
    return f"\u202b{text}\u202c" if is_right_to_left(whole) else text
