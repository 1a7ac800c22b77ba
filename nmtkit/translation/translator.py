"""From lines to lines: the class behind `nmtkit translate`."""

import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import starmap
from pathlib import Path
from typing import Any, TypeVar

from nmtkit.checkpoint import Checkpoint
from nmtkit.config.translation import TranslationConfig
from nmtkit.errors import NmtkitError
from nmtkit.forced.alignment import Aligner
from nmtkit.forced.teacher import Teacher
from nmtkit.importers.locate import load_model
from nmtkit.metrics.consensus import agreements
from nmtkit.text.dictionary import Dictionary
from nmtkit.text.glossary import Glossary
from nmtkit.text.lines import clean_text
from nmtkit.text.spans import is_unspaced
from nmtkit.translation.dispatch import Block, Dispatcher, in_blocks
from nmtkit.translation.engine import Engine
from nmtkit.translation.planning import Plan, Planner
from nmtkit.translation.read_ahead import read_ahead
from nmtkit.translation.results import Translation, best_combinations, join
from nmtkit.translation.tasks import SentenceTask, Setting
from nmtkit.translation.unknown_words import WordWriter

Model = str | os.PathLike[str] | Checkpoint
Terms = Mapping[str, str] | str | os.PathLike[str]
_Table = TypeVar("_Table", Glossary, Dictionary)


class Translator:
    """Translates with one model, or with a list of them as an ensemble.

    `options` are the flags of `nmtkit translate`, such as target_lang, beam or threads.
    `glossary` and `replace_unk` are each a file, or a mapping from source to target terms.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        *,
        glossary: Glossary | Terms | None = None,
        replace_unk: Dictionary | Terms | None = None,
        **options: Any,
    ) -> None:
        self.config = config = TranslationConfig.from_mapping(options)
        if glossary is not None and config.raw:
            raise NmtkitError("--raw leaves lines untouched, so it cannot apply a --glossary.")
        self.glossary, self.dictionary = _table(Glossary, glossary), _table(Dictionary, replace_unk)
        models = [model] if isinstance(model, str | os.PathLike | Checkpoint) else model
        languages = config.source_lang, config.target_lang
        self.checkpoints = [
            m if isinstance(m, Checkpoint) else load_model(m, *languages) for m in models
        ]
        checkpoint = self.checkpoints[0]
        self.direction = checkpoint.direction(*languages)
        self._refuse_what_the_model_lacks()
        self.engine = Engine(self.checkpoints, config)
        self._planner = Planner(checkpoint, self.direction, self.glossary)
        members = zip(self.checkpoints, self.engine.models, strict=True)
        watched, weights = max(members, key=lambda member: member[0].config.attends)
        teacher = Teacher(watched, self.direction, weights)
        self.aligner = Aligner(teacher)
        tokenizers, aligner = (
            checkpoint.tokenizers,
            self.aligner if watched.config.attends else None,
        )
        by_word = tokenizers.target.word_level
        writer = WordWriter(tokenizers, aligner, config, self.dictionary) if by_word else None
        spaced = not is_unspaced(self.direction.target)
        self._setting = Setting(
            config, tokenizers, teacher.prompt, teacher.start_id, aligner, writer, spaced
        )

    def translate(self, lines: Iterable[str]) -> list[str]:
        """The best translation of each line."""
        return [translations[0].text for translations in self.stream(lines)]

    def stream(self, lines: Iterable[str]) -> Iterator[list[Translation]]:
        """The `nbest` translations of each line with their scores, lazily and in order."""
        if isinstance(lines, str):
            raise TypeError("Give a list of lines, not one string.")
        for _, translations in self.translate_blocks(
            _blocks(starmap(self._checked, enumerate(lines, 1)))
        ):
            yield from translations

    def translate_blocks(
        self, blocks: Iterable[Block]
    ) -> Generator[tuple[Block, list[list[Translation]]], None, None]:
        """Each block is answered when it is done, even while `blocks` waits for more input."""
        with closing(self.engine.workers()) as workers:
            submit = Dispatcher(self._planner, self._setting, workers).submit
            with closing(read_ahead(map(submit, blocks), self.engine.blocks_ahead)) as submitted:
                for block, plans, tasks, done in submitted:
                    done.result()
                    yield block, list(map(self._assemble, plans, tasks))

    def _refuse_what_the_model_lacks(self) -> None:
        if self.config.print_alignment and not any(c.config.attends for c in self.checkpoints):
            raise NmtkitError(
                "This model has no attention, from which links are read. Leave out "
                "--print-alignment, or use another model."
            )
        if self.dictionary and not self.checkpoints[0].tokenizers.target.word_level:
            raise NmtkitError(
                "This model spells every word, so --replace-unk has nothing to look up. "
                "To have terms translated your way, use --glossary."
            )
        if self.dictionary and self.config.unk != "replace":
            raise NmtkitError(f"Give a dictionary or --unk {self.config.unk}, not both.")

    def _checked(self, number: int, line: str) -> str:
        try:
            size = len(line.encode())
        except UnicodeEncodeError as error:
            raise NmtkitError(f"Line {number} holds a surrogate, which is not text.") from error
        if size > self.config.max_line_bytes:
            raise NmtkitError(f"Line {number} is longer than max_line_bytes. Split it.")
        return clean_text(line)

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


def _table(kind: type[_Table], given: _Table | Terms | None) -> _Table | None:
    if isinstance(given, str | os.PathLike):
        return kind.from_file(Path(given))
    return kind(given) if isinstance(given, Mapping) else given


def _by_agreement(translations: list[Translation]) -> list[Translation]:
    scores = agreements([translation.text for translation in translations])
    return [translations[n] for n in sorted(range(len(scores)), key=lambda n: -scores[n])]


def _blocks(lines: Iterator[str]) -> Iterator[Block]:
    first = 0
    for block in in_blocks(lines):
        yield Block(first, block)
        first += len(block)
