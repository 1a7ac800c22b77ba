"""One table in the forms that spreadsheets save, as a glossary, a corpus and `--column`."""

import csv
import io
import json
import re
from pathlib import Path

import pytest

from nmtkit.config.translation import FormatConfig
from nmtkit.errors import NmtkitError
from nmtkit.jobs.records import read_records
from nmtkit.prepare.corpora import ParallelText
from nmtkit.text.glossary import Dictionary, Glossary
from nmtkit.text.lines import read_blocks

EN_DE = "en", "de"
PAIRS = [
    ("Hello, world", "Hallo, Welt"),
    ('Say "yes"; go', 'Sag "ja"; geh'),
    ("two\nlines", "zwei\nZeilen"),
    ("English", "Englisch"),
    ("tired", "müde"),
]
ONE_LINE = [tuple(side.replace("\n", " ") for side in pair) for pair in PAIRS]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(rows, name="table.csv", encoding="utf-8-sig", **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return typed(text.getvalue(), name, encoding)


def typed(text, name="typed", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


def terms(path, languages=EN_DE):
    return list(Glossary.from_file(path, "utf-8", languages).terms.items())


def pairs(path, languages=EN_DE):
    return list(ParallelText.find(str(path), languages, "utf-8"))


def column(path, name):
    blocks, layout = read_blocks(path, verbatim=True), FormatConfig(column=name)
    records = [each for block in read_records(path, blocks, layout, EN_DE, False) for each in block]
    assert "".join(each.with_text(each.text) + "\n" for each in records) == (
        path.read_bytes().decode()
    )
    return [each.text for each in records if each.text]


@pytest.mark.parametrize("name", ["table.csv", "table.txt"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("titles", [None, [], [["Terms, 2024", "", ""], [], ["By", "Ann", ""]]])
def test_every_form_gives_the_same_text(name, quoting, separator, titles):
    rows = PAIRS
    if titles is not None:
        rows = [*titles, ["id", "German", "English"], *(["1,5", de, en] for en, de in PAIRS)]
    path = saved(rows, name, delimiter=separator, quoting=quoting)
    assert terms(path) == pairs(path) == ONE_LINE
    for each in ["1"] if titles is None else ["3", "en", "english", "Englisch"]:
        assert column(path, each) == [en for en, _ in PAIRS]


@pytest.mark.parametrize(
    "header",
    [
        "de\ten",
        " DE \tEN-us",
        "deu_Latn\teng_Latn",
        "Deutsch\tEnglisch",
        "allemand\tanglais",
        "German (Austria)\tEnglish (US)",
        "text_de\ttext_en",
        "Source (German)\tTarget (English)",
        "Target term\tSource term",
        "Translation\tEnglish",
        "German\tTranslation",
    ],
)
def test_a_header_says_which_column_is_which(header):
    path = typed(f"{header}\nUfer\tbank\n")
    assert terms(path) == pairs(path) == [("bank", "Ufer")]


@pytest.mark.parametrize(
    "first",
    ["it\tes", "German\tDeutsch", "source\tQuelle", "cat\tKatze", "In English\tAuf Deutsch"],
)
def test_a_pair_that_looks_a_little_like_a_header_is_kept(first):
    path = typed(f"{first}\nbank\tUfer\n")
    assert terms(path) == pairs(path) == [tuple(first.split("\t")), ("bank", "Ufer")]


def test_codes_in_the_data_make_no_header():
    path = typed("source_language,to,source,target\nen,de,bank,Ufer\n")
    assert pairs(path) == [("bank", "Ufer")]
    with pytest.raises(NmtkitError, match="no column 'en'"):
        column(path, "en")
    assert column(typed("1\tDog\n2\tCat\nde\tEnglish\n"), "2") == ["Dog", "Cat", "English"]


@pytest.mark.parametrize("header", ["key,English", "fr,de", "Target,Source"])
def test_a_numbered_column_keeps_a_header_of_languages(header):
    assert column(typed(f"{header}\n1,Dog\n"), "2") == ["Dog"]


def test_the_languages_choose_among_several_columns():
    path = typed("id;en;Portuguese (Portugal);pt-BR;fr\n1;bus;autocarro;ônibus;\n2;cat;;;chat\n")
    assert terms(path, ("en", "pt-BR")) == [("bus", "ônibus")]
    assert terms(path, ("pt-PT", "en")) == [("autocarro", "bus")]
    assert terms(path, ("fr", "en")) == [("chat", "cat")]
    for target in "pt", None:
        with pytest.raises(NmtkitError, match=r"could each be the target.*-t"):
            terms(path, ("en", target))
    path = typed("id,German,English\n1,Ufer,bank\n")
    assert terms(path, ("en", None)) == terms(path, (None, "de")) == [("bank", "Ufer")]
    assert terms(path, (None, None)) == [("Ufer", "bank")]


def test_one_language_may_be_on_both_sides():
    path = typed("Target (English)\tSource (English)\nright\twrong\n")
    assert pairs(path, ("en", "en")) == [("wrong", "right")]
    assert pairs(typed("en-GB,en-US\nlift,elevator\n"), ("en-US", "en-GB")) == [
        ("elevator", "lift")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("English\tFrench\nbank\trive\n", "line 1: the header 'English, French' does not name"),
        ("a,b;c\nd;e,f\n", "whether commas or semicolons"),
        ("en,de\nbank,Ufer\nyes, please,ja\n", "line 3: this row has 3 cells"),
        ('en,de\n"two\nlines",zwei\nbank\n', "line 4: expected"),
        ("en,de,de\na,b,c\n", "could each be the target"),
    ],
)
def test_what_is_unclear_is_refused(text, message):
    for read in terms, pairs:
        with pytest.raises(NmtkitError, match=message):
            read(typed(text))


def test_a_first_line_may_name_the_separator():
    path = typed("sep=;\na,b;c\nd;e,f\n")
    assert terms(path) == pairs(path) == [("a,b", "c"), ("d", "e,f")]
    assert column(path, "1") == ["a,b", "d"]


def test_the_commas_of_prose_divide_nothing():
    prose = ["Hello, world", "Yes, please"]
    for name in "table.tsv", "table.txt":
        assert column(typed("\n".join([*prose, ""]), name), "1") == prose
    assert column(saved([[each] for each in prose]), "1") == prose
    assert column(typed("\n".join(["text", *prose, ""])), "text") == prose
    with pytest.raises(NmtkitError, match="whether a comma separates columns or is text"):
        column(typed("\n".join(prose), "table.csv"), "1")
    with pytest.raises(NmtkitError, match="one column or several"):
        column(typed("Title\nBy Ann\nDog,1\n", "table.csv"), "1")
    assert pairs(typed("Hello, world;Hallo, Welt\n")) == [("Hello, world", "Hallo, Welt")]


def test_excels_quotes_around_commas_are_not_speech():
    path = typed('"Yes, go"\t"Ja, geh"\nbank\tUfer\n"No, stay"\tBleib\n')
    assert pairs(path) == [("Yes, go", "Ja, geh"), ("bank", "Ufer"), ("No, stay", "Bleib")]


def test_a_dictionary_may_have_spaces_or_be_a_table():
    words = {"dog": "Hund", "1,5": "1.5", "cat": "Katze"}
    for text in "dog Hund\n1,5 1.5\ncat\tKatze\n", 'de,en\nHund,dog\n1.5,"1,5"\nKatze,cat\n':
        assert Dictionary.from_file(typed(text), "utf-8", EN_DE).words == words


def test_preprocess_finds_a_csv_file_and_names_its_title_once(nmtkit):
    saved([["Corpus"], ["German", "English"], *(pair[::-1] for pair in PAIRS)], "train.csv")
    said = nmtkit("preprocess", "-s", "en", "-t", "de", "--trainpref=train", "--testpref=train")
    assert "Read 5 pairs" in said.stderr
    assert said.stderr.count("train.csv: skipping line 1 as a title") == 2  # For each use.
    sources = Path("data-bin/test.en-de.source.txt").read_text().splitlines()
    assert sources == [en for en, _ in ONE_LINE]


@pytest.mark.parametrize("to_file", [False, True])
def test_translate_changes_only_the_cells_of_its_column(nmtkit, trained_model, corpus, to_file):
    sources = (corpus / "test.en").read_text().splitlines()[:3]
    translate = "translate", "-m", trained_model
    targets = nmtkit(*translate, stdin="\n".join(sources)).lines
    table = '\ufeffTitle;;\r\nid;English;note\r\n1;{};"a\r\nb\x0c"\r\n\r\n2; "{}\n{}" ;1,50\r\n'
    path = typed(table.format(*sources), "table.csv")
    if to_file:
        nmtkit(*translate, "--column=2", "-i", path, "-o", "out.csv")
        written = Path("out.csv").read_bytes().decode()
    else:
        written = nmtkit(*translate, "--column=en", stdin=path.read_bytes()).stdout
    assert written == table.format(*targets)


def test_a_translation_is_quoted_if_it_holds_the_separator(nmtkit, trained_model):
    typed("de;en\nKind, Gör;child\n", "terms.csv")
    options = "translate", "-m", trained_model, "--glossary=terms.csv", "--column=1"
    [[text, number]] = csv.reader(nmtkit(*options, stdin="The child sleeps.,7\n").lines)
    assert "Kind, Gör" in text and number == "7"


def test_an_encoding_for_one_file_garbles_no_other(nmtkit, untrained_model):
    typed("café\n", "in", "windows-1252")
    translate = "translate", "-m", untrained_model, "-i", "in", "--format=jsonl", "--max-len-b=9"
    for encoding in "utf-8", "utf-8-sig", "utf-16", "windows-1252":
        options = *translate, "--glossary", typed("café\tCafé-Bar\n", "terms", encoding)
        given = "windows-1252"
        if encoding != given:
            said = nmtkit(*options, "--encoding", given, fails=True).stderr
            given = re.search(r"--encoding (\S+)", said)[1]
        line = json.loads(nmtkit(*options, "--encoding", given).stdout)
        assert line["source"] == "café" and "Café-Bar" in line["translation"]
    assert "tems, which does not" in nmtkit(*translate, "--encoding=tems=ascii", fails=True).stderr


def test_the_files_of_a_score_may_differ_in_encoding(nmtkit):
    line = "Das müde Kind schläft schön .\n"
    score = "score", "--json", "-r", typed(line, "ref", "windows-1252")
    said = nmtkit(*score, "--encoding=windows-1252", stdin=line, fails=True).stderr
    assert "--encoding windows-1252,-=utf-8" in said
    same = nmtkit(*score, "--encoding=ref=windows-1252", stdin=line).stdout
    typed(line, "ref")
    assert same == nmtkit(*score, stdin=line).stdout


@pytest.mark.parametrize(
    ("name", "lines"), [("2", ["1\tDog"]), ("en", ["Title", "id,English", '1,"Dog', '"'])]
)
def test_an_open_pipe_is_not_waited_for_once_a_row_is_whole(name, lines):
    def arrivals():
        yield from ([line] for line in lines)
        pytest.fail("It waited for more.")

    blocks = read_records(None, arrivals(), FormatConfig(column=name), EN_DE, live=True)
    assert next(each.text for block in blocks for each in block if each.text).strip() == "Dog"
