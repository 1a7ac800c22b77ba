"""From blocks of lines to tasks for the workers, with each distinct sentence searched once."""

from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, NamedTuple

from nmtkit.engine.workers import Workers
from nmtkit.errors import NmtkitError
from nmtkit.kernels.interface import Features
from nmtkit.text.documents import Context
from nmtkit.text.languages import Direction
from nmtkit.translate.blocks import Block
from nmtkit.translate.directions import Router
from nmtkit.translate.placeholders import Sentence
from nmtkit.translate.segmentation import Plan, Planner
from nmtkit.translate.sentence import SentenceTask, Setting

if TYPE_CHECKING:
    from nmtkit.translate.pictures import Illustrator

# Sentences whose translations are kept, so that a repeat costs nothing.
_REMEMBERED = 8192
_CAPTION = Plan(["", ""], [Sentence("", "", [])])


class Submitted(NamedTuple):
    block: Block
    plans: list[Plan]
    tasks: list[list[list[SentenceTask]]]  # By line, then sentence, then sample.
    done: Future[None]
    last: SentenceTask | Context  # What the next sentence of the document would follow.


class Dispatcher:
    """Blocks must be collected in order, since one may use the tasks of those before it."""

    def __init__(
        self, planner: Planner, router: Router, workers: Workers, illustrator: "Illustrator | None"
    ) -> None:
        self._planner, self._router, self._workers = planner, router, workers
        self._config, self._illustrator = router.config, illustrator
        self._remembered: dict[Hashable, list[SentenceTask]] = {}
        self._last: SentenceTask | Context = ()

    def submit(self, block: Block) -> Submitted:
        # A task holds on to its picture, which is large.
        if len(self._remembered) > _REMEMBERED or self._workers.whole_batches or self._illustrator:
            self._remembered.clear()
        if block.context is not None:
            self._last = block.context
        prefixes = block.prefixes or [""] * len(block.lines)
        plans = self._plan(block.lines, prefixes, block.directions)
        pictures = self._illustrator.cells(block) if self._illustrator else [None] * len(plans)
        reusable = not (self._config.sampling or self._router.context)
        tasks, new = [], []
        rows = zip(plans, prefixes, block.directions, pictures, strict=True)
        for index, (plan, prefix, direction, picture) in enumerate(rows):
            if block.opens and block.opens[index]:
                self._last = ()
            own = []
            for place, sentence in enumerate(plan.sentences):
                key = sentence.key, prefix, direction, id(picture)
                if not (reusable and key in self._remembered):
                    setting, line = self._router.setting(direction), block.first + index
                    self._remembered[key] = self._tasks(
                        setting, sentence, prefix, picture, line, place
                    )
                    new += self._remembered[key]
                own.append(self._remembered[key])
                prefix = ""
            tasks.append(own)
        return Submitted(block, plans, tasks, self._workers.submit(new), self._last)

    def _plan(
        self, lines: Sequence[str], prefixes: Sequence[str], directions: Sequence[Direction | None]
    ) -> list[Plan]:
        if self._illustrator and self._illustrator.captions:
            return [_CAPTION if line.strip() else Plan([line], []) for line in lines]
        if self._config.raw:
            return self._planner.plan_raw(lines)
        rows = list(zip(lines, prefixes, directions, strict=True))
        free = {}
        for direction in dict.fromkeys(directions):
            own = [line for line, prefix, way in rows if way == direction and not prefix]
            free[direction] = iter(self._planner.plan(own, self._router.finished_in(direction)))
        # There is no telling how many sentences a prefix covers.
        return [
            self._planner.plan_line(line, split_sentences=False)
            if prefix
            else next(free[direction])
            for line, prefix, direction in rows
        ]

    def _tasks(
        self,
        setting: Setting,
        sentence: Sentence,
        prefix: str,
        picture: Features | None,
        line: int,
        place: int,
    ) -> list[SentenceTask]:
        config = self._config
        try:
            tasks = [
                SentenceTask(
                    setting, sentence, prefix, (config.seed, line, place, n), self._last, picture
                )
                for n in range(config.candidates if config.sampling else 1)
            ]
        except NmtkitError as error:
            raise NmtkitError(f"Line {line + 1}: {error}") from None
        if setting.context:
            self._last = tasks[0]
        return tasks
