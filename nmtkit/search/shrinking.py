"""A search that starts again with half the slots whenever memory runs out."""

import gc
import logging
from collections import deque
from collections.abc import Callable
from typing import Generic

from nmtkit.errors import NmtkitError
from nmtkit.kernels.memory import is_out_of_memory
from nmtkit.search.interface import Hypothesis, Request
from nmtkit.search.search import Key, Search

notices = logging.getLogger(__name__)


class ShrinkingSearch(Generic[Key]):
    """Used like the `Search` that `build` makes for a number of slots."""

    def __init__(self, build: Callable[[int], Search[Key]], slots: int) -> None:
        self._build, self._slots = build, slots
        self._postponed: deque[tuple[Key, Request]] = deque()
        self._search = self._largest_possible()

    @property
    def running(self) -> int:
        return self._search.running + len(self._postponed)

    @property
    def free_slots(self) -> int:
        return 0 if self._postponed else self._search.free_slots

    def add(self, key: Key, request: Request) -> bool:
        return not self._postponed and self._search.add(key, request)

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        while self._postponed and self._search.add(*self._postponed[0]):
            self._postponed.popleft()
        try:
            return self._search.step()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Only here, past the handler, does the error no longer hold the old search's memory.
        self._postponed.extendleft(reversed(self._search.unfinished))
        del self._search
        self._halve()
        self._search = self._largest_possible()
        return []

    def _largest_possible(self) -> Search[Key]:
        while True:
            try:
                return self._build(self._slots)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            self._halve()

    def _halve(self) -> None:
        if self._slots == 1:
            raise NmtkitError(
                "Out of memory on a single sentence. Use a smaller --beam, or another --device."
            )
        self._slots //= 2
        gc.collect()
        notices.warning(f"Out of memory: from now on the batch size is {self._slots:,}.")
