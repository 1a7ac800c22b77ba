"""Heat maps in a terminal: in colour, or in shaded characters where there is none."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

import numpy as np
from rich.cells import cell_len, split_graphemes
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from nmtkit.align.heat_map import GOLD_LEGEND, HeatMap, Mark, is_right_to_left, shortened
from nmtkit.kernels.interface import Floats

# A cell is two characters wide, which makes it square and gives a wide character room.
CELL = 2
SHADES = [Segment(shade) for shade in ("· ", "░░", "▒▒", "▓▓", "██")]
# From night blue through green to yellow, in the 256-colour palette.
COLOURS = [
    Segment("  ", Style(color=f"color({16 if level > 4 else 231})", bgcolor=f"color({number})"))
    for level, number in enumerate((234, 17, 18, 25, 31, 37, 43, 78, 149, 226))
]
GOLD_SIGNS: dict[Mark, str] = {"right": "+", "wrong": "x", "missed": "o", "possible": "?"}
# A row is repeated in each band in which it has a cell this strong.
VISIBLE_SHARE = 0.2
ROW_LABEL_WIDTH = 20
COLUMN_LABEL_HEIGHT = 10
BOLD, DIM = Style(bold=True), Style(dim=True)

ScreenLine = list[Segment]


def print_heat_maps(maps: Iterable[HeatMap], stream: TextIO) -> None:
    console = Console(file=stream)
    colourful = console.color_system in ("256", "truecolor") and not console.no_color
    for heat_map in maps:
        lines = _sentence(heat_map, console.width, COLOURS if colourful else SHADES)
        segments = [segment for line in lines for segment in (*line, Segment.line())]
        console.print(Segments(segments), crop=False)


def _sentence(heat_map: HeatMap, width: int, scale: Sequence[Segment]) -> Iterator[ScreenLine]:
    yield [Segment(f"── {heat_map.title} ".ljust(width, "─"), DIM)]
    yield [Segment(heat_map.source)]
    yield [Segment(heat_map.target, BOLD)]
    yield []
    if heat_map.shares is None:
        yield from ([Segment(heat_map.why_no_map, DIM)], [])
    else:
        yield from _bands(heat_map, heat_map.shares, width, scale)
        if heat_map.gold:
            legend = (f"{GOLD_SIGNS[mark]} {name}" for mark, name in GOLD_LEGEND.items())
            yield from ([Segment("   ".join(legend), DIM)], [])


def _bands(
    heat_map: HeatMap, shares: Floats, width: int, scale: Sequence[Segment]
) -> Iterator[ScreenLine]:
    """Draw a map. A wide one is cut into bands of columns, each with the rows that attend there."""
    columns, rows = heat_map.columns, heat_map.rows
    margin = max(1, min(max(map(cell_len, rows)), ROW_LABEL_WIDTH, width // 4))
    room = max(1, (width - margin - 1) // CELL)
    cells = _cells(heat_map, shares, scale)
    linked, wanted = np.zeros(shares.shape, bool), shares >= VISIBLE_SHARE
    wanted[np.arange(len(rows)), shares.argmax(axis=1)] = True
    for column, row, mark in heat_map.marks():
        linked[row, column], wanted[row, column] = mark not in ("missed", "possible"), True
    for band in np.array_split(np.arange(len(columns)), -(-len(columns) // room)):
        for letters in _vertical([columns[column] for column in band]):
            yield [Segment((" " * (margin + 1) + letters).rstrip())]
        spare = width - margin - CELL * len(band) - 2
        for row in np.flatnonzero(wanted[:, band].any(axis=1)).tolist():
            label = shortened(rows[row], margin)
            line = [Segment(f"{' ' * (margin - cell_len(label))}{_isolated(label)} ", BOLD)]
            line += cells[row][band[0] : band[-1] + 1]
            partners = " ".join(columns[column] for column in band[linked[row, band]])
            if partners and spare >= COLUMN_LABEL_HEIGHT:
                line.append(Segment(f" {shortened(partners, spare)}", DIM))
            yield line
        yield []


def _cells(heat_map: HeatMap, shares: Floats, scale: Sequence[Segment]) -> list[ScreenLine]:
    levels = np.rint(shares * (len(scale) - 1)).astype(int)
    cells = [[scale[level] for level in row] for row in levels.tolist()]
    for column, row, mark in heat_map.marks() if heat_map.gold else ():
        text, style, _ = cells[row][column]
        cells[row][column] = Segment(GOLD_SIGNS[mark] + text[1], style)
    return cells


def _isolated(text: str) -> str:
    """Isolate right-to-left text, or a terminal would reorder what follows along with it."""
    return f"\N{LEFT-TO-RIGHT MARK}{text}\N{LEFT-TO-RIGHT MARK}" if is_right_to_left(text) else text


def _vertical(labels: Sequence[str]) -> Iterator[str]:
    """Labels written downward, a letter a line, each ending just above its column."""
    stacks = [_letters(label) for label in labels]
    for height in range(max(map(len, stacks)), 0, -1):
        letters = (stack[-height] if len(stack) >= height else "" for stack in stacks)
        yield "".join(_isolated(letter) + " " * (CELL - cell_len(letter)) for letter in letters)


def _letters(label: str) -> list[str]:
    spans, _ = split_graphemes(label)
    letters = [label[start:end] for start, end, _ in spans]
    if len(letters) > COLUMN_LABEL_HEIGHT:
        return [*letters[: COLUMN_LABEL_HEIGHT - 1], "⋮"]
    return letters
