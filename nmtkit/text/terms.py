"""Reading a table of terms and their translations, for a glossary or a dictionary."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from nmtkit.errors import NmtkitError
from nmtkit.plural import counted
from nmtkit.text.headings import Headings
from nmtkit.text.lines import read_blocks
from nmtkit.text.tables import Table
from nmtkit.text.tokenizer import normalize

Languages = tuple[str | None, str | None]  # Source and target, if known.

notices = logging.getLogger(__name__)


def read_terms(
    path: Path, encoding: str, languages: Languages, space_divides: bool = False
) -> Iterator[tuple[int, str, str]]:
    """Each row's line number, source term and target term. Other columns are notes.

    With `space_divides`, a line of just two words needs no separator.
    """
    headings = Headings(languages)
    blocks = (list(map(_without_comment, block)) for block in read_blocks(path, encoding))

    def is_title(cells: list[str]) -> bool:
        is_entry = space_divides and len(cells) == 1 and len(cells[0].split()) == 2
        return not (is_entry or any(cells[1:]))

    table = Table(path, blocks, headings.columns, is_title=is_title)
    first, second = headings.columns_of(table) or (0, 1)
    if table.titles:
        notices.info(table.title_notice)
    partial_rows = []
    for row in table:
        cells = list(map(normalize, row.cells))
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if space_divides and len(cells) == 1 and len(words := cells[0].split()) == 2:
            cells = words
        cells += [""] * max(first, second)
        if cells[first] and cells[second]:
            yield row.line, cells[first], cells[second]
        elif table.header and table.header.filled > 2 and len(row.written) > 1:
            partial_rows.append(row.line)  # Of several languages, a term may have only some.
        else:
            raise NmtkitError(
                f"{table.name}, line {row.line}: expected a source term, "
                f"{table.dialect.separator_name} and a target term."
            )
    if partial_rows:
        notices.info(
            f"{table.name}: skipping {counted(len(partial_rows), 'row')} without both terms, "
            f"first at line {partial_rows[0]}."
        )


def _without_comment(line: str) -> str:
    """The commas of a comment must not count towards the file's separator."""
    return "" if line.startswith("#") and not re.search(r"\t|[,;]\S", line) else line
