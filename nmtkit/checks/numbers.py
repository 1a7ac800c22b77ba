"""Whether a translation keeps the source's numbers and units, and the edits that put them back."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from nmtkit.checks.quantities import (
    Quantity,
    currency_sign,
    decimal_sign,
    in_notation,
    negative_words,
    quantities,
    scale_name,
    spellings,
    unit_name,
    unit_names,
)
from nmtkit.text.languages import locale_of
from nmtkit.text.sentences import Edit

DIGIT = re.compile(r"\d")
GROUPED = re.compile(r"\d[,.]\d{3}(?!\d)")
_MORNING = re.compile(r"(?::\d\d)?\s?a\.?m\b", re.I)
_CLOCK = re.compile(r"\d\s?(?:[ap]\.?m\b|uhr|h\b|h\s?\d|heures|o['’]clock|時|点)|\d:\d\d", re.I)
_DECADE = re.compile(r"['’]?s\b|er|年代")
_ROMAN = {1: "I", 4: "IV", 5: "V", 9: "IX", 10: "X"}
# Where a language's number words are not known, smaller numbers may have been written out.
_SMALLEST_UNSPELLED = 25
# A conversion, as of 6 feet to 1.80 metres, may be rounded by this share.
_ROUNDING = 0.1
# The share of digits that a wrong number must have in common with the one that it stands for.
_LEAST_SIMILARITY = 0.4
_FEWEST_DIGITS = 3
_ADJACENT_GAP, _NEARBY = 5, 16  # Characters.
_MOST_EDITED = 100  # Numbers in one sentence.


class NumberChanges(NamedTuple):
    numbers: list[Quantity]  # Those of the source that the translation lacks.
    units: list[tuple[Quantity, Quantity]]  # Its number is there, but with another unit or none.
    repeated: list[Decimal]  # Numbers that the translation has more often than the source.


class NumberComparison:
    """Numbers compare by value, in either language's notation, in figures or in words."""

    def __init__(self, source: str, translation: str, languages: tuple[str, str]) -> None:
        self._source, self._text, self._languages = source, translation, languages
        self._words = unit_names(*languages[::-1])
        given = list(quantities(source, languages[0], unit_names(languages[0])))
        # The source follows its own notation, if that is known.
        own = [q._replace(values=q.values[:1]) if self._is_plain(q) else q for q in given]
        self._given, self._written = own, list(quantities(translation, languages[1], self._words))
        self._has_times = bool(_CLOCK.search(source) or _CLOCK.search(translation))
        self._by_value: dict[Decimal, list[Quantity]] = {}
        for each in self._written:
            for value in {*each.values, *each.parts, *(v * each.scale for v in each.values)}:
                self._by_value.setdefault(value, []).append(each)
        self._scales = [{each.scale for each in side} for side in (self._given, self._written)]
        self.changes = NumberChanges([], [], _repeated(self._given, self._written))
        # One of each kind is enough, and a long table of equal numbers would take quadratic time.
        for each in {(q.sign, q.values, q.parts, q.scale, q.units): q for q in own}.values():
            if counterparts := self._counterparts(each):
                if not self._keeps_sign(each, counterparts):
                    self.changes.numbers.append(each)
                elif not self._keeps_unit(each, counterparts):
                    self.changes.units.append((each, counterparts[0]))
            elif not self._is_reworded(each):
                self.changes.numbers.append(each)

    def numeral(self, given: Quantity) -> str:
        """A number of the source as the translation would write it."""
        return "-" * (given.sign < 0) + self._unsigned(given)

    def _unsigned(self, given: Quantity) -> str:
        return in_notation(self._source[given.start : given.end], *self._languages)

    def edits(self) -> Iterator[Edit]:
        """Edits that correct a wrong unit, or a wrong number clearly meant for a missing one."""
        if max(len(self._given), len(self._written)) > _MOST_EDITED:
            return
        yield from self._number_edits()
        yield from set(self._notation_edits())
        for given, written in {w.start: (g, w) for g, w in self.changes.units}.values():
            if edit := self._unit_edit(given, written):
                yield edit

    def _is_plain(self, given: Quantity) -> bool:
        abbreviated = self._source[given.end : given.end + 1].isalpha() and not given.units
        return bool(decimal_sign(self._languages[0])) and not abbreviated

    def _counterparts(self, given: Quantity) -> list[Quantity]:
        amounts = {value * given.scale for value in given.values}
        return [
            written
            for value in sorted({*given.values, *amounts})
            for written in self._by_value.get(value, ())
            if amounts.intersection(v * written.scale for v in written.values + written.parts)
            or self._shares_scale(given, written)
        ]

    def _shares_scale(self, given: Quantity, written: Quantity) -> bool:
        """Whether one scale may apply to both: in "5 to 10 million", or an unknown language."""
        if given.scale == 1:
            return written.scale in self._scales[0] or not locale_of(self._languages[0])
        unknown = not locale_of(self._languages[1])
        return written.scale == 1 and (given.scale in self._scales[1] or unknown)

    def _keeps_sign(self, given: Quantity, counterparts: list[Quantity]) -> bool:
        """Whether the sign is kept. The side without a minus sign may have a word for it."""
        if any(given.sign * each.sign >= 0 for each in counterparts):
            return True
        if given.sign < 0:
            return any(_says_minus(self._text, each, self._languages[1]) for each in counterparts)
        # Or the counterpart is another number's, and this one is written out.
        is_spelled = self._is_spelled(given.values[0])
        return is_spelled or _says_minus(self._source, given, self._languages[0])

    def _keeps_unit(self, given: Quantity, counterparts: list[Quantity]) -> bool:
        roots = {unit.root for unit in given.units}
        if not roots or any(unit.root in roots for each in counterparts for unit in each.units):
            return True
        if all(each.units for each in counterparts):
            return False
        # A span of time is often reworded, as in "30-Jähriger".
        if given.units[0].dimension == "duration" or not locale_of(self._languages[1]):
            return True
        rest = list(self._text)
        for other in self._written:  # The miles of "60 mph" are not those of "100 miles".
            if set(given.units).isdisjoint(other.units):
                rest[other.unit_start : other.unit_end] = " " * (other.unit_end - other.unit_start)
        return self._words.mentions("".join(rest), given.units)

    def _is_reworded(self, given: Quantity) -> bool:
        if given.parts and not given.units and all(self._has(part, given) for part in given.parts):
            return True
        if not given.values:
            return False
        value = given.values[0]
        if given.scale == 1 and 1000 < value < 3000 and _DECADE.match(self._source, given.end):
            value %= 100
        if self._has(value, given) if given.scale == 1 else self._is_spelled(value):
            return True
        return any(_is_conversion(given, written) for written in self._written[:_MOST_EDITED])

    def _has(self, value: Decimal, given: Quantity) -> bool:
        """Whether the translation has this number, perhaps as a year or a 24-hour time."""
        if value < 100 and any(value + century in self._by_value for century in (1900, 2000)):
            return True
        if self._has_times and value <= 24:
            is_noon = value % 12 == 0 and _CLOCK.match(self._source, given.end - 1)
            is_morning = _MORNING.match(self._source, given.end)
            if is_noon or (not is_morning and (value + 12) % 24 in self._by_value):
                return True
        unscaled = any(each.scale == 1 for each in self._by_value.get(value, ()))
        return not value or unscaled or self._is_spelled(value)

    def _is_spelled(self, value: Decimal) -> bool:
        """Whether the translation has the value in words or Roman numerals.

        The test is looser if it has fewer numerals than the source, as one is then likely spelled.
        """
        has_fewer = len(self._written) < len(self._given)
        if value == 1 and has_fewer:
            return True
        if (words := spellings(value, self._languages[1])) is None:
            return has_fewer and value < _SMALLEST_UNSPELLED and not value % 1
        if words and 1 < value < 40 and re.search(rf"\b{_roman(int(value))}e?\b", self._text):
            return True
        return _has_word(self._text, words, in_compounds=has_fewer)

    def _number_edits(self) -> Iterator[Edit]:
        used = {written for given in self._given for written in self._counterparts(given)}
        wrong = [each for each in self._written if each not in used and not self._was_spelled(each)]
        # Two side by side are a number that fell apart, or a time such as "17 h 30".
        beside = [pair for pair in pairwise(wrong) if pair[1].start - pair[0].end <= _ADJACENT_GAP]
        wrong = [each for each in wrong if not any(each in pair for pair in beside)]
        pairs = [(self._similarity(g, w), g, w) for g in self.changes.numbers for w in wrong]
        done: set[tuple[int, int]] = set()
        for similarity, given, written in sorted(pairs, key=lambda pair: -pair[0]):
            ends = {(0, given.start), (1, written.start)}
            if similarity >= _LEAST_SIMILARITY and done.isdisjoint(ends):
                done |= ends
                if edit := self._number_edit(given, written):
                    yield edit

    def _was_spelled(self, written: Quantity) -> bool:
        words = spellings(written.values[0], self._languages[0]) if written.values else None
        return _has_word(self._source, words or (), in_compounds=True)

    def _similarity(self, given: Quantity, written: Quantity) -> float:
        """From 0 to 1, how likely `written` is a garbled `given`. Models garble long numbers."""
        roots = [{unit.root for unit in each.units} for each in (given, written)]
        if any(roots) and not set.intersection(*roots):
            return 0
        if given.scale != written.scale:
            both_scaled = min(given.scale, written.scale) > 1
            return both_scaled and not {*given.values}.isdisjoint(written.values)
        sides = self._source[given.start : given.end], self._text[written.start : written.end]
        own, other = (DIGIT.findall(side[:40]) for side in sides)
        return SequenceMatcher(None, own, other).ratio() if len(own) >= _FEWEST_DIGITS else 0

    def _number_edit(self, given: Quantity, written: Quantity) -> Edit | None:
        numeral, locale = self._unsigned(given), locale_of(self._languages[1])
        if given.scale == written.scale:
            return written.start, written.end, numeral
        name = locale and scale_name(given.scale, float(given.values[0]), locale)
        return (written.start, written.scale_end, numeral + name) if name else None

    def _notation_edits(self) -> Iterator[Edit]:
        """Edits for numerals copied into another notation: a German reads "560,000" as 560."""
        for given in self._given:
            copied = self._source[given.start : given.end]
            for written in self._counterparts(given) if GROUPED.search(copied) else ():
                is_copy = self._text[written.start : written.end] == copied
                if is_copy and written.values[0] != given.values[0]:
                    yield written.start, written.end, self._unsigned(given)

    def _unit_edit(self, given: Quantity, written: Quantity) -> Edit | None:
        if not written.units:  # A sign fits any sentence, where a unit's name might not.
            sign = self._source[given.unit_start : given.unit_end]
            return (written.start, written.start, sign) if sign in ("$", "£", "€", "¥") else None
        dimensions = {unit.dimension for unit in written.units}
        unit = next((each for each in given.units if each.dimension in dimensions), None)
        start, end, locale = written.unit_start, written.unit_end, locale_of(self._languages[1])
        if not unit or not locale:
            return None
        if unit.dimension == "currency" and (end - start == 1 or start < written.start):
            return start, end, currency_sign(unit)
        if not (name := unit_name(unit, float(given.values[0] * given.scale), locale)):
            return None
        if self._text[start - 2 : start] in ("d'", "d’") and name[0] not in "aeiouy":
            return start - 1, end, f"e {name}"
        if (
            self._text[start - 3 : start] == "de "
            and locale.language == "fr"
            and name[0] in "aeiou"
        ):
            return start - 2, end, f"'{name}"
        if self._text[start - 3 : start] == "US-":
            start -= 3
        return start, end, " " + name if start == written.end and name.isascii() else name


def _repeated(given: list[Quantity], written: list[Quantity]) -> list[Decimal]:
    own, others = (Counter(q.values[0] for q in side if q.values) for side in (given, written))
    # A small one may be written out on one side.
    return [value for value, times in own.items() if others[value] > times and value > 12]


def _says_minus(text: str, number: Quantity, language: str) -> bool:
    nearby = text[max(number.start - _NEARBY, 0) : number.end + 2 * _NEARBY]
    return _has_word(nearby, negative_words(language), in_compounds=True)


def _is_conversion(given: Quantity, written: Quantity) -> bool:
    for own in given.units:
        for other in written.units if written.values else ():
            if own.dimension == other.dimension and own.root != other.root:
                ours, theirs = (float(each.values[0] * each.scale) for each in (given, written))
                if own.dimension == "temperature":
                    fahrenheit, celsius = (
                        (ours, theirs) if own.root != "celsius" else (theirs, ours)
                    )
                    return abs(abs(fahrenheit - 32) / 1.8 - celsius) <= 1
                if abs(ours * own.size - theirs * other.size) < _ROUNDING * ours * own.size:
                    return True
    return False


def _has_word(text: str, words: Iterable[str], in_compounds: bool) -> bool:
    for word in words:
        # As in "soixantaine".
        stem = word.removesuffix("e") if in_compounds and len(word) > 4 else word
        pattern = r"[\s-]?".join(map(re.escape, re.split(r"[\s-]", stem)))
        if word[0] < "\u0e00":  # Scripts from Thai on have no spaces between words.
            pattern = rf"\b{pattern}" if in_compounds else rf"\b{pattern}\w{{0,2}}\b"
        if re.search(pattern, text.lower()):
            return True
    return False


def _roman(value: int) -> str:
    largest = max((each for each in _ROMAN if each <= value), default=0)
    return _ROMAN[largest] + _roman(value - largest) if largest else ""
