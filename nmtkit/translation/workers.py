"""Threads that each run a search, and feed it from one queue."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Protocol

from nmtkit.search.interface import Hypothesis, Request
from nmtkit.search.search import Search


class Task(Protocol):
    @property
    def request(self) -> Request: ...

    def finish(self, hypotheses: list[Hypothesis]) -> bool:
        """Called on a worker. False asks for another search, with the task's new `request`."""


class _Batch(Future[None]):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.unfinished = size


Work = tuple[Task, _Batch]


class Workers:
    """With `whole_batches`, a worker takes one batch at a time, and searches it alone.

    Floating-point sums depend on what else is in a matrix, so only this makes them repeatable.
    """

    def __init__(
        self,
        count: int,
        open_search: Callable[[], AbstractContextManager[Search[Work]]],
        whole_batches: bool,
    ) -> None:
        self._count, self._open_search, self.whole_batches = count, open_search, whole_batches
        self._threads: list[threading.Thread] = []
        self._queue: deque[Work] = deque()
        self._unfinished: set[_Batch] = set()
        self._changed = threading.Condition()
        self._stop: BaseException | None = None

    def submit(self, tasks: Sequence[Task]) -> Future[None]:
        batch = _Batch(len(tasks))
        with self._changed:
            if self._stop:
                raise self._stop
            if not tasks:
                batch.set_result(None)
                return batch
            self._unfinished.add(batch)
            self._queue.extend((task, batch) for task in tasks)
            while len(self._threads) < min(self._count, len(self._queue)):
                self._threads.append(threading.Thread(target=self._run, daemon=True))
                self._threads[-1].start()
            self._changed.notify(len(tasks))
        return batch

    def close(self) -> None:
        self._halt(GeneratorExit())
        for thread in self._threads:
            thread.join()

    def _halt(self, reason: BaseException) -> None:
        with self._changed:
            self._stop = self._stop or reason
            while self._unfinished:
                self._unfinished.pop().set_exception(self._stop)
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            with self._open_search() as search:
                self._work(search)
        except BaseException as error:
            self._halt(error)

    def _work(self, search: Search[Work]) -> None:
        waiting: deque[Work] = deque()
        while not self._stop:
            # New sources are encoded a handful at a time, which is quicker than one by one.
            if search.free_slots * 8 >= search.free_slots + search.running:
                if not waiting:
                    waiting += self._take(search)
                while waiting and search.add(waiting[0], waiting[0][0].request):
                    waiting.popleft()
            for (task, batch), hypotheses in search.step() if search.running else ():
                if task.finish(hypotheses):
                    self._count_finished(batch)
                else:
                    waiting.appendleft((task, batch))

    def _take(self, search: Search[Work]) -> list[Work]:
        if self.whole_batches and search.running:
            return []
        with self._changed:
            self._changed.wait_for(lambda: self._queue or search.running or self._stop)
            if self.whole_batches and self._queue:
                count = self._queue[0][1].unfinished
            else:  # A fair share, so that a short input keeps every core busy too.
                count = min(search.free_slots, -(-len(self._queue) // self._count))
            return [self._queue.popleft() for _ in range(count)]

    def _count_finished(self, batch: _Batch) -> None:
        with self._changed:
            batch.unfinished -= 1
            if not batch.unfinished and not self._stop:
                self._unfinished.remove(batch)
                batch.set_result(None)
