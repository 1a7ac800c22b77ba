"""What is written where a model says its unknown token: a source word, or a missing letter."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nmtkit.config.translation import TranslationConfig
from nmtkit.engine.interface import Aligner, PairScorer
from nmtkit.kernels.interface import Floats
from nmtkit.models.inputs import TokenPair
from nmtkit.text.alphabet import without_accents
from nmtkit.text.glossary import Dictionary
from nmtkit.text.language_id import language_log_odds
from nmtkit.text.languages import letters_of, names_in
from nmtkit.text.tokenizer import WORD_MARKER, Tokenizer, Tokenizers
from nmtkit.translate.placeholders import Sentence

UNKNOWN = "<unk>"

# Attention counts for less on punctuation, and on a word that has already been copied.
_SIGN_WEIGHT = 0.01
_TAKEN_WEIGHT = 0.1

_GAP = "\0"
_WORD = re.compile(r"(?:[^\W\d_]|\0)+")
_SHORTEST_COPIED = 4
# Nats for each letter that a piece of the vocabulary bears out, as "ärztliche" does of "Ärzte".
_PIECE_WEIGHT = 2.5
_CLOSE = 8.0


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


class LetterFiller:
    """Tries each letter of the language that the vocabulary lacks, in a spelling that it has.

    The model may be unable to write "Österreich", but it prefers "österreich" to "ästerreich".
    That is a weak guide, so the vocabulary's pieces and the language's n-grams have a say too.
    """

    def __init__(self, target: Tokenizer, scorer: PairScorer, language: str) -> None:
        self._target, self._scorer, self._language = target, scorer, language
        self.letters: dict[str, str] = {}  # Each with its spelling.
        for small in sorted(letters_of(language)) if may_lack_letters(self._target) else ():
            spelling = next(filter(self._can_write, [small, without_accents(small)]), None)
            for letter in {small, small.upper()} if spelling else ():
                if len(letter) == 1 and spelling and not self._can_write(letter):
                    self.letters[letter] = spelling

    def can_fill(self, text: str) -> bool:
        return all(each in self.letters or self._can_write(each) for each in set(text))

    def text(self, sentence: Sentence, tokens: Sequence[int], prefix: str) -> str | None:
        """None if an unknown token stands where no missing letter could."""
        spellings, unknown = self._target.spellings(), self._target.unknown_id
        written = (_GAP.encode() if each == unknown else spellings[each] or b"" for each in tokens)
        text = b"".join(written).decode(errors="replace").strip()
        for letter in filter(self.letters.__contains__, prefix):
            text = text.replace(_GAP, letter, 1)
        while (gap := text.find(_GAP)) >= 0:
            word = next(word for word in _WORD.finditer(text) if word.end() > gap)
            head, tail = text[word.start() : gap], text[gap + 1 : word.end()]
            if not (likeliest := self._letter(sentence, text[: word.start()], head, tail)):
                return None
            text = text.replace(_GAP, likeliest, 1)
        return self._target.moses.undo(text) if self._target.moses else text

    def _letter(self, sentence: Sentence, before: str, head: str, tail: str) -> str | None:
        if _GAP in tail:
            return None
        # The model may know better how a name is spelled, but we cannot tell which accent it means.
        named = re.search(rf"(?<=.\s){head}([A-Z]){tail}\b", sentence.text)
        if named and len(named[0]) >= _SHORTEST_COPIED:
            return named[1]
        if not head + tail:  # Alone, it is likelier a sign than a word, but for French "À".
            fitting = ["À"] if "À" in self.letters and not _WORD.search(before) else []
        else:
            is_capital = not head or (len(head) > 1 and head.isupper())
            fitting = [each for each in self.letters if is_capital or each.islower()]
            if (head + tail).isupper() or not _WORD.search(before + head):
                fitting = [each for each in fitting if each.isupper()]
            elif not head:  # A small letter that is lacking explains it better than its capital.
                fitting = [each for each in fitting if each.lower() not in {*fitting} - {each}]
        scores = {each: self._evidence(head, each, tail) for each in fitting}
        # Asking the model costs as much as translating a sentence, so it only settles close calls.
        close = [each for each in fitting if scores[each] > max(scores.values()) - _CLOSE]
        if len(close) > 1:
            texts = [before + head[:1] + (head[1:] + self.letters[c] + tail).lower() for c in close]
            pairs = [TokenPair(sentence.ids, ids) for ids in self._target.encode(texts)]
            for each, log_probs in zip(close, self._scorer.log_probs(pairs), strict=True):
                scores[each] += log_probs[:-1].sum().item()
        return max(close, key=scores.__getitem__, default=None)

    def _evidence(self, head: str, letter: str, tail: str) -> float:
        """In nats. A small letter, as in "Noël", is in no piece of the vocabulary."""
        if head.islower() or head.istitle():
            return language_log_odds(head + letter + tail, self._language)
        return _PIECE_WEIGHT * self._letters_borne_out(letter, tail)

    def _letters_borne_out(self, letter: str, tail: str) -> int:
        """How much of `tail` follows the letter somewhere in the text that we have."""
        return sum((letter + tail[:n]).lower() in self._text for n in range(1, len(tail) + 1))

    @cached_property
    def _text(self) -> str:
        return " ".join([*self._target.pieces(), names_in(self._language)]).lower()

    def _can_write(self, text: str) -> bool:
        return self._target.unknown_id not in self._target.encode_prepared(text)


def may_lack_letters(target: Tokenizer) -> bool:
    """Not so a word-level vocabulary, which lacks words, nor one that falls back on bytes."""
    return not target.word_level and target.unknown_id in target.encode_prepared("\U00013000")
