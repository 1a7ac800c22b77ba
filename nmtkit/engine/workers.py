"""Threads that each run a search, and feed it from one queue."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import takewhile
from typing import Any, Protocol

from nmtkit.search.interface import Hypothesis, Request
from nmtkit.search.search import ShrinkingSearch

_TURN, _NEXT_TURN = threading.Lock(), threading.Lock()


class Task(Protocol):
    @property
    def after(self) -> Any:
        """What it builds on, if anything. It waits if that is an unfinished task."""

    def begin(self) -> None:
        """Called on a worker, while `after` is set."""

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
    Workers that `take_turns` do so across the process: recording a CUDA graph frees every thread's
    cuBLAS workspace, so no other may be computing then.
    """

    def __init__(
        self,
        count: int,
        open_search: Callable[[], AbstractContextManager[ShrinkingSearch[Work]]],
        whole_batches: bool,
        take_turns: bool = False,
    ) -> None:
        self._take_turns = take_turns
        self._count, self._open_search, self.whole_batches = count, open_search, whole_batches
        self._threads: list[threading.Thread] = []
        self._queue: deque[Work] = deque()
        self._followers: dict[int, list[Work]] = {}  # By the id of each unfinished task.
        self._unfinished: set[_Batch] = set()
        self._changed = threading.Condition()
        self._stop: BaseException | None = None
        self._without_search: set[threading.Thread] = set()  # Those that are waiting for one.

    def submit(self, tasks: Sequence[Task]) -> Future[None]:
        batch = _Batch(len(tasks))
        with self._changed:
            if self._stop:
                raise self._stop
            if not tasks:
                batch.set_result(None)
                return batch
            self._unfinished.add(batch)
            for task in tasks:
                self._followers.get(id(task.after), self._queue).append((task, batch))
                self._followers[id(task)] = []
            while len(self._threads) < min(self._count, len(self._queue)):
                self._threads.append(threading.Thread(target=self._run, daemon=True))
                self._threads[-1].start()
            self._changed.notify_all()
        return batch

    def close(self) -> None:
        self._halt(GeneratorExit())
        # The others may wait for as long as another caller's job takes, and will then do nothing.
        for thread in set(self._threads) - self._without_search:
            thread.join()

    def _halt(self, reason: BaseException) -> None:
        with self._changed:
            self._stop = self._stop or reason
            while self._unfinished:
                self._unfinished.pop().set_exception(self._stop)
            self._changed.notify_all()

    def _run(self) -> None:
        """A search is held only while there is work, since other callers may be waiting for it."""
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._queue or self._stop)
                    if self._stop:
                        return
                    self._without_search.add(threading.current_thread())
                with self._open_search() as search:
                    self._without_search.remove(threading.current_thread())
                    self._work(search)
        except BaseException as error:
            self._halt(error)

    def _work(self, search: ShrinkingSearch[Work]) -> None:
        waiting: deque[Work] = deque()
        while not self._stop:
            # New sources are encoded a handful at a time, which is quicker than one by one.
            if search.free_slots * 8 >= search.free_slots + search.running:
                _add(waiting, search)
                if not waiting:
                    waiting += self._take(search)
                    _add(waiting, search)
            if not search.running:
                return
            # Finishing a task may run the model too, for its attention.
            with _turn() if self._take_turns else nullcontext():
                for (task, batch), hypotheses in search.step():
                    if task.finish(hypotheses):
                        waiting += self._count_finished(task, batch)
                    else:
                        waiting.appendleft((task, batch))

    def _take(self, search: ShrinkingSearch[Work]) -> list[Work]:
        if self.whole_batches and search.running:
            return []
        with self._changed:
            if self.whole_batches and self._queue:
                batch = self._queue[0][1]
                count = sum(1 for _ in takewhile(lambda work: work[1] is batch, self._queue))
            else:  # A fair share, so that a short input keeps every core busy too.
                count = min(search.free_slots, -(-len(self._queue) // self._count))
            return [self._queue.popleft() for _ in range(count)]

    def _count_finished(self, task: Task, batch: _Batch) -> list[Work]:
        """Returns the tasks of the batch that waited for this one. Others join the queue."""
        with self._changed:
            followers = self._followers.pop(id(task))
            if others := [work for work in followers if work[1] is not batch]:
                self._queue.extendleft(reversed(others))
                self._changed.notify_all()
            batch.unfinished -= 1
            if not batch.unfinished and not self._stop:
                self._unfinished.remove(batch)
                batch.set_result(None)
        return [work for work in followers if work[1] is batch]


@contextmanager
def _turn() -> Iterator[None]:
    with _NEXT_TURN:  # Or a long job would take the lock back before a waiting one woke.
        _TURN.acquire()
    try:
        yield
    finally:
        _TURN.release()


def _add(waiting: deque[Work], search: ShrinkingSearch[Work]) -> None:
    """As many as there is room for."""
    while waiting:
        if (task := waiting[0][0]).after:
            task.begin()
        if not search.add(waiting[0], task.request):
            return
        waiting.popleft()
