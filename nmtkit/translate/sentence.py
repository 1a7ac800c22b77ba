"""One sentence's way from its first search request to finished translations."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

from nmtkit.checks.checker import Checker
from nmtkit.config.models import MAX_POSITIONS
from nmtkit.config.translation import SearchConfig, TranslationConfig
from nmtkit.engine.interface import Engine
from nmtkit.errors import NmtkitError, scores_not_finite
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.inputs import TokenPair
from nmtkit.search.interface import Request
from nmtkit.text.documents import Context
from nmtkit.text.glossary import Dictionary
from nmtkit.text.languages import Direction, is_unspaced
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.repair import Draft, Drafter, Repairer, Searcher, Searching
from nmtkit.translate.restoring import is_plain, missing_terms, restore
from nmtkit.translate.results import Translation
from nmtkit.translate.unknown_words import LetterFiller, WordWriter

# The nats that a constrained translation may lose to the free one, for each glossary term.
_TERM_COST = 3.0
# Sources of up to this many tokens are not pruned. Their first word is often a close call, even
# between languages, and they cost little.
_SHORT = 8


class SentenceTranslator:
    """For one direction. `context` is the most earlier sentences that it will be given."""

    def __init__(
        self,
        engine: Engine,
        checkpoint: Checkpoint,
        direction: Direction,
        config: TranslationConfig,
        dictionary: Dictionary | None,
        context: int,
    ) -> None:
        self._config, self._options = config, SearchConfig(**SearchConfig.values_in(config))
        self._format, self._context = checkpoint.input_format(direction), context
        tokenizers, self._language = checkpoint.tokenizers, direction.target
        self._target, self._aligner = tokenizers.target, engine.aligner(self._format)
        self._wanted = 1 if config.sampling else config.candidates
        scorer, repairs = engine.scorer(self._format), config.repair and not config.raw
        filler = None if config.raw else LetterFiller(self._target, scorer, direction.target)
        self._filler = filler if filler and filler.letters else None
        writer = None
        if self._target.word_level:
            writer = WordWriter(tokenizers, self._aligner, config, dictionary)
        checker = Checker(direction.source, direction.target, checkpoint.targets)
        self._drafter = Drafter(self._target, checker, writer, self._filler, repairs)
        self._repairer = None
        if repairs and config.candidates == 1 and not config.sampling:
            self._repairer = Repairer(
                tokenizers,
                self._drafter,
                None if checkpoint.image_network else scorer,
                direction.target,
                engine.takes_constraints(self._options),
            )

    def translate(
        self,
        sentence: Sentence,
        prefix: str,
        seed: Sequence[int],
        picture: Features | None,
        context: Context,
    ) -> Searching[list[Translation]]:
        """A translation that lacks a glossary term, or fails a check, gets further searches."""
        prefix = prefix and sentence.masked(prefix)
        prefix_ids = self._encode_prefix(prefix)
        self._refuse_too_long(sentence, prefix_ids)

        def search(sentence: Sentence, **fields: Any) -> Searching[Iterator[Draft]]:
            request = self._request(sentence, prefix_ids, seed, picture, context)
            return self._drafts(sentence, request._replace(**fields) if fields else request, prefix)

        found, repairer = (yield from search(sentence)), self._repairer
        if not (drafts := list(islice(found, self._wanted))):
            raise scores_not_finite()
        shown = sentence.with_terms
        if shown and any(missing_terms(sentence, each.text) for each in drafts):
            constrained = yield from self._with_terms(shown, drafts, search)
            if constrained:
                sentence, repairer = shown._replace(mnemonic=sentence.mnemonic), None
                drafts = constrained
        if repairer and drafts[0].faults and sentence.ids:
            best = yield from repairer.repaired(sentence, drafts[0], found, search, bool(prefix))
            drafts = [best]
        return [self._translation(sentence, draft) for draft in drafts]

    def _encode_prefix(self, prefix: str) -> list[int]:
        [ids] = self._target.encode([prefix]) if prefix else [[]]
        is_spelled = self._target.word_level or self._target.unknown_id not in ids
        if not is_spelled and not (self._filler and self._filler.can_fill(prefix)):
            raise NmtkitError("the model cannot spell the prefix. Change or empty it.")
        return ids

    def _refuse_too_long(self, sentence: Sentence, prefix: list[int]) -> None:
        read, written = self._format.lengths(TokenPair(sentence.ids, prefix))
        if read > MAX_POSITIONS or written >= MAX_POSITIONS:
            raise NmtkitError(
                f"the line or its prefix has more than the {self._format.max_length - 1:,} "
                "tokens that a model takes at once. Without --raw, a long line is split."
            )

    def _request(
        self,
        sentence: Sentence,
        prefix: Sequence[int],
        seed: Sequence[int],
        picture: Features | None,
        context: Context,
    ) -> Request:
        config, pair = self._config, TokenPair(sentence.ids, picture=picture)
        length = len(sentence.ids) or self._format.max_window_length  # Of the longest caption.
        least = max(config.min_len, len(prefix), 1)
        limit = max(int(config.max_len_a * length) + config.max_len_b, least)
        limit = min(limit, MAX_POSITIONS - self._format.lengths(pair)[1])
        if context:
            size = config.bytes_beside(sentence.original, self._context)
            pair = self._format.with_context(pair, context, size, limit)
        exact = 0 < len(sentence.ids) <= _SHORT and not config.raw
        given = self._format, pair, self._options, limit, prefix, (), seed, exact
        return Request(*given, allows_unknown=self._filler is not None)

    def _drafts(
        self, sentence: Sentence, request: Request, prefix: str
    ) -> Searching[Iterator[Draft]]:
        """Best first. If the best cannot be spelled, the search is made again without the gap."""
        hypotheses = yield request
        wanted, others = hypotheses[: self._wanted], hypotheses[self._wanted :]
        drafts = list(self._drafter.drafts(sentence, request, wanted, prefix))
        if len(drafts) < len(wanted):
            request = request._replace(allows_unknown=False)
            return (yield from self._drafts(sentence, request, prefix))
        return chain(drafts, self._drafter.drafts(sentence, request, others, prefix))

    def _with_terms(
        self, sentence: Sentence, free: list[Draft], search: Searcher
    ) -> Searching[list[Draft]]:
        """Drafts that are constrained to hold the glossary's terms, if they are good enough."""
        spaced = not is_unspaced(self._language)
        phrases = [self._target.encode_phrase(term.wanted, spaced) for term in sentence.terms]
        shortest = TokenPair(sentence.ids, [*chain(*phrases)])
        if max(self._format.lengths(shortest)) >= MAX_POSITIONS - 1:
            return []
        drafts = list(islice((yield from search(sentence, phrases=phrases)), self._wanted))
        # A model that cannot copy pays dearly for a forced term, and writes junk around it.
        least = free[0].log_prob - _TERM_COST * len(sentence.terms)
        return drafts if len(drafts) >= len(free) and drafts[0].log_prob >= least else []

    def _translation(self, sentence: Sentence, draft: Draft) -> Translation:
        text, links = draft.text, []
        if not is_plain(sentence):
            text = restore(sentence, text, self._aligner, self._language)
        if self._config.print_alignment and self._aligner:
            [links] = self._aligner.word_links([(sentence.original, text)])
        scores = draft.log_prob / draft.tokens**self._config.lenpen, draft.log_prob, draft.tokens
        return Translation(text, *scores, draft.faults, tuple(links), int(draft.repaired))
