"""A sentence as the model reads it: marks left out, and protected words replaced by stand-ins."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

from nmtkit.text.alphabet import Alphabet
from nmtkit.text.marked_line import MarkedLine
from nmtkit.text.spans import Kind, Span
from nmtkit.text.tokenizer import Tokenizers, normalize

# Placeholders for a quantity. A number in their place gets the plural that they need.
_QUANTITY = re.compile(r"%\S*[diuf]|\W+(?:n|num|number|count|total)\W+")
_ORDINARY_WORD = re.compile(r"[^\W_]{2,30}")


class Mark(NamedTuple):
    """A tag, emoji or sign that the model does not see."""

    text: str
    offset: int  # Where it stood in the text that the model reads.
    closed_by: int | None  # For an opening tag, the number of the mark that closes it.
    space_before: bool
    space_after: bool


class Sentence(NamedTuple):
    original: str
    text: str  # What the model reads.
    ids: list[int]
    stand_ins: tuple[tuple[str, str], ...] = ()  # Each, and what replaces it in the translation.
    terms: tuple[str, ...] = ()  # Target terms that the translation must hold.
    marks: tuple[Mark, ...] = ()


class Hider:
    def __init__(self, tokenizers: Tokenizers, alphabet: Alphabet) -> None:
        self._tokenizers, self._alphabet = tokenizers, alphabet
        self._letter = next(filter(self._can_be_copied, ["X", "x", ""]), "X")

    def sentence(self, line: MarkedLine, start: int, end: int) -> Sentence:
        original, spans = line.text[start:end], line.within(start, end)
        numbers = {span: n for n, span in enumerate(s for s in spans if s.kind is Kind.MARK)}
        text, terms, marks = "", [], []
        stand_ins: dict[str, str] = {}
        for span in spans:
            text += self._alphabet.simplify(line.text[start : span.start])
            start = span.end
            if span.kind is Kind.MARK:
                marks.append(_mark(line, span, len(text), numbers))
                text += " " if _divides_words(line, span) else ""
            elif span.kind is Kind.TERM and self._can_be_copied(span.target):
                # Shown its target term, a model puts it in the right place and agrees with it.
                terms.append(span.target)
                text += span.target
            else:
                word = span.target or line.text[span.start : span.end]
                stand_in = self._stand_in(word, original, [*stand_ins, *terms])
                stand_ins[stand_in] = word
                text += stand_in
        text += self._alphabet.simplify(line.text[start:end])
        [ids] = self._tokenizers.source.encode([text])
        return Sentence(original, text, ids, tuple(stand_ins.items()), tuple(terms), tuple(marks))

    def _can_be_copied(self, text: str) -> bool:
        target = self._tokenizers.target
        ids = target.encode_prepared(text)
        if target.unknown_id in ids or self._alphabet.unreadable(text):
            return False
        return target.moses is not None or target.decode([ids]) == [normalize(text)]

    def _stand_in(self, word: str, sentence: str, taken: Collection[str]) -> str:
        return next(
            candidate
            for candidate in self._candidates(word)
            if candidate not in sentence
            and not any(candidate in other or other in candidate for other in taken)
        )

    def _candidates(self, word: str) -> Iterator[str]:
        # Without its accents a name still says what kind of word it is.
        decomposed = unicodedata.normalize("NFKD", word)
        plain = "".join(each for each in decomposed if not unicodedata.combining(each))
        if plain != word and _ORDINARY_WORD.fullmatch(plain) and self._can_be_copied(plain):
            yield plain
        if _QUANTITY.fullmatch(word):
            yield from map(str, range(23, 100, 2))
        yield from (f"{self._letter}{number}" for number in count(11))


def _mark(line: MarkedLine, span: Span, offset: int, numbers: dict[Span, int]) -> Mark:
    partner = line.partners.get(span, span)
    return Mark(
        line.text[span.start : span.end],
        offset,
        numbers.get(partner) if partner > span else None,
        line.text[span.start - 1 : span.start].isspace(),
        line.text[span.end : span.end + 1].isspace(),
    )


def _divides_words(line: MarkedLine, span: Span) -> bool:
    """A pair of tags may stand within a word. Other marks do not."""
    following = line.text[span.end : span.end + 1]
    return span not in line.partners and following.lower() != following.upper()
