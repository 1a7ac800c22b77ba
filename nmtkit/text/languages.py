"""Language codes, their scripts and letters, and the directions of a model."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from nmtkit.errors import NmtkitError

# ISO 639's code for several languages, here those of a model that does not list its own.
ANY_LANGUAGE = "mul"
USUAL_SOURCE = "en"
_MOST_PAIRS_LISTED = 8
_TAG = re.compile(r">>(\w[\w.-]{0,30})<<\s*")
# The codes of OPUS-MT and M2M100 that differ from ISO 639.
_MODELS_OWN_CODES = {"pob": "pt-BR", "zht": "zh-Hant", "jap": "ja", "ns": "nso"}

LETTER = r"[^\W\d_]"
WORD = re.compile(f"{LETTER}+")

# Scripts without spaces between words, by their main language. Chinese and Japanese are apart,
# because they have no spaces between sentences either.
UNSPACED_SCRIPTS = {"th": "Thai", "lo": "Lao", "km": "Khmer", "my": "Myanmar", "bo": "Tibetan"}
_WITHOUT_ANY_SPACES = {"ja", "zh", "yue", "wuu", "lzh"}
_UNSPACED_LANGUAGES = {*_WITHOUT_ANY_SPACES, *UNSPACED_SCRIPTS, "shn", "dz"}
# All their characters, for a character class of the `regex` module.
UNSPACED = "ー" + "".join(
    rf"\p{{{script}}}" for script in ("Han", "Hiragana", "Katakana", *UNSPACED_SCRIPTS.values())
)
# Unicode blocks, for the faster `re`, which knows no scripts. The last spans the first two.
KANA, HAN, CJK = "\u3040-\u30ff", "\u3400-\u9fff", "\u3040-\u9fff"

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    from babel import Locale

# Letters of these languages that are too rare in `names_in` for `letters_of` to find.
_RARE_LETTERS = {
    "de": "äöüß",
    "fr": "àâçèêëîïôùûœ",
    "es": "áéíñóúü",
    "it": "àèéìòù",
    "pt": "àáâãçéêíóôõú",
}


class Direction(NamedTuple):
    """A language pair that a model translates, and how the model is asked for it."""

    source: str
    target: str
    prompt: str = ""  # A text or a tag, put before the source.
    start: str = ""  # A tag that the decoder reads in place of its start token.


def choose_direction(
    directions: Sequence[Direction], source: str | None, target: str | None
) -> Direction:
    """The one direction that fits the languages given."""
    sources, targets = (dict.fromkeys(each[side] for each in directions) for side in (0, 1))
    source_code = source and (closest(source, sources, reading=True) or ANY_LANGUAGE)
    target_code = target and (closest(target, targets) or ANY_LANGUAGE)
    fitting = [
        each
        for each in directions
        if source_code in (None, each.source) and target_code in (None, each.target)
    ]
    if not fitting and source_code in sources and source_code != target_code:
        fitting = _zero_shot(directions, source_code, target_code)
    if len(fitting) > 1 and len({each[1:] for each in fitting}) == 1:  # Only sources differ.
        fitting = [fitting[0]._replace(source=ANY_LANGUAGE)]
    if len(fitting) != 1:
        asked = f"{source or '*'}-{target or '*'}"
        open_side = "target with -t" if len({d.target for d in fitting}) > 1 else "source with -s"
        ending = f". Choose the {open_side}." if fitting else f", not {asked}."
        raise NmtkitError(f"This model translates {describe_directions(directions)}{ending}")
    [chosen] = fitting
    return chosen._replace(
        source=source if source and chosen.source == ANY_LANGUAGE else chosen.source,
        target=target if target and chosen.target == ANY_LANGUAGE else chosen.target,
    )


def _zero_shot(directions: Sequence[Direction], source: str, target: str | None) -> list[Direction]:
    """The direction for a pair whose languages the model has seen only in other pairs."""
    ways = {each._replace(source=source) for each in directions if each.target == target}
    if len(ways) != 1:
        return []
    logger.info(f"This model was not trained on {source}-{target}, so it translates zero-shot.")
    return list(ways)


def has_zero_shot_pairs(pairs: Collection[tuple[str, str]]) -> bool:
    sources, targets = map(set, zip(*pairs, strict=True))
    return any(s != t and (s, t) not in pairs for s in sources for t in targets)


def tag_of(language: str) -> str:
    return f">>{language}<<"


def split_tag(line: str, targets: Collection[str]) -> tuple[str | None, str]:
    """Which of `targets` a leading `>>xx<<` asks for, and the rest. Any other tag is text."""
    # A capital more likely begins a quotation, as in ">>Ja<<, sagte er."
    if not (tag := _TAG.match(line)) or not (tag[1] in targets or tag[1][0].islower()):
        return None, line
    language = closest(tag[1], targets)
    return language, line[tag.end() :] if language else line


def tagged_direction(tags: Mapping[str, str], source: str | None, target: str | None) -> Direction:
    """The direction of a model that takes a language tag on each side, as NLLB does."""
    offer = f"This model translates between {describe_languages(tags)}"
    if not target:
        raise NmtkitError(f"{offer}. Choose the source with -s and the target with -t.")
    codes = []
    for wanted, reading in (source or USUAL_SOURCE, True), (target, False):
        if not (code := closest(wanted, tags, reading)):
            raise NmtkitError(f"{offer}, and not {wanted}.")
        codes.append(code)
    if not source and codes[0] == codes[1]:
        raise NmtkitError(f"Name the language to translate into {target} with -s.")
    if not source:
        logger.info(f"Reading the source as {codes[0]}. Give -s if it is in another language.")
    return Direction(codes[0], codes[1], tags[codes[0]], tags[codes[1]])


def describe_directions(directions: Sequence[Direction]) -> str:
    sources = {each.source for each in directions}
    if len(directions) > _MOST_PAIRS_LISTED and len(sources) == 1:
        return f"{sources.pop()} into {describe_languages([each.target for each in directions])}"
    return ", ".join(f"{each.source}-{each.target}" for each in directions)


def describe_languages(codes: Collection[str]) -> str:
    return f"{len(codes)} languages ({', '.join(sorted(codes))})"


def closest(wanted: str, offered: Collection[str], reading: bool = False) -> str | None:
    """The code that names the same language: `de` for `deu_Latn`, `zh-Hant` for `zh-TW`.

    A model is asked to write only what it names, but `reading` another script or another member of
    its macrolanguage is worth a try.
    """
    if wanted in offered:
        return wanted
    from langcodes.data_dicts import MACROLANGUAGES  # Slow to import, and seldom needed.

    for macro in False, True:
        codes = {standard_code(code, macro): code for code in reversed(list(offered))}
        if match := _closest_variety(standard_code(wanted, macro), codes):
            return codes[match]

    def family(code: str) -> str:
        return MACROLANGUAGES.get(language_of(code), language_of(code))

    related = [code for code in offered if family(code) == family(wanted)]
    if reading:
        return min(related, key=lambda code: language_of(code) != language_of(wanted), default=None)
    # NLLB has one kind of Pashto, Fula and Quechua.
    is_member = len(related) == 1 and language_of(related[0]) != family(wanted) == wanted
    return related[0] if is_member else None


def _closest_variety(wanted: str, offered: Collection[str]) -> str | None:
    import langcodes

    if wanted in offered:
        return wanted
    if not langcodes.tag_is_valid(wanted):
        return None
    valid = list(filter(langcodes.tag_is_valid, offered))
    varieties = [code for code in valid if base_language(code) == base_language(wanted)]
    if match := langcodes.closest_supported_match(wanted, varieties or valid, max_distance=1):
        return match
    if wanted == base_language(wanted):
        return varieties[0] if len(varieties) == 1 else None
    # A region that the model does not name is served by the plain language, in the same script.
    script = langcodes.get(wanted).maximize().script
    plain = (code for code in varieties if not langcodes.get(code).territory)
    return next((code for code in plain if langcodes.get(code).maximize().script == script), None)


def standard_code(code: str, macro: bool = True) -> str:
    """The shortest BCP 47 spelling, if `code` is a language's."""
    import langcodes

    code = _MODELS_OWN_CODES.get(code, code)
    return langcodes.standardize_tag(code, macro) if langcodes.tag_is_valid(code) else code


@cache
def language_of(code: str) -> str:
    """The language alone, by its shortest code: `de` for `de-CH` and for `deu_Latn`."""
    base = base_language(code).lower()
    is_plain = len(base) == 2 and base not in _MODELS_OWN_CODES
    return base if is_plain else base_language(standard_code(base))


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def is_unspaced(language: str) -> bool:
    """Whether the language puts no spaces between words."""
    return language_of(language) in _UNSPACED_LANGUAGES


def sentence_separator(language: str) -> str:
    """What goes between sentences. Thai has a space there, though none between words."""
    return "" if language_of(language) in _WITHOUT_ANY_SPACES else " "


def by_standard_code(tags: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A model's tags by standard code, from pairs of its own code and its tag.

    If two of its codes have the same standard form, the second keeps the model's spelling.
    """
    table: dict[str, str] = {}
    # Those that are standard already come first, so that none loses its code to another.
    for code, tag in sorted(tags, key=lambda pair: standard_code(pair[0]) != pair[0]):
        table[code if standard_code(code) in table else standard_code(code)] = tag
    return table


def base_language(code: str) -> str:
    return re.split("[-_.]", code)[0]


@cache
def locale_of(code: str) -> "Locale | None":
    """Babel's locale, or None for a code that names no single language, such as `mul` or `tgt`."""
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
