"""One sentence's way from a search request to finished translations."""

from collections.abc import Sequence
from typing import NamedTuple

from nmtkit.config.model import MAX_POSITIONS
from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError, scores_not_finite
from nmtkit.forced.alignment import Aligner
from nmtkit.forced.teacher import Context, encode_context
from nmtkit.kernels.interface import Features
from nmtkit.metrics.checks import changes_numbers, is_much_shorter
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.text.tokenizer import Tokenizers
from nmtkit.translation import results
from nmtkit.translation.hiding import Sentence
from nmtkit.translation.restoring import missing_terms, restore
from nmtkit.translation.results import Translation
from nmtkit.translation.unknown_words import WordWriter

_LONGEST = MAX_POSITIONS - 1
# The nats that a constrained translation may lose to the free one, for each glossary term.
_TERM_COST = 3.0


class Setting(NamedTuple):
    """What the sentences of one direction share."""

    config: TranslationConfig
    tokenizers: Tokenizers
    prompt: list[int]
    start_id: int
    aligner: Aligner | None  # If the model has attention.
    word_writer: WordWriter | None  # If it is word-level.
    target_is_spaced: bool
    context: int  # The most earlier sentences to read.
    max_window_length: int  # Of a source with those.


class SentenceTask:
    """A translation that lacks a glossary term gets a second, constrained search."""

    def __init__(
        self,
        setting: Setting,
        sentence: Sentence,
        prefix_text: str,
        seed: Sequence[int],
        after: "SentenceTask | Context" = (),
        picture: Features | None = None,
    ) -> None:
        self._picture = picture
        self._setting, self._sentence, self.after = setting, sentence, after
        self._context: Context = ()
        target = setting.tokenizers.target
        self._prefix_text = prefix_text and sentence.disguise(prefix_text)
        [prefix] = target.encode([self._prefix_text]) if prefix_text else [[]]
        if target.unknown_id in prefix and not target.word_level:
            raise NmtkitError("the model cannot spell the prefix. Change or empty it.")
        self.request = self._request(sentence, prefix, seed)
        if len(self.request.source) > MAX_POSITIONS or len(prefix) >= _LONGEST:
            raise NmtkitError(
                f"the line or its prefix has more than the {_LONGEST - len(setting.prompt):,} "
                "tokens that a model takes at once. Without --raw, a long line is split."
            )
        self.translations: list[Translation] = []

    def begin(self) -> None:
        # Letting go of the task before keeps a long document from staying in memory.
        self._context, self.after = context_of(self.after), ()
        self.request = self._request(self._sentence, self.request.prefix, self.request.seed)

    def context_for_next(self) -> Context:
        own = self._sentence.original, self.translations[0].text
        return [*self._context, own][-self._setting.context :]

    def finish(self, hypotheses: list[Hypothesis]) -> bool:
        sentence = self._sentence
        if self.request.phrases and sentence.with_terms:
            # A model that cannot copy pays dearly for a forced term, and writes junk around it.
            least = self.translations[0].log_prob - _TERM_COST * len(sentence.terms)
            if len(hypotheses) >= len(self.translations) and hypotheses[0].log_prob >= least:
                self._accept(sentence.with_terms, hypotheses)
            return True
        if not hypotheses:
            raise scores_not_finite()
        texts = self._accept(sentence, hypotheses)
        if sentence.with_terms and any(missing_terms(sentence, text) for text in texts):
            request = self._request(sentence.with_terms, self.request.prefix, self.request.seed)
            target, spaced = self._setting.tokenizers.target, self._setting.target_is_spaced
            phrases = [target.encode_phrase(term.wanted, spaced) for term in sentence.terms]
            if max(len(request.source), sum(map(len, phrases))) < _LONGEST:
                self.request = request._replace(phrases=phrases)
                return False
        return True

    def _request(self, sentence: Sentence, prefix: Sequence[int], seed: Sequence[int]) -> Request:
        config, tokenizers, prompt, start_id, *_ = self._setting
        length = len(sentence.ids) or self._setting.max_window_length  # Of the longest caption.
        limit = int(config.max_len_a * length) + config.max_len_b
        limit = min(max(limit, config.min_len, len(prefix), 1), _LONGEST)
        source, opening = [*sentence.ids, tokenizers.source.end_id], [start_id]
        if self._context:
            room = self._setting.max_window_length - len(source), _LONGEST - limit
            size = config.bytes_beside(sentence.original, self._setting.context)
            source[:0], opening[1:] = encode_context(tokenizers, self._context, *room, size)
        return Request([*prompt, *source], opening, limit, prefix, (), seed, self._picture)

    def _accept(self, sentence: Sentence, hypotheses: list[Hypothesis]) -> list[str]:
        """Make translations of the hypotheses, and return their texts as the model wrote them."""
        texts = [self._text(sentence, each.tokens) for each in hypotheses]
        pairs = zip(hypotheses, texts, strict=True)
        self.translations = [self._translation(sentence, *pair) for pair in pairs]
        return texts

    def _text(self, sentence: Sentence, tokens: list[int]) -> str:
        if writer := self._setting.word_writer:
            return writer.text(sentence, tokens, self._prefix_text)
        return self._setting.tokenizers.target.decode([tokens])[0].strip()

    def _translation(self, sentence: Sentence, hypothesis: Hypothesis, text: str) -> Translation:
        config, aligner = self._setting.config, self._setting.aligner
        length = len(hypothesis.tokens) + 1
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
        links = []
        if config.print_alignment and aligner:
            [links] = aligner.word_links([(sentence.original, text)])
        score = hypothesis.log_prob / length**config.lenpen
        return Translation(
            text, score, hypothesis.log_prob, length, tuple(suspicions), tuple(links)
        )


def context_of(last: SentenceTask | Context) -> Context:
    """What follows from a finished task."""
    return last.context_for_next() if isinstance(last, SentenceTask) else last
