"""One sentence's way from a search request to finished translations."""

from collections.abc import Sequence
from typing import NamedTuple

from nmtkit.config.model import MAX_POSITIONS
from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.forced.alignment import Aligner
from nmtkit.metrics.checks import changes_numbers, is_much_shorter
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.text.tokenizer import Tokenizers
from nmtkit.translation import results
from nmtkit.translation.hiding import Sentence
from nmtkit.translation.restoring import missing_terms, restore
from nmtkit.translation.results import Translation

_LONGEST = MAX_POSITIONS - 1
# The nats that a constrained translation may lose to the free one, for each glossary term.
_TERM_COST = 3.0


class Setting(NamedTuple):
    """What all of a translator's sentences share."""

    config: TranslationConfig
    tokenizers: Tokenizers
    prompt: list[int]
    aligner: Aligner
    target_is_spaced: bool


class SentenceTask:
    """A translation that lacks a glossary term gets a second, constrained search."""

    def __init__(
        self, setting: Setting, sentence: Sentence, prefix_text: str, seed: Sequence[int]
    ) -> None:
        self._setting, self._sentence = setting, sentence
        target = setting.tokenizers.target
        [prefix] = target.encode([sentence.disguise(prefix_text)]) if prefix_text else [[]]
        if target.unknown_id in prefix:
            raise NmtkitError("the model cannot spell the prefix. Change or empty it.")
        self.request = self._request(sentence, prefix, seed)
        if len(self.request.source) > MAX_POSITIONS or len(prefix) >= _LONGEST:
            raise NmtkitError(
                f"the line or its prefix has more than the {_LONGEST - len(setting.prompt):,} "
                "tokens that a model takes at once. Without --raw, a long line is split."
            )
        self.translations: list[Translation] = []

    def finish(self, hypotheses: list[Hypothesis]) -> bool:
        sentence = self._sentence
        if self.request.phrases and sentence.with_terms:
            # A model that cannot copy pays dearly for a forced term, and writes junk around it.
            least = self.translations[0].log_prob - _TERM_COST * len(sentence.terms)
            if len(hypotheses) >= len(self.translations) and hypotheses[0].log_prob >= least:
                self.translations = [self._translation(sentence.with_terms, h) for h in hypotheses]
            return True
        if not hypotheses:
            raise NmtkitError(
                "The model's scores are not finite: its weights are damaged, or they overflow. "
                "Use another checkpoint, or --precision fp32."
            )
        self.translations = [self._translation(sentence, each) for each in hypotheses]
        if sentence.with_terms and any(missing_terms(sentence, self._text(h)) for h in hypotheses):
            request = self._request(sentence.with_terms, self.request.prefix, self.request.seed)
            target, spaced = self._setting.tokenizers.target, self._setting.target_is_spaced
            phrases = [target.encode_phrase(term.wanted, spaced) for term in sentence.terms]
            if max(len(request.source), sum(map(len, phrases))) < _LONGEST:
                self.request = request._replace(phrases=phrases)
                return False
        return True

    def _request(self, sentence: Sentence, prefix: Sequence[int], seed: Sequence[int]) -> Request:
        config, tokenizers, prompt, *_ = self._setting
        limit = int(config.max_len_a * len(sentence.ids)) + config.max_len_b
        limit = min(max(limit, config.min_len, len(prefix), 1), _LONGEST)
        return Request([*prompt, *sentence.ids, tokenizers.source.end_id], limit, prefix, (), seed)

    def _text(self, hypothesis: Hypothesis) -> str:
        return self._setting.tokenizers.target.decode([hypothesis.tokens])[0].strip()

    def _translation(self, sentence: Sentence, hypothesis: Hypothesis) -> Translation:
        config, aligner = self._setting.config, self._setting.aligner
        text, length = self._text(hypothesis), len(hypothesis.tokens) + 1
        if sentence.stand_ins or sentence.terms or sentence.marks:
            text = restore(sentence, text, aligner)
        suspicions = []
        if hypothesis.looped:
            suspicions.append(results.LOOP_STOPPED)
        if length > self.request.limit:
            suspicions.append(results.LENGTH_LIMIT)
        if is_much_shorter(sentence.original, text):
            suspicions.append(results.LIKELY_OMISSION)
        if changes_numbers(sentence.original, text):
            suspicions.append(results.NUMBERS_CHANGED)
        links = (
            next(aligner.word_links([(sentence.original, text)])) if config.print_alignment else ()
        )
        score = hypothesis.log_prob / length**config.lenpen
        return Translation(
            text, score, hypothesis.log_prob, length, tuple(suspicions), tuple(links)
        )
