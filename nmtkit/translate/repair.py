"""Hypotheses as checked text, and further searches for a sentence that fails a check.

Each way of repair is a generator: it yields a request, is sent its hypotheses, and returns drafts.
"""

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from nmtkit.checks.checker import (
    LOOP,
    NUMBERS_CHANGED,
    OMISSION,
    UNIT_CHANGED,
    UNTRANSLATED,
    WRONG_LANGUAGE,
    Checker,
)
from nmtkit.checks.numbers import GROUPED
from nmtkit.config.models import MAX_POSITIONS
from nmtkit.engine.interface import PairScorer
from nmtkit.models.inputs import TokenPair
from nmtkit.search.interface import MAX_PHRASES, Hypothesis, Request
from nmtkit.text.casing import Truecaser
from nmtkit.text.languages import is_unspaced, sentence_separator
from nmtkit.text.sentences import best_cut, clause_cut
from nmtkit.text.tokenizer import Tokenizer, Tokenizers
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.restoring import edited, without_stand_ins
from nmtkit.translate.unknown_words import LetterFiller, WordWriter

LOOP_STOPPED = "loop stopped"
LENGTH_LIMIT = "length limit"

_WIDER = 2
_FEW = 2  # Numbers.
_SHORTEST_PART = 12  # Characters.
# The nats that a translation may lose for each number that is forced into it. A model that cannot
# copy pays more, and writes junk around it.
_NUMBER_COST = 4.0
# The nats a token that the source must add. Real translations gain 2 to 5, and inventions about 1.
_LEAST_GAIN = 1.7
# A model that pays this many nats a token is guessing, and would only guess again.
_HOPELESS = 1.3
_FULL_STOP = re.compile(r"\s*[.。]$")


class Draft(NamedTuple):
    text: str  # With stand-ins, and without marks.
    log_prob: float
    tokens: int  # With end tokens.
    faults: tuple[str, ...] = ()
    repaired: bool = False
    missing_numbers: Sequence[str] = ()  # As the translation would write them.


Result = TypeVar("Result")
Searching = Generator[Request, list[Hypothesis], Result]
# Given a sentence and any fields of its request: the drafts, best first.
Searcher = Callable[..., Searching[Iterator[Draft]]]
Way = Callable[[Sentence, Draft, Searcher], Searching[Iterable[Draft]]]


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
            numbers = self.checker.compare_numbers(source, without_stand_ins(sentence, text))
            missing = list(map(numbers.numeral, numbers.changes.numbers)) if numbers else []
        return Draft(
            text, draft.log_prob, draft.tokens, (*draft.faults, *faults), repaired, missing
        )

    def _text(self, sentence: Sentence, tokens: list[int], prefix: str) -> str | None:
        if self.word_writer:
            return self.word_writer.text(sentence, tokens, prefix)
        if self.letter_filler and self.target.unknown_id in tokens:
            return self.letter_filler.text(sentence, tokens, prefix)
        return self.target.decode([tokens])[0].strip()


class Repairer:
    """`scorer` is None if the model needs more than a sentence to score a translation.

    Unless the engine `takes_constraints`, a search has a fixed width, and no phrases.
    """

    def __init__(
        self,
        tokenizers: Tokenizers,
        drafter: Drafter,
        scorer: PairScorer | None,
        language: str,
        takes_constraints: bool,
    ) -> None:
        self._tokenizers, self._drafter, self._scorer = tokenizers, drafter, scorer
        self._language, self._takes_constraints = language, takes_constraints
        self._truecaser = Truecaser(tokenizers.target)

    def repaired(
        self,
        sentence: Sentence,
        first: Draft,
        others: Iterable[Draft],
        search: Searcher,
        whole: bool,
    ) -> Searching[Draft]:
        """The draft with the fewest faults. If it must stay `whole`, it is never cut into parts."""
        best = self._best(sentence, first, first, others)
        ways: list[Way] = [self._wider, self._constrained]
        if not whole and LENGTH_LIMIT not in first.faults:  # Parts would get around the limit.
            ways.insert(0 if len(first.missing_numbers) > _FEW else 1, self._in_clauses)
            if not clause_cut(sentence.text, _SHORTEST_PART):
                ways.append(self._in_halves)
        for way in ways if first.log_prob > -_HOPELESS * first.tokens else ():
            if best.faults:
                best = self._best(sentence, first, best, (yield from way(sentence, best, search)))
        return best._replace(repaired=not best.faults)

    def _best(
        self, sentence: Sentence, first: Draft, best: Draft, others: Iterable[Draft]
    ) -> Draft:
        """Of two that are equally bad, the earlier."""
        for draft in others:
            if _severity(draft) < _severity(best) and self._is_convincing(sentence, first, draft):
                best = draft
            if not best.faults:
                break
        return best

    def _is_convincing(self, sentence: Sentence, first: Draft, draft: Draft) -> bool:
        """A flagged translation is better than one that only hides its faults."""
        before, now = len(first.missing_numbers), len(draft.missing_numbers)
        # Several right numbers are proof enough, and a list that repeats its words has no other.
        if now < before and len(re.findall(r"\d+", sentence.text)) - now > _FEW:
            return True
        unresolved = self._drafter.checker.unresolved(sentence.text, draft.text, first.faults)
        return not unresolved and self._depends_on_source(sentence, draft)

    def _depends_on_source(self, sentence: Sentence, draft: Draft) -> bool:
        """A fluent invention passes most checks, but is about as likely with no source at all."""
        [ids] = self._tokenizers.target.encode([draft.text])
        if not self._scorer or len(ids) > MAX_POSITIONS - 4:
            return True
        given, blind = self._scorer.log_probs([TokenPair(sentence.ids, ids), TokenPair([], ids)])
        return bool(given.mean() - blind.mean() > _LEAST_GAIN)

    def _wider(self, sentence: Sentence, _: Draft, search: Searcher) -> Searching[Iterable[Draft]]:
        return (yield from search(sentence, exact=True, wider=_WIDER * self._takes_constraints))

    def _constrained(
        self, sentence: Sentence, best: Draft, search: Searcher
    ) -> Searching[Iterable[Draft]]:
        """With the missing numbers as phrases that the translation must hold."""
        target, spaced = self._tokenizers.target, not is_unspaced(self._language)
        missing = dict.fromkeys(best.missing_numbers)
        phrases = [target.encode_phrase(numeral, spaced) for numeral in missing]
        if not (self._takes_constraints and 0 < sum(map(len, phrases)) <= MAX_PHRASES):
            return []
        if any(target.unknown_id in phrase for phrase in phrases):
            return []
        drafts = yield from search(sentence, phrases=phrases)
        return (
            each for each in drafts if each.log_prob >= best.log_prob - _NUMBER_COST * len(phrases)
        )

    def _in_clauses(self, sentence: Sentence, _: Draft, search: Searcher) -> Searching[list[Draft]]:
        cut = clause_cut(sentence.text, _SHORTEST_PART)
        return (yield from self._in_parts(sentence, cut, search)) if cut else []

    def _in_halves(
        self, sentence: Sentence, best: Draft, search: Searcher
    ) -> Searching[list[Draft]]:
        """A cut within a clause harms the grammar, so it is only for a translation that is lost."""
        is_lost = OMISSION in best.faults or not self._depends_on_source(sentence, best)
        if not is_lost or len(sentence.text) < 6 * _SHORTEST_PART:
            return []
        cut = best_cut(sentence.text, 0, len(sentence.text))
        return (
            (yield from self._in_parts(sentence, cut, search))
            if sentence.text[cut - 1] == " "
            else []
        )

    def _in_parts(self, sentence: Sentence, cut: int, search: Searcher) -> Searching[list[Draft]]:
        """Each is checked and repaired in turn."""
        texts, drafts = [sentence.text[:cut].rstrip(), sentence.text[cut:].lstrip()], []
        for text, ids in zip(texts, self._tokenizers.source.encode(texts), strict=True):
            own = tuple(word for word in sentence.stand_ins if word.wanted in text)
            part = Sentence(text, text, ids, own)
            found = yield from search(part)
            if not (draft := next(found, None)):
                return []
            if draft.faults:
                draft = yield from self.repaired(part, draft, found, search, whole=False)
            drafts.append(draft)
        left, right = drafts
        kept = tuple({LOOP_STOPPED, LENGTH_LIMIT}.intersection(left.faults + right.faults))
        text = self._joined(texts, left.text, right.text)
        joined = Draft(
            text, left.log_prob + right.log_prob, left.tokens + right.tokens, tuple(sorted(kept))
        )
        return [self._drafter.checked(sentence, joined)]

    def _joined(self, sources: list[str], left: str, right: str) -> str:
        """A model tends to make a sentence of each part."""
        separator = sentence_separator(self._language)
        if (sign := sources[0][-1]).isalnum() or (sign in ",;:" and separator):
            left = _FULL_STOP.sub("", left)
            left += "" if sign.isalnum() or left.endswith((",", ";", ":")) else sign
        if sources[1][0].islower() and (first := re.match(r"[^\W\d_]+\b", right)):
            right = self._truecaser.usual(first[0])[0] + right[1:]
        return left + separator + right


def _severity(draft: Draft) -> int:
    """A copy of the source has all its numbers and its full length, and is still the worst."""
    weights = (10 if fault in (UNTRANSLATED, WRONG_LANGUAGE) else 1 for fault in draft.faults)
    return max(len(draft.missing_numbers) - 1, 0) + sum(weights)
