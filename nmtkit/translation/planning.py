"""From a line to the sentences that the model reads, and the text that stays between them."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmtkit.checkpoint import Checkpoint
from nmtkit.search.state import MAX_PHRASES
from nmtkit.text.alphabet import Alphabet
from nmtkit.text.escapes import plain_words
from nmtkit.text.glossary import Glossary
from nmtkit.text.marked_line import MarkedLine
from nmtkit.text.sentences import Range, best_cut, may_hold_sentences, sentence_ranges, trimmed
from nmtkit.text.spans import (
    Kind,
    Span,
    find_spans,
    find_unreadable,
    is_unspaced,
    mask,
    may_hold_span,
)
from nmtkit.translation.hiding import Hider, Sentence

_LETTER = re.compile(r"[^\W\d_]")
_MOST_MARKS = 200  # In one sentence.


class Plan(NamedTuple):
    """A line is gaps[0], sentences[0], gaps[1], and so on to the last gap."""

    gaps: list[str]
    sentences: list[Sentence]


class Planner:
    def __init__(
        self, checkpoint: Checkpoint, languages: Sequence[str], glossary: Glossary | None
    ) -> None:
        self._tokenizer, self._languages = checkpoint.tokenizers.source, languages
        self._max_length, self._glossary = checkpoint.max_source_length, glossary
        self._alphabet = Alphabet(self._tokenizer)
        self._hider = Hider(checkpoint.tokenizers, self._alphabet)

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
        text = _composed(plain_words(original, self._alphabet.entities))
        line = MarkedLine(text, self._protected_spans(text))
        if split_sentences:
            # A protected word may begin a sentence, as a capital does.
            ranges = sentence_ranges(mask(text, line.spans, "X"), self._languages)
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
        known = self._alphabet.entities
        spans = [span for span in find_spans(text) if text[span.start : span.end] not in known]
        if self._glossary:
            barred = mask(text, spans, "\0", "\0", "\0")  # No term reaches across a span.
            spans = sorted([*spans, *self._glossary.find(barred)])
        if lacking := self._alphabet.unreadable(text):
            rest = mask(text, spans, " ")
            unspaced = any(map(is_unspaced, self._languages))
            spans = sorted([*spans, *find_unreadable(rest, lacking, unspaced)])
        merged: list[Span] = []
        for span in spans:
            touches = merged and merged[-1].end == span.start
            if touches and merged[-1].kind == span.kind == Kind.WORD:
                span = span._replace(start=merged.pop().start)
            merged.append(span)
        return merged

    def _sentences(
        self, line: MarkedLine, start: int, end: int
    ) -> Iterator[tuple[Range, Sentence]]:
        """The range as one sentence, or in parts if it is too much for the model."""
        start, end = trimmed(line.masked, start, end)
        if not _LETTER.search(line.masked, start, end):
            return
        # No token is this long, so a longer range can be cut without encoding it first.
        if end - start <= 64 * self._max_length and _has_few_spans(line, start, end):
            bounds = line.widen(start, end)
            sentence = self._hider.sentence(line, *bounds)
            if len(sentence.ids) <= self._max_length or end - start == 1:
                yield bounds, sentence
                return
        cut = best_cut(line.masked, start, end)
        for span in line.within(start, cut)[-1:]:
            if span.end > cut:
                cut = span.start if span.start > start else span.end
        yield from self._sentences(line, start, cut)
        yield from self._sentences(line, cut, end)


def _composed(line: str) -> str:
    """NFC, but for markup and addresses: with other bytes, a link would lead elsewhere."""
    if unicodedata.is_normalized("NFC", line):
        return line
    parts, done = [], 0
    for start, end, *_ in find_spans(line):
        parts.append(unicodedata.normalize("NFC", line[done:start]) + line[start:end])
        done = end
    return "".join(parts) + unicodedata.normalize("NFC", line[done:])


def _has_few_spans(line: MarkedLine, start: int, end: int) -> bool:
    spans = line.within(start, end)
    marks = sum(span.kind is Kind.MARK for span in spans)
    return marks <= _MOST_MARKS and len(spans) - marks <= MAX_PHRASES
