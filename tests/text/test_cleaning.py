import pytest

from nmtkit.text.alphabet import cleaned


@pytest.mark.parametrize(
    "apostrophe", ["&apos;", "&#39;", "&#039;", "&#x27;", "\\'", "´", "`"], ids=ascii
)
def test_an_apostrophe_is_read_however_it_is_written(apostrophe):
    line = "I don't know if it's <b>Tom's</b>, and I'M sure you'll not."
    assert cleaned(line.replace("'", apostrophe), ()) == line


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("l&rsquo;&eacute;t&#233; &agrave; Paris", "l’été à Paris"),
        ("the dogs&apos; bowls of the 1990&apos;s", "the dogs' bowls of the 1990's"),
        ("inter&shy;national", "international"),
    ],
)
def test_parts_of_words_are_read(line, read):
    assert cleaned(line, ()) == read


@pytest.mark.parametrize(
    "line",
    [
        "He said &apos;dogs&apos; and &quot;cats&quot;, R&amp;D, &lt;b&gt;, &notit; and &copy;",
        "<a title='it&apos;s'> https://x.org/caf&eacute; {it`s}",
        "Two `list`s and a caf\\'e",
    ],
)
def test_the_rest_stays(line):
    assert cleaned(line, ()) == line


@pytest.mark.parametrize("mark", "\xad\u200b\u200c\u200d\u200e\u202a\u2060\u2066\ufe0f\ufeff\u034f")
def test_invisible_marks_go(mark):
    assert cleaned(f"{mark}inter{mark}national {mark}law{mark}", ()) == "international law"


@pytest.mark.parametrize("line", ["می\u200cخواهم", "क्\u200dष", "👩🏽\u200d🔬 ❤️ 1️⃣", "葛\U000e0100"])
def test_joiners_that_spell_stay(line):
    assert cleaned(line, ()) == line


def test_entities_that_the_model_knows_stay():
    assert cleaned("l&apos;&eacute;cole", {"&apos;"}) == "l&apos;école"
