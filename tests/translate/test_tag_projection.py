from types import SimpleNamespace

import numpy as np

from nmtkit.translate.placeholders import Mark, Sentence, Word
from nmtkit.translate.restoring import restore
from nmtkit.translate.tag_projection import TagProjector


def test_an_emoji_after_the_last_word_stays_there():
    source, text = "Men who stand here .", "Männer die hier stehen."
    weights = np.zeros((len(text), len(source)), np.float32)
    # The verb looks at the full stop, as one that has moved to the end may.
    for ours, theirs in {"Männer": "M", "die": "w", "hier": "here", "stehen.": "."}.items():
        weights[text.index(ours) :][: len(ours), source.index(theirs)] = 1
    aligner = SimpleNamespace(character_weights=lambda *_: weights)
    emoji = Mark("😀", source.index("."), None, space_before=True, space_after=False)
    [(start, end, written)] = TagProjector(source, text, aligner, []).marks([emoji])
    assert text[:start] + written + text[end:] == "Männer die hier stehen 😀."


def test_numbers_that_are_placed_side_by_side_are_both_restored():
    words = Word(0, 2, "23", "%d"), Word(3, 5, "25", "%u")
    weights = np.array([[1, 1, 0, 0, 0], [0, 0, 0, 1, 1]], np.float32)
    aligner = SimpleNamespace(character_weights=lambda *_: weights)
    assert restore(Sentence("%d %u", "23 25", [], words), "多少", aligner, "zh") == "%d%u"
