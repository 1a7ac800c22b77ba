"""From lines to lines: the class behind `nmtkit translate`."""

import os
import pickle
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, TypeVar

from nmtkit.config.translation import TranslationConfig
from nmtkit.data.shards import PictureStore
from nmtkit.engine.neural import Engine
from nmtkit.engine.workers import Workers
from nmtkit.errors import NmtkitError
from nmtkit.jobs.source import languages_of
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.models.loading import load_model
from nmtkit.parallel import arrivals, is_live, read_ahead, read_live
from nmtkit.text.glossary import Dictionary, Glossary
from nmtkit.text.languages import Direction
from nmtkit.text.lines import clean_text
from nmtkit.translate.blocks import BLOCK_LINES, Block, in_blocks, in_documents
from nmtkit.translate.directions import Router
from nmtkit.translate.pipeline import Dispatcher
from nmtkit.translate.results import Translation, agreements, best_combinations, join
from nmtkit.translate.segmentation import Plan, Planner
from nmtkit.translate.sentence import SentenceTask, context_of

Text = str | os.PathLike[str]
Model = str | os.PathLike[str] | Checkpoint
Terms = Mapping[str, str] | str | os.PathLike[str]
_Table = TypeVar("_Table", Glossary, Dictionary)
Translated = tuple[Block, list[list[Translation]]]

# A document keeps only one sentence in the search, so a full search needs many more lines.
_DOCUMENTS_AHEAD = 16


class Translator:
    """Translates with one model, or with a list of them as an ensemble.

    `options` are the flags of `nmtkit translate`, such as target_lang, beam or threads.
    `glossary` and `replace_unk` are each a file, or a mapping from source to target terms.
    A captioning model's lines are the paths of pictures. With `stored`, the pictures of a data
    folder, numbers there take the place of paths.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        *,
        glossary: Glossary | Terms | None = None,
        replace_unk: Dictionary | Terms | None = None,
        stored: PictureStore | None = None,
        **options: Any,
    ) -> None:
        self.config = config = TranslationConfig.from_mapping(options)
        if glossary is not None and config.raw:
            raise NmtkitError("--raw leaves lines untouched, so it cannot apply a --glossary.")
        models = [model] if isinstance(model, str | os.PathLike | Checkpoint) else model
        languages = config.source_lang, config.target_lang
        self.checkpoints = [
            m if isinstance(m, Checkpoint) else load_model(m, *languages) for m in models
        ]
        first = self.checkpoints[0]
        languages = languages_of(first, config)
        self.glossary = _table(Glossary, glossary, languages)
        self.dictionary = _table(Dictionary, replace_unk, languages)
        tables = {"glossary": self.glossary, "replace_unk": self.dictionary, "stored": stored}
        self._arguments = models, tables | options
        self.illustrator = None
        if first.image_network:
            from nmtkit.translate.pictures import Illustrator, for_captions

            self.illustrator = Illustrator(first, config, stored)
            if first.captions:
                self.config = config = for_captions(config, [self.glossary, self.dictionary])
        self._refuse_what_the_model_lacks()
        self.engine = Engine(self.checkpoints, config, phrases=self.glossary is not None)
        self.router = Router(self.checkpoints, self.engine, config, self.dictionary)
        self._planner = Planner(first, self.router.sources, self.glossary, config.print_alignment)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool of processes sends it with every task. Each process loads the models once."""
        return _rebuilt, (pickle.dumps(self._arguments),)

    def translate(
        self,
        lines: Iterable[Text],
        documents: Iterable[Hashable] | None = None,
        images: Iterable[Text] | None = None,
    ) -> list[str]:
        """The best translation of each line, perhaps given its document or its picture's path."""
        return [ranked[0].text for ranked in self._stream(lines, documents, images, live=False)]

    def stream(
        self,
        lines: Iterable[Text],
        documents: Iterable[Hashable] | None = None,
        images: Iterable[Text] | None = None,
    ) -> Iterator[list[Translation]]:
        """The `nbest` translations of each line with their scores, lazily and in order.

        A pipe or `iter(queue.get, None)` is answered as its lines come. Any other iterable is read
        some blocks ahead, on the calling thread.
        """
        return self._stream(lines, documents, images, is_live(lines))

    def _stream(
        self,
        lines: Iterable[Text],
        documents: Iterable[Hashable] | None,
        images: Iterable[Text] | None,
        live: bool,
    ) -> Iterator[list[Translation]]:
        if isinstance(lines, str):
            raise TypeError("Give a list of lines, not one string.")
        self.checkpoints[0].check_images(images is not None)
        beside = {"documents": documents, "images": None if images is None else map(str, images)}
        checked = starmap(self._checked, enumerate(lines, 1))
        reads = arrivals(checked, BLOCK_LINES, BLOCK_LINES) if live else [checked]
        blocks = _blocks(chain.from_iterable(map(in_blocks, reads)), beside)
        for _, translations in self.translate_blocks(self.arranged(blocks), live):
            yield from translations

    def arranged(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """All of an input's blocks, made ready for `translate_blocks`."""
        directed = map(self.router.directed, blocks)
        return in_documents(directed) if self.router.context else directed

    def translate_blocks(
        self, blocks: Iterable[Block], live: bool = True
    ) -> Generator[Translated, None, None]:
        """If `live`, another thread reads the blocks, and each is answered while it waits."""
        with closing(self.engine.workers()) as workers:
            if to_pivot := self.router.to_pivot:
                yield from self._pivoted(blocks, to_pivot, workers, live)
            else:
                yield from self._translated(blocks, self._planner, workers, live)

    def _translated(
        self, blocks: Iterable[Block], planner: Planner, workers: Workers, live: bool
    ) -> Iterator[Translated]:
        submit = Dispatcher(planner, self.router, workers, self.illustrator).submit
        ahead = self.engine.blocks_ahead * (_DOCUMENTS_AHEAD if self.router.context else 1)
        with closing((read_live if live else read_ahead)(map(submit, blocks), ahead)) as submitted:
            for block, plans, tasks, done, last in submitted:
                done.result()
                translations = list(map(self._assemble, plans, tasks, block.directions))
                yield block._replace(context=context_of(last)), translations

    def _pivoted(
        self, blocks: Iterable[Block], to_pivot: Direction, workers: Workers, live: bool
    ) -> Iterator[Translated]:
        """The scores are those of the second leg, and the suspicions those of both."""
        first_legs = (
            Block(each.first, each.lines, payload=[each], directions=[to_pivot] * len(each.lines))
            for each in blocks
        )
        second_legs = (
            leg.payload[0]._replace(
                lines=[ranked[0].text for ranked in halfway], payload=[leg.payload[0], halfway]
            )
            for leg, halfway in self._translated(first_legs, self._planner, workers, live)
        )
        planner = Planner(self.checkpoints[0], [to_pivot.target], None)
        for leg, translations in self._translated(second_legs, planner, workers, live):
            block, halfway = leg.payload
            yield block, list(map(_suspected_also, translations, halfway))

    def _refuse_what_the_model_lacks(self) -> None:
        if self.config.print_alignment and not any(c.config.attends for c in self.checkpoints):
            raise NmtkitError(
                "This model has no attention, from which links are read. Leave out "
                "--print-alignment, or use another model."
            )
        by_words = self.glossary or self.dictionary or self.config.print_alignment
        if self.config.pivot and by_words:
            raise NmtkitError(
                "With --pivot no step has both the source and the translation, which --glossary, "
                "--replace-unk and --print-alignment need."
            )
        if self.dictionary and not self.checkpoints[0].tokenizers.target.word_level:
            raise NmtkitError(
                "This model spells every word, so --replace-unk has nothing to look up. "
                "To have terms translated your way, use --glossary."
            )
        if self.dictionary and self.config.unk != "replace":
            raise NmtkitError(f"Give a dictionary or --unk {self.config.unk}, not both.")

    def _checked(self, number: int, given: Text) -> str:
        line = os.fspath(given) if isinstance(given, os.PathLike) else given
        if not isinstance(line, str):
            remedy = (
                "Decode it first." if isinstance(line, bytes) else "Give a string for each line."
            )
            raise NmtkitError(f"Line {number} is {type(line).__name__}, not text. {remedy}")
        try:
            size = len(line.encode())
        except UnicodeEncodeError as error:
            raise NmtkitError(f"Line {number} holds a surrogate, which is not text.") from error
        if size > self.config.max_line_bytes:
            raise NmtkitError(f"Line {number} is longer than max_line_bytes. Split it.")
        return clean_text(line)

    def _assemble(
        self, plan: Plan, tasks: list[list[SentenceTask]], direction: Direction | None
    ) -> list[Translation]:
        config, language = self.config, direction.target if direction else ""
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


@lru_cache(2)
def _rebuilt(arguments: bytes) -> Translator:
    models, keywords = pickle.loads(arguments)
    return Translator(models, **keywords)


def _table(
    kind: type[_Table], given: _Table | Terms | None, languages: tuple[str | None, str | None]
) -> _Table | None:
    if isinstance(given, str | os.PathLike):
        return kind.from_file(Path(given), "utf-8", languages)
    return kind(given) if isinstance(given, Mapping) else given


def _by_agreement(translations: list[Translation]) -> list[Translation]:
    scores = agreements([translation.text for translation in translations])

    def rank(n: int) -> tuple[bool, float]:
        return bool(translations[n].suspicions), -scores[n]

    return [translations[n] for n in sorted(range(len(scores)), key=rank)]


def _suspected_also(ranked: list[Translation], halfway: list[Translation]) -> list[Translation]:
    earlier = halfway[0].suspicions
    return [t._replace(suspicions=tuple(dict.fromkeys(earlier + t.suspicions))) for t in ranked]


def _blocks(
    blocks: Iterable[list[str]], beside: Mapping[str, Iterable[Any] | None]
) -> Iterator[Block]:
    """`beside` has an item for each line, by the field of a block that it fills."""
    first, others = 0, {name: iter(items) for name, items in beside.items() if items is not None}
    for block in blocks:
        own: dict[str, Any] = {
            name: list(islice(each, len(block))) for name, each in others.items()
        }
        for name, found in own.items():
            if len(found) < len(block):
                number = first + len(found) + 1
                raise NmtkitError(f"Line {number} has no {name[:-1]}. Give one for each.")
        yield Block(first, block, **own)
        first += len(block)
    for name, rest in others.items():
        if list(islice(rest, 1)):
            raise NmtkitError(f"There are more {name} than the {first:,} lines. Give one for each.")
