"""Splitting lines of TSV or CSV into rows, whose cells are kept as they were written.

The csv module cannot say where a cell was, and would strip the quotation marks off speech.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from nmtkit.config.runtime import MAX_LINE_BYTES
from nmtkit.errors import NmtkitError

_BEFORE, _AFTER = "[ \ufeff]*+", "[ \r]*+"
_INSIDE = '(?:[^"]++|"")*+'
_QUOTED = re.compile(f'({_BEFORE})"({_INSIDE})"({_AFTER})')


class Cell(NamedTuple):
    before: str
    text: str
    after: str
    is_quoted: bool

    @classmethod
    def parse(cls, written: str) -> "Cell":
        """A row's first cell may hold a byte-order mark, and its last the CR of a CRLF."""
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
                    elif may_go_on and _patterns(*self[:2]).unfinished.match(text, start):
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
        """The cells of the row at `start`, if its quoting is whole. `plain` is its first line."""
        cells, cell = [], _patterns(self.separator, self.is_csv).cell
        while found := cell.match(text, start):
            cells.append(found[1])
            if text[(start := found.end()) - 1] == "\n":
                if self.is_csv or len(cells) == self.width:
                    return cells
                return plain if len(plain) == self.width or len(cells) == 1 < len(plain) else cells
        return None


class _Patterns(NamedTuple):
    cell: re.Pattern[str]  # With what ends it.
    unfinished: re.Pattern[str]  # A row whose last cell is still in quotes where the text ends.


@cache
def _patterns(separator: str, is_csv: bool) -> _Patterns:
    between = re.escape(separator)
    # In TSV, a tab and a line break between two quotation marks are those of separate rows.
    inside = _INSIDE if is_csv else '(?:(?:[^"\t]++|"")*+|(?:[^"\n]++|"")*+)'
    cell = f'(?:{_BEFORE}"{inside}"{_AFTER}|(?!{_BEFORE}")[^{between}\n]*+)'
    return _Patterns(
        re.compile(f"({cell})[{between}\n]"),
        re.compile(rf'(?:{cell}{between})*+{_BEFORE}"{inside}\Z'),
    )
