"""The checks on a translation: for loops, omissions, its language and its numbers."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import groupby, pairwise

import regex

from nmtkit.checks.numbers import DIGIT, NumberComparison
from nmtkit.text.language_id import label_of, log_likelihoods
from nmtkit.text.languages import CJK, HAN, KANA, has_letters, language_of

_WORD = regex.compile(r"\w+")
_UNSPACED = re.compile(f"[\u0e00-\u109f{CJK}]")  # The first range is Thai to Myanmar.
_THRICE = regex.compile(r"(.{1,200}?)\1{2,}")
_THRICE_IN_A_WORD = regex.compile(r"(\S{1,200}?)\1{2,}")
_SHORTEST_LOOP = 9  # Bytes, so that "www" and "hahaha" are none.
_FEWEST_SYMBOL_REPEATS = 6  # More than the groups of zeros in a large number.
_LONG_WORD = 24
# The lengths of a clause in words. Saying one even twice in a row is a loop.
_CLAUSE = range(5, 60)

# The Latin letters that it takes to say as much as one character of these scripts does.
_WEIGHTS = {
    re.compile(f"[{HAN}\uf900-\ufaff]"): 3.3,
    re.compile(f"[{KANA}]"): 1.4,
    re.compile("[\uac00-\ud7af]"): 2.3,  # Hangul
    re.compile("[\u1200-\u139f]"): 1.7,  # Ethiopic
    re.compile("[\u0590-\u06ff]"): 1.25,  # Hebrew and Arabic
    re.compile("[\u0e00-\u0eff]"): 1.1,  # Thai and Lao
}
_LENGTH_RATIOS = dict.fromkeys(["de", "nl", "fr", "es", "it", "pt", "ca", "ro", "el"], 1.13)
_OTHER_SCRIPT = re.compile("[\u0590-\uffff]")
# A translation must have this share of the source's length, less an allowance for short ones.
_LEAST_SHARE = 0.75
_ALLOWANCE = 1.8

_SIGNS = "!\"'(),.:;?[]«»“”„‘’¿¡…。、，！？"
# In nats, by which a language must be likelier than the target.
_COPIED_MARGIN = 8.0
_OTHER_MARGIN = 15.0
# Copied words that make a line suspect. Capitalized ones may be names, and do not count.
_FEWEST_IN_ALL, _FEWEST_IN_A_STRETCH = 2, 5
_COPIED_SHARE = 0.75

LOOP = "loop"
OMISSION = "likely omission"
NUMBERS_CHANGED = "numbers changed"
UNIT_CHANGED = "unit changed"
UNTRANSLATED = "untranslated"
WRONG_LANGUAGE = "wrong language"


def loops(translation: str, originals: Sequence[str]) -> bool:
    """Whether the translation repeats itself more than any of the `originals` does."""
    tokens = translation.lower().replace(",", "").split()
    if not (_may_loop(tokens) or _UNSPACED.search(translation)):
        return False
    if _is_doubled(tokens, _CLAUSE) and not any(
        _is_doubled(_WORD.findall(text.lower()), range(2, _CLAUSE.stop)) for text in originals
    ):
        return True
    # Once more than an original has it is a miscount, not a loop.
    return any(
        (times := count(translation)) and all(times > count(text) + 1 for text in originals)
        for count in (_word_repeats, _symbol_repeats)
    )


def _may_loop(tokens: list[str]) -> bool:
    """A quick test that rules out most lines, before the slower searches."""
    if max(map(len, tokens), default=0) >= _LONG_WORD:
        return True
    if len(set(tokens)) == len(tokens):
        return False
    pairs = set(pairwise(tokens))
    return len(pairs) < len(tokens) - 1 or any(first == second for first, second in pairs)


def _is_doubled(words: list[str], lengths: range) -> bool:
    """Whether a phrase of one of these lengths stands twice in a row."""
    return any(
        words[at : at + length] == words[at + length : at + 2 * length]
        for at, word in enumerate(words)
        for length, later in enumerate(words[at + lengths.start : at + lengths.stop], lengths.start)
        if later == word
    )


def _symbol_repeats(text: str) -> int:
    """The most times in a row that one number or sign stands alone, or 0 if that is few."""
    runs = (len(list(run)) for token, run in groupby(text.split()) if not has_letters(token))
    return max((times for times in runs if times >= _FEWEST_SYMBOL_REPEATS), default=0)


def _word_repeats(text: str) -> int:
    """The most times in a row that some words are said, or 0 if that is under three."""
    words = _WORD.findall(text.casefold())
    # Most lines have no word three times, and the narrower search is many times faster.
    pattern = _THRICE
    if max(Counter(words).values(), default=0) < 3:
        pattern, words = _THRICE_IN_A_WORD, [w for w in words if len(w.encode()) >= _SHORTEST_LOOP]
    runs = (run for run in pattern.finditer(" ".join(words) + " ") if has_letters(run[1]))
    long_runs = (run for run in runs if len(run[0].encode()) >= _SHORTEST_LOOP)
    return max((len(run[0]) // len(run[1]) for run in long_runs), default=0)


def is_much_shorter(source: str, translation: str, languages: tuple[str, str]) -> bool:
    size = _size(source, languages[0])
    return _size(translation, languages[1]) < _LEAST_SHARE * size - _ALLOWANCE * size**0.5 - 4


def is_of_usual_length(source: str, translation: str, languages: tuple[str, str]) -> bool:
    return _size(translation, languages[1]) >= _LEAST_SHARE * _size(source, languages[0])


def _size(text: str, language: str) -> float:
    """The text's length, converted to the letters that English would take to say the same."""
    size: float = len(text)
    if not text.isascii() and _OTHER_SCRIPT.search(text):
        size += sum(len(each.findall(text)) * (weight - 1) for each, weight in _WEIGHTS.items())
    return size / _LENGTH_RATIOS.get(language_of(language), 1)


def is_untranslated(source: str, translation: str, target: str, strict: bool = False) -> bool:
    """Whether most of it, or a stretch, is copied and not in the target language."""
    if strict and _margin_over(target, translation) > _COPIED_MARGIN / 2:
        return True
    # Most translations are settled by this, at a tenth of the cost.
    shared = set(source.lower().split()).intersection(translation.lower().split())
    if len(shared) < 3 and source != translation and not strict:
        return False
    given, words = {word.lower(): word for word in _words(source)}, _words(translation)
    # With a capital on either side, it may be a name.
    copies = [min(given.get(word.lower(), ""), word) for word in words]
    runs = [list(run) for copied, run in groupby(copies, bool) if copied]
    suspects = [run for run in runs if _common_words(run) >= _FEWEST_IN_A_STRETCH - 2 * strict]
    if len(copied := list(filter(None, copies))) >= (0.5 if strict else _COPIED_SHARE) * len(words):
        common = _common_words(copied)
        if common and not any(word[0].isupper() for word in copied[1:]):
            common += copied[0].istitle()  # Its capital is the sentence's.
        suspects += [copied] if common >= _FEWEST_IN_ALL else []
    margin = 0 if strict else _COPIED_MARGIN
    return any(_margin_over(target, " ".join(each)) > margin for each in suspects)


def is_in_other_language(
    source: str, translation: str, target: str, others: Collection[str] | None
) -> bool:
    """Whether the words that are not copied are in one of `others`, or any language if None."""
    given = set(_words(source))
    own = " ".join(word for word in _words(translation) if word not in given)
    # Among many languages, one is bound to be close.
    margin = _OTHER_MARGIN if others and len(others) < 5 else 2 * _OTHER_MARGIN + len(own) / 4
    return _margin_over(target, own, others) > margin


def _words(text: str) -> list[str]:
    return [word for token in text.split() if (word := token.strip(_SIGNS)) and word[0].isalpha()]


def _common_words(words: list[str]) -> int:
    """Count the words that are no names or identifiers. A run of Chinese or Thai is several."""
    return sum(
        len(word) // 3
        if "\u0e00" <= word[0] < "\u1100" or word[0] >= "\u3040"
        else word == word.lower() and (word.isalpha() or not word.isascii())
        for word in words
    )


def _margin_over(target: str, text: str, others: Collection[str] | None = None) -> float:
    """The nats by which the likeliest of `others`, or of all languages, beats the target."""
    if not text or not (label := label_of(target)):
        return 0
    scores = log_likelihoods(text)
    return max(scores[each] for each in others or scores) - scores[label]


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

    def unresolved(self, source: str, translation: str, faults: Collection[str]) -> list[str]:
        """Which of an earlier translation's `faults` this one still has, by a stricter test.

        Among many hypotheses, some only just pass a check and are no better.
        """
        found = []
        if OMISSION in faults and not is_of_usual_length(source, translation, self.languages):
            found.append(OMISSION)
        if UNTRANSLATED in faults and is_untranslated(source, translation, self.languages[1], True):
            found.append(UNTRANSLATED)
        return found

    def compare_numbers(self, source: str, translation: str) -> NumberComparison | None:
        has_digits = DIGIT.search(source)
        return NumberComparison(source, translation, self.languages) if has_digits else None

    @cached_property
    def _others(self) -> set[str] | None:
        if self._writes is None:
            return None
        others = [code for code in self._writes if code != self.languages[1]]
        return {label for label in map(label_of, others) if label}
