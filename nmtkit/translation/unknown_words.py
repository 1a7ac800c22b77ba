"""What is written where a word-level model says its unknown token (Luong et al. 2015)."""

from collections.abc import Sequence

import numpy as np

from nmtkit.config.translation import TranslationConfig
from nmtkit.forced.alignment import Aligner
from nmtkit.forced.teacher import TokenPair
from nmtkit.kernels.interface import Floats
from nmtkit.text.dictionary import Dictionary
from nmtkit.text.tokenizer import WORD_MARKER, Tokenizer, Tokenizers
from nmtkit.translation.hiding import Sentence

UNKNOWN = "<unk>"

# Attention counts for less on punctuation, and on a word that has already been copied.
_SIGN_WEIGHT = 0.01
_TAKEN_WEIGHT = 0.1


def spellings(target: Tokenizer, config: TranslationConfig) -> list[bytes | None]:
    """What the search may write with each token."""
    spelled = list(target.spellings())
    if target.word_level and config.unk != "avoid":
        spelled[target.unknown_id] = f" {UNKNOWN}".encode()
    return spelled


class WordWriter:
    """Turns a word-level model's tokens into text. `aligner` is None without attention."""

    def __init__(
        self,
        tokenizers: Tokenizers,
        aligner: Aligner | None,
        config: TranslationConfig,
        dictionary: Dictionary | None,
    ) -> None:
        self._source, self._target = tokenizers
        self._aligner, self._dictionary = aligner, dictionary or Dictionary({})
        self._replaces = config.unk == "replace"
        self._words = [piece.removeprefix(WORD_MARKER) for piece in self._target.pieces()]
        self._words[self._target.unknown_id] = UNKNOWN

    def text(self, sentence: Sentence, tokens: Sequence[int], prefix: str) -> str:
        words = self._target.prepare([prefix])[0].split() if prefix else []
        free = range(len(words), len(tokens))
        words += (self._words[tokens[place]] for place in free)
        unknown = [place for place in free if tokens[place] == self._target.unknown_id]
        if unknown and self._replaces:
            for place, word in self._counterparts(sentence, tokens, unknown).items():
                words[place] = self._dictionary.translate(word)
        text = " ".join(words)
        return self._target.moses.undo(text) if self._target.moses else text

    def _counterparts(
        self, sentence: Sentence, tokens: Sequence[int], places: list[int]
    ) -> dict[int, str]:
        """The source word for each of these places. The surest choose first."""
        words = self._source.prepare([sentence.text])[0].split()
        weights = self._attention(TokenPair(sentence.ids, tokens))[places]
        weights[:, [not any(map(str.isalnum, word)) for word in words]] *= _SIGN_WEIGHT
        chosen = {}
        for row in np.argsort(-weights.max(axis=1), kind="stable"):
            column = weights[row].argmax()
            chosen[places[row]] = words[column]
            weights[:, column] *= _TAKEN_WEIGHT
        return chosen

    def _attention(self, pair: TokenPair) -> Floats:
        """[target, source]. Failing the model's own, it is on unknown words near the diagonal."""
        if self._aligner and (weights := self._aligner.token_weights(pair)) is not None:
            return weights
        columns, rows = (np.linspace(0, 1, len(side), dtype=np.float32) for side in pair[:2])
        nearness = 2 - np.abs(rows[:, None] - columns)
        return nearness * np.where(np.equal(pair.source, self._source.unknown_id), 3, 1)
