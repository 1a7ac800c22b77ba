"""Kinds of failure that a score does not name. What a reference also does is no fault."""

import re
from collections.abc import Sequence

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

# As JSON and as people have them.
FAULTS = {
    "empty": "empty",
    "copied": "copied",
    "wrong_language": "wrong language",
    "looping": "looping",
    "too_short": "too short",
    "numbers_changed": "numbers changed",
    "unit_changed": "unit changed",
}

_WORD = re.compile(r"[^\W\d_]+")


class FaultFinder:
    """A language that is not given is told from the text."""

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
    return _WORD.findall(text.casefold())
