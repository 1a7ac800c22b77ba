"""Whether a translation says something over and over."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, pairwise

import regex

_WORD = regex.compile(r"\w+")
_UNSPACED = re.compile("[\u0e00-\u109f\u3040-\u9fff]")
_LETTER = regex.compile(r"\p{L}")
_THRICE = regex.compile(r"(.{1,200}?)\1{2,}")
_THRICE_IN_A_WORD = regex.compile(r"(\S{1,200}?)\1{2,}")
_SHORTEST_LOOP = 9  # Bytes, so that "www" and "hahaha" are none.
_FEWEST_ECHOES = 6  # More than the groups of zeros in a large number.
_LONG_WORD = 24
# In words: a clause, which it is a fault to say even twice in a row.
_CLAUSE = range(5, 60)


def loops(translation: str, originals: Sequence[str]) -> bool:
    tokens = translation.lower().replace(",", "").split()
    if not (_may_loop(tokens) or _UNSPACED.search(translation)):
        return False
    if _doubles(tokens, _CLAUSE) and not any(
        _doubles(_WORD.findall(text.lower()), range(2, _CLAUSE.stop)) for text in originals
    ):
        return True
    # Once more than an original has it is a miscount, not a loop.
    return any(
        (times := count(translation)) and all(times > count(text) + 1 for text in originals)
        for count in (_repeats, _echoes)
    )


def _may_loop(tokens: list[str]) -> bool:
    """Far quicker than looking, and false for most lines."""
    if max(map(len, tokens), default=0) >= _LONG_WORD:
        return True
    if len(set(tokens)) == len(tokens):
        return False
    pairs = set(pairwise(tokens))
    return len(pairs) < len(tokens) - 1 or any(first == second for first, second in pairs)


def _doubles(words: list[str], lengths: range) -> bool:
    """Whether a phrase of one of these lengths stands twice in a row."""
    return any(
        words[at : at + length] == words[at + length : at + 2 * length]
        for at, word in enumerate(words)
        for length, later in enumerate(words[at + lengths.start : at + lengths.stop], lengths.start)
        if later == word
    )


def _echoes(text: str) -> int:
    """The most times in a row that one number or sign stands alone, or 0 if that is few."""
    runs = (len(list(run)) for token, run in groupby(text.split()) if not _LETTER.search(token))
    return max((times for times in runs if times >= _FEWEST_ECHOES), default=0)


def _repeats(text: str) -> int:
    """The most times in a row that some words are said, or 0 if that is under three."""
    words = _WORD.findall(text.casefold())
    # Most lines have no word three times, and the narrower search is many times faster.
    pattern = _THRICE
    if max(Counter(words).values(), default=0) < 3:
        pattern, words = _THRICE_IN_A_WORD, [w for w in words if len(w.encode()) >= _SHORTEST_LOOP]
    runs = (run for run in pattern.finditer(" ".join(words) + " ") if _LETTER.search(run[1]))
    long_runs = (run for run in runs if len(run[0].encode()) >= _SHORTEST_LOOP)
    return max((len(run[0]) // len(run[1]) for run in long_runs), default=0)
