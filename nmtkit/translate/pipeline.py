"""From segments to their translations: split into sentences, submitted, and joined again."""

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from nmtkit.config.translation import TranslationConfig
from nmtkit.engine.interface import Engine, Found
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features
from nmtkit.models.checkpoint import Checkpoint
from nmtkit.parallel import read_ahead, with_inputs
from nmtkit.search.interface import Request
from nmtkit.text.documents import Context
from nmtkit.text.glossary import Dictionary, Glossary
from nmtkit.text.languages import Direction
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.repair import Searching
from nmtkit.translate.results import Translation, ranked_translations
from nmtkit.translate.segmentation import SentenceSplitter, SplitText
from nmtkit.translate.segments import BLOCK_LINES, Directions, Segment, picture_files
from nmtkit.translate.sentence import SentenceTranslator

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


Blocks = Iterable[Sequence[Segment]]
Results = Generator[Translated, None, None]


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

    def translate(self, blocks: Blocks, live: bool = False) -> Results:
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

    def _translated(self, blocks: Blocks, splitter: SentenceSplitter, live: bool) -> Results:
        with (
            closing(_Input(self, splitter)) as current,
            closing(read_ahead(map(current.submit, blocks), self.blocks_ahead, live)) as submitted,
        ):
            yield from map(current.collect, submitted)

    def _pivoted(self, blocks: Blocks, to_pivot: Direction, live: bool) -> Results:
        """The scores are those of the second leg, and the suspicions those of both."""
        splitter = SentenceSplitter(self.checkpoint, [to_pivot.target])

        def first_leg(blocks: Blocks) -> Results:
            legs = ([s._replace(direction=to_pivot, prefix="") for s in own] for own in blocks)
            return self._translated(legs, self.splitter, live)

        def second_leg(done: Iterable[tuple[Sequence[Segment], Translated]]) -> Results:
            legs = (list(map(_from_pivot, block, halfway.translations)) for block, halfway in done)
            return self._translated(legs, splitter, live)

        for (_, halfway), last in with_inputs(second_leg, with_inputs(first_leg, blocks)):
            both = map(_suspected_also, last.translations, halfway.translations)
            yield Translated(list(both), ())


class _Task:
    """One sentence, or one sample of it. Its context may await the task before it."""

    def __init__(
        self,
        translate: Callable[[Context], Searching[list[Translation]]],
        source: str,
        line: int,
        context: Context | Future[Context],
        context_size: int,
    ) -> None:
        self._translate, self._source, self._line = translate, source, line
        self.context, self._context_size = context, context_size
        self.next_context: Context | Future[Context] = Future() if context_size else ()
        self.translations: list[Translation] = []

    def first_request(self) -> Request:
        self.context = _resolved(self.context)
        self._searching = self._translate(self.context)
        try:
            return next(self._searching)
        except NmtkitError as error:
            raise NmtkitError(f"Line {self._line + 1}: {error}") from None

    def next_request(self, found: Found) -> Request | None:
        """None once it has its translations."""
        try:
            return self._searching.send(found.result())
        except StopIteration as finished:
            self.translations = finished.value
        if isinstance(self.next_context, Future):
            sentences = [*_resolved(self.context), (self._source, self.translations[0].text)]
            self.next_context.set_result(sentences[-self._context_size :])
        return None


def _resolved(context: Context | Future[Context]) -> Context:
    return context.result() if isinstance(context, Future) else context


class _Submission(Future[None]):
    """Tasks that go to the engine as one batch. It is done when all are, or when one fails."""

    def __init__(self, engine: Engine, tasks: Sequence[_Task]) -> None:
        super().__init__()
        self._engine, self._size, self._finished = engine, len(tasks), count(1)
        self._searches: list[Found] = []
        ready = [task for task in tasks if not isinstance(task.context, Future)]
        requests = [task.first_request() for task in ready]
        for task in tasks:
            if isinstance(task.context, Future):
                task.context.add_done_callback(partial(self._resume, task, is_first=True))
        self.add_done_callback(_Submission._end_searches)
        if ready:
            self._submit(ready, requests)
        elif not tasks:
            self.set_result(None)

    def _submit(self, tasks: Sequence[_Task], requests: Sequence[Request]) -> None:
        callbacks = [partial(self._resume, task) for task in tasks]
        self._searches.extend(self._engine.submit(requests, callbacks, self))
        if self.done():  # Meanwhile, on another thread.
            self._end_searches()

    def _end_searches(self: Any) -> None:
        """They are also let go of, since their callbacks refer back to this."""
        with suppress(IndexError):
            while True:
                self._searches.pop().cancel()

    def _resume(self, task: _Task, awaited: Future, is_first: bool = False) -> None:
        """Runs on the engine's thread, where an error would be lost unless it is handed on."""
        try:
            if self.done():
                return
            if request := task.first_request() if is_first else task.next_request(awaited):
                self._submit([task], [request])
            elif next(self._finished) == self._size:
                self.set_result(None)
        except BaseException as error:
            with suppress(InvalidStateError):  # It was cancelled, or another task failed first.
                self.set_exception(error)


class _Submitted(NamedTuple):
    segments: Sequence[Segment]
    texts: list[SplitText]
    tasks: list[list[list[_Task]]]  # By segment, then sentence, then sample.
    done: _Submission
    context: Context | Future[Context]


class _Input:
    """The blocks of one input, collected in order: one may use the tasks of an earlier one."""

    def __init__(self, pipeline: Pipeline, splitter: SentenceSplitter) -> None:
        self._pipeline, self._splitter, self._config = pipeline, splitter, pipeline.config
        self._cached: dict[Hashable, list[_Task]] = {}
        self._context: Context | Future[Context] = ()
        self._uncollected: set[_Submission] = set()
        self._closed = False

    def submit(self, segments: Sequence[Segment]) -> _Submitted:
        pipeline, cached = self._pipeline, self._cached
        # A task holds on to its picture, which is large.
        outlasts_block = pipeline.engine.batch_invariant and not pipeline.pictures
        if len(cached) > _CACHED_SENTENCES or not outlasts_block:
            cached.clear()
        texts, pictures = self._split(segments), self._pictures(segments)
        reusable = not (self._config.sampling or pipeline.directions.context)
        tasks, new = [], []
        for index, (segment, text) in enumerate(zip(segments, texts, strict=True)):
            if segment.context is not None:
                self._context = segment.context
            own, picture = [], pictures.get(index)
            for place, sentence in enumerate(text.sentences):
                key = sentence.key, "" if place else segment.prefix, segment.direction, id(picture)
                if not (samples := cached.get(key)):
                    new += (samples := self._tasks(segment, place, sentence, picture))
                    if reusable:
                        cached[key] = samples
                own.append(samples)
            tasks.append(own)
        self._uncollected.add(done := _Submission(pipeline.engine, new))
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
        return Translated(translations, _resolved(block.context))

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
        self, segment: Segment, place: int, sentence: Sentence, picture: Features | None
    ) -> list[_Task]:
        if not segment.direction:
            raise NmtkitError(f"Line {segment.number + 1} has no language to be translated into.")
        config, size, tasks = self._config, self._pipeline.directions.context, []
        translate = self._pipeline.translator(segment.direction).translate
        for sample in range(config.candidates if config.sampling else 1):
            seed = config.seed, segment.number, place, sample
            own = partial(translate, sentence, "" if place else segment.prefix, seed, picture)
            tasks.append(_Task(own, sentence.original, segment.number, self._context, size))
        self._context = tasks[0].next_context
        return tasks


def _from_pivot(segment: Segment, halfway: list[Translation]) -> Segment:
    return segment._replace(text=halfway[0].text, spans=None)


def _suspected_also(ranked: list[Translation], halfway: list[Translation]) -> list[Translation]:
    earlier = halfway[0].suspicions
    return [t._replace(suspicions=tuple(dict.fromkeys(earlier + t.suspicions))) for t in ranked]
