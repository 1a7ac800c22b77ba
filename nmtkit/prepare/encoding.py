"""From blocks of sentence pairs to the streams of a split."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmtkit.config.preparation import CorpusConfig
from nmtkit.data.shards import Integers, NumberStreamWriter, TokenStreamWriter
from nmtkit.prepare.corpora import Pair
from nmtkit.prepare.filtering import PairFilter, PairStatus
from nmtkit.text.documents import DocumentBoundaries, document_name
from nmtkit.text.tokenizer import Tokenizer, Tokenizers

_CACHED_WORDS = 200_000
# Anything longer is unlikely to recur: it is a URL, or a sentence of a language without spaces.
_LONGEST_CACHED = 32
_LINE_END, _LINE_END_ID = "\n", -1


class EncodedLines(NamedTuple):
    """Token ids end to end, without end tokens."""

    ids: Integers
    lengths: Integers


class CachingEncoder(dict[str, bytes]):
    """Gives the ids of `Tokenizer.encode` faster, by keeping each word's as packed integers."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def encode(self, lines: Sequence[str]) -> EncodedLines:
        if not self.tokenizer.encodes_words_alone:
            sentences = self.tokenizer.encode(lines)
            lengths = np.fromiter(map(len, sentences), np.int32)
            return EncodedLines(np.fromiter(chain.from_iterable(sentences), np.int32), lengths)
        words = f" {_LINE_END} ".join([*self.tokenizer.prepare(lines), ""]).split(" ")
        ids = np.frombuffer(b"".join(map(self.__getitem__, words)), np.int32)
        ends = ids == _LINE_END_ID
        return EncodedLines(ids[~ends], np.diff(np.flatnonzero(ends), prepend=-1) - 1)

    def __missing__(self, word: str) -> bytes:
        ids = [_LINE_END_ID] if word == _LINE_END else self.tokenizer.encode_prepared(word)
        packed = array("i", ids).tobytes()
        if len(self) >= _CACHED_WORDS:
            self.clear()
        if len(word) <= _LONGEST_CACHED:
            self[word] = packed
        return packed


class EncodedBlock(NamedTuple):
    sides: list[EncodedLines]
    statuses: Integers
    side_lines: Sequence[str]  # Each pair's document, or the number of its picture.


@dataclass(frozen=True)
class PairEncoder:
    """What a worker does to a block. Without a filter, every pair is kept."""

    encoders: list[CachingEncoder]  # The source's and the target's.
    captions: bool
    filter: PairFilter | None = None

    @property
    def tokenizers(self) -> Tokenizers:
        return Tokenizers(*(each.tokenizer for each in self.encoders))

    def __call__(self, pairs: Sequence[Pair]) -> EncodedBlock:
        columns = list(zip(*pairs, strict=True))
        # A caption's source is a picture's path, and is stored as an empty sentence.
        texts = [""] * len(pairs) if self.captions else columns[0], columns[1]
        sides = list(map(CachingEncoder.encode, self.encoders, texts))
        statuses: Integers = np.full(len(pairs), PairStatus.KEPT)
        if self.filter:
            source, target = self._compared(sides)
            statuses = self.filter.classify(source, target, columns)
        return EncodedBlock(sides, statuses, columns[2] if columns[2:] else ())

    def lengths(self, pairs: Sequence[Pair]) -> list[Integers]:
        """The token counts of the sources and of the targets, as a filter sees them."""
        return self._compared(self(pairs).sides)

    def _compared(self, sides: list[EncodedLines]) -> list[Integers]:
        return [sides[1 if self.captions else 0].lengths, sides[1].lengths]


class SplitWriter:
    """Writes the pairs that are kept, and counts what became of all."""

    def __init__(
        self, folder: Path, name: str, tokenizers: Tokenizers, config: CorpusConfig
    ) -> None:
        self._folder, self._name, self._config = folder, name, config
        self._tokenizers: dict[str, Tokenizer] = tokenizers._asdict()
        self._tokens = {
            side: TokenStreamWriter(folder, f"{name}.{side}", tokenizer.size)
            for side, tokenizer in self._tokenizers.items()
        }
        self._numbered = "documents" if config.context else "pictures"
        self._numbers = NumberStreamWriter(folder, f"{name}.{self._numbered}")
        self._boundaries, self._document = DocumentBoundaries(), 0
        self._unknown: Counter[str] = Counter()
        self.pictures_needed = 0  # One more than the highest picture number.
        self._text_files: dict[str, str] = {}  # By stream.
        self.counts: Counter[int] = Counter()  # By status.
        self.first_pair: dict[int, int] = {}  # By status, counted from 1.

    def streams(self) -> dict[str, dict[str, Any]]:
        """The manifest's entry for each stream written."""
        streams = {side: writer.description() for side, writer in self._tokens.items()}
        if self._config.context or self._config.images:
            context = {"context": self._config.context} if self._config.context else {}
            streams[self._numbered] = self._numbers.description() | context
        for stream, name in self._text_files.items():
            streams[stream]["files"] = streams[stream]["files"] | {"text": name}
        return streams

    def append(self, block: EncodedBlock) -> None:
        self._count(block.statuses)
        kept = block.statuses == PairStatus.KEPT
        for side, (ids, lengths) in zip(self._tokens, block.sides, strict=True):
            ids, lengths = ids[np.repeat(kept, lengths)], lengths[kept]
            tokenizer = self._tokenizers[side]
            ended = np.insert(ids, lengths.cumsum(), tokenizer.end_id)
            self._tokens[side].append(ended, lengths + 1)
            self._unknown[side] += int((ids == tokenizer.unknown_id).sum())
        if self._config.context:
            numbers = list(map(self._document_number, block.side_lines, kept.tolist()))
            self._numbers.append(np.array(numbers)[kept])
        if self._config.images:
            numbers = list(map(int, block.side_lines))
            self._numbers.append(np.array(numbers)[kept])
            self.pictures_needed = max(self.pictures_needed, max(numbers) + 1)

    def write_text(self, pairs: Iterable[Pair]) -> None:
        """Keep the lines beside their tokens, for scoring."""
        for column, side in enumerate(self.streams()):
            name = self._text_files[side] = f"{self._name}.{side}.txt"
            with (self._folder / name).open("w", encoding="utf-8", newline="\n") as file:
                file.writelines(f"{pair[column]}\n" for pair in pairs)

    def report(self) -> dict[str, int]:
        return {
            "pairs": self.counts[PairStatus.KEPT],
            **{f"{side}_tokens": self.streams()[side]["tokens"] for side in self._tokens},
            **{f"{side}_unknown": self._unknown[side] for side in self._tokens},
        }

    def _document_number(self, name: str, is_kept: bool) -> int:
        """A document ends where a pair is dropped, since the next would lack its context."""
        self._document += self._boundaries.begins(document_name(name))
        if not is_kept:
            self._boundaries.end()
        return self._document

    def _count(self, statuses: Integers) -> None:
        before = self.counts.total()
        found = np.unique(statuses, return_index=True, return_counts=True)
        for status, first, count in zip(*(each.tolist() for each in found), strict=True):
            self.first_pair.setdefault(status, before + first + 1)
            self.counts[status] += count
