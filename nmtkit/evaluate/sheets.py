"""Filled rating sheets, as spreadsheets save them. Only the id and the rating of a row are read."""

import io
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import webencodings

from nmtkit.errors import NmtkitError
from nmtkit.evaluate.inputs import short_names
from nmtkit.evaluate.sheet_key import Key
from nmtkit.terminal import sanitize
from nmtkit.text.tables import Dialect

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)")

Rows = list[list[str]]

notices = logging.getLogger(__name__)


def read_sheets(paths: Sequence[Path], key: Key) -> dict[str, dict[str, float]]:
    """Each rater's ratings by id. A rater is a file, or a tab of a workbook that has several."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise NmtkitError("A sheet is given twice, and would count as two raters. Give each once.")
    raters = {}
    for path, name in zip(paths, short_names(paths), strict=True):
        tabs = _tabs(path) if path.suffix.lower() in WORKBOOK_SUFFIXES else {"": _text_rows(path)}
        if not (tabs := {tab: rows for tab, rows in tabs.items() if _header(rows)}):
            raise NmtkitError(
                f"{path} has no row with the headings `id` and `rating`. Keep the sheet's "
                "headings, and save it as .xlsx, .ods, .csv or .tsv."
            )
        for tab, rows in tabs.items():
            suffix = f" [{sanitize(tab)}]" if len(tabs) > 1 else ""
            if ratings := _ratings(rows, key, f"{path}{suffix}"):
                raters[name + suffix] = ratings
            else:
                notices.info(f"{path}{suffix} has no ratings.")
    if not raters:
        raise NmtkitError("No sheet has a rating. Fill in the column `rating`, and save the file.")
    return raters


def _tabs(path: Path) -> dict[str, Rows]:
    from python_calamine import CalamineError, CalamineWorkbook

    content = io.BytesIO(path.read_bytes())
    try:
        workbook = CalamineWorkbook.from_filelike(content)
        names = workbook.sheet_names
        tabs = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        return {tab.name: _cleaned(tab.to_python(skip_empty_area=False)) for tab in tabs}
    except CalamineError as error:
        raise NmtkitError(f"{path} is no readable workbook ({error}). Save it again.") from error


def _text_rows(path: Path) -> Rows:
    # Ids and digits are ASCII, so whatever code page the other cells are in does no harm.
    text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="replace")
    lines = re.split(r"\r\n?|\n", text)
    for separator in ",;\t":
        # The header may have been sorted among the rows, so all of them are searched.
        if _header(_cleaned(line.split(separator) for line in lines)):
            blocks = Dialect(separator, is_csv=separator != "\t").rows([lines], str(path))
            return _cleaned(row.cells for row in chain.from_iterable(blocks))
    return []


def _cleaned(rows: Iterable[Iterable[object]]) -> Rows:
    return [[str(cell).strip().strip('"').strip().lower() for cell in row] for row in rows]


def _header(rows: Rows) -> list[str] | None:
    """It may be under a title, or have been sorted among the other rows."""
    return next((row for row in rows if "id" in row and _rating_columns(row)), None)


def _rating_columns(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row) if re.match(r"rating\b", cell)]


def _ratings(rows: Rows, key: Key, name: str) -> dict[str, float]:
    header = _header(rows) or []
    id_column, (column, *others) = header.index("id"), _rating_columns(header)
    if others:
        raise NmtkitError(f"{name} has several columns of ratings. Give each rater a file or tab.")
    ratings: dict[str, float] = {}
    for number, row in enumerate(rows, 1):
        place, cells = f"{name}, row {number}", dict(enumerate(row))
        code, written = cells.get(id_column, ""), cells.get(column, "")
        is_total = not code and sum(map(bool, row)) <= 2  # A figure and its label, by the rater.
        if not written or row == header or is_total:
            continue
        if code not in key.items:
            raise NmtkitError(
                f"{place}: the id {code[:20]!r} is not in the key. Restore the id, or give "
                "--key the file that was written with this sheet."
            )
        if len(row) > len(header) and cells[min(column + 1, len(row) - 1)].isdecimal():
            raise NmtkitError(f"{place}: a comma splits the rating in two. Write it as in 72.5.")
        rating = _number(written, key, place)
        if ratings.setdefault(code, rating) != rating:
            raise NmtkitError(f"{place}: {code} has another rating above. Delete one of the rows.")
    # A workbook stores a typed 85% as 0.85, which is on the scale.
    if key.highest == 100 and 2 * sum(0 < each < 1 for each in ratings.values()) > len(ratings):
        raise NmtkitError(
            f"{name}: most ratings are between 0 and 1, on a scale up to 100. Write 85, not 85% "
            "or 0.85, in cells that are not formatted as percentages."
        )
    return ratings


def _number(written: str, key: Key, place: str) -> float:
    plain = unicodedata.normalize("NFKC", written).replace("−", "-").removeprefix("'")
    if _NUMBER.fullmatch(plain):
        rating = float(plain.replace(",", "."))
        if key.lowest <= rating <= key.highest:
            return rating
    raise NmtkitError(
        f"{place}: the rating {written[:40]!r} is not a number from {key.lowest} to "
        f"{key.highest}. Correct it, or leave the cell empty."
    )
