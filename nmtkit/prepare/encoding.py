"""From blocks of sentence pairs to the streams of a split."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmtkit.config.preparation import CorpusConfig
from nmtkit.data.shards import Integers, NumbersWriter, TokenStreamWriter
from nmtkit.prepare.bulk import BulkEncoder, Sentences
from nmtkit.prepare.filtering import LengthFilter, Verdict
from nmtkit.prepare.parallel_text import Pair
from nmtkit.text.tokenizer import Tokenizers, normalize

SIDES = Tokenizers._fields


class EncodedBlock(NamedTuple):
    source: Sentences
    target: Sentences
    verdicts: Integers
    beside: list[list[str]]  # The lines of each side file.


@dataclass(frozen=True)
class PairEncoder:
    """What a worker does to a block. Without a filter, every pair is kept."""

    tokenizers: Tokenizers
    filter: LengthFilter | None = None
    held_out: tuple[frozenset[str], ...] = ()  # Sources, and perhaps targets, to leave out.
    captions: bool = False  # Each source is a picture's path, and is stored as an empty sentence.

    def __call__(self, pairs: Sequence[Pair]) -> EncodedBlock:
        columns = list(map(list, zip(*pairs, strict=True)))
        texts = [""] * len(pairs) if self.captions else columns[0], columns[1]
        source, target = map(BulkEncoder.encode, self._encoders, texts)
        if self.filter is None:
            return EncodedBlock(source, target, np.full(len(pairs), Verdict.KEPT), columns[2:])
        verdicts = self.filter.judge(source.lengths, target.lengths)
        for held_out, lines in zip(self.held_out, columns, strict=False):
            verdicts[[normalize(line) in held_out for line in lines]] = Verdict.HELD_OUT
        return EncodedBlock(source, target, verdicts, columns[2:])

    @cached_property
    def _encoders(self) -> list[BulkEncoder]:
        return [BulkEncoder(tokenizer) for tokenizer in self.tokenizers]


class DocumentWriter(NumbersWriter):
    """Numbers the documents. One ends where a pair is dropped, since the next lacks its context."""

    _number = 0
    _previous: str | None = None

    def add(self, names: list[str], kept: NDArray[np.bool_]) -> None:
        numbers = []
        for name, is_kept in zip(map(normalize, names), kept.tolist(), strict=True):
            self._number += name != self._previous
            self._previous = name if is_kept else None
            numbers.append(self._number)
        self.append(np.array(numbers)[kept])


class SplitWriter:
    """Writes the pairs that are kept, and counts what became of all."""

    def __init__(
        self, folder: Path, name: str, tokenizers: Tokenizers, config: CorpusConfig
    ) -> None:
        self._folder, self._name, self._tokenizers = folder, name, tokenizers._asdict()
        self._context, self._images = config.context, config.images
        self.pictures_needed = 0  # One more than the highest number.
        self.streams: dict[str, dict[str, Any]] = {}
        self.counts: Counter[Verdict] = Counter()
        self.first_pair: dict[Verdict, int] = {}  # Counted from 1.
        self.unknown_tokens = dict.fromkeys(SIDES, 0)

    def write_tokens(self, blocks: Iterable[EncodedBlock]) -> None:
        documents = DocumentWriter(self._folder, f"{self._name}.documents")
        pictures = NumbersWriter(self._folder, f"{self._name}.pictures")
        with self._open("source") as source, self._open("target") as target:
            for block in blocks:
                self._count(block.verdicts)
                kept = block.verdicts == Verdict.KEPT
                self._append("source", source, block.source.select(kept))
                self._append("target", target, block.target.select(kept))
                if self._context:
                    documents.add(block.beside[0], kept)
                if self._images:
                    numbers = np.array(list(map(int, block.beside[0])))
                    pictures.append(numbers[kept])
                    self.pictures_needed = max(self.pictures_needed, int(numbers.max()) + 1)
        self.streams = {"source": source.description(), "target": target.description()}
        if self._context:
            self.streams["documents"] = documents.description() | {"context": self._context}
        if self._images:
            self.streams["pictures"] = pictures.description()

    def write_text(self, pairs: Iterable[Pair]) -> None:
        """Keep the lines beside their tokens, for scoring."""
        for column, side in enumerate(self.streams):
            name = self.streams[side]["files"]["text"] = f"{self._name}.{side}.txt"
            with (self._folder / name).open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{pair[column]}\n" for pair in pairs)

    def report(self) -> dict[str, int]:
        return {
            "pairs": self.counts[Verdict.KEPT],
            **{f"{side}_tokens": self.streams[side]["tokens"] for side in SIDES},
            **{f"{side}_unknown": self.unknown_tokens[side] for side in SIDES},
        }

    def _open(self, side: str) -> TokenStreamWriter:
        return TokenStreamWriter(self._folder, f"{self._name}.{side}", self._tokenizers[side].size)

    def _append(self, side: str, writer: TokenStreamWriter, sentences: Sentences) -> None:
        (ids, lengths), tokenizer = sentences, self._tokenizers[side]
        writer.append(np.insert(ids, lengths.cumsum(), tokenizer.end_id), lengths + 1)
        self.unknown_tokens[side] += int((ids == tokenizer.unknown_id).sum())

    def _count(self, verdicts: Integers) -> None:
        before = self.counts.total()
        found = np.unique(verdicts, return_index=True, return_counts=True)
        for verdict, first, count in zip(*(array.tolist() for array in found), strict=True):
            self.first_pair.setdefault(Verdict(verdict), before + first + 1)
            self.counts[Verdict(verdict)] += count
