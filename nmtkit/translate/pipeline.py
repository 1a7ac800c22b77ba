"""From segments to their translations: split into sentences, submitted, and joined again."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from nmtkit.config.translation import TranslationConfig
from nmtkit.engine.interface import Engine
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.parallel import read_ahead, read_live, with_inputs
from nmtkit.text.documents import Context
from nmtkit.text.glossary import Dictionary, Glossary
from nmtkit.text.languages import Direction
from nmtkit.translate.directions import Directions
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.results import Translation, ranked_translations
from nmtkit.translate.segmentation import SentenceSplitter, SplitText
from nmtkit.translate.segments import BLOCK_LINES, Segment, picture_files
from nmtkit.translate.sentence import SentenceTranslator
from nmtkit.translate.tasks import Submission, Task, resolved

if TYPE_CHECKING:
    from nmtkit.vision.encoder import PictureEncoder

# A document keeps only one sentence in the search, so a full search needs many more lines.
_DOCUMENTS_AHEAD = 16
# Sentences whose translations are kept, so that a repeat costs nothing.
_CACHED_SENTENCES = 8192
_CAPTION = SplitText(["", ""], [Sentence("", "", [])])


class Translated(NamedTuple):
    translations: list[list[Translation]]  # The `nbest` of each segment of a block.
    context: Context  # What a next segment of the document would follow.


class Pipeline:
    """Any number of threads may use it at once, and several pipelines may share an engine."""

    def __init__(
        self,
        engine: Engine,
        checkpoints: Sequence[Checkpoint],
        config: TranslationConfig,
        glossary: Glossary | None = None,
        dictionary: Dictionary | None = None,
        pictures: "PictureEncoder | None" = None,
    ) -> None:
        self.engine, self.checkpoint, self.pictures = engine, checkpoints[0], pictures
        self.checkpoints, self.glossary, self.dictionary = checkpoints, glossary, dictionary
        if self.checkpoint.captions and config.unk == "replace":  # There is no word to copy.
            config = replace(config, unk="avoid")
        self.config, self.directions = config, Directions(checkpoints, config)
        sources = self.directions.sources
        self.splitter = SentenceSplitter(self.checkpoint, sources, glossary, config.print_alignment)
        self._translators: dict[Direction, SentenceTranslator] = {}
        # Enough that no worker runs dry while the oldest block waits for its longest sentence.
        self.blocks_ahead = 2 + config.cores + engine.backlog // BLOCK_LINES
        self.blocks_ahead *= _DOCUMENTS_AHEAD if self.directions.context else 1

    def translate(
        self, blocks: Iterable[Sequence[Segment]], live: bool = False
    ) -> Generator[Translated, None, None]:
        """If `live`, another thread reads the blocks, and each is answered while it waits."""
        if to_pivot := self.directions.to_pivot:
            return self._pivoted(blocks, to_pivot, live)
        return self._translated(blocks, self.splitter, live)

    def translator(self, direction: Direction) -> SentenceTranslator:
        if direction not in self._translators:
            settings = self.config, self.dictionary, self.directions.context
            translator = SentenceTranslator(self.engine, self.checkpoint, direction, *settings)
            self._translators[direction] = translator
        return self._translators[direction]

    def _translated(
        self, blocks: Iterable[Sequence[Segment]], splitter: SentenceSplitter, live: bool
    ) -> Generator[Translated, None, None]:
        with closing(_Input(self, splitter)) as current:
            read = read_live if live else read_ahead
            with closing(read(map(current.submit, blocks), self.blocks_ahead)) as submitted:
                yield from map(current.collect, submitted)

    def _pivoted(
        self, blocks: Iterable[Sequence[Segment]], to_pivot: Direction, live: bool
    ) -> Generator[Translated, None, None]:
        """The scores are those of the second leg, and the suspicions those of both."""

        def first_leg(blocks: Iterable[Sequence[Segment]]) -> Iterator[Translated]:
            legs = (
                [each._replace(direction=to_pivot, prefix="") for each in own] for own in blocks
            )
            return self._translated(legs, self.splitter, live)

        def second_leg(
            done: Iterable[tuple[Sequence[Segment], Translated]],
        ) -> Iterator[Translated]:
            legs = (list(map(_from_pivot, block, halfway.translations)) for block, halfway in done)
            return self._translated(
                legs, SentenceSplitter(self.checkpoint, [to_pivot.target]), live
            )

        for (_, halfway), last in with_inputs(second_leg, with_inputs(first_leg, blocks)):
            yield Translated(
                list(map(_suspected_also, last.translations, halfway.translations)), ()
            )


class _Submitted(NamedTuple):
    segments: Sequence[Segment]
    texts: list[SplitText]
    tasks: list[list[list[Task]]]  # By segment, then sentence, then sample.
    done: Submission
    context: Context | Future[Context]


class _Input:
    """The blocks of one input, collected in order: one may use the tasks of an earlier one."""

    def __init__(self, pipeline: Pipeline, splitter: SentenceSplitter) -> None:
        self._pipeline, self._splitter, self._config = pipeline, splitter, pipeline.config
        self._cached: dict[Hashable, list[Task]] = {}
        self._context: Context | Future[Context] = ()
        self._uncollected: set[Submission] = set()
        self._closed = False

    def submit(self, segments: Sequence[Segment]) -> _Submitted:
        pipeline, cached = self._pipeline, self._cached
        # A task holds on to its picture, which is large.
        if (
            len(cached) > _CACHED_SENTENCES
            or pipeline.pictures
            or not pipeline.engine.batch_invariant
        ):
            cached.clear()
        texts, pictures = self._split(segments), self._pictures(segments)
        reusable = not (self._config.sampling or pipeline.directions.context)
        tasks, new = [], []
        for index, (segment, text) in enumerate(zip(segments, texts, strict=True)):
            if segment.context is not None:
                self._context = segment.context
            own, picture = [], pictures.get(index)
            for place, sentence in enumerate(text.sentences):
                prefix = "" if place else segment.prefix
                key = sentence.key, prefix, segment.direction, id(picture)
                if not (reusable and key in cached):
                    cached[key] = self._tasks(segment, place, sentence, prefix, picture)
                    new += cached[key]
                own.append(cached[key])
            tasks.append(own)
        self._uncollected.add(done := Submission(pipeline.engine, new))
        if self._closed:  # Meanwhile, if this is a reader's thread.
            done.cancel()
        return _Submitted(segments, texts, tasks, done, self._context)

    def collect(self, block: _Submitted) -> Translated:
        block.done.result()
        self._uncollected.remove(block.done)
        translations = []
        for segment, text, tasks in zip(block.segments, block.texts, block.tasks, strict=True):
            choices = [[each for task in own for each in task.translations] for own in tasks]
            language = segment.direction.target if segment.direction else ""
            translations.append(ranked_translations(text, choices, language, self._config))
        return Translated(translations, resolved(block.context))

    def close(self) -> None:
        self._closed = True
        for submission in list(self._uncollected):
            submission.cancel()

    def _split(self, segments: Sequence[Segment]) -> list[SplitText]:
        lines = [segment.text for segment in segments]
        if self._pipeline.checkpoint.captions:
            return [_CAPTION if line.strip() else SplitText([line], []) for line in lines]
        if self._config.raw:
            return self._splitter.unsplit(lines)
        texts: dict[int, SplitText] = {}
        for direction in dict.fromkeys(segment.direction for segment in segments):
            own = {n: each for n, each in enumerate(segments) if each.direction == direction}
            targets = self._pipeline.directions.finished_in(direction)
            texts.update(zip(own, self._splitter.split([*own.values()], targets), strict=True))
        return [texts[n] for n in range(len(segments))]

    def _pictures(self, segments: Sequence[Segment]) -> dict[int, Features]:
        if not (encoder := self._pipeline.pictures):
            return {}
        files = picture_files(segments)
        return dict(zip(files, encoder.cells(list(files.values())), strict=True))

    def _tasks(
        self,
        segment: Segment,
        place: int,
        sentence: Sentence,
        prefix: str,
        picture: Features | None,
    ) -> list[Task]:
        if not segment.direction:
            raise NmtkitError(f"Line {segment.number + 1} has no language to be translated into.")
        config, size, tasks = self._config, self._pipeline.directions.context, []
        translate = self._pipeline.translator(segment.direction).translate
        for sample in range(config.candidates if config.sampling else 1):
            own = partial(
                translate, sentence, prefix, (config.seed, segment.number, place, sample), picture
            )
            tasks.append(Task(own, sentence.original, segment.number, self._context, size))
        self._context = tasks[0].next_context
        return tasks


def _from_pivot(segment: Segment, halfway: list[Translation]) -> Segment:
    return segment._replace(text=halfway[0].text, spans=None)


def _suspected_also(ranked: list[Translation], halfway: list[Translation]) -> list[Translation]:
    earlier = halfway[0].suspicions
    return [t._replace(suspicions=tuple(dict.fromkeys(earlier + t.suspicions))) for t in ranked]
