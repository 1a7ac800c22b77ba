import pytest

from nmtkit.text.language_id import TargetDetector
from nmtkit.text.languages import closest, sentence_separator
from nmtkit.text.lines import read_lines
from nmtkit.text.sentences import sentence_ranges


@pytest.mark.parametrize(
    ("wanted", "offered", "written", "read"),
    [
        ("pt-BR", ["pt", "pob"], "pob", "pob"),
        ("pt", ["pob", "pt"], "pt", "pt"),
        ("pt-PT", ["pob", "pt"], "pt", "pt"),
        ("zh-TW", ["zh"], None, "zh"),
        ("hr", ["sr-Latn"], None, "sr-Latn"),
        ("nl", ["de"], None, None),
    ],
)
def test_the_code_that_a_model_has(wanted, offered, written, read):
    assert (closest(wanted, offered), closest(wanted, offered, reading=True)) == (written, read)


GERMAN = [
    "Im 19. Jahrhundert war er z. B. am 26. Oktober bzw. ggf. später da. ",
    "Das war 1890. ",
    "Gut.",
]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", GERMAN),
        ("de-CH", GERMAN),
        ("deu_Latn", GERMAN),
        ("en", ["He turned 19. ", "Then he left."]),
        ("th", ["สวัสดีครับ ", "วันนี้อากาศดีมากเลยเราจึงไปเที่ยวทะเล และกินข้าว ", "พรุ่งนี้ฉันต้องไปทำงานแต่เช้า"]),
    ],
)
def test_sentences(language, sentences):
    text = "".join(sentences)
    assert [text[start:end] for start, end in sentence_ranges(text, [language])] == sentences


def test_only_chinese_and_japanese_join_sentences_without_a_space():
    codes = "th", "tha_Thai", "de", "ja", "cmn_Hans", "yue"
    assert list(map(sentence_separator, codes)) == [" ", " ", " ", "", "", ""]


@pytest.mark.parametrize(
    ("source", "target", "text", "passes"),
    [
        ("en", "de", "Er gab ihr das Gift.", True),
        ("mul", "de", "Das Gift ist sehr gefährlich für die Kinder.", True),
        ("en", "de", "Visit Schloss Neuschwanstein", False),
        (
            "en",
            "de",
            'He sang "Ich bin von Kopf bis Fuß auf Liebe eingestellt" at the party.',
            False,
        ),
        ("en", "de", "Het gif is zeer gevaarlijk voor de kinderen.", False),
        ("de", "de", "Das Gift sind sehr gefährlich für die Kinder.", False),
        ("hr", "bs", "generička datoteka fonta", False),
        ("gsw", "de", "Das Gift ist sehr gefährlich für die Kinder.", False),
    ],
)
def test_text_in_the_target_language(source, target, text, passes):
    assert TargetDetector([source], target)(text) == passes


def test_real_source_text_is_never_taken_for_the_target(real_data):
    english, french = (list(read_lines(real_data / f"europarl/test.{x}")) for x in ("en", "fr"))
    is_french = TargetDetector(["en"], "fr")
    assert not any(map(is_french, english))
    assert not any(map(TargetDetector(["fr"], "ca"), french[:2000]))
    assert sum(map(is_french, french[:300])) > 285
