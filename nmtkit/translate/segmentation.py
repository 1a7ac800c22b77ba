"""From a line to the sentences that the model reads, and the text that stays between them."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from nmtkit.checks.checker import UNTRANSLATED
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.search.interface import MAX_PHRASES
from nmtkit.text import icu
from nmtkit.text.alphabet import SIGN_OF_INVISIBLE, Alphabet, cleaned, with_composed_accents
from nmtkit.text.glossary import Glossary
from nmtkit.text.language_id import TargetDetector
from nmtkit.text.sentences import (
    Range,
    after_list_markers,
    best_cut,
    may_hold_sentences,
    sentence_ranges,
    trimmed,
)
from nmtkit.text.spans import (
    Kind,
    MarkedLine,
    Span,
    find_spans,
    mask,
    may_hold_span,
    mnemonic_place,
    numbered,
    without_mnemonic,
)
from nmtkit.translate.placeholders import Masker, Respeller, Respelling, Sentence
from nmtkit.translate.segments import Segment

_LETTER = re.compile(r"[^\W\d_]")
_MOST_MARKS = 200  # In one sentence.
# Shares of a sentence in a script that the model lacks: one is flagged, the other also left alone.
_MOSTLY_FOREIGN, _WHOLLY_FOREIGN = 0.5, 0.9


class SplitText(NamedTuple):
    """A line is gaps[0], sentences[0], gaps[1], and so on to the last gap."""

    gaps: list[str]
    sentences: list[Sentence]
    passed_through: int = 0  # Sentences in the gaps that are in the target language already.
    suspicions: tuple[str, ...] = ()  # Of the gaps.
    rewrite: Callable[[str], str] | None = None  # The last step, on the whole translated line.


class SentenceSplitter:
    """With `keeps_words`, the sentences and gaps hold just the line's words, as links need."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        languages: Sequence[str],
        glossary: Glossary | None = None,
        keeps_words: bool = False,
    ) -> None:
        self._tokenizer, self._languages = checkpoint.tokenizers.source, languages
        self._max_length, self._glossary = checkpoint.max_source_length, glossary
        self._alphabet, self._keeps_words = Alphabet(self._tokenizer), keeps_words
        self._respeller = Respeller(self._tokenizer, self._alphabet, languages)
        self._masker = Masker(checkpoint.tokenizers, self._alphabet)
        self._detector = cache(lambda target: TargetDetector(languages, target))

    def unsplit(self, lines: Sequence[str]) -> list[SplitText]:
        return [
            SplitText(["", ""], [Sentence(line, line, ids)]) if ids else SplitText([line], [])
            for line, ids in zip(lines, self._tokenizer.encode(lines), strict=True)
        ]

    def split(self, segments: Sequence[Segment], targets: Sequence[str] = ()) -> list[SplitText]:
        """Text that is in one of the `targets` is left as it is."""
        # Most lines are one sentence with nothing to protect, and are encoded in one call.
        lines = [None if each.prefix or each.spans else each.text for each in segments]
        plain = [line for line in dict.fromkeys(lines) if line and self._is_plain(line, targets)]
        ready: dict[str | None, SplitText] = {
            line: whole
            for line, whole in zip(plain, self.unsplit(plain), strict=True)
            if all(len(sentence.ids) <= self._max_length for sentence in whole.sentences)
        }
        pairs = zip(lines, segments, strict=True)
        return [ready.get(line) or self._split(segment, targets) for line, segment in pairs]

    def _is_plain(self, line: str, targets: Sequence[str]) -> bool:
        return not (
            self._glossary
            or line != line.strip()
            or not _LETTER.search(line)
            or not self._alphabet.reads_as_it_is(line)
            or (not line.isascii() and SIGN_OF_INVISIBLE.search(line))
            or may_hold_span(line)
            or may_hold_sentences(line)
            or after_list_markers(line, 0, len(line), self._languages)
            or self._respeller.truecaser.may_recase(line)
            or self._is_in(targets, line)
        )

    def _split(self, segment: Segment, targets: Sequence[str]) -> SplitText:
        if not _LETTER.search(original := segment.text):
            return SplitText([original], [])
        if segment.spans is None:
            text, mnemonic = without_mnemonic(cleaned(original, self._alphabet.entities))
            text, spans, rewrite = self._marked_up(text)
        else:
            text, mnemonic, spans, rewrite = original, None, sorted(segment.spans), None
        prose = mask(text, spans, " ")
        if self._glossary:
            barred = mask(text, spans, "\0", "\0", "\0")  # No term reaches across a span.
            spans = sorted([*spans, *self._glossary.find(barred)])
        # There is no telling how many sentences a prefix covers.
        ranges = list(self._ranges(text, spans, split_sentences=not segment.prefix))
        wanted = ranges if segment.prefix else self._to_translate(prose, ranges, targets)
        if mnemonic and wanted:  # Its sign must go back into a translation.
            wanted = ranges
        spans = _without_terms_outside(spans, wanted) if wanted != ranges else spans
        line, respellings = self._respeller.respelled(text, prose, spans, wanted)
        gaps, sentences, done = [], [], 0
        for bounds, respelling in zip(wanted, respellings, strict=True):
            if respelling.foreign > _WHOLLY_FOREIGN:
                continue
            for (start, end), sentence in self._sentences(line, *bounds, respelling):
                if mnemonic and mnemonic.offset < end:
                    sentence, mnemonic = sentence._replace(mnemonic=mnemonic), None
                sentences.append(sentence)
                gaps.append(line.with_targets(done, start))
                done = end
        rest = line.with_targets(done, len(text))
        if mnemonic:  # The label is a glossary's term.
            at, sign = mnemonic_place(mnemonic, rest)
            rest = rest[:at] + sign + rest[at:]
        unread = any(each.foreign > _MOSTLY_FOREIGN for each in respellings)
        facts = len(ranges) - len(wanted), (UNTRANSLATED,) if unread else ()
        if not sentences and not any(span.kind is Kind.TERM for span in spans):
            return SplitText([with_composed_accents(original)], [], *facts)
        return SplitText([*gaps, rest], sentences, *facts, rewrite)

    def _is_in(self, targets: Sequence[str], text: str) -> bool:
        return any(self._detector(target)(text) for target in targets)

    def _to_translate(self, prose: str, ranges: list[Range], targets: Sequence[str]) -> list[Range]:
        """In a line that is plainly in the target language, a short sentence needs less proof."""
        for detector in map(self._detector, targets):
            is_target = detector.is_likelier if ranges[1:] and detector(prose) else detector
            ranges = [each for each in ranges if not is_target(prose[slice(*each)])]
        return ranges

    def _marked_up(self, text: str) -> tuple[str, list[Span], Callable[[str], str] | None]:
        """The text to translate, its protected spans, and what its translation then needs."""
        syntax: list[Span] = []
        if message := icu.parse(text):
            message = message if self._keeps_words else icu.with_whole_sentences(message)
            text, syntax = icu.render(message), icu.syntax(message)
        known, rest = self._alphabet.entities, mask(text, syntax, " ", stop=" ")
        spans = [span for span in find_spans(rest) if text[span.start : span.end] not in known]
        if not message:
            return text, *numbered(text, spans)
        outside = mask(text, spans, "\0", "\0", "\0")
        spans += (span for span in syntax if "\0" not in outside[span.start : span.end])
        return text, sorted(spans), icu.escaped if self._keeps_words else icu.compacted

    def _ranges(self, text: str, spans: list[Span], split_sentences: bool) -> Iterator[Range]:
        """Of the sentences that have words, without their list markers."""
        masked = mask(text, spans, "_")
        if split_sentences:
            # A protected word may begin a sentence, as a capital does.
            ranges = sentence_ranges(mask(text, spans, "X"), self._languages)
        else:
            ranges = (part.span() for part in re.finditer(".+", masked))
        for bounds in ranges:
            start, end = trimmed(masked, *bounds)
            if split_sentences:  # Or else the prefix has the marker.
                start = after_list_markers(masked, start, end, self._languages)
            if _LETTER.search(masked, start, end):
                yield start, end

    def _sentences(
        self, line: MarkedLine, start: int, end: int, respelling: Respelling
    ) -> Iterator[tuple[Range, Sentence]]:
        """The range as one sentence, or in parts if it is too much for the model."""
        start, end = trimmed(line.masked, start, end)
        if not _LETTER.search(line.masked, start, end):
            return
        # No token is this long, so a longer range can be cut without encoding it first.
        if end - start <= 64 * self._max_length and _has_few_spans(line, start, end):
            bounds = line.widen(start, end)
            sentence = self._masker.sentence(line, *bounds, respelling)
            if len(sentence.ids) <= self._max_length or end - start == 1:
                yield bounds, sentence
                return
        cut = best_cut(line.masked, start, end)
        for span in line.within(start, cut)[-1:]:
            if span.end > cut:
                cut = span.start if span.start > start else span.end
        yield from self._sentences(line, start, cut, respelling)
        yield from self._sentences(line, cut, end, respelling)


def _without_terms_outside(spans: list[Span], ranges: list[Range]) -> list[Span]:
    def is_inside(span: Span) -> bool:
        before = bisect_left(ranges, (span.start + 1,))
        return before > 0 and span.start < ranges[before - 1][1]

    return [span for span in spans if span.kind is not Kind.TERM or is_inside(span)]


def _has_few_spans(line: MarkedLine, start: int, end: int) -> bool:
    spans = line.within(start, end)
    marks = sum(span.kind is Kind.MARK for span in spans)
    return marks <= _MOST_MARKS and len(spans) - marks <= MAX_PHRASES
