"""One sentence's way from a search request to finished translations."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.translation import TranslationConfig
from nmtkit.engine.alignment import Aligner
from nmtkit.engine.forced import encode_context
from nmtkit.errors import NmtkitError, scores_not_finite
from nmtkit.kernels.interface import Features
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.text.documents import Context
from nmtkit.text.languages import is_unspaced
from nmtkit.text.tokenizer import Tokenizers
from nmtkit.translate.drafts import Draft, Drafter
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.repair import Repairer, Searching
from nmtkit.translate.restoring import is_plain, missing_terms, restore
from nmtkit.translate.results import Translation

_LONGEST = MAX_POSITIONS - 1
# The nats that a constrained translation may lose to the free one, for each glossary term.
_TERM_COST = 3.0
# Sources of up to this many tokens are not pruned. Their first word is often a close call, even
# between languages, and they cost little.
_SHORT = 8


class Setting(NamedTuple):
    """What the sentences of one direction share."""

    config: TranslationConfig
    tokenizers: Tokenizers
    prompt: list[int]
    start_id: int
    aligner: Aligner | None  # If the model has attention.
    drafter: Drafter
    repairer: Repairer | None  # If one best translation is wanted.
    language: str  # The target.
    context: int  # The most earlier sentences to read.
    max_window_length: int  # Of a source with those.


class SentenceTask:
    """A translation that lacks a glossary term, or fails a check, gets further searches."""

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
        filler = setting.drafter.letter_filler
        is_spelled = target.word_level or target.unknown_id not in prefix
        if not is_spelled and not (filler and filler.can_fill(self._prefix_text)):
            raise NmtkitError("the model cannot spell the prefix. Change or empty it.")
        self.request = self._request(sentence, prefix, seed)
        if len(self.request.source) > MAX_POSITIONS or len(prefix) >= _LONGEST:
            raise NmtkitError(
                f"the line or its prefix has more than the {_LONGEST - len(setting.prompt):,} "
                "tokens that a model takes at once. Without --raw, a long line is split."
            )
        self._wanted = 1 if setting.config.sampling else setting.config.candidates
        self._searching: Searching[None] | None = None
        self.translations: list[Translation] = []

    def begin(self) -> None:
        # Letting go of the task before keeps a long document from staying in memory.
        self._context, self.after = context_of(self.after), ()
        self.request = self._request(self._sentence, self.request.prefix, self.request.seed)

    def context_for_next(self) -> Context:
        own = self._sentence.original, self.translations[0].text
        return [*self._context, own][-self._setting.context :]

    def finish(self, hypotheses: list[Hypothesis]) -> bool:
        try:
            if self._searching:
                self.request = self._searching.send(hypotheses)
            else:
                self._searching = self._translate(hypotheses)
                self.request = next(self._searching)
        except StopIteration:
            self._searching = None
            return True
        return False

    def _translate(self, hypotheses: list[Hypothesis]) -> Searching[None]:
        if not hypotheses:
            raise scores_not_finite()
        sentence, repairer = self._sentence, self._setting.repairer
        found = yield from self._drafts(sentence, self.request, hypotheses)
        drafts = list(islice(found, self._wanted))
        shown = sentence.with_terms
        if shown and any(missing_terms(sentence, each.text) for each in drafts):
            constrained = yield from self._with_terms(shown, drafts)
            if constrained:
                sentence, repairer = shown._replace(mnemonic=sentence.mnemonic), None
                drafts = constrained
        if repairer and drafts[0].faults and sentence.ids:
            whole = bool(self._prefix_text)
            drafts = [
                (yield from repairer.repaired(sentence, drafts[0], found, self._search, whole))
            ]
        self.translations = [self._translation(sentence, draft) for draft in drafts]

    def _with_terms(self, sentence: Sentence, free: list[Draft]) -> Searching[list[Draft]]:
        """Drafts that are constrained to hold the glossary's terms, if they are good enough."""
        target, spaced = self._setting.tokenizers.target, not is_unspaced(self._setting.language)
        phrases = [target.encode_phrase(term.wanted, spaced) for term in sentence.terms]
        if (
            max(len(self._setting.prompt) + len(sentence.ids), sum(map(len, phrases)))
            >= _LONGEST - 1
        ):
            return []
        drafts = list(islice((yield from self._search(sentence, phrases=phrases)), self._wanted))
        # A model that cannot copy pays dearly for a forced term, and writes junk around it.
        least = free[0].log_prob - _TERM_COST * len(sentence.terms)
        return drafts if len(drafts) >= len(free) and drafts[0].log_prob >= least else []

    def _search(self, sentence: Sentence, **fields: Any) -> Searching[Iterator[Draft]]:
        request = self._request(sentence, self.request.prefix, self.request.seed)._replace(**fields)
        return (yield from self._drafts(sentence, request, (yield request)))

    def _drafts(
        self, sentence: Sentence, request: Request, hypotheses: list[Hypothesis]
    ) -> Searching[Iterator[Draft]]:
        """Best first. If the best cannot be spelled, the search is made again without the gap."""
        drafter, wanted = self._setting.drafter, self._wanted
        drafts = list(drafter.drafts(sentence, request, hypotheses[:wanted], self._prefix_text))
        if len(drafts) < len(hypotheses[:wanted]):
            request = request._replace(allows_unknown=False)
            return (yield from self._drafts(sentence, request, (yield request)))
        return chain(
            drafts, drafter.drafts(sentence, request, hypotheses[wanted:], self._prefix_text)
        )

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
        exact = 0 < len(sentence.ids) <= _SHORT and not config.raw
        unknown = self._setting.drafter.letter_filler is not None
        given = [*prompt, *source], opening, limit, prefix, (), seed, self._picture
        return Request(*given, exact, allows_unknown=unknown)

    def _translation(self, sentence: Sentence, draft: Draft) -> Translation:
        config, aligner, text = self._setting.config, self._setting.aligner, draft.text
        if not is_plain(sentence):
            text = restore(sentence, text, aligner, self._setting.language)
        links = []
        if config.print_alignment and aligner:
            [links] = aligner.word_links([(sentence.original, text)])
        score = draft.log_prob / draft.tokens**config.lenpen
        return Translation(
            text,
            score,
            draft.log_prob,
            draft.tokens,
            draft.faults,
            tuple(links),
            int(draft.repaired),
        )


def context_of(last: SentenceTask | Context) -> Context:
    """What follows from a finished task."""
    return last.context_for_next() if isinstance(last, SentenceTask) else last
