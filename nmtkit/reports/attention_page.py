"""Heat maps as one HTML page that needs no other file and runs no script."""

from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np
from jinja2 import Environment, PackageLoader
from rich.cells import cell_len

from nmtkit.kernels.interface import Floats
from nmtkit.reports.heat_map import HeatMap, harmless

# Fainter cells cannot be told from the background, and would be most of the file.
FAINTEST_SHARE = 0.03


def write_page(maps: Iterable[HeatMap], title: str, stream: TextIO) -> None:
    environment = Environment(
        loader=PackageLoader("nmtkit.reports", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["cell_len"] = cell_len
    template = environment.get_template("attention.html")
    stream.writelines(template.generate(maps=maps, title=harmless(title), cells=_cells))


def _cells(shares: Floats) -> Iterator[tuple[int, int, int]]:
    """Row, column and percentage."""
    for row, column in np.argwhere(shares >= FAINTEST_SHARE).tolist():
        yield row, column, round(100 * shares[row, column])
