"""The letter that a subword model means by its unknown token, as T5 does in `<unk>sterreich`."""

import re
from collections.abc import Sequence
from functools import cached_property

from nmtkit.forced.teacher import Teacher, TokenPair
from nmtkit.text.alphabet import without_accents
from nmtkit.text.language_id import typicality
from nmtkit.text.locales import letters_of, names_in
from nmtkit.text.tokenizer import Tokenizer
from nmtkit.translation.hiding import Sentence

_GAP = "\0"
_WORD = re.compile(r"(?:[^\W\d_]|\0)+")
_SHORTEST_COPIED = 4
# Nats for each letter that a piece of the vocabulary bears out, as "ärztliche" does of "Ärzte".
_PIECE_WEIGHT = 2.5
_CLOSE = 8.0


class LetterFiller:
    """Tries each letter of the language that the vocabulary lacks, in a spelling that it has.

    The model may be unable to write "Österreich", but it prefers "österreich" to "ästerreich".
    That is a weak guide, so the vocabulary's pieces and the language's n-grams have a say too.
    """

    def __init__(self, teacher: Teacher, language: str) -> None:
        self._teacher, self._target = teacher, teacher.tokenizers.target
        self._language = language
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
            for each, log_probs in zip(close, self._teacher.log_probs(pairs), strict=True):
                scores[each] += log_probs[:-1].sum()
        return max(close, key=scores.__getitem__, default=None)

    def _evidence(self, head: str, letter: str, tail: str) -> float:
        """In nats. A small letter, as in "Noël", is in no piece of the vocabulary."""
        if head.islower() or head.istitle():
            return typicality(head + letter + tail, self._language)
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
