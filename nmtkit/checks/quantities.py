"""The numbers of a text by their values, each with its scale, currency or unit from CLDR."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from nmtkit.text.languages import CJK, locale_of

if TYPE_CHECKING:
    from babel import Locale

_GROUPING = r"\s'’٬"  # Between thousands, in any notation.
_NUMERAL = re.compile(rf"\d{{1,3}}(?:[{_GROUPING}]\d{{3}})+(?:[.,٫]\d+)?(?!\d)|\d+(?:[.,٫]\d+)*")
_DIGITS = re.compile(r"\d+")
# A number's pattern for each decimal sign. India groups by two digits above the thousands.
_NOTATIONS = {
    point: re.compile(
        rf"(\d+|(?!0)\d{{1,3}}(?:[{group}{_GROUPING}]\d{{2,3}})*[{group}{_GROUPING}]\d{{3}})"
        rf"(?:[{point}٫](\d+))?"
    )
    for point, group in (".,", ",.")
}
_TIME_OR_DATE = re.compile(r"[0-3]?\d\.[0-5]?\d")
_ABBREVIATED_SCALE = re.compile(r"\s?(?:[kmb]|md)\b(?=(\s?[$€£])?)", re.IGNORECASE)
_ABBREVIATED_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "md": 10**9}
_TO_NUMERAL = r"(?:[A-Z]{0,2}[$€£¥₹]|[A-Z]{3} )?\Z"
_DASH = re.compile(rf"[-‐‑‒–—−－]\s?{_TO_NUMERAL}")
_MINUS = re.compile(rf"""(?<![^\s(\[=:"'“„«$€£¥₹{CJK}])[-–−－]{_TO_NUMERAL}""")
# From a range's first number to its dash, as in "9 am -5 pm".
_WITHIN_RANGE = re.compile(r"[^\s,;(]{0,3}\s?(?:[ap]\.?m\.?|uhr|h)?\s*", re.IGNORECASE)
_CLOSING_DASH = re.compile(r"[^-–]{0,200}[^\s\d,-][-–](?![^\s,.])")  # Of an aside -like this-.
# Said in place of a minus sign. So are the language's words for minus and zero.
_NEGATIVE_IDIOMS = {
    "en": "negativ|freezing|under par|down|less|drop of|fall of|decline|decrease|loss|deficit",
    "de": "negativ|gefrierpunkt|unter par|weniger|rückgang|verlust|defizit",
    "fr": "négati|baisse de|recul de|diminution|perte|déficit",
    "ja": "零下|氷点下",
    "zh": "零下",
}
_LARGEST_SPELLED = 10**6
_IDIOMS = {
    "en": {2: "both|twice|double|couple", 12: "dozen", 24: "around the clock", 50: "half"},
    "de": {2: "beide|doppel", 12: "dutzend", 24: "rund um die uhr", 50: "hälfte", 100: "hundert"},
    "fr": {2: "double|second", 12: "douzaine", 50: "moitié", 1000: "millier"},
}


class Unit(NamedTuple):
    code: str  # CLDR's.
    root: str  # Units with one root share a word, as miles and miles per hour do.
    size: float = 0  # In the base unit of its dimension, if it converts by a factor.

    @property
    def dimension(self) -> str:
        return "currency" if self.code.isupper() else self.code.partition("-")[0]


_SIZES: dict[str, dict[str, float]] = {
    "length": {
        **{"millimeter": 1e-3, "centimeter": 0.01, "meter": 1, "kilometer": 1e3},
        **{"inch": 0.0254, "foot": 0.3048, "yard": 0.9144, "mile": 1609.3},
    },
    "area": {
        **{"square-meter": 1, "hectare": 1e4, "square-kilometer": 1e6},
        **{"square-foot": 0.0929, "acre": 4047, "square-mile": 2.59e6},
    },
    "mass": {
        **{"milligram": 1e-6, "gram": 1e-3, "kilogram": 1, "tonne": 1e3},
        **{"ounce": 0.02835, "pound": 0.4536},
    },
    "volume": {"milliliter": 1e-3, "liter": 1, "gallon": 3.785},
    "speed": {"kilometer-per-hour": 1, "mile-per-hour": 1.609},
    "duration": {"minute": 1 / 60, "hour": 1, "day": 24, "week": 168, "month": 730, "year": 8760},
    "digital": {"kilobyte": 1e3, "megabyte": 1e6, "gigabyte": 1e9, "terabyte": 1e12},
    "temperature": {"celsius": 0, "fahrenheit": 0},
    "concentr": {"percent": 0},
}
UNITS = {
    name: Unit(f"{dimension}-{name}", name.removeprefix("square-").partition("-")[0], size)
    for dimension, sizes in _SIZES.items()
    for name, size in sizes.items()
}
# A currency is known by the word that it shares with a related one: US and Australian "dollars".
_CURRENCIES = {
    "USD": ("AUD", "$ CAD NZD HKD"),
    "EUR": ("EUR", "€"),
    "GBP": ("EGP", "£"),
    "JPY": ("JPY", "¥ ￥"),
    "CNY": ("CNY", "¥ ￥ RMB"),
    "CHF": ("BIF", ""),
    "INR": ("PKR", "₹ Rs Rs."),
    "RUB": ("BYN", "₽"),
    "KRW": ("KPW", "₩"),
    "MXN": ("ARS", "$"),
    "SEK": ("NOK", "NOK DKK"),
}
UNITS |= {code: Unit(code, code) for code in _CURRENCIES}
# Usual in text, but not in CLDR.
_EXTRA_NAMES = {
    "en": {
        **{"per cent": "percent", "pct": "percent", "lbs": "pound", "kph": "kilometer-per-hour"},
        **{"tons": "tonne", "ton": "tonne", "tonnes": "tonne", "kilos": "kilogram"},
        **{"yen": "JPY", "yuan": "CNY", "square foot": "square-foot"},
    },
    "de": {"Stundenkilometer": "kilometer-per-hour", "Kilo": "kilogram", "jährig": "year"},
    "fr": {"milles": "mile", "verges": "yard", "pourcent": "percent", "p. 100": "percent"},
    "ja": {"歳": "year"},
}
_EXTRA_SCALES = {"bn": 10**9, "mn": 10**6, "tn": 10**12, "千": 10**3, "百万": 10**6}
_NOT_UNITS = {"in", "in.", "an", "a", "″", "′", "°", "#", '"', "'"}
_SHORTEST_INFLECTED = 5


class UnitNames:
    """The words for units and scales in some languages and English. The first language wins."""

    def __init__(self, *codes: str) -> None:
        self._units: dict[str, tuple[Unit, ...]] = {}
        self._scales = dict(_EXTRA_SCALES)
        for locale in filter(None, map(locale_of, ["en-GB", "en", *reversed(codes)])):
            own: dict[str, tuple[Unit, ...]] = {}
            for name, unit in _names_in_locale(locale):
                if unit not in (others := own.get(name.lower(), ())):
                    own[name.lower()] = *others, unit
            self._units |= own
            self._scales |= {name.lower(): scale for name, scale in _scale_names(locale)}
        money = [name for name, units in self._units.items() if _is_currency_sign(name, units)]
        self._scale = re.compile(
            rf"[\s-]?{_any_of(self._scales)}(?:(?<=\b\w{{3}})\.(?= ))?", re.IGNORECASE
        )
        self._after = re.compile(rf"[\s-]?(?:de |d['’]|US-)?{_any_of(self._units)}", re.IGNORECASE)
        self._before = re.compile(rf"{_any_of(money, after_letter=False)}\s?\Z", re.IGNORECASE)

    def scale_after(self, text: str, at: int) -> tuple[int, int]:
        """The factor that a word such as "million" at this offset gives, and where it ends."""
        found = self._scale.match(text, at)
        if found and (unit := self._after.match(text, at)) and unit.end(1) > found.end(1):
            found = None  # French "milles" are miles, and no thousands.
        return (self._scales.get(found[1].lower(), 1), found.end()) if found else (1, at)

    def unit_beside(self, text: str, start: int, end: int) -> tuple[tuple[Unit, ...], int, int]:
        """What the unit of the number text[start:end] may be, and where its name stands."""
        before = self._before.search(text, max(start - 5, 0), start)
        if found := before or self._after.match(text, end):
            stop = found.end(1) if before else found.end()
            return self._units.get(found[1].lower(), ()), found.start(1), stop
        return (), end, end

    def mentions(self, text: str, units: Iterable[Unit]) -> bool:
        """Whether one of the units is named anywhere, even within a word."""
        roots, text = {unit.root for unit in units}, text.lower()
        return any(
            name in text and (len(name) > 2 or not name.isascii() or name in _signs_and_words(text))
            for name, named in self._units.items()
            if any(unit.root in roots for unit in named)
        )


unit_names = cache(UnitNames)


def unit_name(unit: Unit, amount: float, locale: "Locale") -> str | None:
    """The unit's full name, in the plural form for that amount."""
    names = _currency_names(unit.code, locale) if unit.code.isupper() else _names(unit, locale)
    return names.get(locale.plural_form(amount)) or names.get("other")


def currency_sign(unit: Unit) -> str:
    return next((sign for sign in _CURRENCIES[unit.code][1].split() if len(sign) == 1), unit.code)


def scale_name(scale: int, amount: float, locale: "Locale") -> str | None:
    for form in locale.plural_form(amount), "other":
        pattern = locale.compact_decimal_formats["long"].get(form, {}).get(str(scale))
        if pattern and pattern.pattern.count("0") == 1 and pattern.pattern != "0":
            return pattern.pattern.replace("0", "").replace("'", "")
    return None


def _names_in_locale(locale: "Locale") -> Iterator[tuple[str, Unit]]:
    for unit in UNITS.values():
        if unit.code.isupper():
            signs = _CURRENCIES[unit.code][1].split()
            names = [unit.code, *signs, *_currency_names(unit.code, locale).values()]
        else:
            # Abbreviated times are single letters, or mean the time of day.
            short = {} if unit.dimension == "duration" else _names(unit, locale, "short")
            names = [*_names(unit, locale).values(), *short.values()]
        yield from ((name, unit) for name in names if name and name not in _NOT_UNITS)
    for name, unit_key in _EXTRA_NAMES.get(locale.language, {}).items():
        yield name, UNITS[unit_key]


def _names(unit: Unit, locale: "Locale", length: str = "long") -> dict[str, str]:
    """The unit's names by plural form. Babel has no public way to list them."""
    patterns = locale._data["unit_patterns"].get(unit.code, {}).get(length, {})
    return {
        form: " ".join(pattern.replace("{0}", "").split())
        for form, pattern in patterns.items()
        if form != "per" and "{0}" in pattern
    }


def _currency_names(code: str, locale: "Locale") -> dict[str, str]:
    from babel.numbers import get_currency_name

    names = {}
    for amount in 1, 2, 5, 100:
        own, related = (
            get_currency_name(each, amount, locale) for each in (code, _CURRENCIES[code][0])
        )
        start, _, size = SequenceMatcher(None, own.lower(), related.lower()).find_longest_match()
        # Whole words only: "Schwedische Kronen" and "Norwegische Kronen" share more than one.
        shared = re.findall(rf"(?<![^\W{CJK}])\w+", own)
        shared = [word for word in shared if word in own[start : start + size]]
        name = max(shared, key=len, default=own[start : start + size].strip())
        names[locale.plural_form(amount)] = name if len(name) > 1 else own
    return names | {"other": names.get("other", name)}


def _scale_names(locale: "Locale") -> Iterator[tuple[str, int]]:
    for length in "short", "long":
        for patterns in locale.compact_decimal_formats.get(length, {}).values():
            for magnitude, pattern in patterns.items():
                name = pattern.pattern.replace("0", "").replace("'", "").strip().rstrip(".")
                zeros = pattern.pattern.count("0")
                if zeros and (len(name) > 1 or not name.isascii()):
                    yield name, int(magnitude) // 10 ** (zeros - 1)


def _is_currency_sign(name: str, units: Iterable[Unit]) -> bool:
    """Whether the name is a currency's sign or code, which may come before the number."""
    is_code = name.upper() in _CURRENCIES or name in ("rs", "rs.", "rmb")
    return is_code or (
        not name.isalpha() and len(name) == 1 and all(u.code.isupper() for u in units)
    )


def _any_of(names: Iterable[str], after_letter: bool = True) -> str:
    """A pattern for whole names, the longest first. Its group leaves out an inflected ending."""
    alternatives = "|".join(re.escape(name) for name in sorted(names, key=len, reverse=True))
    letter = r"[a-zà-öø-ÿ\u0100-\u052f]"
    start = "" if after_letter else rf"(?:(?<!{letter})|(?!{letter}))"
    ending = rf"(?:(?<={letter}{{{_SHORTEST_INFLECTED}}}){letter}{{1,2}})?"
    return start + "(" + alternatives.replace(r"\ ", r"\s") + rf"){ending}(?!(?<={letter}){letter})"


def _signs_and_words(text: str) -> list[str]:
    return re.findall(r"[^\W\d]+|\S", text)


class Quantity(NamedTuple):
    start: int
    end: int  # Of the numeral.
    sign: int  # -1 after a minus sign, 0 after another dash or a hyphen, and otherwise 1.
    values: tuple[Decimal, ...]  # In each notation that fits, the language's own first.
    parts: tuple[Decimal, ...]  # Its runs of digits, if they may be numbers of their own.
    scale: int  # A million, for "2.5 million".
    scale_end: int
    units: tuple[Unit, ...]  # What the word beside it may mean: pounds are money and weight.
    unit_start: int
    unit_end: int


def quantities(text: str, language: str, words: UnitNames) -> Iterator[Quantity]:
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
        sign = _sign(text, start, end, held)
        if held and held.scale_end == start and held.scale > scale and held.values and values:
            # As in 1億2000万.
            values = (held.values[0] * held.scale / scale + values[0],)
            start, sign, held = held.start, held.sign, None
        if held:
            yield held
        held = Quantity(start, end, sign, values, parts, scale, scale_end, units, *unit_range)
    if held:
        yield held


def _sign(text: str, start: int, end: int, previous: Quantity | None) -> int:
    if not (dash := _DASH.search(text, max(start - 6, 0), start)):
        return 1
    gap = max(previous.scale_end, previous.unit_end) if previous else 0
    in_range = previous and _WITHIN_RANGE.fullmatch(text, gap, dash.start())
    is_minus = _MINUS.match(text, dash.start(), start) and not _CLOSING_DASH.match(text, end)
    return -1 if is_minus and not in_range else 0


@cache
def decimal_sign(language: str) -> str | None:
    locale = locale_of(language)
    return locale.number_symbols["latn"]["decimal"] if locale else None


def in_notation(numeral: str, source: str, target: str) -> str:
    """The numeral with the target language's separators, if both notations are known."""
    point, locale = decimal_sign(source), locale_of(target)
    if not (locale and point in _NOTATIONS and (read := _NOTATIONS[point].fullmatch(numeral))):
        return numeral
    symbols = locale.number_symbols["latn"]
    group = " " if symbols["group"].isspace() else symbols["group"]
    whole = group.join(_DIGITS.findall(read[1]))
    return whole + symbols["decimal"] + read[2] if read[2] else whole


@lru_cache(4096)
def spellings(value: Decimal, language: str) -> tuple[str, ...] | None:
    """The value as a cardinal, ordinal or month in lower case. None for an unknown language."""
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
def negative_words(language: str) -> list[str]:
    """The beginnings of words that make a nearby number negative, in lower case."""
    words = ["minus", *(spellings(Decimal(0), language) or ())]
    if (locale := locale_of(language)) and (engine := _speller(locale.language)):
        words += _NEGATIVE_IDIOMS.get(locale.language, "").split("|")
        with suppress(Exception):  # As in `spellings`.
            negative, positive = (engine.format_number(each).text for each in (-7, 7))
            words.append(negative.replace(positive, "").strip().lower())
    return list(filter(None, words))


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
