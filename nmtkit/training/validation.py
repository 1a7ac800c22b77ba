"""Loss and BLEU on held-out pairs, as many of them as there is time for."""

import logging
from collections import defaultdict
from itertools import compress
from statistics import fmean
from typing import NamedTuple, Self

import numpy as np

from nmtkit.checkpoint import Checkpoint
from nmtkit.data.batches import Batch, cut
from nmtkit.data.pictures import NO_PICTURE
from nmtkit.data.shards import Integers, TokenStream
from nmtkit.data.windows import document_starts, window_starts
from nmtkit.metrics.corpus import corpus_bleu
from nmtkit.training.learner import Learner
from nmtkit.training.ranks import Ranks
from nmtkit.training.task import Task
from nmtkit.translation.translator import Translator

notices = logging.getLogger(__name__)

# In tokens. Translating one much longer line would take longer than all the others together.
LONGEST_PAIR = 512
FEWEST_LINES = 32
MOST_LINES = 3003  # A whole news test set.
# One validation gets as many target tokens as training gets through in this share of --max-time.
TOKEN_SHARE = 0.005
# A model that reads context is validated on stretches of this many lines.
_STRETCH = 8


class Bleu(NamedTuple):
    mean: float
    by_pair: dict[str, float]


class Validation:
    """Every language pair counts equally, and `lines` are taken of each."""

    def __init__(self, task: Task, ranks: Ranks, parts: list["_Part"]) -> None:
        self.task, self.ranks, self.parts = task, ranks, parts

    @classmethod
    def of(cls, task: Task, ranks: Ranks) -> Self | None:
        """None if the data has no pairs to validate on."""
        corpora = enumerate(task.data.corpora)
        parts = [_Part(task, number) for number, corpus in corpora if "valid" in corpus.splits]
        parts = [part for part in parts if len(part.usable)]
        return cls(task, ranks, parts) if parts else None

    def affordable_lines(self, tokens_per_second: float, max_seconds: float | None) -> int:
        usable = lines = max(len(part.usable) for part in self.parts)
        if max_seconds:
            tokens = TOKEN_SHARE * max_seconds * tokens_per_second / self.ranks.count
            mean_length = sum(part.split.target.lengths[part.usable].mean() for part in self.parts)
            lines = min(lines, max(FEWEST_LINES, int(tokens / mean_length)))
        total = max(len(part.split) for part in self.parts)
        if lines < usable or MOST_LINES == lines < total:
            notices.info(f"To save time, validation uses {lines:,} of {total:,} pairs.")
        return lines

    def loss(self, learner: Learner, lines: int, max_tokens: int) -> float:
        """In nats a token."""
        return fmean(part.loss(learner, lines, max_tokens) for part in self.parts)

    def bleu(self, model: Checkpoint, lines: int) -> Bleu:
        scores = {part.name: part.bleu(model, lines, self.ranks) for part in self.parts}
        return Bleu(fmean(scores.values()), scores)


class _Part:
    """The validation text of one language pair."""

    def __init__(self, task: Task, number: int) -> None:
        self.task, self.number, self.corpus = task, number, task.data.corpora[number]
        self.split, self.name = self.corpus.splits["valid"], "-".join(self.corpus.languages)
        lengths = np.maximum(self.split.source.lengths, self.split.target.lengths)
        usable = np.flatnonzero(lengths <= LONGEST_PAIR)
        if left_out := len(self.split) - len(usable):
            notices.info(
                f"Validation leaves out {left_out:,} of {len(self.split):,} pairs, which are "
                f"longer than {LONGEST_PAIR:,} tokens."
            )
        self.usable = self._spread(usable, MOST_LINES)
        wanted = np.isin(np.arange(len(self.split)), self.usable)
        pairs = zip(self.split.text("source"), self.split.text("target"), strict=True)
        self.texts = dict(zip(self.usable, compress(pairs, wanted), strict=True))

    def loss(self, learner: Learner, lines: int, max_tokens: int) -> float:
        chosen, task = self._spread(self.usable, lines), self.task
        firsts = window_starts(self._starts(chosen), task.model.context, np.random.default_rng(0))
        source, target = (
            TokenStream(*side.gather(chosen)).merged(firsts) for side in self.split.streams.values()
        )
        pairs = Batch(source, target, np.arange(len(firsts)), np.full(len(firsts), self.number))
        if self.split.pictures:
            pairs = pairs._replace(pictures=self.split.pictures.values[chosen])
        batches = cut(pairs, max_tokens, task.max_length)
        total = sum(learner.loss(*task.example(batch)) for batch in batches)
        return total / sum(int(target.lengths[batch.indices].sum()) for batch in batches)

    def bleu(self, model: Checkpoint, lines: int, ranks: Ranks) -> float:
        chosen, (source, target) = self._spread(self.usable, lines), self.corpus.languages
        sources, references = zip(*(self.texts[index] for index in chosen), strict=True)
        translator = Translator(
            model,
            source_lang=source,
            target_lang=target,
            beam=1,
            raw=True,
            device=ranks.device,
            threads=ranks.threads,
            stored=self.task.data.pictures,
        )
        numbers = self.split.pictures.values[chosen].tolist() if self.split.pictures else None
        if numbers and model.captions:
            return self._caption_bleu(translator, set(numbers) - {NO_PICTURE})
        documents, images = self._starts(chosen).cumsum().tolist(), numbers and map(str, numbers)
        return corpus_bleu(translator.translate(sources, documents, images), references, target)

    def _caption_bleu(self, translator: Translator, pictures: set[int]) -> float:
        """Each picture once, with all its captions as references."""
        captions = defaultdict(list)
        for number, caption in zip(
            self.split.text("pictures"), self.split.text("target"), strict=True
        ):
            if int(number) in pictures:
                captions[number].append(caption)
        most = max(map(len, captions.values()), default=1)
        # A reference that is repeated changes nothing.
        first, *others = ([own[n % len(own)] for own in captions.values()] for n in range(most))
        return corpus_bleu(
            translator.translate(list(captions)), first, self.corpus.target_lang, others
        )

    def _starts(self, chosen: Integers) -> np.ndarray:
        documents = self.split.documents
        return document_starts(chosen, documents.values[chosen] if documents else chosen)

    def _spread(self, indices: Integers, most: int) -> Integers:
        """Chosen evenly, since a validation set is often sorted by document or domain."""
        count = min(most, len(indices))
        within = np.arange(count) % (_STRETCH if self.split.context else 1)
        return indices[(np.arange(count) - within) * len(indices) // max(count, 1) + within]
