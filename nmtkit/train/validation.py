"""Loss and BLEU on held-out pairs, as many of them as there is time for."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress
from statistics import fmean, median_high

import numpy as np
from sacrebleu.metrics import BLEU

from nmtkit.config.scoring import ScoreConfig
from nmtkit.data.batches import Batch, document_starts, make_batches, window_starts
from nmtkit.data.shards import NO_PICTURE, Integers, TokenStream
from nmtkit.distributed import Ranks
from nmtkit.errors import NmtkitError
from nmtkit.evaluate.metrics import LANGUAGE_TOKENIZERS, sample_of, select, unspaced_language
from nmtkit.kernels.backends import choose_backend
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.text.languages import language_of
from nmtkit.text.lines import composed
from nmtkit.train.learner import Learner
from nmtkit.train.task import TrainingTask
from nmtkit.translate.results import Translation
from nmtkit.translate.translator import Translator

logger = logging.getLogger(__name__)


FIRST_SET = "valid"  # It chooses the best checkpoint, and when to stop.
# In tokens. Translating one much longer line would take longer than all the others together.
LONGEST_PAIR = 512
FEWEST_LINES = 32
MOST_LINES = 3003  # A whole news test set.
# One validation gets as many target tokens as training gets through in this share of --max-time.
TOKEN_SHARE = 0.005
# A model that reads context is validated on stretches of this many lines.
_STRETCH = 8
BLEU_ORDER = 4


class Interrupted(Exception):
    """A validation was given up, so that the run can save and stop at once."""


class Validation:
    """Every language pair of a set counts equally, and up to `lines` are taken of each.

    `sets` is empty if the data has no pairs to validate on. Once `stopping` returns true,
    a validation raises Interrupted.
    """

    def __init__(
        self, task: TrainingTask, ranks: Ranks, stopping: Callable[[], bool] = bool
    ) -> None:
        self.ranks = ranks
        sets: dict[str, list[_PairValidation]] = defaultdict(list)
        for number, corpus in enumerate(task.data.corpora):
            for name in corpus.validation_sets:
                if len((part := _PairValidation(task, number, name, stopping)).usable):
                    sets[name].append(part)
        self.sets = sets if FIRST_SET in sets else {}

    def signatures(self) -> dict[str, str]:
        """How BLEU is counted, for each set, or for each of its pairs where they differ."""
        found: dict[str, str] = {}
        for name, parts in self.sets.items():
            alike = len({part.metric.signature for part in parts}) == 1
            origin = parts[0].split.name
            label = name + f" ({origin})" * (len(self.sets) > 1 and origin not in ("", name))
            found |= {label + f" {p.pair}" * (not alike): p.metric.signature for p in parts}
        return found

    def affordable_lines(self, tokens_per_second: float, max_seconds: float | None) -> int:
        if not max_seconds:
            return MOST_LINES
        tokens = TOKEN_SHARE * max_seconds * tokens_per_second / self.ranks.count
        parts = chain.from_iterable(self.sets.values())
        mean_length = sum(part.split.target.lengths[part.usable].mean() for part in parts)
        return min(MOST_LINES, max(FEWEST_LINES, int(tokens / mean_length)))

    def announce_sampling(self, lines: int) -> None:
        for name, parts in self.sets.items():
            total = max(len(part.split) for part in parts)
            if lines < max(len(part.usable) for part in parts) or MOST_LINES == lines < total:
                logger.info(
                    f"To save time, validation uses {lines:,} of {total:,} pairs{_of_set(name)}."
                )

    def loss(self, learner: Learner, lines: int, max_tokens: int, name: str) -> float:
        """The mean over a set's language pairs of the loss, in nats a token."""
        return fmean(part.loss(learner, lines, max_tokens) for part in self.sets[name])

    def bleu(self, model: Checkpoint, lines: int, name: str = FIRST_SET) -> dict[str, float]:
        """The greedy BLEU of each language pair of a set."""
        return {part.pair: part.bleu(model, lines, self.ranks) for part in self.sets[name]}


def _of_set(name: str) -> str:
    return "" if name == FIRST_SET else f" of {name}"


def _precision(model: Checkpoint, device: str) -> str:
    """What `auto` gives, without its notice, which would seem to be about training."""
    try:
        return choose_backend([model.config], device, "int8").precision
    except NmtkitError:
        return "fp32" if device == "cpu" else "auto"


class _PairValidation:
    """One validation set's text in one language pair."""

    def __init__(
        self, task: TrainingTask, number: int, name: str, stopping: Callable[[], bool]
    ) -> None:
        self.task, self.number, self.corpus = task, number, task.data.corpora[number]
        self.split, self.stopping = self.corpus.splits[name], stopping
        self.pair = "-".join(self.corpus.languages)
        lengths = np.maximum(self.split.source.lengths, self.split.target.lengths)
        usable = np.flatnonzero(lengths <= LONGEST_PAIR)
        if left_out := len(self.split) - len(usable):
            logger.info(
                f"Validation leaves out {left_out:,} of {len(self.split):,} pairs{_of_set(name)}, "
                f"which are longer than {LONGEST_PAIR:,} tokens."
            )
        self.usable = self._spread(usable, MOST_LINES)
        wanted = np.isin(np.arange(len(self.split)), self.usable)
        pairs = zip(self.split.text("source"), self.split.text("target"), strict=True)
        self.texts = dict(zip(self.usable, compress(pairs, wanted), strict=True))
        self.captions: dict[str, list[str]] = defaultdict(list)
        if task.model.captions:
            for picture, caption in zip(*map(self.split.text, ("pictures", "target")), strict=True):
                if int(picture) != NO_PICTURE:
                    self.captions[picture].append(caption)
        self.references = max(map(len, self.captions.values()), default=1)
        targets = [target for _, target in self.texts.values()]
        self.metric = ValidationBleu(targets, self.corpus.target_lang, self.references)

    def loss(self, learner: Learner, lines: int, max_tokens: int) -> float:
        chosen, task = self._spread(self.usable, lines), self.task
        firsts = window_starts(self._starts(chosen), task.model.context, np.random.default_rng(0))
        source, target = (
            TokenStream(*side.gather(chosen)).merged(firsts) for side in self.split.streams.values()
        )
        pairs = Batch(source, target, np.arange(len(firsts)), np.full(len(firsts), self.number))
        if self.split.pictures:
            pairs = pairs._replace(pictures=self.split.pictures.values[chosen])
        batches = make_batches(pairs, max_tokens, task.max_length)
        total = sum(learner.loss(*task.example(batch)) for batch in self._until_stopped(batches))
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
            precision=_precision(model, ranks.device),
            threads=ranks.threads,
            stored=self.task.data.pictures,
        )
        numbers = self.split.pictures.values[chosen].tolist() if self.split.pictures else None
        if numbers and model.captions:
            return self._caption_bleu(translator, set(map(str, numbers)))
        documents, images = self._starts(chosen).cumsum().tolist(), numbers and map(str, numbers)
        return self._score(translator.stream(sources, documents, images), references)

    def _caption_bleu(self, translator: Translator, pictures: set[str]) -> float:
        """Each picture once, with all its captions as references."""
        captions = {key: own for key, own in self.captions.items() if key in pictures}
        # A reference that is repeated changes nothing.
        columns = ([own[n % len(own)] for own in captions.values()] for n in range(self.references))
        return self._score(translator.stream(list(captions)), *columns) if captions else 0.0

    def _score(self, translated: Iterable[list[Translation]], *references: Iterable[str]) -> float:
        hypotheses = [ranked[0].text for ranked in self._until_stopped(translated)]
        return self.metric.score(hypotheses, *references)

    def _until_stopped[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if self.stopping():
                raise Interrupted
            yield item

    def _starts(self, chosen: Integers) -> np.ndarray:
        documents = self.split.documents
        return document_starts(chosen, documents.values[chosen] if documents else chosen)

    def _spread(self, indices: Integers, most: int) -> Integers:
        """Up to `most` evenly spaced indices, since a set is often sorted by document or domain."""
        count = min(most, len(indices))
        within = np.arange(count) % (_STRETCH if self.split.context else 1)
        return indices[(np.arange(count) - within) * len(indices) // max(count, 1) + within]


class ValidationBleu:
    """The BLEU of `nmtkit score -t`, except where that could not tell models apart.

    It is set up by the references alone, so that all of a run's scores compare.
    """

    def __init__(self, references: Sequence[str], language: str, per_line: int = 1) -> None:
        sample = sample_of([composed(line) for line in references if line.strip()])
        # A data folder may call a side anything, such as `tgt`.
        if language_of(language) not in LANGUAGE_TOKENIZERS:
            language = unspaced_language(sample) or language
        [spec] = select(["bleu"], ScoreConfig(target_lang=language), sample)
        self._metric = metric = BLEU(tokenize=spec.tokenizer, force=True)
        lengths = [len(metric._preprocess_segment(line).split()) for line in sample]
        # Targets of three words have no 4-grams, and even a perfect model would score zero.
        order = max(1, min(BLEU_ORDER, median_high(lengths or [0])))
        metric.max_ngram_order, metric.num_refs = order, per_line
        name = "BLEU" if order == BLEU_ORDER else f"BLEU up to {order}-grams"
        self.signature = f"{name} {metric.get_signature().format()}"

    def score(self, hypotheses: Iterable[str], *references: Iterable[str]) -> float:
        own, *columns = (list(map(composed, lines)) for lines in (hypotheses, *references))
        return self._metric.corpus_score(own, columns).score
