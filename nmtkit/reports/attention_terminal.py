"""Heat maps in a terminal: in colour, or in shaded characters where there is none."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np
from rich.cells import cell_len, set_cell_size, split_graphemes
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from nmtkit.kernels.interface import Floats
from nmtkit.reports.heat_map import HeatMap

# A cell is two characters wide, which makes it square and gives a wide character room.
CELL = 2
SHADES = [Segment(shade) for shade in ("· ", "░░", "▒▒", "▓▓", "██")]
# From night blue through green to yellow, in the 256-colour palette.
COLOURS = [
    Segment("  ", Style(bgcolor=f"color({number})"))
    for number in (234, 17, 18, 25, 31, 37, 43, 78, 149, 226)
]
# A word seldom gets more of a row than this, so the scale ends here.
FULL_SHARE = 0.75
ROW_LABEL_WIDTH = 20
COLUMN_LABEL_HEIGHT = 10
BOLD, DIM = Style(bold=True), Style(dim=True)

Line = list[Segment]


def print_maps(maps: Iterable[HeatMap], stream: TextIO) -> None:
    console = Console(file=stream)
    colourful = console.color_system in ("256", "truecolor") and not console.no_color
    for heat_map in maps:
        lines = _sentence(heat_map, console.width, COLOURS if colourful else SHADES)
        segments = [segment for line in lines for segment in (*line, Segment.line())]
        console.print(Segments(segments), crop=False)


def _sentence(heat_map: HeatMap, width: int, scale: Sequence[Segment]) -> Iterator[Line]:
    yield [Segment(f"── {heat_map.place} ".ljust(width, "─"), DIM)]
    yield [Segment(heat_map.source)]
    yield [Segment(heat_map.target, BOLD)]
    yield []
    if heat_map.shares is None:
        yield from ([Segment(heat_map.why_no_map, DIM)], [])
    else:
        yield from _bands(heat_map, heat_map.shares, width, scale)


def _bands(
    heat_map: HeatMap, shares: Floats, width: int, scale: Sequence[Segment]
) -> Iterator[Line]:
    """A map that is too wide is cut into bands, each with the rows that look into it."""
    columns, rows = heat_map.columns, heat_map.rows
    margin = max(1, min(max(map(cell_len, rows)), ROW_LABEL_WIDTH, width // 4))
    room = max(1, (width - margin - 1) // CELL)
    levels = np.rint(np.minimum(shares / FULL_SHARE, 1) * (len(scale) - 1)).astype(int)
    best = shares.argmax(axis=1)
    for band in np.array_split(np.arange(len(columns)), -(-len(columns) // room)):
        for letters in _upright([columns[column] for column in band]):
            yield [Segment((" " * (margin + 1) + letters).rstrip())]
        spare = width - margin - CELL * len(band) - 2
        is_best_here = np.isin(best, band)
        for row in np.flatnonzero(is_best_here | (shares[:, band].max(axis=1) > FULL_SHARE / 4)):
            label = _shortened(rows[row], margin)
            line = [Segment(f"{' ' * (margin - cell_len(label))}{label} ", BOLD)]
            line += [scale[level] for level in levels[row, band]]
            if is_best_here[row] and spare >= COLUMN_LABEL_HEIGHT:
                line.append(Segment(f" {_shortened(columns[best[row]], spare)}", DIM))
            yield line
        yield []


def _upright(labels: Sequence[str]) -> Iterator[str]:
    """Labels written downward, a letter a line, each ending just above its column."""
    stacks = [_letters(label) for label in labels]
    for height in range(max(map(len, stacks)), 0, -1):
        letters = (stack[-height] if len(stack) >= height else "" for stack in stacks)
        yield "".join(letter + " " * (CELL - cell_len(letter)) for letter in letters)


def _letters(label: str) -> list[str]:
    spans, _ = split_graphemes(label)
    letters = [label[start:end] for start, end, _ in spans]
    if len(letters) > COLUMN_LABEL_HEIGHT:
        return [*letters[: COLUMN_LABEL_HEIGHT - 1], "⋮"]
    return letters


def _shortened(label: str, width: int) -> str:
    return label if cell_len(label) <= width else set_cell_size(label, width - 1) + "…"
