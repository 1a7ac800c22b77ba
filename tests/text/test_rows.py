import csv
import io
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmtkit.errors import NmtkitError
from nmtkit.text.tables import Cell, Dialect


def split(dialect, text, block_lines=100):
    lines = text.removesuffix("\n").split("\n")
    blocks = [lines[n : n + block_lines] for n in range(0, len(lines), block_lines)]
    return list(chain.from_iterable(dialect.rows(blocks, "table")))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    rows=st.lists(st.lists(st.text('a ,;"\n', max_size=5), min_size=3, max_size=3), min_size=1),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block_lines=st.integers(1, 4),
)
def test_what_the_csv_module_writes_is_read_back(rows, separator, quoting, block_lines):
    csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    found = split(Dialect(separator, separator != "\t", 3), file.getvalue(), block_lines)
    assert [[Cell.parse(cell).text for cell in row.written] for row in found] == rows
    assert "".join(separator.join(row.written) + "\n" for row in found) == file.getvalue()


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    rows=st.lists(st.lists(st.text('a "', max_size=4), min_size=2, max_size=2), min_size=1),
    block_lines=st.integers(1, 4),
)
def test_no_quotation_mark_joins_the_rows_of_plain_tsv(rows, block_lines):
    text = "".join("\t".join(row) + "\n" for row in rows)
    assert [row.written for row in split(Dialect("\t", False, 2), text, block_lines)] == rows


@pytest.mark.parametrize("ending", ['"open\nto the end', '"closed" too soon'])
def test_broken_quoting_is_named_by_its_line(ending):
    with pytest.raises(NmtkitError, match="table, line 3: a quoted cell"):
        split(Dialect(",", True), f'a,"two\nlines"\nb,{ending}')
