"""Encoding a corpus faster than SentencePiece does, by remembering the ids of its words."""

from array import array
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nmtkit.data.shards import Integers
from nmtkit.text.tokenizer import Tokenizer

_REMEMBERED_WORDS = 200_000
# Anything longer is unlikely to recur: it is a URL, or a sentence of a language without spaces.
_LONGEST_REMEMBERED = 32
_LINE_END, _LINE_END_ID = "\n", -1


class Sentences(NamedTuple):
    """Token ids end to end, without end tokens."""

    ids: Integers
    lengths: Integers

    def select(self, chosen: np.ndarray) -> "Sentences":
        return Sentences(self.ids[np.repeat(chosen, self.lengths)], self.lengths[chosen])


class BulkEncoder:
    """Gives the same ids as `Tokenizer.encode`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._words = _WordIds(tokenizer)

    def encode(self, lines: Sequence[str]) -> Sentences:
        if not self._tokenizer.encodes_words_alone:
            sentences = self._tokenizer.encode(lines)
            lengths = np.fromiter(map(len, sentences), np.int32)
            return Sentences(np.fromiter(chain.from_iterable(sentences), np.int32), lengths)
        words = f" {_LINE_END} ".join([*self._tokenizer.prepare(lines), ""]).split(" ")
        ids = np.frombuffer(b"".join(map(self._words.__getitem__, words)), np.int32)
        ends = ids == _LINE_END_ID
        return Sentences(ids[~ends], np.diff(np.flatnonzero(ends), prepend=-1) - 1)


class _WordIds(dict[str, bytes]):
    """Each word's ids as packed 32-bit integers, worked out when first asked for."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer

    def __missing__(self, word: str) -> bytes:
        ids = [_LINE_END_ID] if word == _LINE_END else self._tokenizer.encode_prepared(word)
        packed = array("i", ids).tobytes()
        if len(self) >= _REMEMBERED_WORDS:
            self.clear()
        if len(word) <= _LONGEST_REMEMBERED:
            self[word] = packed
        return packed
