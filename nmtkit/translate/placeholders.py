"""A sentence as the model reads it: marks left out, and protected words replaced by stand-ins."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from nmtkit.text.alphabet import Alphabet, without_accents
from nmtkit.text.casing import Truecaser
from nmtkit.text.sentences import Range, trimmed
from nmtkit.text.spans import Kind, MarkedLine, Mnemonic, Span, without_mnemonic
from nmtkit.text.tokenizer import Tokenizers, normalize
from nmtkit.translate.respelling import Respelling

# Placeholders for a quantity. A number in their place gets the plural that they need.
_QUANTITY = re.compile(r"%\S*[diuf]|\W+(?:n|num|number|count|total)\W+|#")
_DIVIDING_TAG = re.compile(r"<su[bp]\b|</[^>]*><[^/]")
_ORDINARY_WORD = re.compile(r"[^\W_]{4,30}")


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
    seen: str = ""  # What the source had there.


class Sentence(NamedTuple):
    original: str
    text: str  # What the model reads.
    ids: list[int]
    stand_ins: tuple[Word, ...] = ()
    terms: tuple[Word, ...] = ()
    marks: tuple[Mark, ...] = ()
    # The same with the target terms in place of the source terms, if the model can copy them.
    with_terms: "Sentence | None" = None
    respelling: Respelling = Respelling()  # Its ranges are those of `text`.
    mnemonic: Mnemonic | None = None

    @property
    def key(self) -> Hashable:
        """Equal for two sentences that have the same translation."""
        return self.original, self.text, self.stand_ins, self.marks, self.respelling, self.mnemonic

    def masked(self, text: str) -> str:
        """Part of a translation as the model would write it, with stand-ins and no marks."""
        text = without_mnemonic(text)[0] if self.mnemonic else text
        for word in self.stand_ins:
            text = text.replace(word.final if word.final in text else word.seen, word.wanted, 1)
        for mark in self.marks:
            text = text.replace(mark.text, "", 1)
        return text


class Masker:
    def __init__(self, tokenizers: Tokenizers, alphabet: Alphabet) -> None:
        self._tokenizers, self._alphabet = tokenizers, alphabet
        self._truecasers = list(map(Truecaser, tokenizers))
        self._letter = next(filter(self._can_be_copied, ["X", "x", ""]), "X")

    def sentence(self, line: MarkedLine, start: int, end: int, respelling: Respelling) -> Sentence:
        sentence = self._mask(line, (start, end), respelling, show_targets=False)
        if sentence.terms and all(self._can_be_copied(term.wanted) for term in sentence.terms):
            shown = self._mask(line, (start, end), respelling, show_targets=True)
            return sentence._replace(with_terms=shown)
        return sentence

    def _mask(
        self, line: MarkedLine, bounds: Range, respelling: Respelling, show_targets: bool
    ) -> Sentence:
        (start, end), spans = bounds, line.within(*bounds)
        numbers = {span: n for n, span in enumerate(s for s in spans if s.kind is Kind.MARK)}
        elsewhere = " ".join(
            [line.text[start:end], *(s.target for s in spans if s.kind is Kind.TERM)]
        )
        stand_ins: list[Word] = []
        text, terms, marks = "", [], []
        offsets = [(start, 0)]  # Places of the line, and where they are in `text`.
        for span in spans:
            text += self._alphabet.simplify(line.text[start : span.start])
            seen, start = line.original[span.start : span.end], span.end
            read = line.text[span.start : span.end]
            if span.kind is Kind.MARK:
                marks.append(_mark(line, span, len(text), numbers))
                shown = " " if _divides_words(line, span) else ""
            elif span.kind is Kind.TERM and not self._alphabet.unreadable(read):
                shown = span.target if show_targets else self._alphabet.simplify(read)
                terms.append(Word(len(text), len(text) + len(shown), span.target, span.target))
            else:
                shown = self._stand_in(span, seen, elsewhere, stand_ins)
                place = len(text), len(text) + len(shown)
                stand_ins.append(Word(*place, shown, line.written(span), seen))
            text += shown
            offsets.append((start, len(text)))
        text += self._alphabet.simplify(line.text[start:end])
        [ids] = self._tokenizers.source.encode([text])
        if respelling.shouted:
            shouted = _shouted_within(respelling.shouted, line, bounds, offsets, len(text))
            respelling = respelling._replace(shouted=shouted)
        words = tuple(stand_ins), tuple(terms), tuple(marks)
        return Sentence(line.original[slice(*bounds)], text, ids, *words, respelling=respelling)

    def _can_be_copied(self, text: str) -> bool:
        target = self._tokenizers.target
        ids = target.encode_prepared(text)
        if target.unknown_id in ids or self._alphabet.unreadable(text):
            return False
        return target.moses is not None or target.decode([ids]) == [normalize(text)]

    def _stand_in(self, span: Span, seen: str, elsewhere: str, taken: Collection[Word]) -> str:
        others = [other.wanted for other in taken]
        # A single digit is looked for only where it stands alone.
        if span.stand_in and span.stand_in not in [*re.findall(r"\d+", elsewhere), *others]:
            return span.stand_in
        return next(
            candidate
            for candidate in self._candidates(span, seen)
            if candidate not in elsewhere
            and not any(
                candidate in other or (other[1:] and other in candidate) for other in others
            )
        )

    def _candidates(self, span: Span, seen: str) -> Iterator[str]:
        # Without its accents a name still says what kind of word it is, unless that makes it a
        # word of either language.
        plain = without_accents(word := span.target if span.kind is Kind.TERM else seen)
        is_name = plain != word and _ORDINARY_WORD.fullmatch(plain) and self._can_be_copied(plain)
        if is_name and not any(each.is_common(plain.lower()) for each in self._truecasers):
            yield plain
        if _QUANTITY.fullmatch(word):
            yield from map(str, range(23, 100, 2))
        yield from (f"{self._letter}{number}" for number in count(11))


def _shouted_within(
    shouted: Sequence[Range], line: MarkedLine, bounds: Range, offsets: list[Range], length: int
) -> tuple[Range, ...]:
    """From ranges of the line to ranges of a sentence's text, which has this `length`."""

    def moved(place: int) -> int:
        old, new = offsets[max(bisect_right(offsets, (place, length)) - 1, 0)]
        return min(max(new + place - old, 0), length)

    first, last = trimmed(line.masked, *bounds)
    own = shouted[max(bisect_left(shouted, (first,)) - 1, 0) : bisect_left(shouted, (last,))]
    if any(start <= first and last <= end for start, end in own):
        return ((0, length),)
    return tuple((moved(start), moved(end)) for start, end in own if end > first)


def _mark(line: MarkedLine, span: Span, offset: int, numbers: dict[Span, int]) -> Mark:
    partner = line.partners.get(span, span)
    return Mark(
        line.written(span),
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
