"""Sentences under way in an engine. The result of each search decides whether another follows."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from nmtkit.engine.interface import Engine, Found
from nmtkit.errors import NmtkitError
from nmtkit.search.interface import Request
from nmtkit.text.documents import Context
from nmtkit.translate.repair import Searching
from nmtkit.translate.results import Translation


class Task:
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
        self.context = resolved(self.context)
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
            sentences = [*resolved(self.context), (self._source, self.translations[0].text)]
            self.next_context.set_result(sentences[-self._context_size :])
        return None


def resolved(context: Context | Future[Context]) -> Context:
    return context.result() if isinstance(context, Future) else context


class Submission(Future[None]):
    """Tasks that go to the engine as one batch. It is done when all are, or when one fails."""

    def __init__(self, engine: Engine, tasks: Sequence[Task]) -> None:
        super().__init__()
        self._engine, self._size, self._finished = engine, len(tasks), count(1)
        self._searches: list[Found] = []
        ready = [task for task in tasks if not isinstance(task.context, Future)]
        requests = [task.first_request() for task in ready]
        for task in tasks:
            if isinstance(task.context, Future):
                task.context.add_done_callback(partial(self._resume, task, is_first=True))
        self.add_done_callback(Submission._end_searches)
        if ready:
            self._submit(ready, requests)
        elif not tasks:
            self.set_result(None)

    def _submit(self, tasks: Sequence[Task], requests: Sequence[Request]) -> None:
        callbacks = [partial(self._resume, task) for task in tasks]
        self._searches.extend(self._engine.submit(requests, callbacks, self))
        if self.done():  # Meanwhile, on another thread.
            self._end_searches()

    def _end_searches(self: Any) -> None:
        """They are also let go of, since their callbacks refer back to this."""
        with suppress(IndexError):
            while True:
                self._searches.pop().cancel()

    def _resume(self, task: Task, awaited: Future, is_first: bool = False) -> None:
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
