"""Where a translation and its reference differ, word by word."""

import re
from difflib import SequenceMatcher
from itertools import accumulate

from nmtkit.evaluate.metrics import UNSPACED_LETTERS

# From a first character to the one after the last.
Stretch = tuple[int, int]

# Letters keep their accents and vowel signs, which are not \w. Every character is in some token.
_PUNCTUATION = r"!-/:-@\[-`{-~¡«»¿\u060c\u061f\u0964\u2010-\u2027\u3001-\u303f\uff01-\uff20"
_TOKEN = re.compile(rf"[^\s{_PUNCTUATION}{UNSPACED_LETTERS}]+\s*|.\s*", re.DOTALL)
# difflib's worst case grows faster than the square of the length.
_MOST_MATCHED_TOKENS = 1000


def differences(reference: str, translation: str) -> tuple[list[Stretch], list[Stretch]]:
    """The stretches of each text that the other does not have at that place."""
    tokens = _TOKEN.findall(reference), _TOKEN.findall(translation)
    first, second = ([token.rstrip() for token in side] for side in tokens)
    if max(len(first), len(second)) > _MOST_MATCHED_TOKENS:
        changed = _absent(first, set(second)), _absent(second, set(first))
    else:
        steps = SequenceMatcher(None, first, second).get_opcodes()
        edits = [step for step in steps if step[0] != "equal"]
        changed = [edit[1:3] for edit in edits], [edit[3:5] for edit in edits]
    return _in_characters(changed[0], tokens[0]), _in_characters(changed[1], tokens[1])


def _absent(words: list[str], others: set[str]) -> list[Stretch]:
    return [(place, place + 1) for place, word in enumerate(words) if word not in others]


def _in_characters(stretches: list[Stretch], tokens: list[str]) -> list[Stretch]:
    starts = [0, *accumulate(map(len, tokens))]
    return [
        (starts[first], starts[end - 1] + len(tokens[end - 1].rstrip()))
        for first, end in stretches
        if end > first
    ]
