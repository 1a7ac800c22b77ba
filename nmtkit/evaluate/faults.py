"""What is wrong with one translation: kinds of failure, and words unlike the reference's."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from nmtkit.checks.checker import (
    NUMBERS_CHANGED,
    UNIT_CHANGED,
    UNTRANSLATED,
    WRONG_LANGUAGE,
    Checker,
    is_much_shorter,
    loops,
)
from nmtkit.evaluate.metrics import sample_of
from nmtkit.text.language_id import language_in
from nmtkit.text.languages import HAN, KANA, WORD

# Each fault's key in JSON, and its name in tables.
FAULTS = {
    "empty": "empty",
    "copied": "copied",
    "wrong_language": "wrong language",
    "looping": "looping",
    "too_short": "too short",
    "numbers_changed": "numbers changed",
    "unit_changed": "unit changed",
}

# The start and end of a slice.
Stretch = tuple[int, int]

# Letters keep their accents and vowel signs, which are not \w. Every character is in some token.
_PUNCTUATION = r"!-/:-@\[-`{-~¡«»¿\u060c\u061f\u0964\u2010-\u2027\u3001-\u303f\uff01-\uff20"
_TOKEN = re.compile(rf"[^\s{_PUNCTUATION}{KANA}{HAN}]+\s*|.\s*", re.DOTALL)
# difflib's worst case grows faster than the square of the length.
_MOST_MATCHED_TOKENS = 1000


class FaultFinder:
    """Finds faults that no reference shares. A language that is not given is detected."""

    def __init__(
        self, sources: Sequence[str] | None, references: Sequence[str], target: str | None
    ) -> None:
        self._target = target = target or language_in(sample_of(references))
        self._checker = Checker(language_in(sample_of(sources)) if sources else target, target)

    def faults(self, translation: str, references: Sequence[str], source: str | None) -> list[str]:
        if not translation.strip():
            return ["empty"] if all(map(str.strip, references)) else []
        failed = self._failed_checks(translation, references, source)
        languages = self._target, self._target
        found = {
            "copied": UNTRANSLATED in failed or _is_copied(translation, references, source or ""),
            "wrong_language": WRONG_LANGUAGE in failed,
            "looping": loops(translation, [*references, source or ""]),
            "too_short": all(is_much_shorter(each, translation, languages) for each in references),
            "numbers_changed": NUMBERS_CHANGED in failed,
            "unit_changed": UNIT_CHANGED in failed,
        }
        return [fault for fault, present in found.items() if present]

    def _failed_checks(
        self, translation: str, references: Sequence[str], source: str | None
    ) -> set[str]:
        check = self._checker.faults
        if source is None:
            return set.intersection(*({*check(each, translation)} for each in references))
        failed = set(check(source, translation))
        return failed and failed.difference(*(check(source, each) for each in references))


def _is_copied(translation: str, references: Sequence[str], source: str) -> bool:
    words = _words(source)
    return bool(words) and _words(translation) == words and words not in map(_words, references)


def _words(text: str) -> list[str]:
    return WORD.findall(text.casefold())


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
