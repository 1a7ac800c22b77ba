"""Blind rating sheets: written for people to fill in, and read back with the key to their rows."""

import csv
import hashlib
import io
import json
import logging
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import webencodings

from nmtkit.config.scoring import SheetConfig
from nmtkit.errors import NmtkitError, counted, refuse_newer_format
from nmtkit.evaluate.inputs import Texts, short_names
from nmtkit.files import is_plain_file_name, staged
from nmtkit.terminal import sanitize
from nmtkit.text.tables import Dialect, kept_as_text

KEY_FORMAT_VERSION = 1
SHEET_SUFFIXES = (".xlsx", ".csv", ".tsv")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Excel's limits.
MAX_ROWS, MAX_CELL_CHARACTERS = 1_048_575, 32_767
# With no digit or vowel, no id is taken for a number, a date or TRUE.
_ID_LETTERS, _ID_LENGTH = "bcdfghjkmnpqrstvwxz", 8
_TEXT_WIDTH = 48
_NUMBER = re.compile(r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)")

NewRow = list[str | int]
Rows = list[list[str]]

logger = logging.getLogger(__name__)


class KeyRow(NamedTuple):
    line: int  # From 1.
    systems: list[str]  # Several, if they translated the whole document alike.


class SheetKey(NamedTuple):
    """Which line and which systems each row stands for."""

    systems: list[str]
    lowest: int
    highest: int
    items: dict[str, KeyRow]  # By the id in the sheet.

    def as_json(self) -> str:
        items = {code: item._asdict() for code, item in self.items.items()}
        stamp = {"format": "nmtkit-rating-key", "format_version": KEY_FORMAT_VERSION}
        return json.dumps({**stamp, **self._asdict(), "items": items}, indent=1) + "\n"

    @classmethod
    def load(cls, path: Path) -> Self:
        advice = "Give --key the file that `nmtkit ratings export` wrote with the sheet."
        try:
            saved = json.loads(path.read_bytes())
            refuse_newer_format(path, "key", saved["format_version"], KEY_FORMAT_VERSION)
            items = {code: KeyRow(**item) for code, item in saved["items"].items()}
            return cls(saved["systems"], saved["lowest"], saved["highest"], items)
        except FileNotFoundError as error:
            raise NmtkitError(f"There is no key at {path}. {advice}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise NmtkitError(f"{path} is not the key to a rating sheet. {advice}") from error


def export_sheet(texts: Texts, config: SheetConfig, sheet: Path, key_path: Path) -> None:
    if sheet.suffix.lower() not in SHEET_SUFFIXES:
        raise NmtkitError(f"The sheet needs a name ending in {', '.join(SHEET_SUFFIXES)}.")
    for path, flag in (sheet, "-o"), (key_path, "--key"):
        if path.exists() and is_plain_file_name(path):
            raise NmtkitError(
                f"{path} exists, and ratings may depend on it. Delete it, or change {flag}."
            )
    header, rows, key = _lay_out(texts, config)
    with staged(sheet) as new_sheet, staged(key_path) as new_key:
        new_key.write_text(key.as_json())
        if sheet.suffix.lower() == ".xlsx":
            _write_workbook(header, rows, config, new_sheet)
        else:
            _write_text([header, *rows], new_sheet)
    logger.info(f"Wrote {counted(len(rows), 'row')} to {sheet}. Keep {key_path} from the raters.")


def _lay_out(texts: Texts, config: SheetConfig) -> tuple[list[str], list[NewRow], SheetKey]:
    context = {"source": texts.sources, "reference": next(iter(texts.references), None)}
    shown = {heading: lines for heading, lines in context.items() if lines}
    # Other texts or settings give other ids, so that a wrong key cannot fit.
    digest = hashlib.sha256(json.dumps([texts, repr(config)]).encode()).digest()
    codes, key = _ids(random.Random(digest)), SheetKey([*texts.systems], *config.scale, {})
    rows: list[NewRow] = []
    for passage, (lines, systems) in enumerate(_passages(texts, config, digest), 1):
        for line in lines:
            cells = [sanitize(each[line]) for each in [*shown.values(), texts.systems[systems[0]]]]
            if max(map(len, cells)) > MAX_CELL_CHARACTERS or len(rows) == MAX_ROWS:
                raise NmtkitError(
                    f"Line {line + 1:,} does not fit in a spreadsheet, which has {MAX_ROWS:,} rows "
                    f"of {MAX_CELL_CHARACTERS:,} characters a cell. Split it, or use --sample."
                )
            key.items[code := next(codes)] = KeyRow(line + 1, systems)
            rows.append([len(rows) + 1, code, *[passage] * bool(texts.documents), *cells, "", ""])
    if not rows:
        raise NmtkitError("There is nothing to rate: all lines are blank.")
    rating = f"rating ({config.lowest} to {config.highest})"
    places = ["order", "id", *["passage"] * bool(texts.documents)]
    return [*places, *shown, "translation", rating, "comment"], rows, key


def _passages(
    texts: Texts, config: SheetConfig, digest: bytes
) -> Iterator[tuple[list[int], list[str]]]:
    """The lines of a document, once for each different translation of it, and who made that."""
    columns = [*texts.systems.values(), *texts.references, *filter(None, [texts.sources])]
    with_text = (
        [line for line in lines if any(column[line].strip() for column in columns)]
        for lines in texts.by_document().values() or ([line] for line in range(texts.lines))
    )
    documents = list(filter(None, with_text))
    # The seed alone draws the sample, so that another study can have the same one.
    random.Random(config.seed).shuffle(documents)
    shuffle = random.Random(digest[::-1]).shuffle
    for lines in documents[: config.sample]:
        makers: dict[tuple[str, ...], list[str]] = {}
        for system, own in texts.systems.items():
            makers.setdefault(tuple(sanitize(own[line]) for line in lines), []).append(system)
        shuffle(versions := list(makers.values()))
        yield from ((lines, systems) for systems in versions)


def _ids(draw: random.Random) -> Iterator[str]:
    taken = set()
    while True:
        if (code := "".join(draw.choices(_ID_LETTERS, k=_ID_LENGTH))) not in taken:
            taken.add(code)
            yield code


def _write_workbook(header: list[str], rows: list[NewRow], config: SheetConfig, path: Path) -> None:
    from xlsxwriter import Workbook

    with path.open("wb") as file, Workbook(file) as workbook:
        sheet = workbook.add_worksheet("ratings")
        style = {"text_wrap": True, "valign": "top"}
        plain, shaded = map(workbook.add_format, [style, style | {"bg_color": "#eef2f8"}])
        sheet.write_row(0, 0, header, workbook.add_format({"bold": True, "bottom": 1}))
        sheet.freeze_panes(1, 0)
        for column, heading in enumerate(header):
            is_text = heading in ("source", "reference", "translation", "comment")
            sheet.set_column(column, column, _TEXT_WIDTH if is_text else len(heading) + 7)
        band = header.index("passage" if "passage" in header else "order")
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row):
                # `write` would make formulas and links of some text.
                write = sheet.write_string if cell and isinstance(cell, str) else sheet.write
                write(number, column, cell, plain if int(row[band]) % 2 else shaded)
        rule = {"validate": "decimal", "criteria": "between"}
        bounds = {"minimum": config.lowest, "maximum": config.highest}
        sheet.data_validation(1, len(header) - 2, len(rows), len(header) - 2, rule | bounds)


def _write_text(rows: Sequence[Sequence[str | int]], path: Path) -> None:
    dialect = csv.excel_tab if path.suffix.lower() == ".tsv" else csv.excel
    # Without a byte-order mark, Excel reads the file in the locale's encoding.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        # All text is quoted, or a spreadsheet that splits at semicolons too would split it.
        writer = csv.writer(file, dialect, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(
            [kept_as_text(cell, quoted=True) if isinstance(cell, str) else cell for cell in row]
            for row in rows
        )


def read_sheets(paths: Sequence[Path], key: SheetKey) -> dict[str, dict[str, float]]:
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
                logger.info(f"{path}{suffix} has no ratings.")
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
    """The header row, which may be under a title or have been sorted among the other rows."""
    return next((row for row in rows if "id" in row and _rating_columns(row)), None)


def _rating_columns(row: list[str]) -> list[int]:
    return [column for column, cell in enumerate(row) if re.match(r"rating\b", cell)]


def _ratings(rows: Rows, key: SheetKey, name: str) -> dict[str, float]:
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


def _number(written: str, key: SheetKey, place: str) -> float:
    plain = unicodedata.normalize("NFKC", written).replace("−", "-").removeprefix("'")
    if _NUMBER.fullmatch(plain):
        rating = float(plain.replace(",", "."))
        if key.lowest <= rating <= key.highest:
            return rating
    raise NmtkitError(
        f"{place}: the rating {written[:40]!r} is not a number from {key.lowest} to "
        f"{key.highest}. Correct it, or leave the cell empty."
    )
