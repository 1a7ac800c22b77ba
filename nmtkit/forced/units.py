"""Tokens gathered into what a reader sees: words, or the subwords that make them."""

import codecs
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, islice
from typing import Literal, NamedTuple

from nmtkit.text.tokenizer import Tokenizer, normalize

# "readable" is words with their closing punctuation apart, and subwords in unspaced scripts.
Grain = Literal["words", "subwords", "readable"]
LONGEST_WORD = 30
REMEMBERED_WORDS = 1 << 15


class Unit(NamedTuple):
    text: str
    ids: Sequence[int]


def tokens_of(units: Sequence[Unit]) -> list[int]:
    return [token for unit in units for token in unit.ids]


class Segmenter:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._alone = lru_cache(REMEMBERED_WORDS)(self._word)

    def words(self, line: str) -> list[Unit]:
        words = list(map(self._alone, normalize(line).split()))
        [whole], apart = self.tokenizer.encode([line]), tokens_of(words)
        # SentencePiece encodes a word the same alone; truecasing may change the ids, and Moses
        # rules even their number. The line's own ids are used whenever they can be dealt out.
        if whole == apart or len(whole) != len(apart):
            return words
        ids = iter(whole)
        return [Unit(word.text, list(islice(ids, len(word.ids)))) for word in words]

    def divide(self, words: list[Unit], grain: Grain) -> list[Unit]:
        if grain == "words":
            return words
        divide = self._subwords if grain == "subwords" else self._readable
        return [unit for word in words for unit in divide(word)]

    def token_ends(self, words: list[Unit]) -> list[float]:
        """How far into the line each token reaches, in words, whatever the tokenizer."""
        ends: list[float] = []
        spellings = self.tokenizer.spellings()
        for place, word in enumerate(words):
            sizes = list(accumulate(len(spellings[token] or b"?") for token in word.ids))
            ends += (place + size / sizes[-1] for size in sizes)
        return ends

    def _word(self, text: str) -> Unit:
        # A tokenizer may erase a word, such as a zero-width space, which must keep its place.
        return Unit(text, self.tokenizer.encode([text])[0] or [self.tokenizer.unknown_id])

    def _readable(self, word: Unit) -> list[Unit]:
        subwords = self._subwords(word)
        if _is_unspaced(word.text):
            return subwords
        marks: list[Unit] = []
        for text, ids in reversed(subwords[1:]):
            is_mark = all(unicodedata.category(character)[0] == "P" for character in text)
            if not (is_mark and word.text[1:].endswith(text)):
                break
            word = Unit(word.text.removesuffix(text), word.ids[: -len(ids)])
            marks.insert(0, Unit(text, ids))
        return [word, *marks]

    def _subwords(self, word: Unit) -> list[Unit]:
        """Bytes join until they spell a character; a lone word marker joins what follows."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        units, text, ids = [], "", []
        for token in word.ids:
            if (spelling := self.tokenizer.spellings()[token]) is None:
                return [word]
            text += decoder.decode(spelling).strip()
            ids.append(token)
            if text and not decoder.getstate()[0]:
                units.append(Unit(text, ids))
                text, ids = "", []
        return [word] if ids else units


def _is_unspaced(word: str) -> bool:
    wide_letters = (c.isalpha() and unicodedata.east_asian_width(c) == "W" for c in word)
    return len(word) > LONGEST_WORD or any(wide_letters)
