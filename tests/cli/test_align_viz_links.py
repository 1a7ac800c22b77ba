import json

import pytest

from nmtkit.align import links as attention_links

SOURCE = "Today the tired guest has found a key."
TARGET = "Heute hat der müde Gast einen Schlüssel gefunden."


@pytest.fixture
def align(nmtkit, trained_model, tmp_path):
    def run(source, target, *flags, gold=None, model=trained_model, **expectations):
        for name, text in {"target": target, "gold": gold}.items():
            if text is not None:
                (tmp_path / name).write_bytes(text.encode())
                flags += (f"--{name}", tmp_path / name)
        flags = ("-m", model, "--format", "pharaoh", "--threads", 1, *flags)
        return nmtkit("align-viz", *flags, stdin=source, **expectations)

    return run


@pytest.fixture(scope="module")
def texts(corpus):
    return [(corpus / f"test.{side}").read_text("utf-8") for side in ("en", "de")]


@pytest.fixture(scope="module")
def reverse_model(nmtkit, corpus, tmp_path_factory):
    """With other subwords than the forward model."""
    folder = tmp_path_factory.mktemp("reverse")
    splits = "--trainpref", corpus / "train", "--validpref", corpus / "valid", "--threads", 1
    nmtkit(
        "preprocess",
        "-s",
        "de",
        "-t",
        "en",
        *splits,
        "--vocab-size",
        900,
        "--destdir",
        folder / "data",
    )
    nmtkit(
        *("train", folder / "data", "--save-dir", folder / "run", "--width", 64, "--threads", 1),
        *("--encoder-layers", 2, "--decoder-layers", 2, "--max-tokens", 512, "--max-update", 600),
    )
    return folder / "run"


def link_sets(outcome):
    return [set(line.split()) for line in outcome.lines]


def test_links_follow_the_reordering(align, reverse_model):
    for flags in (), ("--reverse-model", reverse_model):
        [links] = link_sets(align(SOURCE, TARGET, *flags))
        assert {"2-3", "3-4", "5-7", "7-6"} <= links


def test_a_line_has_the_same_links_alone_in_a_batch_and_in_a_worker(align, texts, monkeypatch):
    together = align(*texts).lines
    assert len(together) == 40
    for number in 1, 17, 40:
        assert align(*texts, "--lines", number).lines == [together[number - 1]]
    monkeypatch.setattr(attention_links, "BLOCK_LINES", 4)
    assert align(*texts, "--threads", 2).lines == together


def test_own_translations_get_the_links_that_translate_prints(nmtkit, align, texts, trained_model):
    printed = nmtkit("translate", "-m", trained_model, "--print-alignment", stdin=texts[0])
    assert align(texts[0], None).lines == [line.split(" ||| ")[1] for line in printed.lines]


def test_every_line_keeps_its_place(align):
    outcome = align(f"\nthe\n{'the ' * 1025}\nthe", "der\n\nder\nder")
    assert outcome.lines == ["", "", "", "0-0"]
    assert "1,024 tokens on a side: 1, first at line 3" in outcome.stderr


def test_heuristics_lie_between_intersection_and_union(align, texts, reverse_model):
    ways = "intersection", "grow-diag-final-and", "union"
    flags = "--reverse-model", reverse_model, "--symmetrize"
    fewest, grown, most = (link_sets(align(*texts, *flags, way)) for way in ways)
    for line, own in enumerate(link_sets(align(*texts))):
        assert fewest[line] <= own & grown[line] <= own | grown[line] <= most[line]
    assert fewest != grown != most


def test_a_layer_links_every_target_word_once(align):
    found = {
        align(SOURCE, TARGET, "--layer", 2, *flags).stdout
        for flags in ([], ["--head", 1], ["--step", "reading"])
    }
    assert len(found) > 1
    assert all(sorted(link[2] for link in line.split()) == list("01234567") for line in found)


@pytest.mark.parametrize(
    ("gold", "flags"),
    [
        ("0-0\n0?0 1-0\n", []),
        ("\ufeff0-0\r\n0p0\t1-0 ", []),
        ("1-1\n1?1 2-1\n", ["--gold-from-one"]),
        ("0-0\n0?0 0-1\n", ["--gold-swapped"]),
    ],
)
def test_gold_links_are_scored(align, gold, flags):
    # The second line has too many tokens to get links, so its sure link is missed.
    texts = f"the\nthe {'é' * 1025}\n", "der\nder\n"
    scores = json.loads(align(*texts, "--json", *flags, gold=gold).stdout)
    assert scores.items() >= {"aer": 33.33, "precision": 100, "recall": 50, "lines": 2}.items()
    outcome = align(*texts, *flags, gold=gold)
    assert outcome.lines == ["0-0", ""]
    assert "AER 33.33, precision 100.00, recall 50.00" in outcome.stderr


@pytest.mark.parametrize(
    ("gold", "flags", "message"),
    [
        ("0-0\n1-1\n", [], "gold, line 2: the link 1-1 does not fit"),
        ("0-0\n0-0\n", ["--gold-from-one"], "line 1: the link 0-0 does not fit"),
        ("0-0\n0 0 S\n", [], "gold, line 2: '0' is not a link"),
        ("0-0\n", [], "gold has 1"),
        ("0-0\n0-0\n", ["--subwords"], "--subwords"),
        (None, ["--subwords"], "--subwords"),
        (None, ["--json"], "--gold"),
        (None, ["--symmetrize", "union"], "Add --reverse-model"),
        (None, ["--layer", 3], "at most 2"),
        (None, ["--head", 1], "--layer"),
        (None, ["--lines", "2-1"], "--lines takes"),
        (None, ["--lines", "3"], "ends at line 2"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(align, tmp_path, gold, flags, message):
    outcome = align("a\nb\n", "a\nb\n", "-o", tmp_path / "links", *flags, gold=gold, fails=True)
    assert message in outcome.stderr
    assert not (tmp_path / "links").exists()


def test_a_json_file_gets_the_scores_and_not_a_page(nmtkit, untrained_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("the\n")
    (tmp_path / "gold").write_text("0-0\n")
    command = "align-viz", "-m", untrained_model, "-i", "text", "--target=text", "--gold=gold"
    printed = nmtkit(*command, "--json", "-o", "page.html").stdout
    assert nmtkit(*command, "--json", "-o", "scores.json").stdout == ""
    assert json.loads((tmp_path / "scores.json").read_text()) == json.loads(printed)


def test_no_bar_is_drawn_through_links_on_a_terminal(on_terminal, untrained_model, tmp_path):
    (text := tmp_path / "text").write_text("the\n")
    flags = "-m", untrained_model, "-i", text, "--target", text, "--format=pharaoh"
    shown = on_terminal("align-viz", *flags)
    assert shown.startswith(b"0-0\r\n")
    assert b"Aligning" not in shown


def test_the_reverse_model_must_translate_the_other_way(align, trained_model):
    stderr = align("a", "a", "--reverse-model", trained_model, fails=True).stderr
    assert "--reverse-model" in stderr
    assert "not de-en" in stderr


def test_t5_links_are_close_to_the_gold_ones(nmtkit, real_data, t5_small):
    files = {"--source": "dev.en", "--target": "dev.fr", "--gold": "dev.align"}
    flags = [f"{flag}={real_data / 'hansards' / name}" for flag, name in files.items()]
    outcome = nmtkit("align-viz", "-m", t5_small, "-t", "fr", "--json", *flags)
    assert json.loads(outcome.stdout)["aer"] < 7
