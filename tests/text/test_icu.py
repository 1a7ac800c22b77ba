import pytest

from nmtkit.text import icu

FILES = "{n, plural, offset:1 =0 {no files} one {# file} other {# files}}"


@pytest.mark.parametrize(
    "line",
    [
        FILES,
        f"You have {FILES} in {{folder}}.",
        f"{{g, select, male {{He has {FILES}}} other {{They have none}}}}!",
        f"Item #1: {FILES} and {{m, selectordinal, one {{#st}} other {{#th}}}}",
    ],
)
def test_text_moves_into_the_branches_and_out_again(line):
    assert icu.render(icu.parse(line)) == line
    assert icu.compacted(icu.render(icu.with_whole_sentences(icu.parse(line)))) == line


def test_each_branch_becomes_a_sentence():
    message = icu.with_whole_sentences(icu.parse("I saw {n, plural, one {it} other {# dogs}}."))
    assert icu.render(message) == "{n, plural, one {I saw it.} other {I saw # dogs.}}"


def test_an_apostrophe_does_not_quote_a_brace():
    translation = "{n, plural, one {l'{x} a} other {# b}}"
    assert icu.compacted(translation) == "{n, plural, one {l''{x} a} other {# b}}"


@pytest.mark.parametrize("line", ["{name}", "{n, plural, one {a}", "{n, plural,}", f"'{FILES}'"])
def test_anything_else_is_no_message(line):
    assert icu.parse(line) is None
