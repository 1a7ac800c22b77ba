import pytest

from nmtkit.metrics.checks import changes_numbers, is_much_shorter
from nmtkit.metrics.consensus import agreements


@pytest.mark.parametrize(
    ("source", "translation", "changed"),
    [
        ("1,250.50 in 2019", "2019: 1 250,50", False),
        ("3 men at 5 pm", "drei Männer um 17 Uhr", False),
        ("in 2019", "２０１９年に", False),
        ("in 2019", "im Jahr 2018", True),
        ("45 dogs", "Hunde", True),
    ],
)
def test_changed_numbers(source, translation, changed):
    assert changes_numbers(source, translation) == changed


def test_omissions_are_judged_fairly_across_scripts():
    source = "The committee will meet again on Thursday morning."
    assert is_much_shorter(source, "Der Ausschuss.")
    assert not is_much_shorter(source, "委员会周四上午再次开会。")


def test_the_translation_most_like_the_others_wins():
    scores = agreements(["ganz anders", "der rote Hund", "der rote Hund bellt", "der Hund bellt"])
    assert scores.index(max(scores)) == 2
