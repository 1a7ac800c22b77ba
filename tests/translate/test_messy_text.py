"""Text as people write it, through a published model and a trained one."""

import json
import re
import signal
from contextlib import contextmanager

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nmtkit import Translator
from nmtkit.checks.checker import Checker
from nmtkit.translate.segments import Segment


@pytest.fixture(scope="module")
def t5(t5_small):
    translators = {code: Translator(t5_small, target_lang=code) for code in ("de", "fr")}
    return lambda line, language="de": next(translators[language].stream([line]))[0]


@pytest.fixture(scope="module")
def trained(trained_model):
    return Translator(trained_model)


@pytest.fixture(scope="module")
def sources(corpus):
    return (corpus / "test.en").read_text().splitlines()


@pytest.mark.parametrize(
    ("language", "line", "pattern"),
    [
        ("de", "Open the door.", r"Öffnen? (Sie )?die Tür\."),
        ("de", "I live in Austria.", r"Ich lebe in Österreich\."),
        ("de", "Changes are saved.", r"Änderungen werden gespeichert\."),
        ("de", "The doctors are in Egypt.", r"Die Ärzte .* Ägypten\."),
        ("fr", "A naive man comes at Christmas.", r"Un homme naïf .* Noël\."),
        ("fr", "The doctor is called Lệ.", r"Le médecin .* Lệ\."),
        ("de", r"Do you really want to delete \"%s\"?", r'[\w ]+ \\"%s\\"[\w ]* löschen\?'),
        ("de", r"He said \"good morning\".", r'Er sagte \\"[gG]uten Morgen\\"\.'),
        ("fr", "The %s folder's %d files were deleted.", r"Les %2\$d fichiers du dossier %1\$s .*"),
        ("fr", "{}'s {} files were deleted.", r"Les fichiers \{1} de \{0} .*"),
        ("de", "%s has %d new messages.", r"%s hat %d neue Nachrichten\."),
        ("de", "If x<y and the result is>z, stop.", r"Wenn x<y und das Ergebnis .*"),
        ("de", "THE HOUSE IS RED: https://a.org/b", r"DAS HAUS IST ROT: https://a\.org/b"),
        ("de", "Obama Meets The President On Monday", r"Obama trifft .*Präsidenten.*"),
        ("de", "This is VERY IMPORTANT for NATO.", r"(Das|Dies) ist .*SEHR WICHTIG.*"),
        ("de", "Run `git status` now.", r"Führen Sie .*`git status` .*aus\."),
        ("de", "Send a GET request.", r"Senden Sie .*GET.*"),
        ("de", "THE US IS BIG", r"DIE (USA|VEREINIGTEN STAATEN) .*"),
        ("de", "The New York Times", r"(Die|The) New York Times"),
        ("de", "Fish&chips are tasty.", r"Fis\w+ ?(&|und) ?[cC]hips sind \w+\."),
        ("de", "2.5 Million Jobs Lost", r"2,5 Millionen .*"),
        ("de", "The file costs 560,000 dollars.", r".* 560[. ]000 .*"),
        (
            "de",
            "Die Katze schläft auf dem Sofa. Really?",
            r"Die Katze schläft auf dem Sofa\. (?!Really).*",
        ),
        ("de", 'Click "Einstellungen speichern und schließen"', "Klick.*"),
        (
            "fr",
            "{n, plural, one {{user} added # file} other {{user} added # files}}",
            r".*one \{# fichier}.*",
        ),
        ("de", "&File", "&Datei"),
        ("fr", "_Open Link", "Lien _ouvert|_Ouvrir .*lien"),
        (
            "de",
            "You have {n, plural, =0 {no files} one {# file} other {# files}} in the folder.",
            r"Sie haben \{n, plural, =0 \{keine Dateien} one \{# Datei} other \{# Dateien}} i.*",
        ),
        ("de", "It is red. Ich habe das Gift gefunden.", r"\w+ ist rot\. Ich habe das Gift \w+\."),
        ("de", "The owner pays $5000 in taxes.", r"Der \w+ zahlt 5000 (\$|Dollar) .*"),
        ("de", "It costs £75 and is 6 feet tall.", r"Es kostet (£75|75 Pfund) und ist 6 Fuß \w+\."),
    ],
)
def test_t5_small(t5, language, line, pattern):
    translation = t5(line, language)
    assert re.fullmatch(pattern, translation.text)
    assert not translation.suspicions


def test_short_input_is_translated_as_by_the_full_beam(t5_small):
    lines = [f"{verb} the {noun}." for verb in ("Open", "Stop", "Show") for noun in ("door", "car")]
    options = {"target_lang": "de", "repair": False}
    exact = Translator(t5_small, exact=True, **options).translate(lines)
    assert Translator(t5_small, prune=0, **options).translate(lines) == exact


@pytest.mark.parametrize("line", ["Bonjour, comment allez-vous aujourd'hui?", "Привет, как дела?"])
def test_no_repair_hides_a_fault(t5, line):
    assert t5(line).suspicions == ("untranslated",)


def test_an_invention_is_no_repair(t5):
    assert "Personal" not in t5("I had a confirmed reservation went.").text


def test_a_prefix_may_have_a_mnemonic_or_a_missing_letter(nmtkit, t5_small, tmp_path):
    (prefixes := tmp_path / "prefixes").write_text("&Bitte\nIch wohne in Österreich\n")
    flags = "-m", t5_small, "-t", "de", "--prefix-file", prefixes
    first, second = nmtkit("translate", *flags, stdin="&Open it\nI live in Austria.\n").lines
    assert (first.count("&"), second) == (1, "Ich wohne in Österreich.")


def test_a_glossary_term_keeps_its_mnemonic(trained_model):
    translator = Translator(trained_model, glossary={"key": "Schlüssel"})
    assert translator.translate(["&Key", "K_ey..."]) == ["&Schlüssel", "Schlüss_el..."]


def test_no_clause_of_a_long_list_is_lost(t5):
    translation = t5(", ".join(f"then we visited room {n}" for n in range(1, 151)) + ".")
    assert re.findall(r"\d+", translation.text) == [str(n) for n in range(1, 151)]
    assert translation.repaired and not translation.suspicions


def test_the_summary_says_what_was_passed_repaired_and_left(nmtkit, t5_small):
    lines = [
        "Er gab ihr das Gift.",
        "He is 6 feet tall.",
        "Это очень красивый дом.",
        "我们明天去北京。",
    ]
    flags = "translate", "-m", t5_small, "-t", "de"
    outcome = nmtkit(*flags, stdin="\n".join(lines))
    assert "6 Fuß" in outcome.lines[1]
    assert outcome.lines == [lines[0], outcome.lines[1], *lines[2:]]
    assert outcome.stderr.endswith(
        "Passed through 1 sentence already in the target language. Repaired 1 sentence. "
        "Suspect lines: 2 (untranslated: 2), at lines 3, 4.\n"
    )
    for flag in "--no-repair", "--raw":
        found = json.loads(nmtkit(*flags, flag, "--format=jsonl", stdin=lines[1]).stdout)
        assert "6 Meter" in found["translation"] and found["suspicions"] == ["unit changed"]


@pytest.mark.parametrize(
    "marker", ["b) ", "1. ", "(iv) ", "- [ ] ", "* [x] ", "## ", "> ", "•", "2.1. "]
)
def test_a_list_marker_stays(trained, sources, marker):
    assert trained.translate([marker + sources[0]]) == [marker + trained.translate(sources)[0]]


def test_capitals_and_invisible_marks_give_the_clean_result(trained, sources):
    clean = trained.translate(sources)
    assert trained.translate([re.sub(r"\B", "\xad", line) for line in sources]) == clean
    for written, wanted in (str.upper, str.upper), (str.title, str):
        found = trained.translate(map(written, sources))
        assert sum(own == wanted(text) for own, text in zip(found, clean, strict=True)) >= 32


def test_a_model_of_lower_case_text_translates_capitals(
    nmtkit, train_small, corpus, sources, tmp_path
):
    for name in "train.en", "train.de":
        (tmp_path / name).write_text((corpus / name).read_text().lower())
    prefixes = "--trainpref", tmp_path / "train", "--destdir", tmp_path / "data"
    nmtkit("preprocess", "-s", "en", "-t", "de", *prefixes, "--threads", 1)
    train_small(tmp_path / "data", tmp_path / "run", updates=100)
    translator = Translator(tmp_path / "run")
    small = translator.translate(map(str.lower, sources))
    assert [text.lower() for text in translator.translate(sources)] == small
    assert all(text[0].isupper() for text in translator.translate(sources))
    assert translator.translate(map(str.upper, sources)) == list(map(str.upper, small))


@contextmanager
def guard_against_hanging():
    """Quadratic work on these lines takes minutes, and linear work a second at most."""

    def give_up(*_):
        raise TimeoutError

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 30)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


FRAGMENTS = [
    *".aA 1_/\\-`\"'{}%&#():@$,>*=\t\u0301\u0316\xad\u200d😀łก",
    *("<b>", "<b ", "%s", "<code>", "www.", "http://", "1.", "[x]", "{n, plural, one {"),
]


@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=3), st.just(60_000))
@example(["."], 200_000)
@example(["\u0301", "\u0316"], 490_000)
def test_no_pattern_is_quadratic(trained, fragments, length):
    unit = "".join(fragments)
    line = "<b>ł " + unit * (length // len(unit)) + " end"
    with guard_against_hanging():
        [split] = trained.pipeline.splitter.split([Segment(line, None)], ["de"])
        assert "likely omission" in Checker("en", "de").faults(line, line[: length // 4])
    assert len(split.gaps) == len(split.sentences) + 1
