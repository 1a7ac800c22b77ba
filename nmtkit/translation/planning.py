"""From a line to the sentences that the model reads, and the text that stays between them."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmtkit.checkpoint import Checkpoint, Direction
from nmtkit.search.state import MAX_PHRASES
from nmtkit.text.alphabet import Alphabet
from nmtkit.text.glossary import Glossary
from nmtkit.text.sentences import Range, best_cut, may_hold_sentences, sentence_ranges, trimmed
from nmtkit.text.spans import (
    Kind,
    Span,
    find_spans,
    find_unreadable,
    is_unspaced,
    mask,
    may_hold_span,
    pair_tags,
)
from nmtkit.translation.stand_ins import StandIns

_LETTER = re.compile(r"[^\W\d_]")
# Fillers for protected words: one that may begin a sentence, and one that is no letter.
_LIKE_A_NAME, _NO_LETTER = "X", "_"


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


class Plan(NamedTuple):
    """A line is gaps[0], sentences[0], gaps[1], and so on to the last gap."""

    gaps: list[str]
    sentences: list[Sentence]


class _Line:
    """A line, its protected spans, and views of it in which they are covered."""

    def __init__(self, text: str, spans: list[Span]) -> None:
        self.text, self.spans = text, spans
        self.masked = mask(text, spans, _NO_LETTER)
        self.partners = pair_tags(text, spans)

    def within(self, start: int, end: int) -> list[Span]:
        if not self.spans:
            return []
        return self.spans[bisect_left(self.spans, (start,)) : bisect_left(self.spans, (end,))]

    def with_terms(self, start: int, end: int) -> str:
        """Text that needs no model: as it is, with any glossary terms replaced."""
        text = ""
        for span in self.within(start, end):
            if span.kind is Kind.TERM:
                text, start = text + self.text[start : span.start] + span.target, span.end
        return text + self.text[start:end]

    def widen(self, start: int, end: int) -> Range:
        """Take in adjacent tags whose partners lie inside, since they may have to move."""
        for span in self.within(start, end):
            partner = self.partners.get(span)
            if partner and partner.start < start and self._is_blank(partner.start, start):
                start = partner.start
            elif partner and partner.end > end and self._is_blank(end, partner.end):
                end = partner.end
        return start, end

    def _is_blank(self, start: int, end: int) -> bool:
        return self.masked.count(" ", start, end) == end - start


class Planner:
    def __init__(
        self, checkpoint: Checkpoint, direction: Direction, glossary: Glossary | None
    ) -> None:
        self._tokenizer, self._language = checkpoint.tokenizers.source, direction.source
        self._max_length, self._glossary = checkpoint.max_source_length, glossary
        self._alphabet = Alphabet(self._tokenizer)
        self._stand_ins = StandIns(self._alphabet, checkpoint.tokenizers.target)

    def plan_raw(self, lines: Sequence[str]) -> list[Plan]:
        return [
            Plan(["", ""], [Sentence(line, line, ids)]) if ids else Plan([line], [])
            for line, ids in zip(lines, self._tokenizer.encode(lines), strict=True)
        ]

    def plan(self, lines: Sequence[str]) -> list[Plan]:
        # Most lines are one sentence with nothing to protect, and are encoded in one call.
        plain = list(filter(self._is_plain, dict.fromkeys(lines)))
        ready = {
            line: plan
            for line, plan in zip(plain, self.plan_raw(plain), strict=True)
            if all(len(sentence.ids) <= self._max_length for sentence in plan.sentences)
        }
        return [ready.get(line) or self.plan_line(line) for line in lines]

    def _is_plain(self, line: str) -> bool:
        return not (
            self._glossary
            or line != line.strip()
            or not _LETTER.search(line)
            or not self._alphabet.reads_as_it_is(line)
            or may_hold_span(line)
            or may_hold_sentences(line)
        )

    def plan_line(self, original: str, split_sentences: bool = True) -> Plan:
        if not _LETTER.search(original):
            return Plan([original], [])
        text = unicodedata.normalize("NFC", original)
        line = _Line(text, self._protected_spans(text))
        if split_sentences:
            ranges = sentence_ranges(mask(text, line.spans, _LIKE_A_NAME), self._language)
        else:
            ranges = (part.span() for part in re.finditer(".+", line.masked))
        gaps, sentences, done = [], [], 0
        for bounds in ranges:
            for (start, end), sentence in self._sentences(line, *bounds):
                gaps.append(line.with_terms(done, start))
                sentences.append(sentence)
                done = end
        rest = line.with_terms(done, len(text))
        return Plan([*gaps, original if rest == text else rest], sentences)

    def _protected_spans(self, text: str) -> list[Span]:
        spans = find_spans(text)
        if self._glossary:
            spans = sorted([*spans, *self._glossary.find(mask(text, spans, "\0", "\0"))])
        if lacking := self._alphabet.unreadable(text):
            rest = mask(text, spans, " ")
            spans = sorted([*spans, *find_unreadable(rest, lacking, is_unspaced(self._language))])
        merged: list[Span] = []
        for span in spans:
            if (
                merged
                and merged[-1].end == span.start
                and merged[-1].kind == span.kind == Kind.WORD
            ):
                span = span._replace(start=merged.pop().start)
            merged.append(span)
        return merged

    def _sentences(self, line: _Line, start: int, end: int) -> Iterator[tuple[Range, Sentence]]:
        """The range as one sentence, or in parts if it is too much for the model."""
        start, end = trimmed(line.masked, start, end)
        if not _LETTER.search(line.masked, start, end):
            return
        # No token is this long, so the range can be cut without encoding it first.
        if end - start <= 64 * self._max_length:
            bounds = line.widen(start, end) if line.partners else (start, end)
            sentence = self._sentence(line, *bounds)
            phrases = len(sentence.stand_ins) + len(sentence.terms)
            if end - start == 1 or (
                len(sentence.ids) <= self._max_length and phrases <= MAX_PHRASES
            ):
                yield bounds, sentence
                return
        cut = best_cut(line.masked, start, end)
        for span in line.within(start, cut)[-1:]:
            if span.end > cut:
                cut = span.start if span.start > start else span.end
        yield from self._sentences(line, start, cut)
        yield from self._sentences(line, cut, end)

    def _sentence(self, line: _Line, start: int, end: int) -> Sentence:
        original = line.text[start:end]
        spans = line.within(start, end)
        if not spans:
            text = self._alphabet.simplify(original)
            return Sentence(original, text, *self._tokenizer.encode([text]))

        text, done = "", start
        stand_ins: dict[str, str] = {}
        terms, marks = [], []
        numbers = {span: n for n, span in enumerate(s for s in spans if s.kind is Kind.MARK)}
        for span in spans:
            text += self._alphabet.simplify(line.text[done : span.start])
            seen, done = line.text[span.start : span.end], span.end
            if span.kind is Kind.MARK:
                partner = line.partners.get(span, span)
                closed_by = numbers.get(partner) if partner > span else None
                spaces = (line.text[at : at + 1].isspace() for at in (span.start - 1, span.end))
                marks.append(Mark(seen, len(text), closed_by, *spaces))
                # A tag may stand within a word; any other mark divides two.
                text += (
                    "" if span in line.partners or is_unspaced(self._language) else _gap(line, span)
                )
            elif span.kind is Kind.TERM and self._stand_ins.is_usable(span.target):
                terms.append(span.target)
                text += span.target
            else:
                stand_in = self._stand_ins.choose(span.target or seen, original, stand_ins)
                stand_ins[stand_in] = span.target or seen
                text += stand_in
        text += self._alphabet.simplify(line.text[done:end])
        [ids] = self._tokenizer.encode([text])
        return Sentence(original, text, ids, tuple(stand_ins.items()), tuple(terms), tuple(marks))


def _gap(line: _Line, span: Span) -> str:
    return " " if line.text[span.end : span.end + 1].isalnum() else ""
