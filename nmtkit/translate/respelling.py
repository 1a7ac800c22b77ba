"""Words spelled so that the model can read them, and those that it cannot, protected."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from nmtkit.text.alphabet import Alphabet, without_accents
from nmtkit.text.casing import Truecaser, lower
from nmtkit.text.languages import is_unspaced, letters_of
from nmtkit.text.sentences import Range
from nmtkit.text.spans import Kind, MarkedLine, Span, find_unreadable, mask
from nmtkit.text.tokenizer import Tokenizer

_WORD = re.compile(r"[^\W\d_]+")
_SHORTEST_RESTORED = 3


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
