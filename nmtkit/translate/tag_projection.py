"""Where in a translation something from the source belongs, going by the model's attention."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from nmtkit.engine.interface import Aligner
from nmtkit.kernels.interface import Floats
from nmtkit.text.glossary import WORD_OR_SIGN
from nmtkit.text.sentences import Edit, Range
from nmtkit.text.spans import SPACE_ENTITY
from nmtkit.translate.placeholders import Mark, Word

Flags = NDArray[np.bool_]

# The share of its attention that makes a target word the translation of a source word.
_LEAST_TO_REPLACE = 0.3


class TagProjector:
    """Works on the translation's atoms: words, signs, and ranges that must be `kept` whole.

    Without attention, things keep their relative places, and no word is replaced.
    """

    def __init__(
        self, source: str, text: str, aligner: Aligner | None, kept: Sequence[Range]
    ) -> None:
        self._source, self._text, self._kept = source, text, kept
        self._atoms: list[Range] = []
        for atom in WORD_OR_SIGN.finditer(text):
            start, end = atom.span()
            if any(first < start < stop for first, stop in kept):
                start = self._atoms.pop()[0]
            self._atoms.append((start, end))
        weights = aligner.character_weights(source, text) if aligner else None
        self._may_replace = weights is not None
        if weights is None:
            weights = _diagonal(len(text), len(source))
        shares = np.zeros((len(self._atoms), len(source) + 1))
        for number, (start, end) in enumerate(self._atoms):
            shares[number, 1:] = weights[start:end].sum(axis=0)
        # [atoms, offsets]: the share of an atom's attention that falls before a source offset.
        self._before = shares.cumsum(axis=1) / np.maximum(shares.sum(axis=1, keepdims=True), 1e-9)

    def words(self, words: Sequence[Word]) -> list[Edit]:
        """Each replaces what the model made of its source, or is inserted if it made nothing."""
        free = np.array(
            [
                self._may_replace
                and self._text[start].isalnum()
                and not any(a < end and start < b for a, b in self._kept)
                for start, end in self._atoms
            ],
            bool,
        )
        edits, omitted = [], []
        for word in words:
            if run := self._run(word.start, word.end, free, _LEAST_TO_REPLACE):
                free[slice(*run)] = False
                edits.append((self._atoms[run[0]][0], self._end_of(run[1]), word.wanted))
            else:
                omitted.append(word)
        for word in omitted:
            at = self._end_of(self._cut(word.start, 0, len(self._atoms)))
            at = next((end for start, end, _ in edits if start < at < end), at)
            after = " " if not at or self._text[at : at + 1].isalnum() else ""
            edits.append((at, at, (" " if at else "") + word.wanted + after))
        return edits

    def counterpart(self, start: int, end: int) -> Range:
        """The words that translate source[start:end]. There may be none."""
        run = self._run(start, end, np.ones(len(self._atoms), bool))
        return (self._atoms[run[0]][0], self._end_of(run[1])) if run and run[1] else (0, 0)

    def marks(self, marks: Sequence[Mark]) -> list[Edit]:
        """Tags stay nested as they were. Edits at one offset come in their order."""
        return list(self._place(marks, range(len(marks)), 0, len(self._atoms)))

    def _place(self, marks: Sequence[Mark], numbers: range, low: int, high: int) -> Iterator[Edit]:
        """Place these marks among atoms[low:high]."""
        pairs: list[tuple[int, int]] = []
        number = numbers.start
        while number < numbers.stop:
            mark = marks[number]
            if mark.closed_by is None:
                # A lone tag may have its partner in another sentence, so no pair may cross it.
                cut = self._cut(mark.offset, self._earliest(mark, low, high), high)
                yield from self._place_pairs(marks, pairs, low, cut)
                yield self._lone(mark, cut)
                pairs, low = [], cut
            else:
                pairs.append((number, mark.closed_by))
            number = (mark.closed_by or number) + 1
        yield from self._place_pairs(marks, pairs, low, high)

    def _earliest(self, mark: Mark, low: int, high: int) -> int:
        """What follows the last word does so still, even if a verb has moved to the end."""
        if any(map(str.isalnum, self._source[mark.offset :])):
            return low
        words = (atom for atom in range(low, high) if not self._is_sign(atom))
        return max(words, default=low - 1) + 1

    def _place_pairs(
        self, marks: Sequence[Mark], pairs: Sequence[tuple[int, int]], low: int, high: int
    ) -> Iterator[Edit]:
        free, placed = np.zeros(len(self._atoms), bool), []
        free[low:high] = True
        for opening, closing in pairs:
            run = self._run(marks[opening].offset, marks[closing].offset, free) or (high, high)
            free[slice(*run)] = False
            placed.append((*run, opening, closing))
        for first, stop, opening, closing in sorted(placed):
            end = self._end_of(stop)
            start = self._atoms[first][0] if first < stop else end
            yield start, start, marks[opening].text
            for left, right, text in self._place(marks, range(opening + 1, closing), first, stop):
                yield min(max(left, start), end), min(max(right, start), end), text
            yield end, end, marks[closing].text

    def _run(self, start: int, end: int, free: Flags, least: float = 0) -> Range | None:
        """The run of free atoms that looks most at source[start:end], if one looks enough."""
        inside = self._before[:, end] - self._before[:, start]
        strongest = inside[free].max(initial=0)
        if strongest <= least:
            return None
        # What is replaced is lost, so there only atoms near the strongest go with it.
        bar = strongest * (0.9 if least else 0.5)
        best, first, total, run = 0.0, 0, 0.0, (0, 0)
        for atom, gain in enumerate(np.where(free, inside - bar, -np.inf)):
            if total <= 0:
                first, total = atom, 0.0
            total += gain
            if total > best:
                best, run = total, (first, atom + 1)
        return self._without_stray_signs(*run, self._source[start:end].strip())

    def _without_stray_signs(self, first: int, stop: int, held: str) -> Range:
        while stop - first > 1 and held[:1].isalnum() and self._is_sign(first):
            first += 1
        while stop - first > 1 and held[-1:].isalnum() and self._is_sign(stop - 1):
            stop -= 1
        return first, stop

    def _cut(self, offset: int, low: int, high: int) -> int:
        """The place that best parts the atoms that look before `offset` from the others."""
        return low + int(np.cumsum([0, *(self._before[low:high, offset] - 0.5)]).argmax())

    def _lone(self, mark: Mark, cut: int) -> Edit:
        left = self._end_of(cut)
        right = self._atoms[cut][0] if cut < len(self._atoms) else left
        if mark.text == SPACE_ENTITY and not mark.space_before and not mark.space_after:
            return left, right, mark.text
        if mark.space_before and not mark.space_after and left < right:
            return right, right, mark.text
        before = " " if mark.space_before and cut else ""
        after = " " if mark.space_after and self._text[left : left + 1].isalnum() else ""
        return left, left, before + mark.text + after

    def _is_sign(self, atom: int) -> bool:
        return not self._text[self._atoms[atom][0]].isalnum()

    def _end_of(self, count: int) -> int:
        return self._atoms[count - 1][1] if count else 0


def _diagonal(rows: int, columns: int) -> Floats:
    """How much each row overlaps each column, if both are spread over the same length."""
    row_edges = np.linspace(0, columns, rows + 1, dtype=np.float32)[:, None]
    return np.diff(np.clip(row_edges - np.arange(columns, dtype=np.float32), 0, 1), axis=0)
