"""The numbers of a text by their values, each with the currency or unit beside it."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any, NamedTuple

from nmtkit.checks.units import Lexicon, Unit
from nmtkit.text.locales import locale_of

_NUMERAL = re.compile(r"\d{1,3}(?:[\s'’٬]\d{3})+(?:[.,٫]\d+)?(?!\d)|\d+(?:[.,٫]\d+)*")
_DIGITS = re.compile(r"\d+")
# With each decimal sign. India groups by two digits above the thousands.
_NOTATIONS = {
    point: re.compile(
        rf"(\d+|(?!0)\d{{1,3}}(?:[{group}\s'’٬]\d{{2,3}})*[{group}\s'’٬]\d{{3}})"
        rf"(?:[{point}٫](\d+))?"
    )
    for point, group in (".,", ",.")
}
_TIME_OR_DATE = re.compile(r"[0-3]?\d\.[0-5]?\d")
_ABBREVIATED_SCALE = re.compile(r"\s?(?:[kmb]|md)\b(?=(\s?[$€£])?)", re.IGNORECASE)
_ABBREVIATED_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "md": 10**9}
_LARGEST_SPELLED = 10**6
_IDIOMS = {
    "en": {2: "both|twice|double|couple", 12: "dozen", 24: "around the clock", 50: "half"},
    "de": {2: "beide|doppel", 12: "dutzend", 24: "rund um die uhr", 50: "hälfte", 100: "hundert"},
    "fr": {2: "double|second", 12: "douzaine", 50: "moitié", 1000: "millier"},
}


class Quantity(NamedTuple):
    start: int
    end: int  # Of the numeral.
    values: tuple[Decimal, ...]  # In each notation that fits, the language's own first.
    parts: tuple[Decimal, ...]  # Its runs of digits, if they may be numbers of their own.
    scale: int  # A million, for "2.5 million".
    scale_end: int
    units: tuple[Unit, ...]  # What the word beside it may mean: pounds are money and weight.
    unit_start: int
    unit_end: int


def quantities(text: str, language: str, words: Lexicon) -> Iterator[Quantity]:
    point, held = decimal_sign(language), None
    for numeral in _NUMERAL.finditer(text):
        start, end = numeral.span()
        if (held and start < held.unit_end) or "24/7" in text[max(start - 3, 0) : end + 2]:
            continue  # These, and the 100 of "5 p. 100", count nothing.
        values, parts = _read(numeral[0], point)
        scale, scale_end = words.scale_after(text, end)
        units, *unit_range = words.unit_beside(text, start, scale_end)
        if scale == 1 and (letter := _ABBREVIATED_SCALE.match(text, end)):
            factor = _ABBREVIATED_SCALES[letter[0].strip().lower()]
            if unit_range[0] < start or letter[1]:  # As in £5m and 5 M$.
                scale, scale_end = factor, letter.end()
                units, *unit_range = words.unit_beside(text, start, scale_end)
            elif not letter[0][0].isspace():  # 5m may be metres.
                values, units = (*values, *(value * factor for value in values)), ()
        if held and held.scale_end == start and held.scale > scale and held.values and values:
            # As in 1億2000万.
            values = (held.values[0] * held.scale / scale + values[0],)
            start, held = held.start, None
        if held:
            yield held
        held = Quantity(start, end, values, parts, scale, scale_end, units, *unit_range)
    if held:
        yield held


@cache
def decimal_sign(language: str) -> str | None:
    locale = locale_of(language)
    return locale.number_symbols["latn"]["decimal"] if locale else None


def in_notation(numeral: str, source: str, target: str) -> str:
    """With the target language's separators, if both languages' are known."""
    point, locale = decimal_sign(source), locale_of(target)
    if not (locale and point in _NOTATIONS and (read := _NOTATIONS[point].fullmatch(numeral))):
        return numeral
    symbols = locale.number_symbols["latn"]
    group = " " if symbols["group"].isspace() else symbols["group"]
    whole = group.join(_DIGITS.findall(read[1]))
    return whole + symbols["decimal"] + read[2] if read[2] else whole


@lru_cache(4096)
def spellings(value: Decimal, language: str) -> tuple[str, ...] | None:
    """In lower-case words, as cardinal, ordinal or month. None if the language's are not known."""
    from unicode_rbnf import FormatPurpose

    if not (locale := locale_of(language)) or not (engine := _speller(locale.language)):
        return None
    if value > _LARGEST_SPELLED or value % 1:
        return ()
    found = [locale.months["format"]["wide"].get(int(value), "")]
    found += _IDIOMS.get(locale.language, {}).get(int(value), "").split("|")
    for purpose in FormatPurpose.CARDINAL, FormatPurpose.ORDINAL:
        try:
            found += engine.format_number(int(value), purpose).text_by_ruleset.values()
        except Exception:  # A language may lack either kind, for which there are several errors.
            continue
    return tuple({each.lower().replace("\xad", "") for each in found if each})


@cache
def _speller(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    known = language in RbnfEngine.get_supported_languages()
    return RbnfEngine.for_language(language) if known else None


def _read(numeral: str, point: str | None) -> tuple[tuple[Decimal, ...], tuple[Decimal, ...]]:
    if numeral.isdecimal():
        return (Decimal(numeral),), ()
    readings = (_NOTATIONS[each].fullmatch(numeral) for each in (",." if point == "," else ".,"))
    values = tuple(
        Decimal(f"{''.join(_DIGITS.findall(read[1]))}.{read[2] or 0}") for read in readings if read
    )
    is_several = not values or " " in numeral or _TIME_OR_DATE.fullmatch(numeral)
    return values, tuple(map(Decimal, _DIGITS.findall(numeral))) if is_several else ()
