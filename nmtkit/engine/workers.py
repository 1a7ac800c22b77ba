"""Threads that each run a search, and fill it with the requests of all callers."""

import atexit
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from heapq import heappop, heappush
from itertools import count, groupby
from weakref import WeakSet

from nmtkit.config.translation import SearchConfig
from nmtkit.engine.interface import Found
from nmtkit.search.interface import Request
from nmtkit.search.search import ShrinkingSearch

# Up to this many requests that come together go before those of larger submissions, since a person
# or a nearly finished block is waiting for them.
_FEW = 32

Group = tuple[SearchConfig, Hashable]  # What the requests of one search have in common.
Waiting = tuple[bool, int, Found, Request]  # Ordered by being one of many, and then by arrival.

_ALL: "WeakSet[Workers]" = WeakSet()


class Workers:
    """A thread lasts while there is work. Its search is kept, since new memory is slow to touch.

    With `exclusive`, a batch is searched alone, by one worker: floating-point sums depend on what
    else is in a matrix.
    """

    def __init__(
        self,
        most: int,
        build: Callable[[SearchConfig], ShrinkingSearch[Found]],
        on_one_core: Callable[[], AbstractContextManager[None]],
        exclusive: bool,
    ) -> None:
        self._most, self._build, self._on_one_core = most, build, on_one_core
        self._exclusive = exclusive
        self._arrivals, self._exiting = count(), False
        self._idle: list[tuple[SearchConfig, ShrinkingSearch[Found]]] = []
        self._reset()
        _ALL.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[Group, list[Waiting]] = {}  # Heaps, none of them empty.
        self._owned: set[Group] = set()
        self._threads: set[threading.Thread] = set()

    def submit(
        self, futures: Sequence[Found], requests: Sequence[Request], batch: Hashable
    ) -> None:
        many, work = len(requests) > _FEW, zip(futures, requests, strict=True)
        with self._lock:
            if threading.current_thread() is threading.main_thread():
                self._exiting = False  # A program's own exit handler may run after ours.
            for options, own in groupby(work, key=lambda each: each[1].options):
                queue = self._queues.setdefault((options, batch if self._exclusive else None), [])
                for future, request in own:
                    heappush(queue, (many, next(self._arrivals), future, request))
            takers = len(self._queues.keys() - self._owned) if self._exclusive else len(requests)
            for _ in range(0 if self._exiting else min(takers, self._most - len(self._threads))):
                (thread := threading.Thread(target=self._run, daemon=True)).start()
                self._threads.add(thread)

    def _run(self) -> None:
        with self._on_one_core():
            while group := self._claim():
                self._serve(group)

    def _claim(self) -> Group | None:
        with self._lock:
            if not (group := self._most_urgent()):
                self._threads.discard(threading.current_thread())
            elif self._exclusive:
                self._owned.add(group)
            return group

    def _most_urgent(self) -> Group | None:
        free = [] if self._exiting else [each for each in self._queues if each not in self._owned]
        return min(free, key=lambda group: self._queues[group][0][:2], default=None)

    def _serve(self, group: Group) -> None:
        """An error fails the requests that were being searched, and the engine goes on."""
        search = None
        try:
            search = self._idle_search(group[0]) or self._build(group[0])
            self._search(group, search)
        except BaseException as error:
            with self._lock:
                waiting = [] if search and search.unfinished else self._queues.pop(group, [])
            for future in [each[2] for each in waiting] + [*(search.unfinished if search else ())]:
                if future.set_running_or_notify_cancel():
                    future.set_exception(error)
            search = None
        with self._lock:
            self._owned.discard(group)
            if search and not search.unfinished:
                self._idle = [*self._idle[-self._most :], (group[0], search)]

    def _idle_search(self, options: SearchConfig) -> ShrinkingSearch[Found] | None:
        with self._lock:
            places = [place for place, (own, _) in enumerate(self._idle) if own == options]
            return self._idle.pop(places[-1])[1] if places else None

    def _search(self, group: Group, search: ShrinkingSearch[Found]) -> None:
        while not self._exiting:
            # New sources are encoded a handful at a time, which is quicker than one by one.
            if self._queues and search.free_slots * 8 >= search.free_slots + len(search.unfinished):
                self._refill(group, search)
            if all(map(Found.cancelled, search.unfinished)):
                return
            for future, hypotheses in search.step():
                if future.set_running_or_notify_cancel():
                    future.set_result(hypotheses)

    def _refill(self, group: Group, search: ShrinkingSearch[Found]) -> None:
        """If requests with other options are more urgent, the search is left to run out."""
        with self._lock:
            queue = self._queues.get(group)
            if not queue or (self._queues.keys() != {group} and self._gives_way(group)):
                return
            # A fair share, so that a short input keeps every core busy too.
            share = len(queue) if self._exclusive else -(-len(queue) // self._most)
            while queue and share:
                _, _, future, request = queue[0]
                if not future.cancelled():
                    if not search.add(future, request):
                        break
                    share -= 1
                heappop(queue)
            if not queue:
                del self._queues[group]

    def _gives_way(self, group: Group) -> bool:
        return not self._exclusive and self._most_urgent() != group

    def _stop(self) -> None:
        self._exiting = True
        for thread in list(self._threads):
            thread.join()
        with self._lock:
            self._queues.clear()


@atexit.register
def _stop_all() -> None:
    """Python aborts if it ends while a thread is inside torch."""
    for workers in list(_ALL):
        workers._stop()


def _forget_threads() -> None:
    """A forked child has none of its parent's."""
    for workers in _ALL:
        workers._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
