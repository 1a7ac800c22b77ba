"""TSV and CSV as spreadsheets save them: rows, quoting, separators and where the data begins.

The csv module cannot say where a cell was, and would strip the quotation marks off speech.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple

from nmtkit.config.runtime import MAX_LINE_BYTES
from nmtkit.errors import NmtkitError
from nmtkit.text.languages import has_letters
from nmtkit.text.lines import input_name

_BEFORE, _AFTER = "[ \ufeff]*+", "[ \r]*+"
_INSIDE = '(?:[^"]++|"")*+'
_QUOTED = re.compile(f'({_BEFORE})"({_INSIDE})"({_AFTER})')

_SAMPLE_LINES = 100
_HEADER_SEARCH_ROWS = 10
_DECLARATION = re.compile('\ufeff?"?sep=([^\\w\\s"]|\t)"?\\s*')  # Excel's, as the first line.

_FORMULA_STARTS = tuple("=+-@")


class Cell(NamedTuple):
    before: str
    text: str
    after: str
    is_quoted: bool

    @classmethod
    def parse(cls, written: str) -> "Cell":
        """Split a cell into its text and what surrounds it: spaces, a byte-order mark or a CR."""
        if quoted := _QUOTED.fullmatch(written):
            return cls(quoted[1], quoted[2].replace('""', '"'), quoted[3], True)
        before = "\ufeff" * written.startswith("\ufeff")
        text = written[len(before) :].removesuffix("\r")
        return cls(before, text, written[len(before) + len(text) :], False)


class Row(NamedTuple):
    line: int  # On which it begins, from 1.
    written: list[str]

    @property
    def cells(self) -> list[str]:
        return [Cell.parse(cell).text.strip() for cell in self.written]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Dialect(NamedTuple):
    separator: str
    # Most TSV files quote nothing, so in them a quotation mark that is out of place is text.
    is_csv: bool
    width: int = 0  # Cells in a row, if known. It decides between two readings of TSV.

    @property
    def separator_name(self) -> str:
        names = {"\t": "a tab", ",": "a comma", ";": "a semicolon"}
        return names.get(self.separator, repr(self.separator))

    def rows(self, blocks: Iterable[list[str]], name: str) -> Iterator[list[Row]]:
        """The rows that each block of lines completes."""
        _, unfinished = _patterns(self.separator, self.is_csv)
        number, held = 1, list[str]()  # The lines of a row that ends in a later block.
        for block in chain(filter(None, blocks), [[]]):
            lines, held, rows = held + block, [], list[Row]()
            text, start, following = "\n".join([*lines, ""]), 0, iter(lines)
            for line in following:
                written, length = line.split(self.separator), 1
                if '"' in line:
                    may_go_on = bool(block) and len(text) - start < MAX_LINE_BYTES
                    if quoted := self._quoted(text, start, written):
                        written, line = quoted, self.separator.join(quoted)
                        length += len(list(islice(following, line.count("\n"))))
                    elif may_go_on and unfinished.match(text, start):
                        held = [line, *following]
                        break
                    elif self.is_csv:
                        yield rows
                        raise NmtkitError(
                            f"{name}, line {number}: a quoted cell does not end as it should. "
                            'Put the whole cell in quotes, and write each " within it as "".'
                        )
                rows.append(Row(number, written))
                start, number = start + len(line) + 1, number + length
            yield rows

    def quote(self, text: str, always: bool) -> str:
        """`text` as a cell."""
        separators = self.separator if self.width > 1 else ",;"  # One column shows neither.
        if always or (self.is_csv and any(sign in text for sign in f'"\n{separators}')):
            return '"' + text.replace('"', '""') + '"'
        return text

    def _quoted(self, text: str, start: int, plain: list[str]) -> list[str] | None:
        """The cells of the row at `start`, or None if its quoting is broken or unfinished.

        `plain` is the row's first line, split without regard to quotes.
        """
        cells, (cell, _) = [], _patterns(self.separator, self.is_csv)
        while found := cell.match(text, start):
            cells.append(found[1])
            if text[(start := found.end()) - 1] == "\n":
                if self.is_csv or len(cells) == self.width:
                    return cells
                return plain if len(plain) == self.width or len(cells) == 1 < len(plain) else cells
        return None


@cache
def _patterns(separator: str, is_csv: bool) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Patterns for a cell with its separator, and for a row whose quotes are still open."""
    between = re.escape(separator)
    # In TSV, a tab and a line break between two quotation marks are those of separate rows.
    inside = _INSIDE if is_csv else '(?:(?:[^"\t]++|"")*+|(?:[^"\n]++|"")*+)'
    cell = f'(?:{_BEFORE}"{inside}"{_AFTER}|(?!{_BEFORE}")[^{between}\n]*+)'
    return (
        re.compile(f"({cell})[{between}\n]"),
        re.compile(rf'(?:{cell}{between})*+{_BEFORE}"{inside}\Z'),
    )


class _Layout(NamedTuple):
    """The first rows as they read with one candidate separator."""

    dialect: Dialect
    rows: list[Row]  # Those with text.
    header: Row | None
    regular: int  # How many have the usual number of cells, if that is more than one.
    unspaced: int  # How many of those have no space after a separator, as prose would.

    @property
    def evidence(self) -> int:
        return self.regular + self.unspaced


class Table:
    """TSV, or CSV with commas or semicolons, perhaps with a header and title rows above that."""

    def __init__(
        self,
        path: Path | None,
        blocks: Iterable[list[str]],
        is_header: Callable[[list[str]], object],
        *,
        one_column: bool = False,
        expects_header: bool = True,
        is_title: Callable[[list[str]], bool] = lambda cells: len(cells) == 1,
        enough: Callable[[list[str]], bool] = lambda _: False,
    ) -> None:
        """With `one_column`, the lines may have no separator at all.

        `is_title` is asked of the first rows if there is no header. An open pipe is waited for
        until the sample is full, or until a block of its lines is `enough`.
        """
        self.name, self._is_header = input_name(path), is_header
        self._title_cells = 2 if expects_header else 1  # As in `Exported,2024-05-01`.
        self._suffixes = Path(self.name.lower()).suffixes[-2:]
        blocks, top = iter(blocks), []
        for block in blocks:
            top += block
            if len(top) >= _SAMPLE_LINES or enough(block):
                break
        self._blocks = chain([top], blocks)
        self._declared = _DECLARATION.fullmatch(top[0]) if top else None
        self.dialect, rows, self.header, *_ = self._choose(top[:_SAMPLE_LINES], one_column)
        if self.header:
            self.titles = rows[: rows.index(self.header)]
        else:
            above = rows[:_HEADER_SEARCH_ROWS] if self.dialect.width > 1 else []
            self.titles = list(takewhile(lambda row: is_title(row.cells), above))
        self.sample = rows[len(self.titles) + bool(self.header) :]
        heading = [*self.titles, self.header]
        self._last_above = max([bool(self._declared), *(row.line for row in heading if row)])

    @property
    def title_notice(self) -> str:
        first, last = self.titles[0].line, self.titles[-1].line
        lines = f"line {first}" if first == last else f"lines {first} to {last}"
        return f"{self.name}: skipping {lines} as a title."

    def text(self, written: str) -> str:
        """A corpus cell's text on one line. Quotation marks stay if they may mark speech."""
        if '"' not in written:
            return written
        text = Cell.parse(written).text
        is_quoting = self._quotes_cells or any(sign in text for sign in '"\t\n')
        return text.replace("\n", " ") if is_quoting else written

    @cached_property
    def _quotes_cells(self) -> bool:
        """Whether a spreadsheet quoted the cells. In TSV they are more often those of speech."""
        if self.dialect.is_csv or (self.header and self.header.written[0].startswith('"')):
            return True
        cells = [Cell.parse(cell) for row in self.sample for cell in row.written if cell]
        # A spreadsheet quotes all its text, or just the cells that hold one of these.
        as_needed = all(cell.is_quoted == bool(set(cell.text) & set(',"\t\n')) for cell in cells)
        quoted = sum(cell.is_quoted for cell in cells)
        return quoted > 2 and (as_needed or quoted == len(cells))

    def blocks(self) -> Iterator[list[Row]]:
        """All rows, titles and header included, as they arrive."""
        return self.dialect.rows(self._blocks, self.name)

    def __iter__(self) -> Iterator[Row]:
        return filter(self.is_data, chain.from_iterable(self.blocks()))

    def is_data(self, row: Row) -> bool:
        """Whether the row is no title or header. Raises for a CSV row with too many cells."""
        _, is_csv, width = self.dialect
        repeats_header = self.header and width > 1 and row.written == self.header.written
        if row.line <= self._last_above or repeats_header:
            return False
        if is_csv and len(row.written) > width and any(row.cells[width:]):
            raise NmtkitError(
                f"{self.name}, line {row.line}: this row has {len(row.written)} cells, and the "
                f"table has {width}. Put double quotes around a cell that holds "
                f"{self.dialect.separator_name}."
            )
        return True

    def _choose(self, lines: list[str], one_column: bool) -> _Layout:
        if self._declared:
            return self._read(["", *lines[1:]], self._declared[1], self._declared[1] != "\t")
        named_csv = ".csv" in self._suffixes
        tabs = self._read(lines, "\t", is_csv=False)
        if one_column and ".tsv" in self._suffixes:
            return tabs
        others = (self._read(lines, separator, is_csv=True) for separator in ",;")
        best, second = sorted(others, key=lambda each: -each.evidence)
        if tabs.evidence and tabs.evidence >= best.evidence + named_csv * (not tabs.header):
            return tabs
        if not best.evidence:
            if one_column and named_csv and any(map(_is_unspaced, best.rows + second.rows)):
                raise self._unclear("it has one column or several")
            return self._read(lines, "\t", is_csv=named_csv)
        if best.evidence == second.evidence:
            raise self._unclear("commas or semicolons separate its columns")
        if one_column and not best.header and 2 * best.unspaced <= best.regular:
            if named_csv:
                raise self._unclear(f"{best.dialect.separator_name} separates columns or is text")
            return tabs
        return best

    def _read(self, lines: list[str], separator: str, is_csv: bool) -> _Layout:
        rows: list[Row] = []
        with suppress(NmtkitError):  # The separator is wrong, or the sample ends within a cell.
            for block in Dialect(separator, is_csv).rows([lines], self.name):
                rows += (row for row in block if row.filled)
        header = self._header(rows[:_HEADER_SEARCH_ROWS])
        widths = Counter(len(row.written) for row in rows)
        if header:
            width = len(header.written)
        elif (
            not is_csv and len(counts := {line.count("\t") for line in lines if line.strip()}) == 1
        ):
            width = counts.pop() + 1
        else:
            width = max(widths, key=lambda each: (widths[each], each), default=1)
        if separator == "\t":  # Prose has no tabs.
            regular = unspaced = sum(count for each, count in widths.items() if each > 1)
        else:
            fitting = [row for row in rows if len(row.written) == width > 1]
            regular, unspaced = len(fitting), sum(map(_is_unspaced, fitting))
            if regular and not header:  # The first row may be a header all the same.
                width = max(width, next(filter(lambda each: each > 1, widths)))
        return _Layout(Dialect(separator, is_csv, width), rows, header, regular, unspaced)

    def _header(self, rows: list[Row]) -> Row | None:
        """The first row that `is_header` accepts, with only titles (rows of few cells) above it."""
        headers, fullest = [], 0
        for row in rows:
            if fullest <= max(row.filled - 1, self._title_cells) and self._is_header(row.cells):
                headers.append(row)
                if row.filled > 1:
                    return row
            fullest = max(fullest, row.filled)
        return next(iter(headers), None)

    def _unclear(self, question: str) -> NmtkitError:
        return NmtkitError(
            f"Cannot tell from {self.name} whether {question}. "
            "Name the separator in a new first line: sep=, or sep=;"
        )


def _is_unspaced(row: Row) -> bool:
    return any(not cell.startswith(" ") or cell.startswith(' "') for cell in row.written[1:])


def kept_as_text(cell: str, quoted: bool) -> str:
    """The cell, with a leading `'` if a spreadsheet would read a formula, a number or a date.

    In a file whose cells are not `quoted`, a quotation mark would also swallow the cells after it.
    """
    opens_quotation = not quoted and cell.startswith('"')
    is_misread = cell.startswith(_FORMULA_STARTS) or opens_quotation or not has_letters(cell)
    return f"'{cell}" if cell and is_misread else cell
