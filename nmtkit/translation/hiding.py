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
_DIVIDING_TAG = re.compile(r"<su[bp]\b|</[^>]*><[^/]")
_ORDINARY_WORD = re.compile(r"[^\W_]{2,30}")


class Mark(NamedTuple):
    """A tag, emoji or sign that the model does not see."""

    text: str
    offset: int  # Where it stood in the text that the model reads.
    closed_by: int | None  # For an opening tag, the number of the mark that closes it.
    space_before: bool
    space_after: bool


class Word(NamedTuple):
    """Something that the translation must hold, and where its counterpart is in the source."""

    start: int
    end: int
    wanted: str  # A stand-in, or a glossary's target term.
    final: str  # What is written in its place.


class Sentence(NamedTuple):
    original: str
    text: str  # What the model reads.
    ids: list[int]
    stand_ins: tuple[Word, ...] = ()
    terms: tuple[Word, ...] = ()
    marks: tuple[Mark, ...] = ()
    # The same with the target terms in place of the source terms, if the model can copy them.
    with_terms: "Sentence | None" = None

    def disguise(self, text: str) -> str:
        """Part of a translation as the model would write it, with stand-ins and no marks."""
        for word in self.stand_ins:
            text = text.replace(word.final, word.wanted, 1)
        for mark in self.marks:
            text = text.replace(mark.text, "", 1)
        return text


class Hider:
    def __init__(self, tokenizers: Tokenizers, alphabet: Alphabet) -> None:
        self._tokenizers, self._alphabet = tokenizers, alphabet
        self._letter = next(filter(self._can_be_copied, ["X", "x", ""]), "X")

    def sentence(self, line: MarkedLine, start: int, end: int) -> Sentence:
        sentence = self._hide(line, start, end, show_targets=False)
        if sentence.terms and all(self._can_be_copied(term.wanted) for term in sentence.terms):
            return sentence._replace(with_terms=self._hide(line, start, end, show_targets=True))
        return sentence

    def _hide(self, line: MarkedLine, start: int, end: int, show_targets: bool) -> Sentence:
        original, spans = line.text[start:end], line.within(start, end)
        numbers = {span: n for n, span in enumerate(s for s in spans if s.kind is Kind.MARK)}
        elsewhere = " ".join([original, *(span.target for span in spans)])
        stand_ins: list[Word] = []
        text, terms, marks = "", [], []
        for span in spans:
            text += self._alphabet.simplify(line.text[start : span.start])
            seen, start = line.text[span.start : span.end], span.end
            if span.kind is Kind.MARK:
                marks.append(_mark(line, span, len(text), numbers))
                shown = " " if _divides_words(line, span) else ""
            elif span.kind is Kind.TERM and not self._alphabet.unreadable(seen):
                shown = span.target if show_targets else self._alphabet.simplify(seen)
                terms.append(Word(len(text), len(text) + len(shown), span.target, span.target))
            else:
                shown = self._stand_in(span.target or seen, elsewhere, stand_ins)
                stand_ins.append(
                    Word(len(text), len(text) + len(shown), shown, span.target or seen)
                )
            text += shown
        text += self._alphabet.simplify(line.text[start:end])
        [ids] = self._tokenizers.source.encode([text])
        return Sentence(original, text, ids, tuple(stand_ins), tuple(terms), tuple(marks))

    def _can_be_copied(self, text: str) -> bool:
        target = self._tokenizers.target
        ids = target.encode_prepared(text)
        if target.unknown_id in ids or self._alphabet.unreadable(text):
            return False
        return target.moses is not None or target.decode([ids]) == [normalize(text)]

    def _stand_in(self, word: str, elsewhere: str, taken: Collection[Word]) -> str:
        return next(
            candidate
            for candidate in self._candidates(word)
            if candidate not in elsewhere
            and not any(candidate in other.wanted or other.wanted in candidate for other in taken)
        )

    def _candidates(self, word: str) -> Iterator[str]:
        # Without its accents a name still says what kind of word it is.
        decomposed = unicodedata.normalize("NFD", word)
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
    """A pair of tags may stand within a word. Other marks do not, nor two elements in a row."""
    if span in line.partners:
        return bool(_DIVIDING_TAG.match(line.text, span.start, span.end + 2))
    following = line.text[span.end : span.end + 1]
    return following.isdigit() or following.lower() != following.upper()
