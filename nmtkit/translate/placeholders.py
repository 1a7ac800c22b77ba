"""A sentence as the model reads it: recased, with no marks, and stand-ins for protected words."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from nmtkit.text.alphabet import Alphabet, without_accents
from nmtkit.text.casing import Truecaser, lower
from nmtkit.text.languages import is_unspaced, letters_of
from nmtkit.text.lines import normalize
from nmtkit.text.sentences import Range, trimmed
from nmtkit.text.spans import (
    Kind,
    MarkedLine,
    Mnemonic,
    Span,
    find_unreadable,
    mask,
    without_mnemonic,
)
from nmtkit.text.tokenizer import Tokenizer, Tokenizers

_WORD = re.compile(r"[^\W\d_]+")
_SHORTEST_RESTORED = 3

# Placeholders for a quantity. A number in their place gets the plural that they need.
_QUANTITY = re.compile(r"%\S*[diuf]|\W+(?:n|num|number|count|total)\W+|#")
_DIVIDING_TAG = re.compile(r"<su[bp]\b|</[^>]*><[^/]")
_ORDINARY_WORD = re.compile(r"[^\W_]{4,30}")


class Respelling(NamedTuple):
    """What a sentence's translation is to get back."""

    shouted: tuple[Range, ...] = ()  # Of the line, in capitals.
    names: frozenset[str] = frozenset()  # Respelled words that are put right if they are copied.
    titled: frozenset[str] = frozenset()  # Likewise, if a word beside them is copied too.
    capitalized: bool = False  # It began with a capital, which the model lacks.
    foreign: float = 0  # The share of its letters that is in a script which the model lacks.


class Respeller:
    def __init__(self, tokenizer: Tokenizer, alphabet: Alphabet, languages: Sequence[str]) -> None:
        self.truecaser, self._alphabet, self._languages = Truecaser(tokenizer), alphabet, languages

    def respelled(
        self, text: str, prose: str, spans: list[Span], ranges: Sequence[Range]
    ) -> tuple[MarkedLine, list[Respelling]]:
        """`prose` is the text with its markup blanked, and `ranges` are its sentences."""
        parts: list[str] = []
        respellings, done = [], 0
        for start, end in ranges:
            read, respelling = self._sentence(prose[start:end], start)
            own = text[start:end]
            if read != prose[start:end]:
                own = "".join(
                    old if new.isspace() else new for old, new in zip(own, read, strict=True)
                )
            parts += text[done:start], own
            respellings.append(respelling)
            done = end
        read = "".join(parts) + text[done:]
        return MarkedLine(text, read, self._with_unreadable(read, spans, ranges)), respellings

    def _sentence(self, prose: str, offset: int) -> tuple[str, Respelling]:
        truecaser, names = self.truecaser, set()
        read, shouted = truecaser.recase(prose) if truecaser.may_recase(prose) else (prose, ())
        capitalized, titled = False, set()
        if truecaser.lacks_capitals and read != prose:
            first, *later = _WORD.findall(prose)
            capitalized = first[0].isupper()
            names = {word for word in later if word != word.lower() and not shouted}
        elif read != prose and not shouted:
            titled = set(_WORD.findall(prose))
            names = {word for word in titled if not truecaser.is_common(lower(word))}
        if lacking := self._alphabet.unreadable(read):
            first_word = next(_WORD.finditer(read), None)
            letters = list(read)
            for word in _WORD.finditer(read):
                if lacking.isdisjoint(word[0]):
                    continue
                if new := self._readable(word[0], word.span() == (first_word or word).span()):
                    letters[word.start() : word.end()] = new
                    names.add(prose[word.start() : word.end()])
            read = "".join(letters)
        return read, Respelling(
            tuple((offset + start, offset + end) for start, end in shouted),
            frozenset(name for name in names if len(name) >= _SHORTEST_RESTORED),
            frozenset(titled),
            capitalized,
            self._foreign_share(read) if lacking else 0,
        )

    def _readable(self, word: str, is_first: bool) -> str | None:
        """An ordinary word must be translated, even if that takes a slightly wrong spelling."""
        foreign = {lower(each) for each in self._alphabet.unreadable(word)} - self._own_letters
        for new in lower(word[0]) + word[1:], without_accents(word):
            if len(new) == len(word) and not self._alphabet.unreadable(new):
                may_be_ordinary = word[0].islower() or (is_first and not self._own_letters)
                if not foreign or (may_be_ordinary and self.truecaser.is_common(new)):
                    return new
        return None

    def _foreign_share(self, read: str) -> float:
        """A model may know a few letters of such a script. A name with accents is not foreign."""
        letters: Counter[str] = Counter()
        unreadable: Counter[str] = Counter()
        for word in filter(None, map(without_accents, _WORD.findall(read))):
            script = unicodedata.name(word[0], "").partition(" ")[0]
            letters[script] += len(word)
            unreadable[script] += len(word) * bool(self._alphabet.unreadable(word))
        foreign = sum(size for script, size in letters.items() if 2 * unreadable[script] > size)
        return foreign / max(letters.total(), 1)

    @cached_property
    def _own_letters(self) -> frozenset[str]:
        return frozenset().union(*map(letters_of, self._languages))

    def _with_unreadable(self, text: str, spans: list[Span], ranges: Sequence[Range]) -> list[Span]:
        if lacking := self._alphabet.unreadable(text):
            rest = mask(text, spans, " ")
            unspaced = any(map(is_unspaced, self._languages))
            found = (find_unreadable(rest, *each, lacking, unspaced) for each in ranges)
            spans = sorted(chain(spans, *found))
        merged: list[Span] = []
        for span in spans:
            last = merged[-1] if merged and merged[-1].end == span.start else None
            if last and last.kind == span.kind == Kind.WORD:
                both = (each.target or text[each.start : each.end] for each in (last, span))
                target = "".join(both) if last.target or span.target else ""
                span = Span(merged.pop().start, span.end, Kind.WORD, target)
            merged.append(span)
        return merged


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
