"""All the checks on a translation, for one pair of languages."""

from collections.abc import Collection, Iterable
from functools import cached_property

from nmtkit.checks.language import is_in_other_language, is_untranslated
from nmtkit.checks.length import is_much_shorter, is_of_usual_length
from nmtkit.checks.loops import loops
from nmtkit.checks.numbers import DIGIT, Comparison
from nmtkit.text.language_id import label_of
from nmtkit.text.languages import language_of

LOOP = "loop"
OMISSION = "likely omission"
NUMBERS_CHANGED = "numbers changed"
UNIT_CHANGED = "unit changed"
UNTRANSLATED = "untranslated"
WRONG_LANGUAGE = "wrong language"


class Checker:
    """`writes` are the languages that the system can write, or None if that could be any.

    Checks that need to know a language are left out for a code that names none.
    """

    def __init__(self, source: str, target: str, writes: Iterable[str] | None = None) -> None:
        self.languages, self._writes = (source, target), writes
        self._translates = language_of(source) != language_of(target)

    def faults(self, source: str, translation: str) -> list[str]:
        found, target = [], self.languages[1]
        if loops(translation, [source]):
            found.append(LOOP)
        if is_much_shorter(source, translation, self.languages):
            found.append(OMISSION)
        if comparison := self.compare_numbers(source, translation):
            numbers, units, repeated = comparison.changes
            found += [NUMBERS_CHANGED] * bool(numbers or repeated) + [UNIT_CHANGED] * bool(units)
        if self._translates and is_untranslated(source, translation, target):
            found.append(UNTRANSLATED)
        elif self._others != set() and is_in_other_language(
            source, translation, target, self._others
        ):
            found.append(WRONG_LANGUAGE)
        return found

    def lingering(self, source: str, translation: str, faults: Collection[str]) -> list[str]:
        """Of an earlier translation's `faults`, those that this one is not plainly rid of.

        Among many hypotheses, some pass a check by a hair and are no better.
        """
        found = []
        if OMISSION in faults and not is_of_usual_length(source, translation, self.languages):
            found.append(OMISSION)
        if UNTRANSLATED in faults and is_untranslated(source, translation, self.languages[1], True):
            found.append(UNTRANSLATED)
        return found

    def compare_numbers(self, source: str, translation: str) -> Comparison | None:
        return Comparison(source, translation, self.languages) if DIGIT.search(source) else None

    @cached_property
    def _others(self) -> set[str] | None:
        if self._writes is None:
            return None
        others = [code for code in self._writes if code != self.languages[1]]
        return {label for label in map(label_of, others) if label}
