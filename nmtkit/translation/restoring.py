"""Putting protected words and marks into a sentence's translation."""

from collections.abc import Iterator, Sequence

import numpy as np

from nmtkit.forced.alignment import Aligner
from nmtkit.kernels.interface import Floats
from nmtkit.text.glossary import ATOM
from nmtkit.translation.planning import Mark, Sentence
from nmtkit.translation.stand_ins import occurrences, with_each_once

Edit = tuple[int, int, str]  # Replace text[start:end].


def is_complete(sentence: Sentence, text: str) -> bool:
    """Whether the model wrote every stand-in and term of its own accord."""
    wanted = [*sentence.terms, *dict(sentence.stand_ins)]
    return all(len(occurrences(phrase, text)) >= wanted.count(phrase) for phrase in wanted)


def restore(sentence: Sentence, text: str, aligner: Aligner) -> str:
    text += "".join(f" {term}" for term in sentence.terms if term not in text)
    text = with_each_once(text, dict(sentence.stand_ins))
    edits = []
    for stand_in, word in sentence.stand_ins:
        start = (occurrences(stand_in, text) or [text.find(stand_in)])[0]
        edits.append((start, start + len(stand_in), word))
    if sentence.marks:
        edits += _MarkPlacer(sentence, text, aligner).edits()
    restored, done = "", 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        restored += text[done:start] + new
        done = max(done, end)
    return restored + text[done:]


class _MarkPlacer:
    """Gives marks places between the translation's atoms, keeping tags nested as they were."""

    def __init__(self, sentence: Sentence, text: str, aligner: Aligner) -> None:
        self.marks, self.text = sentence.marks, text
        self.atoms = [atom.span() for atom in ATOM.finditer(text)]
        weights = aligner.character_weights(sentence.text, text)
        by_atom = np.array([weights[start:end].mean(axis=0) for start, end in self.atoms])
        by_atom /= np.maximum(by_atom.sum(axis=1, keepdims=True), 1e-9)
        # [atoms, offsets]: the share of an atom's attention that falls before a source offset.
        self.before: Floats = np.pad(by_atom.cumsum(axis=1), [(0, 0), (1, 0)])
        self.source = sentence.text

    def edits(self) -> list[Edit]:
        return list(self._place(range(len(self.marks)), 0, len(self.atoms)))

    def _place(self, numbers: range, low: int, high: int) -> Iterator[Edit]:
        """Place these marks among atoms[low:high]. Edits at one offset come in order."""
        pairs: list[int] = []
        number = numbers.start
        while number < numbers.stop:
            mark = self.marks[number]
            if mark.closed_by is None:
                # A lone tag may have its partner in another sentence, so no pair may cross it.
                cut = self._cut(mark, low, high)
                yield from self._place_pairs(pairs, low, cut)
                yield self._lone(mark, cut)
                pairs, low = [], cut
            else:
                pairs.append(number)
            number = (mark.closed_by or number) + 1
        yield from self._place_pairs(pairs, low, high)

    def _place_pairs(self, pairs: Sequence[int], low: int, high: int) -> Iterator[Edit]:
        free, placed = np.arange(len(self.atoms)), []
        free = (low <= free) & (free < high)
        for number in pairs:
            first, stop = self._run(number, free) or (high, high)
            free[first:stop] = False
            placed.append((first, stop, number))
        for first, stop, number in sorted(placed):
            opening, closed_by = self.marks[number], self.marks[number].closed_by or 0
            start = self.atoms[first][0] if first < stop else self._end_of(stop)
            end = self._end_of(stop)
            yield start, start, opening.text
            for at, _, text in self._place(range(number + 1, closed_by), first, stop):
                yield min(max(at, start), end), min(max(at, start), end), text
            yield end, end, self.marks[closed_by].text

    def _run(self, number: int, free: np.ndarray) -> tuple[int, int] | None:
        """The run of free atoms that looks most at what this pair of tags holds."""
        start, end = self.marks[number].offset, self.marks[self.marks[number].closed_by or 0].offset
        inside = self.before[:, end] - self.before[:, start]
        if not free.any() or start == end:
            return None
        gains = inside - inside[free].max() / 2
        best, first, total, run = -np.inf, 0, 0.0, (0, 0)
        for atom, gain in enumerate(gains):
            if total <= 0 or not free[atom]:
                first, total = atom, 0.0
            if free[atom]:
                total += gain
                if total > best:
                    best, run = total, (first, atom + 1)
        return self._without_stray_signs(*run, self.source[start:end].strip())

    def _without_stray_signs(self, first: int, stop: int, held: str) -> tuple[int, int]:
        def is_sign(atom: int) -> bool:
            return not self.text[self.atoms[atom][0]].isalnum()

        while stop - first > 1 and held[:1].isalnum() and is_sign(first):
            first += 1
        while stop - first > 1 and held[-1:].isalnum() and is_sign(stop - 1):
            stop -= 1
        return first, stop

    def _cut(self, mark: Mark, low: int, high: int) -> int:
        """The place that best parts the atoms that look before the mark from the others."""
        gains = np.cumsum([0, *(self.before[low:high, mark.offset] - 0.5)])
        return low + int(gains.argmax())

    def _lone(self, mark: Mark, cut: int) -> Edit:
        left = self._end_of(cut)
        right = self.atoms[cut][0] if cut < len(self.atoms) else left
        if mark.space_before and not mark.space_after and left < right:
            return right, right, mark.text
        before = " " if mark.space_before and cut else ""
        after = " " if mark.space_after and self.text[left : left + 1].isalnum() else ""
        return left, left, before + mark.text + after

    def _end_of(self, count: int) -> int:
        return self.atoms[count - 1][1] if count else 0
