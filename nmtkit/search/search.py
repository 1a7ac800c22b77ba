"""Beam search over a batch whose slots are refilled as sentences end."""

import gc
import logging
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from nmtkit.config.translation import SearchConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.backends import is_out_of_memory
from nmtkit.kernels.interface import Lookup, Packed
from nmtkit.search.host import HostSlots
from nmtkit.search.interface import Hypothesis, Opened, Request, Slots, Steps
from nmtkit.search.state import PAGE, Capacity, width_of
from nmtkit.search.token_filter import TokenFilter

Key = TypeVar("Key")
SlotsKind = Callable[[Steps, TokenFilter, SearchConfig, Capacity], Slots]

# Source tokens encoded at once.
_ADMITTED_PER_SLOT = 8

notices = logging.getLogger(__name__)


class Search(Generic[Key]):
    """`add` requests while they fit; each `step` returns those that it finds complete."""

    def __init__(
        self,
        model: Steps,
        token_filter: TokenFilter,
        config: SearchConfig,
        capacity: Capacity,
        kind: SlotsKind = HostSlots,
    ) -> None:
        self._model, self._config = model, config
        self._slots = kind(model, token_filter, config, capacity)
        self._unreserved, self._admitted = capacity.entries, _ADMITTED_PER_SLOT * capacity.slots
        self._free = list(reversed(range(capacity.slots)))
        self._running: dict[int, tuple[Key, Request]] = {}
        self._new: list[int] = []

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    @property
    def unfinished(self) -> list[tuple[Key, Request]]:
        return list(self._running.values())

    def add(self, key: Key, request: Request) -> bool:
        """False if the request must wait for a slot, or for room in the cache."""
        reservation = self._reservation(request)
        if not self._free or reservation > self._unreserved:
            return False
        self._unreserved -= reservation
        self._new.append(slot := self._free.pop())
        self._running[slot] = key, request
        return True

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        """Hypotheses come best first. There are none only if the model's scores are not finite."""
        while self._new:
            self._admit()
        return [(self._release(slot), hypotheses) for slot, hypotheses in self._slots.step()]

    def _admit(self) -> None:
        """Encode some of the new sources: all at once could take more memory than the cache."""
        chosen, requests, room = [], [], self._admitted
        while self._new and room > 0:
            chosen.append(slot := self._new.pop())
            requests.append(self._running[slot][1])
            room -= len(requests[-1].source)
        slots, sources = np.array(chosen, np.int32), Packed.of([each.source for each in requests])
        openings = [[*self._model.lead_in, *each.opening] for each in requests]
        opened = self._slots.open(slots, requests, sources, Packed.of(openings))
        if features := [each.features for each in requests if each.features is not None]:
            sources = sources.with_cells(np.stack(features))
        self._model.admit(sources, opened.entries)
        if max(map(len, openings)) > 1:
            self._prefill(opened, sources, Packed.of([opening[:-1] for opening in openings]))

    def _prefill(self, opened: Opened, sources: Packed, earlier: Packed) -> None:
        rows = opened.rows.repeat(earlier.lengths)
        self._model.prefill(
            earlier.ids,
            Lookup(opened.ancestors, rows, earlier.positions + 1),
            Lookup(opened.sources, rows, sources.lengths.repeat(earlier.lengths)),
        )

    def _reservation(self, request: Request) -> int:
        """The most cache entries that the request can come to hold."""
        given = len(request.source) + len(self._model.lead_in) + len(request.opening) - 1
        return given + width_of(request, self._config) * (request.limit + 1) + PAGE

    def _release(self, slot: int) -> Key:
        key, request = self._running.pop(slot)
        self._unreserved += self._reservation(request)
        self._free.append(slot)
        return key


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
