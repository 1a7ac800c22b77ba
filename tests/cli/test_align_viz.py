import unicodedata
from html.parser import HTMLParser

import pytest
from rich.cells import cell_len

SOURCE = "Today the tired guest has found a key."
TARGET = "Heute hat der müde Gast einen Schlüssel gefunden."
HOSTILE = '<script>alert(1)</script> [bold]x[/bold] "><img src=x> {{7*7}} \x1b[2J \u202eabc'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("COLUMNS", "80")


@pytest.fixture
def draw(nmtkit, untrained_model, tmp_path):
    def run(source, target, *flags, model=untrained_model, **expectations):
        (tmp_path / "target").write_bytes(target.encode())
        flags += ("-m", model, "--target", tmp_path / "target", "--threads", 1)
        return nmtkit("align-viz", *flags, stdin=source, **expectations)

    return run


def map_rows(outcome):
    """The words of each line that has cells."""
    return [line.split() for line in outcome.lines if set(line) & set("·░▒▓█")]


def test_sentences_stand_above_a_row_for_each_word(draw):
    outcome = draw(SOURCE, TARGET)
    assert outcome.lines[1:3] == [SOURCE, TARGET]
    assert [row[0] for row in map_rows(outcome)] == TARGET.replace(".", " .").split()
    assert "\x1b" not in outcome.stdout
    assert outcome.stderr == ""


def test_a_trained_model_links_words_across_the_reordering(draw, trained_model):
    strongest = {row[0]: row[-1] for row in map_rows(draw(SOURCE, TARGET, model=trained_model))}
    expected = {"Gast": "guest", "Schlüssel": "key", "gefunden": "found"}
    assert expected.items() <= strongest.items()


def test_without_a_target_the_model_translates(nmtkit, draw, trained_model):
    flags = ("-m", trained_model, "--threads", 1)
    translation = nmtkit("translate", *flags, stdin=SOURCE).stdout
    own = nmtkit("align-viz", *flags, stdin=SOURCE)
    assert own.stdout == draw(SOURCE, translation, model=trained_model).stdout


def test_subwords_are_whole_characters(draw):
    rows = map_rows(draw("Tokyo", "東京 ñ", "--subwords"))
    assert [row[0] for row in rows] == ["東", "京", "ñ"]


def test_windows_files_and_decomposed_accents_give_the_same_maps(draw):
    saved = "\ufeff" + unicodedata.normalize("NFD", TARGET) + "\r\n"
    assert draw(SOURCE + "\r\n", saved).stdout == draw(SOURCE, TARGET).stdout


@pytest.mark.parametrize("width", [12, 31, 80])
def test_a_wide_map_is_cut_to_fit_and_loses_no_row(draw, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    words = [f"W{number}" for number in range(40)]
    outcome = draw(f"{SOURCE} 東京タワー {'x' * 29} " * 4, " ".join(words))
    assert max(map(cell_len, outcome.lines[3:])) <= width
    assert {row[0] for row in map_rows(outcome)} == set(words)


def test_colours_where_the_terminal_has_them(draw, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-256color")
    assert "\x1b[48;5;" in draw(SOURCE, TARGET).stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert map_rows(draw(SOURCE, TARGET))


def test_lines_without_a_map_say_why_and_keep_their_numbers(draw):
    outcome = draw(f"\nHello\n\n{'the ' * 1025}\nHello\n", "\n\nHallo\nder\nHallo\n")
    assert [line.split()[2] for line in outcome.lines if line.startswith("──")] == list("2345")
    reasons = [line for line in outcome.lines if line.startswith("No map")]
    for reason, cause in zip(reasons, ["translation", "source", "1,024 tokens"], strict=True):
        assert cause in reason
    assert len(map_rows(outcome)) == 1


def test_a_paragraph_is_drawn_by_sentence_if_the_sentences_pair_up(draw):
    outcome = draw(f"{SOURCE} " * 10, f"{TARGET} " * 10)
    assert outcome.lines.count(SOURCE) == outcome.lines.count(TARGET) == 10
    assert "Line 1, sentence 10" in outcome.stdout
    assert "sentence" not in draw(f"{SOURCE} " * 10, f"{TARGET} " * 9).stdout


def test_empty_input(draw, tmp_path):
    assert draw("", "").stdout == ""
    draw("", "", "-o", tmp_path / "page.html")
    assert "The input has no sentences." in Page(tmp_path / "page.html").texts


def test_page_needs_no_other_file_and_has_every_line_in_order(draw, corpus, tmp_path):
    sides = [
        (corpus / f"train.{side}").read_text("utf-8").splitlines()[:300] for side in ("en", "de")
    ]
    assert draw(*map("\n".join, sides), "-o", tmp_path / "page.html").stdout == ""
    page = Page(tmp_path / "page.html")
    expected = [sentence for pair in zip(*sides, strict=True) for sentence in pair]
    sentences = set(expected)
    assert [text for text in page.texts if text in sentences] == expected
    assert page.attributes.count(("class", "cells")) == 300
    assert all(value[0] == "#" for name, value in page.attributes if name in ("href", "src"))


def test_text_stays_text(draw, tmp_path):
    shown = HOSTILE.replace("\x1b", "\ufffd").replace("\u202e", "\ufffd")
    outcome = draw(HOSTILE, HOSTILE)
    assert outcome.lines[1:3] == [shown, shown]
    assert not set(outcome.stdout) & {"\x1b", "\u202e"}
    draw(HOSTILE, HOSTILE, "-o", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert page.texts.count(shown) == 2
    assert not {"script", "img"} & set(page.tags)


@pytest.mark.parametrize(
    ("source", "name", "flags", "message"),
    [
        ("a\nb\n", "page.html", [], "standard input has 2"),
        ("a\n", "page.html", ["-t", "fr"], "translates en-de"),
        ("a\n", "page.png", [], "page.html"),
    ],
)
def test_a_mistake_leaves_no_page(draw, tmp_path, source, name, flags, message):
    assert message in draw(source, "a\n", "-o", tmp_path / name, *flags, fails=True).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["target"]


@pytest.mark.parametrize("name", ["source", "target"])
def test_an_input_is_never_overwritten(draw, tmp_path, name):
    (tmp_path / "source").write_text("a\n")
    flags = ("--source", tmp_path / "source", "-o", tmp_path / name)
    assert "also an input" in draw("", "a\n", *flags, fails=True).stderr
    assert (tmp_path / name).read_text() == "a\n"
