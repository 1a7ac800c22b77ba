"""A line together with its protected spans."""

import re
from bisect import bisect_left

from nmtkit.text.sentences import Range
from nmtkit.text.spans import Kind, Span, mask

_TAG = re.compile(r"<(/?)([^\s/>]+)")
ESCAPED_QUOTES = ('\\"', "\\'")
_BLANK = re.compile(" *")
_FURTHEST = 4000  # Characters of tags beside a sentence that may move into it.


class MarkedLine:
    def __init__(self, original: str, text: str, spans: list[Span]) -> None:
        """`text` is the `original` as the model is to read it: recased, but at the same length."""
        self.original, self.text, self.spans = original, text, spans
        self.masked = mask(text, spans, "_")  # Only what is to be translated has letters.
        self.partners = _pair_tags(text, spans)

    def within(self, start: int, end: int) -> list[Span]:
        return self.spans[bisect_left(self.spans, (start,)) : bisect_left(self.spans, (end,))]

    def written(self, span: Span) -> str:
        return span.target or self.original[span.start : span.end]

    def with_targets(self, start: int, end: int) -> str:
        """Text that needs no model: as it is, with glossary terms and the like replaced."""
        parts: list[str] = []
        for span in self.within(start, end):
            parts += self.original[start : span.start], self.written(span)
            start = span.end
        return "".join(parts) + self.original[start:end]

    def widen(self, start: int, end: int) -> Range:
        """Take in adjacent tags whose partners lie inside, since they may have to move."""
        wide_start, wide_end = start, end
        for span in self.within(start, end):
            if (partner := self.partners.get(span)) and self._is_blank(partner.start, wide_start):
                wide_start = partner.start
        for span in reversed(self.within(start, end)):
            if (partner := self.partners.get(span)) and self._is_blank(wide_end, partner.end):
                wide_end = partner.end
        return wide_start, wide_end

    def _is_blank(self, start: int, end: int) -> bool:
        return 0 < end - start <= _FURTHEST and bool(_BLANK.fullmatch(self.masked, start, end))


def _pair_tags(line: str, spans: list[Span]) -> dict[Span, Span]:
    """Each opening tag's closing tag and the reverse, for those that nest properly.

    Escaped quotation marks pair up likewise.
    """
    partners: dict[Span, Span] = {}
    unclosed: list[tuple[str, Span]] = []
    depths: dict[str, list[int]] = {}
    for span in (span for span in spans if span.kind is Kind.MARK):
        if (name := line[span.start : span.end]) in ESCAPED_QUOTES:
            closing = bool(depths.get(name))
        elif (tag := _TAG.match(name)) and name[-2] != "/":
            closing, name = bool(tag[1]), tag[2].lower()
        else:
            continue
        if not closing:
            depths.setdefault(name, []).append(len(unclosed))
            unclosed.append((name, span))
        elif depths.get(name):
            depth = depths[name][-1]
            partners[span], partners[unclosed[depth][1]] = unclosed[depth][1], span
            while len(unclosed) > depth:
                depths[unclosed.pop()[0]].pop()
    return partners
