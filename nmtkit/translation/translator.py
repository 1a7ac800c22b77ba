"""From lines to lines: the class behind `nmtkit translate`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from nmtkit.checkpoint import Checkpoint
from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.forced.alignment import Aligner
from nmtkit.forced.teacher import Teacher
from nmtkit.importers.locate import load_model
from nmtkit.metrics.consensus import agreements
from nmtkit.text.glossary import Glossary
from nmtkit.text.lines import clean_text
from nmtkit.text.spans import is_unspaced
from nmtkit.translation.engine import Engine
from nmtkit.translation.planning import Plan, Planner, Sentence
from nmtkit.translation.read_ahead import read_ahead
from nmtkit.translation.results import Translation, best_combinations, join
from nmtkit.translation.tasks import SentenceTask, Setting
from nmtkit.translation.workers import Workers

Model = str | os.PathLike[str] | Checkpoint

BLOCK_LINES = 256
# Sentences whose translations are kept, so that a repeat costs nothing.
_REMEMBERED = 8192


class Block(NamedTuple):
    """Lines that are submitted together."""

    first: int  # The first line's number in the whole input, from 0; it seeds sampling.
    lines: Sequence[str]
    prefixes: Sequence[str] = ()  # What each translation must begin with.
    payload: Any = None  # The caller's own.


# For each line: its plan, and for each of its sentences the tasks that translate it.
_Planned = list[tuple[Plan, list[list[SentenceTask]]]]


class Translator:
    """Translates with one model, or with a list of them as an ensemble.

    `options` are the flags of `nmtkit translate`, such as target_lang, beam or threads.
    `glossary` is a TSV file, or a mapping from source terms to target terms.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        *,
        glossary: Glossary | Mapping[str, str] | str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self.config = config = TranslationConfig.from_mapping(options)
        if glossary is not None and config.raw:
            raise NmtkitError("--raw leaves lines untouched, so it cannot apply a --glossary.")
        if isinstance(glossary, str | os.PathLike):
            glossary = Glossary.from_file(Path(glossary))
        self.glossary = Glossary(glossary) if isinstance(glossary, Mapping) else glossary
        models = [model] if isinstance(model, str | os.PathLike | Checkpoint) else model
        self.checkpoints = [m if isinstance(m, Checkpoint) else load_model(m) for m in models]
        checkpoint = self.checkpoints[0]
        self.direction = checkpoint.direction(config.source_lang, config.target_lang)
        self.engine = Engine(self.checkpoints, config)
        self._planner = Planner(checkpoint, self.direction, self.glossary)
        teacher = Teacher(checkpoint, self.direction, self.engine.models[0])
        self.aligner = Aligner(teacher)
        spaced = not is_unspaced(self.direction.target)
        self._setting = Setting(config, checkpoint.tokenizers, teacher.prompt, self.aligner, spaced)

    def translate(self, lines: Iterable[str]) -> list[str]:
        """The best translation of each line."""
        return [translations[0].text for translations in self.stream(lines)]

    def stream(self, lines: Iterable[str]) -> Iterator[list[Translation]]:
        """The `nbest` translations of each line with their scores, lazily and in order."""
        if isinstance(lines, str):
            raise TypeError("Give a list of lines, not one string.")
        for _, translations in self.translate_blocks(_blocks(map(clean_text, lines))):
            yield from translations

    def translate_blocks(
        self, blocks: Iterable[Block]
    ) -> Iterator[tuple[Block, list[list[Translation]]]]:
        """Each block is answered when it is done, even while `blocks` waits for more input."""
        with closing(self.engine.workers()) as workers:
            submit = self._submitter(workers)
            ahead = read_ahead(map(submit, blocks), 2 * self.engine.worker_count + 2)
            with closing(ahead):
                for block, planned, done in ahead:
                    done.result()
                    yield block, [self._assemble(*line) for line in planned]

    def _submitter(
        self, workers: Workers
    ) -> Callable[[Block], tuple[Block, _Planned, Future[None]]]:
        config = self.config
        remembered: dict[tuple[str, str], list[SentenceTask]] = {}
        # Only in int8 is an earlier block's result the very one that this block would get.
        memory = _REMEMBERED if self.engine.backend.precision == "int8" else 0

        def submit(block: Block) -> tuple[Block, _Planned, Future[None]]:
            if len(remembered) > memory:
                remembered.clear()
            planned, new = [], []
            prefixes = block.prefixes or [""] * len(block.lines)
            for number, (line, prefix) in enumerate(
                zip(block.lines, prefixes, strict=True), block.first
            ):
                plan, tasks = self._plan(line, prefix), []
                for place, sentence in enumerate(plan.sentences):
                    key = sentence.original, prefix
                    if config.sampling or key not in remembered:
                        remembered[key] = self._tasks(sentence, prefix, number, place)
                        new += remembered[key]
                    tasks.append(remembered[key])
                    prefix = ""
                planned.append((plan, tasks))
            return block, planned, workers.submit(new)

        return submit

    def _plan(self, line: str, prefix: str) -> Plan:
        if self.config.raw:
            return self._planner.plan_raw(line)
        # There is no telling how many sentences a prefix covers.
        return self._planner.plan(line, split_sentences=not prefix)

    def _tasks(self, sentence: Sentence, prefix: str, line: int, place: int) -> list[SentenceTask]:
        config, setting = self.config, self._setting
        [ids] = setting.tokenizers.target.encode([prefix]) if prefix else [[]]
        try:
            if setting.tokenizers.target.unknown_id in ids:
                raise NmtkitError("the model cannot spell the prefix. Change or empty it.")
            return [
                SentenceTask(setting, sentence, ids, (config.seed, line, place, draw))
                for draw in range(config.candidates if config.sampling else 1)
            ]
        except NmtkitError as error:
            raise NmtkitError(f"Line {line + 1}: {error}") from None

    def _assemble(self, plan: Plan, tasks: list[list[SentenceTask]]) -> list[Translation]:
        config, language = self.config, self.direction.target
        if config.candidates == 1:
            return [join(plan, [own[0].translations[0] for own in tasks], language)]
        choices = [[each for task in own for each in task.translations] for own in tasks]
        if config.mbr:
            choices = list(map(_by_agreement, choices))
        if config.mbr or config.sampling:
            ranks = range(config.nbest)
            combinations = [[own[min(rank, len(own) - 1)] for own in choices] for rank in ranks]
        else:
            combinations = best_combinations(choices, config.nbest)
        translations = [join(plan, parts, language) for parts in combinations]
        # Readers of n-best lists count on equally many entries for every line.
        return translations + translations[-1:] * (config.nbest - len(translations))


def _by_agreement(translations: list[Translation]) -> list[Translation]:
    scores = agreements([translation.text for translation in translations])
    return [translations[n] for n in sorted(range(len(scores)), key=lambda n: -scores[n])]


def _blocks(lines: Iterator[str]) -> Iterator[Block]:
    first = 0
    while block := list(islice(lines, BLOCK_LINES)):
        yield Block(first, block)
        first += len(block)
