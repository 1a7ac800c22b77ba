"""Text in capitals or Title Case, recased as the model's training text would have had it."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from nmtkit.text.languages import LETTER, language_of
from nmtkit.text.sentences import Range
from nmtkit.text.tokenizer import Tokenizer

# Leaves out names with digits or inner dots, such as MP3 or ASP.NET, which keep their case.
_WORD = re.compile(rf"(?<!\w)(?<!\w\.){LETTER}++(?:['’]{LETTER}++)?+(?!\.?\w)")
_CAPITALS = re.compile(r"[A-ZÀ-ÞΑ-ΩА-Я\u0100-\u017f\u1e00-\u1eff\u0400-\u042f\u0531-\u0556]{2}")
_LONGEST_MINOR_WORD = 4  # Title Case leaves "the" and "with" small.
# In nats. It makes up for titles and sentence starts, which make capitalized words seem frequent.
_SMALL_LETTER_BONUS = 1.0
# Costs are those of `Tokenizer.cost`. A word that costs more than this is likely a name.
_RARE = 16.0
_FUNCTION_WORD = 7.3  # Words such as "the" and "after" cost less.
# By how much lower case must win for a word in capitals to be emphasis, and no acronym.
_ACRONYM_MARGIN = 4.0
_CLOSE = 2.2  # Two spellings whose costs differ by less are about equally likely.
# Alone among ordinary words, these are the names of keys, commands and values.
_KEYWORDS = """
ALT AND CREATE DEBUG DEFAULT DELETE END ENTER ERROR ESCAPE FALSE FROM GET HEAD HOME INFO INSERT JOIN
LIKE NONE NULL OPTIONS PATCH PATH POST PUT RETURN SELECT SET SHIFT SPACE TAB TRUE UPDATE USER WHERE
"""


class Recased(NamedTuple):
    text: str  # As long as the original.
    capitals: tuple[Range, ...] = ()  # What was in capitals, as its translation should be.


class Truecaser:
    """Estimates each word's usual case from how likely the tokenizer finds each spelling."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._cost = lru_cache(1 << 14)(tokenizer.cost)

    @cached_property
    def lacks_capitals(self) -> bool:
        pieces = self._tokenizer.input_pieces()
        return not any(piece[0] != "<" and piece != piece.lower() for piece in pieces)

    def may_recase(self, line: str) -> bool:
        """A quick test that rules out most lines, before the slower `recase`."""
        if self.lacks_capitals or line.islower():
            return line != line.lower()
        if _CAPITALS.search(line):
            return True
        return not any(
            word[0].islower() and len(word) > _LONGEST_MINOR_WORD + 1 for word in line.split()
        )

    def recase(self, sentence: str) -> Recased:
        words = [word for word in _WORD.finditer(sentence) if word[0].lower() != word[0].upper()]
        runs = list(self._uppercase_runs(words))
        capitals = tuple((run[0].start(), run[-1].end()) for run in runs)
        if sum(map(len, runs)) == len(words) > 0:
            capitals = ((0, len(sentence)),)
        if self.lacks_capitals:
            return Recased(lower(sentence), capitals)
        chosen = [word for run in runs for word in run]
        if not chosen and self._is_title(words):
            chosen = [word for word in words if word[0][0].isupper() and _is_plain(word[0])]
        letters = list(sentence)
        for word, spelling in zip(
            chosen, self._spellings([each[0] for each in chosen]), strict=True
        ):
            is_initial = len(word[0]) == 1 and sentence[word.end() : word.end() + 1] == "."
            letters[word.start() : word.end()] = word[0] if is_initial else spelling
        if chosen:
            letters[words[0].start()] = sentence[words[0].start()]
        text = "".join(letters)
        return Recased(text, capitals if text != sentence else ())

    def usual(self, word: str) -> str:
        """The word as it is most often written within a sentence."""
        small = lower(word)
        capitalized = (word[0] if word[0].isupper() else upper(word[0], "")) + small[1:]
        costs = {upper(word, ""): 0.0, capitalized: 0.0}
        # English "I" is a word, and "i" only a letter.
        costs[small] = 0 if word[1:2] in "'’" else -_SMALL_LETTER_BONUS
        fitting = (each for each in costs if len(each) == len(word))
        return min(fitting, key=lambda each: self._cost(each) + costs[each])

    def _spellings(self, words: list[str]) -> Iterator[str]:
        """Each word in its usual case. Neighbours decide close cases, as in "New York Times"."""
        # The first word's capital proves nothing.
        names = [False, False, *map(self._is_name, words[1:]), False]
        for at, (before, word) in enumerate(pairwise(["", *words])):
            small, usual = lower(word), self.usual(word)
            is_close = self._cost(word) < self._cost(small) + _CLOSE
            if word.isupper() and len(word) == 2 and before in ("", "THE") and is_close:
                yield word
            elif (names[at] or names[at + 2]) and self._may_be_in_a_name(word):
                yield word[0] + small[1:] if usual == small else usual
            else:
                yield usual

    def _lower_margin(self, word: str) -> float:
        """The nats by which lower case is likelier than a first capital."""
        return self._cost(word[:1] + lower(word[1:])) - self._cost(lower(word))

    def _may_be_in_a_name(self, word: str) -> bool:
        return self._lower_margin(word) < _CLOSE and self._cost(lower(word)) > _FUNCTION_WORD

    def _is_name(self, word: str) -> bool:
        return len(word) > 2 and self._lower_margin(word) < -_CLOSE

    def is_common(self, word: str) -> bool:
        return self._cost(word) < _RARE

    def _uppercase_runs(self, words: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
        """Runs of words in capitals, of which at least one is no acronym."""
        letters = "".join(word[0] for word in words)
        if len(words) > 1 and 10 * sum(map(str.islower, letters)) < len(letters) > 4:
            yield words
            return
        for in_capitals, group in groupby(words, lambda word: word[0].isupper()):
            if not in_capitals:
                continue
            run = list(group)
            before = run[0].string[run[0].start() - 1 : run[0].start()]
            is_label = run[0].string.startswith(":", run[0].end())
            is_keyword = run[0][0] in _KEYWORDS.split() and not is_label and len(words) > 1
            # In brackets, it abbreviates what was just said.
            if len(run) == 1 and (is_keyword or before == "("):
                continue
            if any(self._is_no_acronym(word[0], len(run)) for word in run):
                yield run

    def _is_no_acronym(self, word: str, run_length: int) -> bool:
        cost = self._cost(lower(word))
        if len(word) < 3 or (self.lacks_capitals and cost >= _RARE):
            return False
        # A model that has it as one piece, as it may have WHO, knows what to make of it alone.
        if run_length == 1 and self._cost(word) < _RARE:
            return False
        is_word = cost < _RARE or (len(word) > 6 and (run_length > 1 or cost < 2 * _RARE))
        return is_word and cost < self._cost(word) - _ACRONYM_MARGIN

    def _is_title(self, words: list[re.Match[str]]) -> bool:
        """Names have capitals too, so several must be on words that seldom have one."""
        later = [word[0] for word in words[1:]]
        small = [word for word in later if word[0].islower()]
        if 2 * len(small) > len(later) or any(len(word) > _LONGEST_MINOR_WORD for word in small):
            return False
        capitalized = [word for word in later if word[0].isupper() and _is_plain(word)]
        needless = sum(
            self._lower_margin(word) > 1 and spelling.islower()
            for word, spelling in zip(capitalized, self._spellings(capitalized), strict=True)
        )
        return needless >= 2 + bool(small)


def lower(text: str) -> str:
    """Lower case at the same length, which `str.lower` does not keep for İ."""
    return text.replace("İ", "i").lower()


def upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language_of(language) in ("tr", "az") else text).upper()


def _is_plain(word: str) -> bool:
    """Whether the word is neither an acronym nor a name such as McDonald."""
    return len(word) == 1 or re.split("['’]", word)[0][1:].islower() or word[1] in "'’"
