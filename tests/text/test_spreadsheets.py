import pytest

from nmtkit.text.tables import kept_as_text


@pytest.mark.parametrize("quoted", [False, True])
def test_only_what_a_spreadsheet_would_misread_is_marked(quoted):
    for cell in "=A1", "+x", "- Ja", "@home", "1/2", "007":
        assert kept_as_text(cell, quoted) == f"'{cell}"
    for cell in "", "a = b", "3 Männer", "東京":
        assert kept_as_text(cell, quoted) == cell
    assert kept_as_text('"Ja', quoted) == ('"Ja' if quoted else "'\"Ja")
