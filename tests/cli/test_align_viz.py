import unicodedata
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread
from rich.cells import cell_len

SOURCE = "Today the tired guest has found a key."
TARGET = "Heute hat der müde Gast einen Schlüssel gefunden."
HOSTILE = '</script><script>alert(1)</script> [bold]x $x$ "><img src=x> {{7*7}} \x1b[2J \u202eabc'
SHOWN = HOSTILE.replace("\x1b", "\ufffd").replace("\u202e", "\ufffd")
HEBREW = "האורח העייף מצא מפתח."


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
    assert "48;5;" in draw(SOURCE, TARGET).stdout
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


def test_empty_input(draw):
    assert draw("", "").stdout == ""


def test_text_stays_text_in_the_terminal(draw):
    outcome = draw(HOSTILE, HOSTILE)
    assert outcome.lines[1:3] == [SHOWN, SHOWN]
    assert not set(outcome.stdout) & {"\x1b", "\u202e"}


def test_a_right_to_left_label_does_not_turn_its_row_around(draw):
    assert all(row[0].endswith("\u200e") for row in map_rows(draw(SOURCE, HEBREW[:-1])))


def test_gold_links_are_overlaid(draw, trained_model, tmp_path):
    (tmp_path / "gold").write_text("3-4 0-7 1?6")
    outcome = draw(SOURCE, TARGET, "--gold", tmp_path / "gold", model=trained_model)
    rows = {line.split()[0]: line[10:26] for line in outcome.lines[-12:-4]}
    signs = rows["Gast"][6], rows["gefunden."][0], rows["Schlüssel"][2], rows["müde"][4]
    assert signs == ("+", "o", "?", "x")
    assert outcome.lines[-1].startswith("All lines: AER ")
    assert "recall 50.00" in outcome.lines[-1]


def test_a_model_needs_attention(draw, any_checkpoint, tmp_path):
    any_checkpoint.save(tmp_path / "model")
    attends = any_checkpoint.config.attends
    outcome = draw("the key", "der Gast", model=tmp_path / "model", fails=not attends)
    assert len(map_rows(outcome)) == 2 if attends else "has no attention" in outcome.stderr


def test_svg_has_the_words_as_text(draw, tmp_path):
    draw(f"{SOURCE}\n{HEBREW}\n\n", "$x$ <b>\x1b\n東京\nHallo\n", "-o", tmp_path / "maps.svg")
    texts = {node.text for node in ElementTree.parse(tmp_path / "maps.svg").findall(".//{*}text")}
    expected = {SOURCE, "guest", "$x$ <b>\ufffd", "東", f"\u202b{HEBREW}\u202c", "Line 3"}
    assert expected <= texts


def test_png_draws_real_glyphs_or_says_which_it_lacks(draw, tmp_path):
    pictures = []
    for letter in "東京":
        if "No font" in draw("a", letter, "-o", tmp_path / "map.png").stderr:
            pytest.skip("Install a Japanese font.")
        pictures.append(imread(tmp_path / "map.png")[:110])  # The sentences.
    assert not np.array_equal(*pictures)
    assert (
        "No font here has \U00013000" in draw("a", "\U00013000", "-o", tmp_path / "map.png").stderr
    )


@pytest.mark.parametrize(
    ("source", "name", "flags", "message"),
    [
        ("a\nb\n", "page.html", [], "standard input has 2"),
        ("a\n", "page.html", ["-t", "fr"], "translates en-de"),
        ("a\n", "page.jpg", [], "page.png"),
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


def test_too_many_lines_for_a_picture(draw, tmp_path):
    assert "--lines" in draw("a\n" * 51, "a\n" * 51, "-o", tmp_path / "map.png", fails=True).stderr


@pytest.fixture
def page_of(draw, open_page, trained_model, tmp_path):
    def load(source, target, *flags):
        path = tmp_path / "page.html"
        draw(source, target, "-o", path, *flags, model=trained_model)
        return open_page(path)

    return load


def texts(page, selector):
    page.wait_for_selector("body[aria-busy=false]")
    return page.locator(selector).all_text_contents()


def test_page_steps_through_the_sentences(page_of):
    page = page_of(f"{SOURCE}\n\nthe key\nHello\n", f"{TARGET}\n\nder Schlüssel\n\n")
    assert texts(page, "#target") == [f"{TARGET} "]
    page.keyboard.press("ArrowRight")
    assert texts(page, "#place, #rows bdi") == ["Line 3", "der", "Schlüssel"]
    page.reload()
    assert texts(page, "#place") == ["Line 3"]
    page.click("#next")
    assert texts(page, "#readout") == ["No map: the translation is empty."]
    assert page.is_disabled("#next")
    page.fill("#find", "MÜDE")
    page.press("#find", "Enter")
    assert texts(page, "#place") == ["Line 1"]


def test_pointing_at_a_word_shows_its_links(page_of):
    page = page_of(SOURCE, TARGET)
    page.hover("#target span:text-is('gefunden')")
    assert "found" in texts(page, "#source .lit")
    page.hover("#source span:text-is('guest')")
    assert texts(page, "#readout bdi")[:2] == ["guest", "Gast"]
    assert page.locator("#threads path").count() > 0


def test_find_says_what_it_found(page_of):
    page = page_of("a key\nthe guest\nthe key\n", "a\nb\nc\n")
    for wanted, said in ("key", ["2 of 2", "Line 3"]), ("cat", ["Not found", "Line 3"]):
        page.fill("#find", wanted)
        page.press("#find", "Enter")
        assert texts(page, "#found, #place") == said


def test_a_click_pins_a_word_through_every_layer(page_of):
    page = page_of(SOURCE, TARGET)
    page.click("#target span:text-is('Gast')")
    page.hover("#source span:text-is('key')")
    page.select_option("#layer", "1")
    assert texts(page, "#texts .pointed") == ["Gast"]
    page.click("#rows bdi:text-is('Gast')")
    page.hover("#source span:text-is('key')")
    assert texts(page, "#texts .pointed") == ["key"]


def test_keys_reach_every_words_links(page_of):
    page = page_of(f"{SOURCE}\nthe key", f"{TARGET}\nder Schlüssel")
    texts(page, "#place")
    page.focus("#grain")
    for key in "Tab", *["ArrowRight"] * 3:
        page.keyboard.press(key)
    assert texts(page, "#readout bdi")[:2] == ["guest", "Gast"]
    page.keyboard.press("ArrowDown")
    assert texts(page, "#texts .pointed") == ["Gast"]
    for key in "Escape", "ArrowRight":
        page.keyboard.press(key)
    assert texts(page, "#place, .pointed") == ["Line 2"]


@pytest.mark.parametrize("width", [420, 1100])
def test_a_long_map_scrolls_by_key_and_keeps_its_labels_in_sight(page_of, width):
    long = [" ".join([text[:-1]] * 9) for text in (SOURCE, TARGET)]
    page = page_of(*(f"{text}\na" for text in long))
    page.set_viewport_size({"width": width, "height": 600})
    texts(page, "#place")
    page.press("#scroll", "ArrowRight")
    page.wait_for_function("() => byId('scroll').scrollLeft > 0")
    assert texts(page, "#place") == ["Line 1"]
    page.evaluate("scrollTo(0, 1e5); byId('scroll').scrollTo(1e5, 1e5)")
    corner = page.locator("#cells").bounding_box()
    page.mouse.click(corner["x"] + corner["width"] - 5, corner["y"] + corner["height"] - 5)
    assert texts(page, "#map .pointed") == ["key", "gefunden"]
    for selector in "#columns .pointed bdi", "#rows .pointed bdi", "#readout":
        box = page.locator(selector).bounding_box()
        assert 0 <= box["x"] <= width - box["width"] and 0 <= box["y"] <= 600 - box["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_after_back_the_menus_and_the_map_agree(page_of):
    page = page_of("a\nTokyo", "a\n東京 Schlüsselbund")
    page.click("#next")
    page.select_option("#grain", "subwords")
    page.select_option("#layer", "2")
    before = texts(page, "#place, #rows bdi"), page.inner_html("#cells")
    page.goto("about:blank")
    page.go_back()
    assert (texts(page, "#place, #rows bdi"), page.inner_html("#cells")) == before
    assert (page.input_value("#grain"), page.input_value("#layer")) == ("subwords", "2")


@pytest.mark.parametrize(("head", "step"), [(0, "writing"), (3, "reading")])
def test_page_has_the_attention_that_the_flags_give(page_of, draw, trained_model, head, step):
    page = page_of("the tired guest", "der müde Gast")
    for name, value in {"layer": 2, "head": head, "step": step}.items():
        page.select_option(f"#{name}", str(value))
    texts(page, "#place")
    shares = np.array(page.evaluate("shown.shares.map(row => [...row])"))
    flags = "--layer", 2, "--step", step, *(["--head", head] if head else [])
    rows = map_rows(draw("the tired guest", "der müde Gast", *flags, model=trained_model))
    shades = ["".join(row[1:]).replace("·", "··")[:6:2] for row in rows]
    levels = np.array([list(map("·░▒▓█".index, row)) for row in shades])
    np.testing.assert_allclose(shares / 25, levels, atol=0.6)


def test_page_does_not_call_one_layers_links_the_alignment(page_of):
    page = page_of("the key", "der Schlüssel", "--layer", 2)
    assert texts(page, "#layer option")[0] == "Links from layer 2"


def test_page_switches_to_subwords_and_overlays_gold(page_of, tmp_path):
    (tmp_path / "gold").write_text("0-0")
    page = page_of("Tokyo", "東京", "--gold", tmp_path / "gold")
    assert texts(page, "#rows bdi") == ["東京"]
    assert page.locator("#cells .right").count() == 1
    assert "AER 0.00" in page.text_content("#score")
    page.select_option("#grain", "subwords")
    assert texts(page, "#rows bdi") == ["東", "京"]


def test_page_runs_right_to_left_text_from_the_right(page_of):
    page = page_of(HEBREW, TARGET)
    texts(page, "#place")
    for selector in "#source span", "#columns div":
        first, second = (page.locator(selector).nth(n).bounding_box()["x"] for n in (0, 1))
        assert first > second
    page.hover("#cells", position={"x": 3, "y": 3})
    assert texts(page, "#readout bdi") == ["Heute", "."]


def test_text_stays_text_on_the_page(page_of):
    page = page_of(f"{HOSTILE}\n<!--<script>", f"{HOSTILE}\n\n")
    assert texts(page, "#source, #target") == [f"{SHOWN} "] * 2
    assert page.locator("img").count() == 0
    page.click("#next")
    assert texts(page, "#source") == ["<!--<script>"]


def test_page_without_sentences(page_of):
    assert page_of("", "").text_content("#place") == "The input has no sentences."
