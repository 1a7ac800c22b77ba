"""Beam search over a batch whose slots are refilled as sentences end."""

import gc
import logging
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from nmtkit.config.translation import SearchConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels.fallback import is_out_of_memory
from nmtkit.kernels.interface import Lookup, Packed
from nmtkit.models.inputs import pack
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
        self._running: dict[int, tuple[Key, int]] = {}  # By slot, with the entries reserved.
        self._new: list[tuple[int, Request, int]] = []  # Slots, with the tokens to encode.

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def add(self, key: Key, request: Request) -> bool:
        """False if the request must wait for a slot, or for room in the cache."""
        source, prompt = request.format.lengths(request.pair)
        # The most cache entries that it can come to hold.
        written = width_of(request, self._config) * (request.limit + 1)
        reservation = source + len(self._model.lead_in) + prompt - 1 + written + PAGE
        if not self._free or reservation > self._unreserved:
            return False
        self._unreserved -= reservation
        self._running[slot := self._free.pop()] = key, reservation
        self._new.append((slot, request, source or prompt))
        return True

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        """Hypotheses come best first. There are none only if the model's scores are not finite."""
        while self._new:
            self._admit()
        return [(self._release(slot), hypotheses) for slot, hypotheses in self._slots.step()]

    def _admit(self) -> None:
        """Encode some of the new sources: all at once could take more memory than the cache."""
        chosen, room = [], self._admitted
        while self._new and room > 0:
            chosen.append(self._new.pop())
            room -= chosen[-1][2]
        slots, requests, _ = zip(*chosen, strict=True)
        formats, pairs, *_ = zip(*requests, strict=True)
        sources, prompts, _ = pack(formats, pairs)
        if self._model.lead_in:
            prompts = prompts.after([self._model.lead_in] * len(requests))
        ids = sources._replace(features=None)  # Or the rules would be compiled a second time.
        opened = self._slots.open(np.array(slots, np.int32), requests, ids, prompts)
        if formats[0].has_encoder:
            self._model.admit(sources, opened.entries)
        if len(prompts.ids) > len(requests):
            self._prefill(opened, sources, prompts)

    def _prefill(self, opened: Opened, sources: Packed, prompts: Packed) -> None:
        """Read each decoder prompt but for its last token, which the first step reads."""
        is_early = prompts.positions < prompts.lengths.repeat(prompts.lengths) - 1
        rows = opened.rows.repeat(prompts.lengths - 1)
        self._model.prefill(
            prompts.ids[is_early],
            Lookup(opened.ancestors, rows, prompts.positions[is_early] + 1),
            Lookup(opened.sources, rows, sources.lengths.repeat(prompts.lengths - 1)),
        )

    def _release(self, slot: int) -> Key:
        key, reservation = self._running.pop(slot)
        self._unreserved += reservation
        self._free.append(slot)
        return key


class ShrinkingSearch(Generic[Key]):
    """Used like the `Search` that `build` makes for a number of slots."""

    def __init__(self, build: Callable[[int], Search[Key]], slots: int) -> None:
        self._build, self._slots = build, slots
        self.unfinished: dict[Key, Request] = {}
        self._postponed: deque[tuple[Key, Request]] = deque()
        self._search = self._largest_possible()

    @property
    def free_slots(self) -> int:
        return 0 if self._postponed else self._search.free_slots

    def add(self, key: Key, request: Request) -> bool:
        if fits := not self._postponed and self._search.add(key, request):
            self.unfinished[key] = request
        return fits

    def step(self) -> list[tuple[Key, list[Hypothesis]]]:
        while self._postponed and self._search.add(*self._postponed[0]):
            self._postponed.popleft()
        try:
            finished = self._search.step()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        else:
            for key, _ in finished:
                del self.unfinished[key]
            return finished
        # Only here, past the handler, does the error no longer hold the old search's memory.
        self._postponed = deque(self.unfinished.items())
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
