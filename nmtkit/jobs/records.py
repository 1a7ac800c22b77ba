"""Finding the text to translate in a table's row or a line of JSONL. The rest is kept as it is."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.translation import FormatConfig
from nmtkit.errors import NmtkitError
from nmtkit.text.headings import Headings
from nmtkit.text.lines import clean_text, input_name
from nmtkit.text.tables import Cell, Row, Table

_JSON = json.JSONDecoder()
_BETWEEN_JSON_VALUES = re.compile(r"[\s:,]*")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Record(NamedTuple):
    """A line or row: the text to translate, what surrounds it, and how to quote a translation."""

    before: str
    text: str
    after: str = ""
    quote: Callable[[str], str] = str

    def length(self) -> int:
        return len(self.before) + len(self.text) + len(self.after)

    def with_text(self, text: str) -> str:
        return self.before + self.quote(text) + self.after


def read_records(
    path: Path | None,
    blocks: Iterable[list[str]],
    config: FormatConfig,
    languages: tuple[str | None, str | None],
    live: bool,
) -> Iterator[list[Record]]:
    """The records that each block of lines completes. `live` is for a pipe that may pause."""
    if config.column is not None:
        yield from _ColumnReader(config.column, Headings(languages)).read(path, blocks, live)
        return
    number = 0
    for lines in blocks:
        records = []
        for line in lines:
            number += 1
            try:
                is_json = config.field is not None and line.strip()
                records.append(_field(line, str(config.field)) if is_json else Record("", line))
            except NmtkitError as error:
                raise NmtkitError(f"{input_name(path)}, line {number}: {error}") from None
        yield records


class _ColumnReader:
    """Reads one column of a table. A record is a row, which may run over several lines."""

    def __init__(self, column: str, headings: Headings) -> None:
        self._name, self._headings = column, headings
        self._index = int(column) - 1 if column.isdecimal() else None
        if self._index == -1:
            raise NmtkitError("--column counts from 1.")

    def read(
        self, path: Path | None, blocks: Iterable[list[str]], live: bool
    ) -> Iterator[list[Record]]:
        table = Table(
            path,
            blocks,
            self._is_header,
            one_column=self._index == 0,
            is_title=lambda cells: len(cells) == 1 and self._index != 0,
            expects_header=self._index is None,
            enough=lambda lines: live and any(map(self._settles_layout, lines)),
        )
        index = self._column_named(table) if self._index is None else self._index
        for rows in table.blocks():
            yield [_cell(table, row, index) for row in rows]

    def _is_header(self, cells: list[str]) -> bool:
        if self._index is None:
            return bool(self._headings.columns_in(self._name, cells))
        return self._headings.heads(self._index, cells)

    def _settles_layout(self, line: str) -> bool:
        if self._index is not None:
            return "\t" in line
        return self._is_header(Row(0, re.split("[\t,;]", line)).cells)

    def _column_named(self, table: Table) -> int:
        if not table.header:
            if not (rows := table.titles + table.sample):
                return 0
            fullest = max(rows[:10], key=lambda row: row.filled)
            raise NmtkitError(
                f"{table.name}, line {fullest.line}: the header has no column {self._name!r}: "
                f"{fullest.cells}."
            )
        cells = table.header.cells
        index, *others = self._headings.columns_in(self._name, cells)
        if others:
            raise NmtkitError(
                f"{table.name}, line {table.header.line}: columns {index + 1} and {others[0] + 1} "
                f"could both be {self._name!r}. Give --column the number of one."
            )
        return index


def _cell(table: Table, row: Row, index: int) -> Record:
    dialect, written = table.dialect, row.written
    if not table.is_data(row) or (index >= len(written) and not row.filled):
        return Record(dialect.separator.join(written), "")
    if index >= len(written):
        raise NmtkitError(
            f"{table.name}, line {row.line}: there is no column {index + 1}, only {len(written)}. "
            f"Put {dialect.separator_name} between the cells of a row."
        )
    cell = Cell.parse(written[index])
    return Record(
        dialect.separator.join([*written[:index], cell.before]),
        clean_text(cell.text + "\n"),
        dialect.separator.join([cell.after, *written[index + 1 :]]),
        partial(dialect.quote, always=cell.is_quoted),
    )


def _field(line: str, name: str) -> Record:
    try:
        values = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise NmtkitError(f"this is not JSON ({error}). Put one object on each line.") from error
    if not isinstance(values, dict) or not isinstance(values.get(name, 0), str | None):
        raise NmtkitError(f"there is no field {name!r} that holds text. Check --field.")
    if values[name] is None:
        return Record(line, "")
    if _SURROGATE.search(values[name]):
        raise NmtkitError(f"the field {name!r} holds half of a surrogate pair, which is not text.")
    # Walked, because writing the object anew would respell its numbers and escapes.
    end = line.index("{") + 1
    while True:
        key, end = _JSON.raw_decode(line, _next_value(line, end))
        value, end = _JSON.raw_decode(line, start := _next_value(line, end))
        if key == name and value == values[name]:
            return Record(line[:start], clean_text(value + "\n"), line[end:], _quote_json)


def _next_value(line: str, start: int) -> int:
    return next(_BETWEEN_JSON_VALUES.finditer(line, start)).end()


def _quote_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
