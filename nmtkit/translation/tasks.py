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
from nmtkit.translation.restoring import has_all_terms, restore
from nmtkit.translation.results import Translation

_LONGEST = MAX_POSITIONS - 1


class Setting(NamedTuple):
    """What all of a translator's sentences share."""

    config: TranslationConfig
    tokenizers: Tokenizers
    prompt: list[int]
    aligner: Aligner
    target_is_spaced: bool


class SentenceTask:
    """Searches freely first: a model mostly writes glossary terms unforced, and better."""

    def __init__(
        self, setting: Setting, sentence: Sentence, prefix_text: str, seed: Sequence[int]
    ) -> None:
        config, tokenizers, prompt, *_ = setting
        self._setting, self._sentence = setting, sentence
        [prefix] = tokenizers.target.encode([prefix_text]) if prefix_text else [[]]
        if tokenizers.target.unknown_id in prefix:
            raise NmtkitError("the model cannot spell the prefix. Change or empty it.")
        source = [*prompt, *sentence.ids, tokenizers.source.end_id]
        if len(source) > MAX_POSITIONS or len(prefix) >= _LONGEST:
            raise NmtkitError(
                f"the line or its prefix has more than the {MAX_POSITIONS - len(prompt) - 2:,} "
                "tokens that a model takes at once. Without --raw, a long line is split."
            )
        limit = int(config.max_len_a * len(sentence.ids)) + config.max_len_b
        limit = min(max(limit, config.min_len, len(prefix), 1), _LONGEST)
        self.request = Request(source, limit, prefix, (), seed)
        self._unconstrained: list[Hypothesis] = []
        self.translations: list[Translation] = []

    def finish(self, hypotheses: list[Hypothesis]) -> bool:
        if not (hypotheses := hypotheses or self._unconstrained):
            raise NmtkitError(
                "The model's scores are not finite: its weights are damaged, or they overflow. "
                "Use another checkpoint, or --precision fp32."
            )
        sentence = self._sentence
        texts = self._setting.tokenizers.target.decode(each.tokens for each in hypotheses)
        may_retry = sentence.terms and not self._unconstrained
        if may_retry and not all(has_all_terms(sentence, text) for text in texts):
            self._unconstrained, self.request = hypotheses, self._constrained_request()
            return False
        self.translations = list(map(self._translation, hypotheses, texts))
        return True

    def _constrained_request(self) -> Request:
        target = self._setting.tokenizers.target
        phrases, room = [], _LONGEST // 2
        for text in self._sentence.terms:
            phrase = target.encode_phrase(text, self._setting.target_is_spaced)
            if 0 < len(phrase) <= room:
                phrases.append(phrase)
                room -= len(phrase)
        limit = min(self.request.limit + sum(map(len, phrases)), _LONGEST)
        return self.request._replace(phrases=phrases, limit=limit)

    def _translation(self, hypothesis: Hypothesis, text: str) -> Translation:
        config, aligner = self._setting.config, self._setting.aligner
        sentence, length = self._sentence, len(hypothesis.tokens) + 1
        text = text.strip()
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
        [links] = (
            aligner.word_links([(sentence.original, text)]) if config.print_alignment else [[]]
        )
        score = hypothesis.log_prob / length**config.lenpen
        return Translation(
            text, score, hypothesis.log_prob, length, tuple(suspicions), tuple(links)
        )
