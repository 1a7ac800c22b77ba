import pytest

from nmtkit import NmtkitError
from nmtkit.text.glossary import Glossary

TERMS = {
    "bank": "Ufer",
    "bank account": "Konto",
    "account number list": "Liste",
    "US": "USA",
    "C++": "C++",
    "猫": "cat",
}


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("The Bank, a banker and banks", ["Ufer"]),
        ("a bank  account", ["Konto"]),
        ("a bank account number list", ["Ufer", "Liste"]),
        ("Tell us of the US", ["USA"]),
        ("C++ and C", ["C++"]),
        ("黒い猫です", ["cat"]),
    ],
)
def test_whole_words_match_longest_first(text, targets):
    assert [term.target for term in Glossary(TERMS).find(text)] == targets


def test_a_file_from_a_spreadsheet_reads_as_a_clean_one(tmp_path):
    (path := tmp_path / "terms.tsv").write_bytes(
        '\ufeff# Terms\r\n"bank"\t Ufer \tnote\r\n\t\t\r\n"5"" disk"\tDiskette'.encode()
    )
    assert Glossary.from_file(path).terms == {"bank": "Ufer", '5" disk': "Diskette"}


@pytest.mark.parametrize("second", ["bank,Ufer", "river\t", "bank\tBank"])
def test_a_bad_line_is_named(tmp_path, second):
    (path := tmp_path / "terms.tsv").write_text(f"bank\tUfer\n{second}\n")
    with pytest.raises(NmtkitError, match=r"terms\.tsv, line 2"):
        Glossary.from_file(path)
