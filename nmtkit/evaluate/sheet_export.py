"""A blind sheet for people to fill in, and its key."""

import csv
import hashlib
import json
import logging
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from nmtkit.config.scoring import SheetConfig
from nmtkit.errors import NmtkitError, counted
from nmtkit.evaluate.evaluation import Texts
from nmtkit.evaluate.groups import by_document
from nmtkit.evaluate.sheet_key import Item, Key
from nmtkit.files import is_plain_file_name, staged
from nmtkit.terminal import sanitize
from nmtkit.text.tables import kept_as_text

SHEET_SUFFIXES = (".xlsx", ".csv", ".tsv")
# Excel's limits.
MAX_ROWS, MAX_CELL_CHARACTERS = 1_048_575, 32_767
# With no digit or vowel, no id is taken for a number, a date or TRUE.
_ID_LETTERS, _ID_LENGTH = "bcdfghjkmnpqrstvwxz", 8
_TEXT_WIDTH = 48

Row = list[str | int]

notices = logging.getLogger(__name__)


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
    notices.info(f"Wrote {counted(len(rows), 'row')} to {sheet}. Keep {key_path} from the raters.")


def _lay_out(texts: Texts, config: SheetConfig) -> tuple[list[str], list[Row], Key]:
    context = {"source": texts.sources, "reference": next(iter(texts.references), None)}
    shown = {heading: lines for heading, lines in context.items() if lines}
    # Other texts or settings give other ids, so that a wrong key cannot fit.
    digest = hashlib.sha256(json.dumps([texts, repr(config)]).encode()).digest()
    codes, key = _ids(random.Random(digest)), Key([*texts.systems], *config.scale, {})
    rows: list[Row] = []
    for passage, (lines, systems) in enumerate(_passages(texts, config, digest), 1):
        for line in lines:
            cells = [sanitize(each[line]) for each in [*shown.values(), texts.systems[systems[0]]]]
            if max(map(len, cells)) > MAX_CELL_CHARACTERS or len(rows) == MAX_ROWS:
                raise NmtkitError(
                    f"Line {line + 1:,} does not fit in a spreadsheet, which has {MAX_ROWS:,} rows "
                    f"of {MAX_CELL_CHARACTERS:,} characters a cell. Split it, or use --sample."
                )
            key.items[code := next(codes)] = Item(line + 1, systems)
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
    names = texts.documents or [str(line) for line in range(texts.lines)]
    with_text = (
        [line for line in lines if any(column[line].strip() for column in columns)]
        for lines in by_document(names).values()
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


def _write_workbook(header: list[str], rows: list[Row], config: SheetConfig, path: Path) -> None:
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
