"""Hypotheses as text that has been checked, and in which nothing is restored yet."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nmtkit.checks.checker import LOOP, NUMBERS_CHANGED, UNIT_CHANGED, Checker
from nmtkit.checks.numbers import GROUPED
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.text.tokenizer import Tokenizer
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.restoring import edited, without_stand_ins
from nmtkit.translate.unknown_words import LetterFiller, WordWriter

LOOP_STOPPED = "loop stopped"
LENGTH_LIMIT = "length limit"


class Draft(NamedTuple):
    text: str  # With stand-ins, and without marks.
    log_prob: float
    tokens: int  # With end tokens.
    faults: tuple[str, ...] = ()
    repaired: bool = False
    missing_numbers: Sequence[str] = ()  # As the translation would write them.


class Drafter(NamedTuple):
    """For one direction."""

    target: Tokenizer
    checker: Checker
    word_writer: WordWriter | None  # If the model is word-level.
    letter_filler: LetterFiller | None  # If it lacks letters of the language.
    edits: bool  # Whether wrong numbers and units are put right.

    def drafts(
        self, sentence: Sentence, request: Request, hypotheses: Iterable[Hypothesis], prefix: str
    ) -> Iterator[Draft]:
        """One for each hypothesis that can be spelled."""
        for tokens, log_prob, looped in hypotheses:
            if (text := self._text(sentence, tokens, prefix)) is not None:
                faults = (LOOP_STOPPED,) * looped + (LENGTH_LIMIT,) * (len(tokens) >= request.limit)
                draft = Draft(text, log_prob, len(tokens) + 1, faults)
                yield self.checked(sentence, draft, len(prefix))

    def checked(self, sentence: Sentence, draft: Draft, fixed: int = 0) -> Draft:
        """With its faults added, after any edits. The first `fixed` characters are not edited."""
        source, text = without_stand_ins(sentence, sentence.text), draft.text
        faults = self.checker.faults(source, without_stand_ins(sentence, text))
        is_wrong = NUMBERS_CHANGED in faults or UNIT_CHANGED in faults
        if self.edits and (is_wrong or GROUPED.search(text)):
            comparison = self.checker.compare_numbers(source, without_stand_ins(sentence, text))
            edits = comparison.edits() if comparison else ()
            text = edited(text, [edit for edit in edits if edit[0] >= fixed])
            if text != draft.text:
                faults = self.checker.faults(source, without_stand_ins(sentence, text))
        if LOOP in faults and LOOP_STOPPED in draft.faults:
            faults.remove(LOOP)
        if not faults and text == draft.text:
            return draft
        repaired = is_wrong and not faults and not draft.faults
        missing = []
        if self.edits and NUMBERS_CHANGED in faults:
            comparison = self.checker.compare_numbers(source, without_stand_ins(sentence, text))
            missing = (
                list(map(comparison.numeral, comparison.changes.numbers)) if comparison else []
            )
        return Draft(
            text, draft.log_prob, draft.tokens, (*draft.faults, *faults), repaired, missing
        )

    def _text(self, sentence: Sentence, tokens: list[int], prefix: str) -> str | None:
        if self.word_writer:
            return self.word_writer.text(sentence, tokens, prefix)
        if self.letter_filler and self.target.unknown_id in tokens:
            return self.letter_filler.text(sentence, tokens, prefix)
        return self.target.decode([tokens])[0].strip()
