"""Words that a model will copy, shown to it in place of those that it cannot be trusted with."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import count

from nmtkit.text.alphabet import Alphabet
from nmtkit.text.tokenizer import Tokenizer, normalize

# A number in their place gets the plural that these need.
_COUNT = re.compile(r"%\S*[diuf]|\W+(?:n|num|number|count|total)\W+")
_ORDINARY_WORD = re.compile(r"[^\W_]{2,30}")


class StandIns:
    def __init__(self, source_alphabet: Alphabet, target: Tokenizer) -> None:
        self._source_alphabet, self._target = source_alphabet, target
        self._letter = next(filter(self.is_usable, ["X", "x", ""]), "X")

    def is_usable(self, text: str) -> bool:
        """Whether the model can both read and write this."""
        [written] = self._target.decode([self._target.encode_prepared(text)])
        return written == normalize(text) and not self._source_alphabet.unreadable(text)

    def choose(self, word: str, sentence: str, taken: Collection[str]) -> str:
        return next(
            candidate
            for candidate in self._candidates(word)
            if candidate not in sentence and not any(_overlap(candidate, each) for each in taken)
        )

    def _candidates(self, word: str) -> Iterator[str]:
        # Without its accents a name still says what kind of word it is.
        plain = "".join(
            c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c)
        )
        if plain != word and _ORDINARY_WORD.fullmatch(plain) and self.is_usable(plain):
            yield plain
        if _COUNT.fullmatch(word):
            yield from map(str, range(23, 100, 2))
        for number in count(11):
            if number % 10:
                yield f"{self._letter}{number}"


def _overlap(first: str, second: str) -> bool:
    return first in second or second in first


def occurrences(phrase: str, text: str) -> list[int]:
    """Where `phrase` stands in `text`, other than as part of a longer word or number."""
    found, start = [], text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        if not (
            _joins(text[start - 1 : start], phrase[0]) or _joins(phrase[-1], text[end : end + 1])
        ):
            found.append(start)
        start = text.find(phrase, end)
    return found


def _joins(left: str, right: str) -> bool:
    """Digits join digits, and letters of an alphabet with case join those."""
    pair = left + right
    return len(pair) == 2 and (pair.isdigit() or all(c.lower() != c.upper() for c in pair))


def with_each_once(text: str, stand_ins: Iterable[str]) -> str:
    """Drop a stand-in's further copies, and append one that the search could not place."""
    for stand_in in stand_ins:
        first, *further = occurrences(stand_in, text) or [text.find(stand_in)]
        for start in reversed(further):
            text = text[:start].removesuffix(" ") + text[start + len(stand_in) :]
        if first < 0:
            text += f" {stand_in}"
    return text
