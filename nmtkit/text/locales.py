"""What the Unicode CLDR, by way of Babel, knows of a language."""

from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

from nmtkit.text.languages import ANY_LANGUAGE, language_of

if TYPE_CHECKING:
    from babel import Locale

# Too rare in the sample to be told from foreign ones.
_RARE_LETTERS = {
    "de": "äöüß",
    "fr": "àâçèêëîïôùûœ",
    "es": "áéíñóúü",
    "it": "àèéìòù",
    "pt": "àáâãçéêíóôõú",
}


@cache
def locale_of(code: str) -> "Locale | None":
    """None for a code that names no one language, such as `mul` or `tgt`."""
    from babel import Locale, UnknownLocaleError

    language = language_of(code)
    if language == ANY_LANGUAGE or code in ("src", "trg", "tgt"):
        return None
    for name in "_".join([language, *code.replace("-", "_").split("_")[1:]]), language:
        try:
            return Locale.parse(name)
        except (UnknownLocaleError, ValueError):
            continue
    return None


def names_in(code: str) -> str:
    """What the language calls places, languages and money: a sample of its spelling."""
    locale = locale_of(code)
    tables = (locale.territories, locale.languages, locale.currencies) if locale else ()
    return " ".join(name for table in tables for name in table.values())


@cache
def letters_of(code: str) -> frozenset[str]:
    """The language's small letters."""
    counts = Counter(names_in(code).lower())
    # Foreign names bring in a letter or two, as São Tomé does.
    common = {letter for letter, count in counts.items() if count >= 12 and letter.isalpha()}
    return frozenset(common.union(_RARE_LETTERS.get(language_of(code), "")))
