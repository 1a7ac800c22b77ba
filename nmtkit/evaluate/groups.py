"""The lines of a test set, divided by length or by document."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from nmtkit.evaluate.evaluation import Texts
from nmtkit.evaluate.metrics import unspaced_language


class Bucket(NamedTuple):
    shortest: int
    longest: int | None
    lines: list[int]

    @property
    def label(self) -> str:
        return f"{self.shortest}+" if self.longest is None else f"{self.shortest}-{self.longest}"


def by_length(texts: Texts, starts: Sequence[int]) -> tuple[str, list[Bucket]]:
    """What is counted, such as "source words", and a bucket for each of the rising `starts`."""
    side, lines = ("source", texts.sources) if texts.sources else ("reference", texts.references[0])
    in_characters = unspaced_language(lines) is not None
    ends = [*(start - 1 for start in starts[1:]), None]
    buckets = [Bucket(start, end, []) for start, end in zip(starts, ends, strict=True)]
    for number, words in enumerate(map(str.split, lines)):
        length = sum(map(len, words)) if in_characters else len(words)
        buckets[bisect_right(starts, length) - 1].lines.append(number)
    return f"{side} {'characters' if in_characters else 'words'}", buckets


def by_document(names: Sequence[str]) -> dict[str, list[int]]:
    documents: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        # WMT's files have a domain and a name, with a tab between them.
        documents.setdefault(" ".join(name.split()), []).append(number)
    return documents
