import pytest

from nmtkit.text.escapes import plain_words


@pytest.mark.parametrize(
    "apostrophe", ["&apos;", "&#39;", "&#039;", "&#x27;", "\\'", "´", "`"], ids=ascii
)
def test_an_apostrophe_is_read_however_it_is_written(apostrophe):
    line = "I don't know if it's <b>Tom's</b>, and I'M sure you'll not."
    assert plain_words(line.replace("'", apostrophe), ()) == line


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("l&rsquo;&eacute;t&#233; &agrave; Paris", "l’été à Paris"),
        ("the dogs&apos; bowls of the 1990&apos;s", "the dogs' bowls of the 1990's"),
        ("inter&shy;national", "inter\N{SOFT HYPHEN}national"),
    ],
)
def test_parts_of_words_are_read(line, read):
    assert plain_words(line, ()) == read


@pytest.mark.parametrize(
    "line",
    [
        "He said &apos;dogs&apos; and &quot;cats&quot;, R&amp;D, &lt;b&gt;, &notit; and &copy;",
        "<a title='it&apos;s'> https://x.org/caf&eacute; {it`s}",
        "Two `list`s and a caf\\'e",
    ],
)
def test_the_rest_stays(line):
    assert plain_words(line, ()) == line


def test_entities_that_the_model_knows_stay():
    assert plain_words("l&apos;&eacute;cole", {"&apos;"}) == "l&apos;école"
